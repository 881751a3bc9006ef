"""Profiles as users really have them: compressed, in folders, saved again, cut, or not profiles at all."""

import csv
import gzip
import json
import lzma
import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import CORPUS, FIXTURES
from support.profiles import (
    AFTER,
    BEFORE,
    GEMM,
    TRANSPOSE,
    Program,
    alter,
    analyze,
    fail,
    needs_corpus,
    query,
    succeed,
    unpack,
    warnings,
)
from support.wavetap import wavetap

pytestmark = needs_corpus

KINETO = CORPUS / "kineto" / "nvidia-alexnet.json.gz"
NSIGHT = CORPUS / "nsys" / "saxpy-mpi.sqlite.xz"
RPD = CORPUS / "rpd" / "matmul.rpd"
DOCUMENT = CORPUS / "pc-sampling" / "vcopy_stochastic_results.json.xz"
ONE_OF_EACH = [BEFORE, KINETO, NSIGHT, RPD, DOCUMENT, GEMM, FIXTURES / "v1-cuda.wtap"]
each_format = pytest.mark.parametrize("source", ONE_OF_EACH, ids=lambda path: path.name)


def zstd(content):
    """A frame of blocks that are stored as they are."""
    blocks = [content[at : at + 65536] for at in range(0, len(content), 65536)]
    heads = [
        (len(block) << 3 | (number == len(blocks))).to_bytes(3, "little")
        for number, block in enumerate(blocks, 1)
    ]
    return b"\x28\xb5\x2f\xfd\x00\x58" + b"".join(head + block for head, block in zip(heads, blocks))


@each_format
def test_the_content_decides_how_a_file_is_read(source, tmp_path):
    content, expected = unpack(source, tmp_path).read_bytes(), analyze(source)["kernels"]
    for compress in [bytes, gzip.compress, lambda data: lzma.compress(data, preset=0), zstd]:
        (file := tmp_path / "odd name?#%.bin").write_bytes(compress(content))
        assert analyze(file)["kernels"] == expected
    piped = wavetap("analyze", "--json", "/dev/stdin", input=content, errors=None)
    assert json.loads(piped.stdout)["kernels"] == expected


