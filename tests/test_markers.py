import sys

from support import PYTHON_CASES, ROOT
from support.wavetap import execute


def by_domain(recording):
    return {(row["domain"], row["name"]): row["calls"] for row in recording.report["markers"]["by_name"]}


def test_the_readme_example(record):
    recording = record(sys.executable, ROOT / "examples" / "pipeline.py")
    assert recording.stdout == "processed 40 batches\n"
    assert recording.calls() == {"batch": 40, "generate": 40, "compress": 40, "checksum": 40, "done": 1}
    assert "compress" in recording.said and "no process started CUDA" in recording.said


def test_roctx_c_api(record, markers):
    recording = record(markers, "whole_api")
    assert recording.stdout == "0 1 1 0 -1 1\n"
    names = ["outer", "inner", "across threads", "instant", "on worker", "outlives its thread", ""]
    assert recording.calls() == dict.fromkeys(names, 1)
    assert (recording.report["markers"]["marks"], recording.report["markers"]["unfinished"]) == (2, 0)

    spans = {name: span for name, *span in recording.sql("select name, start, end from regions")}
    assert spans["outer"][0] < spans["inner"][0] < spans["inner"][1] - 20_000_000
    assert spans["inner"][1] < spans["across threads"][0] < spans["outer"][1] < spans["across threads"][1]
    assert (
        recording.one("select t.name from regions r join threads t using (tid) where r.name = 'on worker'")
        == "loader"
    )


def test_times_are_on_the_boot_clock(record):
    script = """import roctx, time
for _ in range(20):
    before = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    roctx.mark("now")
    print(before, time.clock_gettime_ns(time.CLOCK_BOOTTIME))
    time.sleep(0.02)"""
    recording = record(sys.executable, "-c", script)
    bounds = [map(int, line.split()) for line in recording.stdout.splitlines()]
    marks = recording.sql("select timestamp from samples order by timestamp")
    assert len(marks) == 20
    assert all(before - 2000 < mark < after + 2000 for (mark,), (before, after) in zip(marks, bounds))


def test_pause_and_resume(record, markers):
    assert record(markers, "pauses").calls() == {"around": 1, "other thread": 1, "after": 1}


def test_names_are_taken_by_content(record, markers):
    assert record(markers, "reused_buffer", 10_000).calls() == {f"step {step}": 2 for step in range(10_000)}


def test_names_past_the_limit_are_counted_and_announced(record, markers):
    recording = record(markers, "reused_buffer", 250_000, flags=["-f", "none"])
    assert recording.report["markers"]["count"] == 500_000
    assert 100_000 <= recording.calls()["(too many names)"] <= 100_010
    assert "Leave counters and ids out" in recording.said


def test_nvtx_c_api(record, nvtx_markers):
    recording = record(nvtx_markers, "whole_api")
    assert recording.stdout == "0 0\n"
    assert by_domain(recording) == {
        (None, "plain"): 5,
        (None, "wide é"): 4,
        ("io", "registered"): 2,
        ("io", "plain"): 1,
    }
    first, second = recording.sql("select start, end from regions order by start limit 2")
    assert first[0] < second[0] < first[1] < second[1]
    assert ("trainer",) in recording.sql("select name from threads")


def test_pypi_nvtx(record):
    assert by_domain(record(*PYTHON_CASES, "pypi_nvtx")) == {
        (None, "decorated"): 3,
        ("mine", "block"): 3,
        (None, "mark"): 3,
        ("mine", "started"): 1,
        (None, "pushed"): 1,
    }


def test_python_module(record):
    recording = record(*PYTHON_CASES, "spellings")
    once = [
        "block é",
        "decorated",
        "raised",
        "spellings.<locals>.unnamed",
        "generator",
        "pushed",
        "started",
        "shown",
    ]
    assert recording.calls() == {**dict.fromkeys(once, 1), "coroutine": 2}
    assert all(
        recording.by_name("markers")[name]["min_ns"] > 45_000_000 for name in ["coroutine", "generator"]
    )
    assert ("python main",) in recording.sql("select name from threads")


def test_blocks_in_coroutines_keep_their_own_times(record):
    ranges = record(*PYTHON_CASES, "interleaved").by_name("markers")
    assert ranges["short"]["total_ns"] < 290_000_000 < ranges["long"]["total_ns"]
    assert ranges["interleaved.<locals>.bare"]["total_ns"] > ranges["long"]["total_ns"]


def test_python_module_does_nothing_without_a_profiler():
    result = execute(*PYTHON_CASES, "work", 3, env={"PYTHONPATH": str(ROOT / "python")})
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_markers_can_be_left_out(record, markers):
    assert record(markers, "whole_api", flags=["--trace", "kernel"]).calls() == {}
