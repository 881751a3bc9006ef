"""`wavetap rocpd`. tests/rocm compares it with AMD's own."""

import json
import os

import pytest
from support import FIXTURES
from support.files import column, names, otf2_visits, rows
from support.perfetto import ask
from support.profiles import (
    AFTER,
    BEFORE,
    HOSTILE,
    Program,
    analyze,
    fail,
    needs_corpus,
    query,
    succeed,
    unpack,
)
from support.wavetap import execute

pytestmark = needs_corpus


def test_convert(tmp_path):
    succeed("rocpd", "convert", "-i", BEFORE, "-f", "csv", "pftrace", "otf2", cwd=tmp_path)
    folder = tmp_path / "rocpd-output-data"
    tables = [f"out_{kind}_trace.csv" for kind in ["kernel", "memory_allocation", "memory_copy", "regions"]]
    assert [name for name in names(folder) if name.endswith(".csv")] == ["out_agent_info.csv", *tables]
    kernels = rows(folder / "out_kernel_trace.csv")
    assert list(kernels[0])[:3] == ["Guid", "Kind", "Agent_Id"] and {"Lds_Block_Size", "Vgpr_Count"} < set(
        kernels[0]
    )
    assert sum(row["Duration"] for row in kernels) == 342464 and kernels[0]["Agent_Id"] == "Agent 2"
    assert (
        int(*ask(folder / "out_results.pftrace", "select sum(dur) from slice where category = 'kernel'"))
        == 342464
    )
    assert sum("transcendental" in visit[1] for visit in otf2_visits(folder / "out_results.otf2")) == 11
    again = analyze(folder)
    assert (again["kernels"]["total_ns"], again["api"]["count"], again["devices"][0]["name"]) == (
        342464,
        979,
        "AMD Instinct MI300X",
    )


def test_names_and_numbers(tmp_path):
    options = [
        "-f",
        "csv",
        "--kernel-rename",
        "--agent-index-value",
        "type-relative",
        "--perfetto-buffer-size",
        9,
    ]
    variables = {"ROCPD_OUTPUT_PATH": str(tmp_path), "ROCPD_OUTPUT_NAME": "run.1"}
    succeed("rocpd", "convert", "-i", FIXTURES / "v2-hip.wtap", *options, env=variables)
    assert {(row["Kernel_Name"], row["Agent_Id"]) for row in rows(tmp_path / "run.1_kernel_trace.csv")} == {
        ("compute", "GPU 0")
    }
    assert "upload" in column(tmp_path / "run.1_regions_trace.csv", "Function")


def test_a_window_keeps_what_is_inside_or_what_overlaps():
    times = query("select start + 1 from kernels order by 1", BEFORE)
    window = ["--start", *times[2], "--end", *times[6]]
    for more, count in [([], 3), (["--inclusive", "False"], 5)]:
        assert succeed(
            "rocpd", "query", "-i", BEFORE, "--query", "select count(*) n from kernels", *window, *more
        ).split() == ["n", str(count)]


def test_summary(tmp_path):
    succeed(
        "rocpd",
        "summary",
        "-i",
        BEFORE,
        "-f",
        "json",
        "-d",
        tmp_path,
        "--domain-summary",
        "--summary-by-rank",
    )
    kinds = ["domain", "hip", "hsa", "kernels", "memory_allocations", "memory_copies"]
    assert names(tmp_path) == [
        f"out_{kind}_summary{rank}.json" for kind in kinds for rank in ["", "_by_rank"]
    ]
    [row] = json.loads((tmp_path / "out_kernels_summary_by_rank.json").read_text())
    expected = {
        "Calls": 11,
        "DURATION (nsec)": 342464,
        "AVERAGE (nsec)": 31133.090909,
        "PERCENT (INC)": 100,
        "MIN (nsec)": 30565,
        "MAX (nsec)": 33930,
        "STD_DEV": 985.504485,
    }
    assert list(row) == ["ProcessID", "Hostname", "Name", *expected] and {
        key: row[key] for key in expected
    } == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "titles", "words"),
    [
        ("--region-categories HIP MARKER", "HIP MARKERS", "upload"),
        ("--region-categories KERNEL --truncate-kernels", "KERNELS", "\nscale "),
        ("--region-categories NONE --mangled-kernels", "KERNELS MEMORY_COPIES MEMORY_ALLOCATIONS", ".kd"),
    ],
)
def test_which_summaries(options, titles, words):
    text = succeed("rocpd", "summary", "-i", FIXTURES / "v2-hip.wtap", *options.split())
    assert [
        line[: -len("_SUMMARY:")] for line in text.splitlines() if line.endswith("_SUMMARY:")
    ] == titles.split() and words in text


def test_query_with_a_script_into_each_format(tmp_path):
    program = Program()
    program.launch(HOSTILE, 5)
    (script := tmp_path / "views.sql").write_text("create temp view mine as select name from kernels;")
    options = [
        "-i",
        program.save(tmp_path / "trace.json"),
        "--script",
        script,
        "--query",
        "select * from mine",
        "-d",
        tmp_path,
    ]
    for kind in ["csv", "json", "html", "md"]:
        succeed("rocpd", "query", *options, "--format", kind)
    assert (
        column(tmp_path / "out.csv", "Name")
        == [HOSTILE]
        == [row["name"] for row in json.loads((tmp_path / "out.json").read_text())]
    )
    assert all(
        "&lt;img" in (text := (tmp_path / name).read_text()) and "<img" not in text
        for name in ["out.html", "out.md"]
    )


@pytest.mark.parametrize(
    ("options", "output"),
    [
        ("--format pdf", "PDF"),
        ("--format dashboard", "dashboard"),
        ("--format clipboard", "clipboard"),
        ("--smtp-port 25 --zip-attachments", "mail"),
    ],
)
def test_outputs_that_are_left_out(options, output):
    assert f"leaves out rocpd's {output}" in fail(
        "rocpd", "query", "-i", BEFORE, "--query", "select 1", *options.split(), status=2
    )


def test_merge_and_package(tmp_path):
    files = [
        unpack(source, tmp_path / host, "7_results.db") for source, host in [(BEFORE, "one"), (AFTER, "two")]
    ]

    def rocpd(*arguments):
        return succeed("rocpd", *arguments, cwd=tmp_path)

    def count(path):
        return analyze(tmp_path / path)["kernels"]["count"]

    rocpd("merge", "-i", "*/7_*.db")
    assert count("rocpd-output-data/merged.db") == 22
    rocpd("package", "-i", "one", "two")
    rocpd("package", "-i", "index.yaml", "-c", "--copy", "-d", "copied")
    assert all(file.exists() for file in files) and [count("index.yaml"), count("copied.rpdb")] == [22, 22]
    for file in files:
        rocpd("package", "-i", file, "-c", "-d", "moved")
    assert not any(file.exists() for file in files) and count("moved.rpdb") == 22
    (tmp_path / "moved.rpdb" / "7_results.db").unlink()
    assert "which is missing" in fail("analyze", tmp_path / "moved.rpdb")


def test_under_amds_names(tmp_path):
    succeed("shims", tmp_path / "bin")
    variables = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    for command in [["rocpd", "summary"], ["rocpd2summary"]]:
        assert "KERNELS_SUMMARY" in execute(*command, "-i", BEFORE, env=variables).stdout
    for kind, name in [
        ("csv", "out_kernel_trace.csv"),
        ("pftrace", "out_results.pftrace"),
        ("otf2", "out_results.otf2"),
    ]:
        execute(f"rocpd2{kind}", "-i", BEFORE, "-d", tmp_path, env=variables)
        assert (tmp_path / name).is_file()
