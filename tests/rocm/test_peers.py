"""Our files beside those of AMD's rocprofv3, and in AMD's readers."""

import json
import os
import shutil
import sys
from collections import Counter

import pytest
from support.files import column, names, processes, rows
from support.wavetap import EXECUTABLE, Recording, execute, wavetap

# These differ from run to run, or are numbered in another way.
UNSTABLE = {
    "Start_Timestamp",
    "End_Timestamp",
    "Process_Id",
    "Thread_Id",
    "Correlation_Id",
    "Kernel_Id",
    "Address",
}
# rocprofv3 has stopped recording by the time that HIP unloads the kernels.
AT_EXIT = {"__hipUnregisterFatBinary", "hsa_executable_destroy", "hsa_code_object_reader_destroy"}


@pytest.fixture(scope="module")
def both(cases, hip_reports, tmp_path_factory):
    """Our folder and theirs, from one command line."""
    if not shutil.which("rocprofv3"):
        pytest.skip("needs AMD's rocprofv3")
    folders = [tmp_path_factory.mktemp(name) for name in ["ours", "theirs"]]
    options = ["--sys-trace", "--kfd-trace=false", "--stats", "-o", "out", "-f", "csv", "json", "rocpd"]
    for tool, folder in zip([[EXECUTABLE, "rocprofv3"], ["rocprofv3"]], folders):
        result = execute(*tool, *options, "-d", folder, "--", cases, "every-kind")
        assert result.returncode == 0, result.stderr
    return folders


@pytest.fixture(scope="module")
def database(both):
    return both[0] / "out_results.db"


def test_the_same_files_with_the_same_headers(both):
    ours, theirs = both
    assert names(ours) == ["out.wtap", *names(theirs)]
    for table in theirs.glob("*.csv"):
        assert (ours / table.name).read_text().splitlines()[0] == table.read_text().splitlines()[0]


@pytest.mark.parametrize(
    "kind", ["agent_info", "kernel_trace", "memory_copy_trace", "hip_api_trace", "marker_api_trace"]
)
def test_the_same_rows(both, kind):
    def stable(folder):
        table = [row for row in rows(folder / f"out_{kind}.csv") if row.get("Function") not in AT_EXIT]
        return Counter(tuple(cell for cell in row.items() if cell[0] not in UNSTABLE) for row in table)

    assert stable(both[0]) == stable(both[1])


def test_the_same_hsa_functions(both):
    ours, theirs = (set(column(folder / "out_hsa_api_stats.csv", "Name")) for folder in both)
    assert ours - AT_EXIT == theirs - AT_EXIT


@pytest.mark.parametrize(
    "query",
    [
        """select name, agent_abs_index, stream_id, queue_id, dispatch_id, grid_x, grid_y,
        workgroup_x, lds_size,
        scratch_size, vgpr_count, accum_vgpr_count, sgpr_count, static_lds_size from kernels""",
        """select name, size, src_agent_abs_index, dst_agent_abs_index, stream_name,
        queue_name from memory_copies""",
        "select type, level, size, agent_abs_index from memory_allocations where size > 1000000",
        "select category, name from regions where category like 'HIP_RUNTIME%'",
        """select id, type, absolute_index, logical_index, type_index, uuid, name,
        product_name from rocpd_info_agent""",
    ],
    ids=range(5),
)
def test_the_same_answers_from_the_database(both, query):
    ours, theirs = (Counter(Recording(folder).sql(query)) for folder in both)
    assert ours == theirs and ours


def test_the_same_agents_and_symbols_in_json(both):
    def described(folder):
        [part] = processes(folder / "out_results.json")
        used = [record["dispatch_info"]["kernel_id"] for record in part["buffer_records"]["kernel_dispatch"]]
        return part["agents"] + [part["kernel_symbols"][kernel] for kernel in sorted(set(used))]

    varying = {
        "id",
        "demangled_kernel_name",
        "kernel_id",
        "code_object_id",
        "kernel_object",
        "kernel_address",
    }
    varying |= {name + ending for name in ["mem_banks", "caches", "io_links"] for ending in ["", "_count"]}
    for ours, theirs in zip(
        *(sorted(described(folder), key=lambda each: each.get("kernel_name", "")) for folder in both)
    ):
        assert {key: ours[key] for key in theirs.keys() - varying} == {
            key: theirs[key] for key in theirs.keys() - varying
        }


