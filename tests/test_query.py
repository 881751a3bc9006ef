"""`query` and `merge`."""

import csv
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support import CORPUS, FIXTURES
from support.profiles import (
    AFTER,
    BEFORE,
    HOSTILE,
    TRANSPOSE,
    Program,
    alter,
    analyze,
    fail,
    needs_corpus,
    query,
    succeed,
    unpack,
)
from support.wavetap import EXECUTABLE, wavetap

pytestmark = needs_corpus

JOURNAL = FIXTURES / "v1-cuda.wtap"


def test_a_database_is_queried_with_all_that_it_holds(tmp_path):
    with closing(sqlite3.connect(database := unpack(BEFORE, tmp_path))) as own:
        for sql in [
            "select * from top_kernels",
            "select count(*) from region_args",
            "select name, duration from regions",
        ]:
            assert query(sql, database) == own.execute(sql).fetchall()
    # This one's own view has no such column.
    assert query("select max(vgpr_count) > 0 from kernels", TRANSPOSE) == [(1,)]


def test_formats():
    options = ["query", BEFORE, "--sql", "select '=1' a, 2.5 b, null c, 7 a"]
    assert succeed(*options).splitlines() == ["a     b  c  a", "=1  2.5     7"]
    assert list(csv.reader(succeed(*options, "--format", "csv").splitlines())) == [
        list("abca"),
        ["'=1", "2.5", "", "7"],
    ]
    assert json.loads(succeed(*options, "--format", "json")) == [{"a": "=1", "b": 2.5, "c": None, "a:4": 7}]
    assert query("select 1 where 0", BEFORE) == []
    assert query(
        "create temp table t as select duration from kernels; select round(stddev(duration), 6) from t",
        BEFORE,
    ) == [(985.504485,)]
    assert "top_kernels" in succeed("query", BEFORE)
    assert "no such column: nmae" in fail("query", BEFORE, "--sql", "select nmae from kernels")


def test_the_input_is_never_changed(tmp_path):
    content = (database := unpack(BEFORE, tmp_path)).read_bytes()
    [[table]] = query(
        "select name from sqlite_master where type = 'table' and name like 'rocpd_region%'", database
    )
    for sql in [
        f"delete from {table}",
        f"delete from {table} returning id; select 1",
        "create table main.extra (a)",
        f"attach '{database}' as again; drop table again.{table}",
        f"vacuum into '{tmp_path / 'copy.db'}'",
        "pragma user_version = 5",
    ]:
        fail("query", database, "--sql", sql)
    wavetap("query", database, "--sql", "pragma journal_mode = wal")
    assert database.read_bytes() == content and list(tmp_path.iterdir()) == [database]


def test_kernels_by_name(tmp_path):
    program = Program()
    for name in [HOSTILE, HOSTILE, "Gemm_100%", "gemmX100"]:
        program.launch(name, 10)
    trace = program.save(tmp_path / "trace.json")
    for text, names in [
        (HOSTILE, [HOSTILE]),
        ("GEMM", ["Gemm_100%", "gemmX100"]),
        ("m_1", ["Gemm_100%"]),
        ("' or 1 --", []),
    ]:
        assert query("select name from top_kernels order by 1", trace, "--kernel", text) == [
            (name,) for name in names
        ]
    assert len(json.loads(succeed("query", trace, "--kernel", "DROP", "--format", "json"))) == 2
    assert "No kernel has" in wavetap("query", trace, "--kernel", "absent").stderr


def test_a_closed_pipe_is_no_failure():
    process = subprocess.Popen(
        [EXECUTABLE, "query", BEFORE, "--sql", "select * from regions"], stdout=subprocess.PIPE
    )
    process.stdout.close()
    assert process.wait() == 0


@pytest.fixture
def inputs(tmp_path):
    """With a copy, and two different recordings that have one suffix and one guid."""
    clash = alter(unpack(TRANSPOSE, tmp_path), "delete from rocpd_kernel_dispatch@ where id > 4")
    return [
        BEFORE,
        unpack(BEFORE, tmp_path, "copy.db"),
        TRANSPOSE,
        clash,
        JOURNAL,
        CORPUS / "kineto" / "amd-minitoy.json.gz",
    ]


def test_merge(inputs, tmp_path):
    merged = tmp_path / "new" / "all.db"
    assert succeed("merge", *inputs, "-o", merged) == f"{merged}\n"
    count = 11 + 1004 + 4 + 302 + 14
    with closing(sqlite3.connect(merged)) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*), count(distinct guid) from kernels").fetchall() == [
            (count, 4)
        ]
        assert database.execute("select count(*) from rocpd_sample where guid not like '%-%'").fetchall() == [
            (2 * 2684,)
        ]
    assert analyze(merged)["kernels"]["total_ns"] == analyze(*inputs)["kernels"]["total_ns"]
    succeed("merge", merged, BEFORE, AFTER, "-o", tmp_path / "again.db")
    assert query("select count(*) from kernels", tmp_path / "again.db") == [(count + 11,)]


def test_merge_replaces_only_a_profile(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert "no profiler wrote it" in fail("merge", BEFORE, "-o", notes) and notes.read_text() == "mine"
    for _ in range(2):
        assert succeed("merge", BEFORE, AFTER, cwd=tmp_path) == "merged.db\n"
    unpack(TRANSPOSE, tmp_path)
    succeed("merge", ".", cwd=tmp_path)
    assert query("select count(*) from kernels", tmp_path / "merged.db") == [(22 + 1004,)]
