import pytest
from support import FIXTURES
from support.profiles import Program, analyze, fail, query, succeed


@pytest.fixture
def trace(tmp_path):
    """Ten steps of 1 ms, from 1 ms on the clock, each with a kernel of 400 us that starts 5 us in."""
    program = Program()
    for step in range(10):
        with program.range("step"), program.range("warm-up" if step < 2 else "50%"):
            program.launch("k", 400)
            program.host(995)
    return program.save(tmp_path / "trace.json")


@pytest.mark.parametrize(
    ("options", "count", "window_ms"),
    [
        ("--start 2ms --end 0.005s", 3, [2, 5]),
        ("--start 20% --end 50%", 3, [2, 5]),
        ("--start 3000000 --end 6000000", 3, [2, 5]),
        ("--start step@3 --end step@5", 3, [2, 5]),
        ("--end warm-up", 2, [0, 2]),
        ("--start-marker 50%", 8, [2, 10]),
        ("--start 0 --end 99s", 10, [0, 10]),
    ],
)
def test_each_way_to_give_one(trace, options, count, window_ms):
    report = analyze(trace, *options.split())
    assert (report["kernels"]["count"], report["kernels"]["total_ns"]) == (count, count * 400_000)
    assert report["recording"]["window_ns"] == [time * 1_000_000 for time in window_ms]
    assert query("select count(*) from kernels", trace, *options.split()) == [(count,)]


def test_analysis_clips_and_conversion_keeps_events_whole(trace, tmp_path):
    assert analyze(trace, "--end", "105us")["kernels"]["total_ns"] == 100_000
    succeed("convert", trace, "--end", "105us", "-o", tmp_path / "cut")
    assert analyze(tmp_path / "cut")["kernels"]["total_ns"] == 400_000


def test_the_halves_of_a_recording_add_up():
    whole, *halves = (
        analyze(FIXTURES / "v1-pytorch.wtap", *half) for half in [[], ["--end", "90%"], ["--start", "90%"]]
    )
    for section in ["kernels", "copies", "api"]:
        assert sum(half[section]["total_ns"] for half in halves) == whole[section]["total_ns"]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--start stpe", 1, '"step"'),
        ("--start step@11", 1, "only 10 uses"),
        ("--start 60% --end 40%", 1, "ends before it starts"),
        ("--start 11ms", 1, "outside the events"),
        ("--end 5", 1, "with its unit"),
        ("--start 1.5", 2, "add a unit"),
        ("--end 101%", 2, "0% to 100%"),
    ],
)
def test_one_that_cannot_be(trace, options, status, words):
    assert words in fail("analyze", trace, *options.split(), status=status)