@each_format
def test_harm_gives_an_error_or_a_marked_result(source, tmp_path):
    file, whole, chance = unpack(source, tmp_path), analyze(source), random.Random(1)
    content = file.read_bytes()
    cuts = [data[: len(data) * part // 7] for data in [content, gzip.compress(content)] for part in range(7)]
    for cut in cuts:
        file.write_bytes(cut)
        result = wavetap("analyze", "--json", file)
        if result.returncode == 0:
            report = json.loads(result.stdout)
            assert not report["recording"]["complete"] and file.name in warnings(report)
            assert report["kernels"]["count"] <= whole["kernels"]["count"]
        else:
            assert result.returncode == 1 and file.name in result.stderr
    for _ in range(12):
        harmed = bytearray(content)
        for _ in range(chance.choice([1, 20, 400])):
            harmed[chance.randrange(len(harmed))] = chance.randrange(256)
        file.write_bytes(harmed)
        for command in [
            ["analyze", "--html", tmp_path / "page.html"],
            ["convert", "-f", "rocpd,perfetto,csv", "-o", tmp_path / "out"],
        ]:
            result = wavetap(*command, file)
            assert result.returncode in (0, 1) and "panicked" not in result.stderr, result.stderr


def test_a_cut_trace_says_that_it_is_partial(tmp_path):
    file = unpack(KINETO, tmp_path)
    file.write_bytes(file.read_bytes()[:280_000])
    assert "PARTIAL" in succeed("analyze", file).splitlines()[0]
    assert "PARTIAL" in wavetap("convert", file).stderr


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.json", b"", "is empty"),
        ("a.json", b'{"name": "package"}', "nor any other known profile"),
        ("a.json", b"[1, 2]", "nor any other known profile"),
        ("a.json", b'{"traceEvents": [{"ph": "X", "ca', "cut or damaged"),
        ("a.db", bytes(range(256)) * 9, "nor any other known profile"),
        ("a.db", b"SQLite format 3\0" + bytes(99), "cut or damaged"),
        ("a.json.gz", b"\x1f\x8b\x08", "cut or damaged"),
        ("a.nsys-rep", b"NVIDIA Tegra Profiler Report\n", "nsys export --type sqlite"),
        ("a_kernel_stats.csv", b'"Name","Calls","TotalDurationNs"\n"k",1,5\n', "*_trace.csv"),
        ("a_kernel_trace.csv", b"Kernel_Name,Start_Timestamp\nk,1\n", "End_Timestamp"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, name, content, words):
    (file := tmp_path / name).write_bytes(content)
    for command in [
        ["analyze"],
        ["convert"],
        ["query"],
        ["merge", "-o", tmp_path / "merged.db"],
        ["diff", BEFORE],
    ]:
        message = fail(*command, file)
        assert str(file) in message and words in message
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", '{"traceEvents": []}'), ("a.csv", "Kernel_Name,Start_Timestamp,End_Timestamp\n")],
)
def test_a_profile_with_no_events_says_so(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert "holds no kernels" in warnings(analyze(tmp_path / name))


def test_unknown_schema_versions(tmp_path):
    for source, version in [(BEFORE, "4.0.0"), (BEFORE, "banana"), (RPD, "9")]:
        file = alter(
            unpack(source, tmp_path),
            f"update rocpd_metadata@ set value = '{version}' where tag = 'schema_version'",
        )
        assert f"schema version {version}" in fail("analyze", file)
    with closing(sqlite3.connect(file := unpack(NSIGHT, tmp_path))) as database:
        database.executescript(
            "update EXPORT_META_DATA set value = '7.0.0' where name = 'EXPORT_SCHEMA_VERSION'"
        )
    assert "schema version 7.0.0" in fail("analyze", file)
    newer = analyze(
        alter(
            unpack(BEFORE, tmp_path),
            "update rocpd_metadata@ set value = '3.1.0' where tag = 'schema_version'",
        )
    )
    assert newer["kernels"]["count"] == 11 and "3.1.0 is newer" in warnings(newer)


ADDITIONS = """
    update rocpd_metadata@ set value = '3.0.4' where tag = 'schema_version';
    alter table rocpd_kernel_dispatch@ add graph_exec_id integer not null default 0;
    alter table rocpd_kernel_dispatch@ add graph_node_id integer not null default 0;
    update rocpd_kernel_dispatch@ set graph_exec_id = 4, graph_node_id = id % 2 where id > 1;
    create table rocpd_graph_launch@ (id integer primary key, guid text, start, "end", graph_exec_id);
    insert into rocpd_graph_launch@ values (1, 'g', 5, 9, 4);
    create view rocpd_graph_launch as select * from rocpd_graph_launch@;
    create view graph_launches as select *, "end" - start as duration from rocpd_graph_launch;
    pragma ignore_check_constraints = on;
    update rocpd_info_agent@ set type = 'NIC' where id = 9;
"""


def test_the_additions_of_later_schemas(tmp_path):
    newer = alter(unpack(BEFORE, tmp_path), ADDITIONS)
    report = analyze(newer)
    assert (report["kernels"]["total_ns"], warnings(report)) == (342464, "")
    assert [node["calls"] for node in report["graphs"][0]["nodes"]] == [5, 5]
    assert query("select count(*), count(graph_exec_id) from rocpd_kernel_dispatch", newer, AFTER) == [
        (22, 11)
    ]
    assert query("select duration from graph_launches", newer, AFTER) == [(4,)]


def test_ranges_and_driver_events_as_rocprofv3_stores_them(tmp_path):
    def region(number, category, name, details):
        return f"""insert or ignore into rocpd_string@ (string) values ('{category}'), ('{name}');
            insert into rocpd_event@ (id, category_id, stack_id, extdata)
                select {number}, id, 0, '{json.dumps(details)}'
                from rocpd_string@ where string = '{category}';
            insert into rocpd_region@ (nid, pid, tid, start, "end", name_id, event_id)
                select nid, pid, tid, 152970140000000, 152970190000000,
                    (select id from rocpd_string@ where string = '{name}'), {number}
                from rocpd_kernel_dispatch@ limit 1;"""

    moved = {"start_address": 4096, "end_address": 12288, "src_agent_id": 0, "dst_agent_id": 2}
    script = (
        region(5001, "MARKER_CORE_RANGE_API", "roctxThreadRangeA", {"message": "solve"})
        + region(
            5002,
            "KFD_PAGE_MIGRATE",
            "PAGE_MIGRATE_PREFETCH",
            {"kfd": {"record": {"index": 6, "data": moved}}},
        )
        + region(
            5003, "KFD_QUEUE", "QUEUE_EVICT_SVM", {"kfd": {"record": {"index": 8, "data": {"agent_id": 2}}}}
        )
        + region(5004, "rocm_kernel_dispatch", "transcendental_kernel", {})
    )
    report = analyze(alter(unpack(BEFORE, tmp_path), script))
    assert [(row["name"], row["kernels"]) for row in report["markers"]["by_name"]] == [("solve", 11)]
    assert [report["unified_memory"]["migrations"]["bytes"], report["unified_memory"]["queue_evictions"]] == [
        8192,
        1,
    ]
    assert (report["kernels"]["count"], report["api"]["count"]) == (11, 979)
    assert "queue_evictions" in [finding["kind"] for finding in report["findings"]]


def test_tables_that_a_script_rebuilt_read_the_same(tmp_path):
    rebuild = """create table copy as select * from rocpd_{0}@ order by random(); drop table rocpd_{0}@;
        pragma legacy_alter_table = on; alter table copy rename to rocpd_{0}@;"""
    rebuilt = alter(
        unpack(TRANSPOSE, tmp_path), "".join(map(rebuild.format, ["event", "kernel_dispatch", "region"]))
    )
    assert analyze(rebuilt) == analyze(TRANSPOSE)


def test_what_a_writer_left_in_its_log_is_read(tmp_path):
    with closing(sqlite3.connect(live := unpack(RPD, tmp_path / "live"))) as database:
        database.executescript("pragma journal_mode = wal; delete from rocpd_op where id > 3")
        shutil.copytree(live.parent, tmp_path / "killed")
    before = {file: file.read_bytes() for file in (tmp_path / "killed").iterdir()}
    report = analyze(tmp_path / "killed")
    assert report["kernels"]["count"] + report["copies"]["count"] + report["memsets"]["count"] == 3
    assert {file: file.read_bytes() for file in (tmp_path / "killed").iterdir()} == before


def test_pytorchs_times_are_exact(tmp_path):
    kernel = """{{"ph": "X", "cat": "{}", "name": "k", "pid": 0, "tid": "stream 7", "ts": {}, "dur": {},
        "args": {{"rate": inf}}}}"""
    events = [
        kernel.format("kernel", "9007199254740.993", "0.001"),
        kernel.format("Kernel", "9007199254741.997", "1.5e0"),
    ]
    (trace := tmp_path / "trace.json").write_text(
        f'{{"traceEvents": [{",".join(events)}], "baseTimeNanoseconds": 1751410836000000000}}'
    )
    start = 1751410836000000000 + 9007199254740993
    assert query("select start, duration from kernels order by 1", trace) == [
        (start, 1),
        (start + 1004, 1500),
    ]


def test_a_document_whose_keys_were_sorted(tmp_path):
    file = unpack(DOCUMENT, tmp_path)
    file.write_text(json.dumps(json.loads(file.read_text()), sort_keys=True, indent=1))
    assert analyze(file) == analyze(DOCUMENT)


def save_again(path, cell=str, title=(), encoding="utf-8", header=str, **dialect):
    with open(GEMM, newline="") as file:
        names, *table = csv.reader(file)
    with open(path, "w", newline="", encoding=encoding) as file:
        rows = [[cell(value) if value.isdigit() else value for value in row] for row in table]
        csv.writer(file, **dialect).writerows([*title, map(header, names), *rows, [""] * len(names)])
    return path


@pytest.mark.parametrize(
    "how",
    [
        {
            "delimiter": ";",
            "encoding": "utf-8-sig",
            "cell": lambda number: f"{int(number):,}".replace(",", "."),
        },
        {"delimiter": "\t", "encoding": "utf-16", "header": str.upper},
        {
            "title": [["Run 7, on the new node"], []],
            "header": str.lower,
            "cell": lambda number: f"{int(number):,}.00",
        },
        {"lineterminator": "\r", "header": lambda name: name.replace("_", " ")},
    ],
    ids=["german", "unicode-text", "titled", "old-mac"],
)
def test_a_csv_saved_again_gives_the_same_result(tmp_path, how):
    assert analyze(save_again(tmp_path / "copy.csv", **how))["kernels"] == analyze(GEMM)["kernels"]


@pytest.mark.parametrize(
    "rounded",
    [
        lambda number: f"{int(number):.5E}" if len(number) > 11 else number,
        lambda number: f"1{number[:14]}00" if len(number) > 11 else number,
    ],
)
def test_times_that_a_spreadsheet_rounded_are_refused(tmp_path, rounded):
    assert "a spreadsheet has rounded" in fail("analyze", save_again(tmp_path / "copy.csv", rounded))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_row_of_totals_is_named_and_is_no_kernel(tmp_path, ending):
    with open(GEMM, newline="") as file:
        rows = list(csv.DictReader(file))
    totals = {name: sum(int(row[name]) for row in rows) for name in ["Start_Timestamp", "End_Timestamp"]}
    with open(tmp_path / "copy.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator=ending)
        writer.writeheader()
        writer.writerows([*rows, {"Kind": "Total", **totals}])
    report = analyze(tmp_path / "copy.csv")
    assert report["kernels"] == analyze(GEMM)["kernels"] and f"line {len(rows) + 2}" in warnings(report)


def test_a_folder_counts_each_event_once(tmp_path):
    trace = unpack(KINETO, tmp_path)
    expected = analyze(trace)["kernels"]
    succeed("convert", trace, "-f", "rocpd,csv,json,perfetto")
    succeed("merge", trace, "-o", tmp_path / "elsewhere" / "all.db")
    shutil.copy(KINETO, tmp_path / "elsewhere" / "backup.json.gz")
    unpack(BEFORE, tmp_path / "previous")
    (tmp_path / "config.json").write_text('{"layers": 3}')
    (tmp_path / "losses.csv").write_text("step,loss\n1,0.5\n")
    report = analyze(tmp_path)
    assert (report["kernels"], warnings(report)) == (expected, "")
    assert query("select count(*) from kernels", tmp_path) == [(79,)]


def test_a_recordings_folder_is_read_by_its_journals(tmp_path):
    journal = unpack(FIXTURES / "v1-cuda.wtap", tmp_path)
    succeed("convert", journal, "-f", "rocpd,csv,json")
    assert analyze(tmp_path) == analyze(*tmp_path.iterdir()) == analyze(journal)
    unpack(BEFORE, tmp_path)
    report = analyze(tmp_path)
    assert report["kernels"]["count"] == 302 and "not its 1 other profile" in report["notes"][-1]["text"]


def test_ranks_are_one_run_and_two_runs_are_not(tmp_path):
    ranks = analyze(*(CORPUS / "kineto").glob("nvidia-sampled-rank-*"))
    assert sorted(process["rank"] for process in ranks["processes"]) == [0, 1] and warnings(ranks) == ""
    runs = analyze(BEFORE, AFTER)
    assert "2 separate runs" in warnings(runs) and "idle_gpu" not in str(runs["findings"])


def test_ranks_that_differ_only_in_their_number_are_no_copies(tmp_path):
    trace = json.loads(unpack(KINETO, tmp_path, "rank0.json").read_text())
    (tmp_path / "rank1.json").write_text(json.dumps({**trace, "distributedInfo": {"rank": 1}}))
    report = analyze(tmp_path)
    assert (report["kernels"]["count"], [device["index"] for device in report["devices"]]) == (2 * 79, [0, 1])


def test_one_bad_file_among_others_is_named(tmp_path):
    unpack(BEFORE, tmp_path)
    (tmp_path / "rank1_results.db").touch()
    report = analyze(tmp_path)
    assert report["kernels"]["count"] == 11 and "rank1_results.db is empty" in warnings(report)
    assert not report["recording"]["complete"]


def test_converting_never_replaces_the_input(tmp_path):
    database = unpack(BEFORE, tmp_path, "run_results.db")
    content = database.read_bytes()
    assert succeed("convert", database).split() == [str(tmp_path / "run_converted_results.db")]
    assert "is one of the inputs" in fail("merge", database, AFTER, "-o", database)
    assert "is no web page" in fail("analyze", "--html", database, AFTER)
    assert database.read_bytes() == content and analyze(tmp_path)["kernels"]["count"] == 11


def test_no_temporary_file_is_left(tmp_path):
    program = Program()
    for _ in range(40_000):
        program.launch("k", 1)
    trace, temporary = program.save(tmp_path / "trace.json"), tmp_path / "tmp"
    assert "TMPDIR" in fail("analyze", trace, env={"TMPDIR": str(temporary)})
    temporary.mkdir()
    assert "40011" in succeed(
        "query", trace, BEFORE, "--sql", "select count(*) from kernels", env={"TMPDIR": str(temporary)}
    )
    assert os.listdir(temporary) == []


@each_format
@pytest.mark.parametrize("kind", ["rocpd", "csv", "json"])
def test_a_conversion_under_another_name_counts_once(source, kind, tmp_path):
    succeed("convert", source, "-f", kind, "-o", tmp_path)
    expected, report = analyze(source)["kernels"], analyze(tmp_path, source)
    assert (report["kernels"], "count twice" in warnings(report)) == (expected, False)
    assert query("select count(*) from kernels", tmp_path, source) == [(expected["count"],)]


def test_a_profile_inside_a_merged_one_counts_once(tmp_path):
    succeed("convert", BEFORE, AFTER, "-f", "csv", "-o", tmp_path)
    assert analyze(tmp_path, BEFORE)["kernels"]["count"] == analyze(BEFORE, AFTER)["kernels"]["count"] == 22


def test_profiles_that_overlap_in_part_are_named(tmp_path):
    succeed("convert", GEMM, "--end", "98.5%", "-o", tmp_path / "early")
    succeed("convert", GEMM, "--start", "70%", "-o", tmp_path / "late")
    assert "share some events" in warnings(analyze(tmp_path))


def test_a_file_that_only_shares_a_name_hides_no_profile(tmp_path):
    unpack(BEFORE, tmp_path, "run_results.db")
    (tmp_path / "run.json").write_text('{"layers": 3}')
    assert analyze(tmp_path)["kernels"]["count"] == 11
    unpack(KINETO, tmp_path, "run.pt.trace.json")
    assert analyze(tmp_path)["kernels"]["count"] == 11 + 79


def test_a_poorer_file_stands_in_for_a_broken_one(tmp_path):
    table = unpack(GEMM, tmp_path, "run_kernel_trace.csv")
    (tmp_path / "run_kernel_trace.csv.gz").write_bytes(gzip.compress(table.read_bytes()))
    (tmp_path / "run_results.db").write_bytes(lzma.decompress(BEFORE.read_bytes())[:9000])
    report = analyze(tmp_path)
    assert report["kernels"] == analyze(table)["kernels"] and "run_results.db" in warnings(report)


def test_linked_folders_are_searched(tmp_path):
    unpack(BEFORE, tmp_path / "store")
    (folder := tmp_path / "job").mkdir()
    for name, target in [("rank0", "../store"), ("loop", "."), ("gone", "nowhere")]:
        (folder / name).symlink_to(target)
    assert analyze(folder)["kernels"]["count"] == 11


@pytest.mark.parametrize(("kind", "name"), [("rocpd", "results.db"), ("csv", "kernel_trace.csv")])
def test_a_users_own_file_with_an_exports_name_is_kept(tmp_path, kind, name):
    trace, own = unpack(KINETO, tmp_path, "run.json"), tmp_path / f"run_{name}"
    own.write_text("step,loss\n1,0.5\n")
    assert "no profiler wrote it" in fail("convert", trace, "-f", kind)
    assert own.read_text() == "step,loss\n1,0.5\n"


def test_merging_replaces_no_other_recording(tmp_path):
    content = (other := unpack(TRANSPOSE, tmp_path)).read_bytes()
    assert "holds another recording" in fail("merge", BEFORE, AFTER, "-o", other)
    assert other.read_bytes() == content


def test_a_time_that_the_tool_did_not_get_is_left_out(tmp_path):
    script = """update rocpd_kernel_dispatch@ set start = 0, "end" = 0
        where rowid = (select min(rowid) from rocpd_kernel_dispatch@)"""
    report = analyze(alter(unpack(BEFORE, tmp_path), script))
    assert (report["kernels"]["count"], "Left out 1 record" in warnings(report)) == (10, True)
    assert report["recording"]["duration_ns"] <= analyze(BEFORE)["recording"]["duration_ns"]


def test_a_name_with_bare_quotes_spoils_only_its_record(tmp_path):
    program = Program()
    with program.range("load QUOTED"):
        program.host(5)
    program.model(100)
    trace = program.save(tmp_path / "trace.json")
    trace.write_text(trace.read_text().replace("QUOTED", '"a.txt"'))
    report = analyze(trace)
    assert (report["kernels"]["count"], "Left out 1 record" in warnings(report)) == (10, True)


def test_another_tools_chrome_trace_is_no_silent_zero(tmp_path):
    program = Program()
    program.add("", "fusion.1", 5, 5)
    assert "not of PyTorch's profiler" in fail("analyze", program.save(tmp_path / "trace.json"))


def test_nsight_sessions_of_two_days_are_two_runs(tmp_path):
    later = unpack(NSIGHT, tmp_path)
    with closing(sqlite3.connect(later)) as database:
        database.executescript("""
            update TARGET_INFO_SESSION_START_TIME set utcEpochNs = utcEpochNs + 86400000000000;
            update CUPTI_ACTIVITY_KIND_KERNEL set "end" = "end" + 1""")
    assert "2 separate runs" in warnings(analyze(NSIGHT, later))