def rocpd(*arguments, cwd):
    if not shutil.which("rocpd"):
        pytest.skip("needs AMD's rocpd")
    result = execute("rocpd", *arguments, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_rocpd_converts_our_database(database, tmp_path):
    rocpd("convert", "-i", database, "-f", "csv", "pftrace", "otf2", "-d", tmp_path, cwd=tmp_path)
    assert (tmp_path / "out_kernel_trace.csv").read_text().count("demo::scale") == 3
    assert b"demo::scale" in (tmp_path / "out_results.pftrace").read_bytes()
    # otf2-print refuses what rocpd writes, from rocprofv3's databases too.
    assert b"demo::scale" in (tmp_path / "out_results.def").read_bytes()


def test_rocpd_sums_and_queries_our_database(database, tmp_path):
    assert "demo::scale" in rocpd("summary", "-i", database, "--domain-summary", cwd=tmp_path)
    assert "compute" in rocpd("query", "-i", database, "--query", "select region from kernels", cwd=tmp_path)


def test_rocpd_merges_our_databases(record, cases, database, tmp_path):
    other = record(cases, "threads").file("*.db")
    rocpd("merge", "-i", database, other, "-d", tmp_path, "-o", "all_results", cwd=tmp_path)
    assert Recording(tmp_path).one("select count(*) from kernels where name not like '__amd%'") == 4 + 10


def test_our_rocpd_writes_what_amds_does(both, tmp_path):
    [database] = both[1].glob("*.db")
    for tool, folder in [(rocpd, "theirs"), (lambda *words, cwd: wavetap("rocpd", *words, cwd=cwd), "ours")]:
        tool("convert", "-i", database, "-f", "csv", "-d", folder, cwd=tmp_path)
        tool("summary", "-i", database, "-f", "csv", "--summary-by-rank", "-d", folder, cwd=tmp_path)
    # AMD's has no summary of markers, their operation for their text, and a stray quote for a free's agent.
    assert [name for name in names(tmp_path / "ours") if "markers" not in name] == names(tmp_path / "theirs")
    for name in names(tmp_path / "theirs"):
        ours, theirs = (rows(tmp_path / folder / name) for folder in ["ours", "theirs"])
        for own, other in zip(ours, theirs):
            differing = (
                {"Function"}
                if "MARKER" in str(own.get("Domain"))
                else {"Agent_Id"}
                if "FREE" in str(own.get("Operation"))
                else set()
            )
            assert list(own) == list(other) and len(ours) == len(theirs)
            assert {key: own[key] for key in own.keys() - differing} == pytest.approx(
                {key: other[key] for key in own.keys() - differing}
            ), name


def test_each_of_rocprofv3s_formats_reads_the_same(both):
    def totals(*files):
        report = json.loads(wavetap("analyze", "--json", *files).stdout)
        lists = [
            sorted((row["name"], row["calls"], row["total_ns"]) for row in report[key]["by_name"])
            for key in ["kernels", "api", "markers"]
        ]
        return (
            lists,
            report["copies"]["total_ns"],
            report["allocations"],
            [row["kernels"] for row in report["markers"]["by_name"]],
        )

    database, document, tables, folder = (
        totals(*both[1].glob(pattern)) for pattern in ["*.db", "*_results.json", "*.csv", "*_*"]
    )
    assert database == document == tables == folder and all(database[0]) and any(database[3])


def test_amds_analysis_script_reads_our_database(database):
    if not (script := os.environ.get("WAVETAP_ANALYZE_TRACE")):
        pytest.skip("needs AMD's analyze_trace.py, named by WAVETAP_ANALYZE_TRACE")
    result = execute(sys.executable, script, database)
    assert result.returncode == 0, result.stderr
    assert all(part in result.stdout for part in ["demo::scale", "hipLaunchKernel", "upload"])


@pytest.mark.usefixtures("both")
@pytest.mark.parametrize(
    "options", ["--kernel-trace", "--kernel-trace --marker-trace", "-r --selected-regions"]
)
def test_pauses_leave_the_same_kernels(cases, tmp_path, options):
    for tool, name in [([EXECUTABLE, "rocprofv3"], "ours"), (["rocprofv3"], "theirs")]:
        execute(*tool, *options.split(), "-f", "csv", "-o", name, "--", cases, "regions", cwd=tmp_path)
    ours, theirs = (
        column(tmp_path / f"{name}_kernel_trace.csv", "Kernel_Name") for name in ["ours", "theirs"]
    )
    assert ours == theirs
