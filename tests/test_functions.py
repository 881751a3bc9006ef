"""What becomes of traced calls: reports, comparisons and files. test_probes.py has the probes themselves."""

import csv
import json
import re
import shlex

import pytest
from support import FIXTURES
from support.perfetto import ask
from support.profiles import analyze, query, succeed, warnings
from support.wavetap import Recording, execute

CHOSEN = ["--functions", "^(nap|tick|odd|even|never|step|begin|finish|pausing|die)$"]
STEPS = {"step": 4, "nap": 4, "tick": 13, "even": 4, "odd": 3}
TREE = [(0, "step", 4), (1, "nap", 4), (1, "tick", 12), (0, "even", 4), (1, "odd", 3), (1, "tick", 1)]
NAP_NS = 20_000_000


@pytest.fixture(scope="module")
def program(build):
    return build("function_cases", "-g")


@pytest.fixture
def trace(record, program):
    return lambda *case, flags=(), **options: record(
        program, *case, verb="instrument", flags=[*CHOSEN, *flags], **options
    )


def tree(report):
    return sorted((row["depth"], row["name"], row["calls"]) for row in report["functions"]["tree"])


def assert_steps(recording):
    functions, rows = recording.report["functions"], recording.by_name("functions")
    assert recording.calls("functions") == STEPS and functions["count"] == 28 and recording.lost == 0
    assert tree(recording.report) == sorted(TREE)
    assert rows["step"]["total_ns"] > rows["nap"]["total_ns"] == rows["nap"]["self_ns"] >= 4 * NAP_NS
    outermost = rows["step"]["total_ns"] + rows["even"]["total_ns"]
    assert sum(row["self_ns"] for row in rows.values()) == outermost == functions["traced_ns"]


def test_counts_times_and_the_tree(trace):
    recording = trace("steps", NAP_NS // 1000)
    assert_steps(recording)
    assert "Traced call tree" in recording.said and "nap (function_cases.c:" in recording.said
    assert any(found["headline"].startswith("nap takes") for found in recording.report["findings"])
    page = recording.folder / "report.html"
    assert "Traced functions" in succeed("analyze", "--markdown", "--html", page, recording.folder)
    assert "Time in traced functions" in page.read_text()


def test_kept_recording():
    recording = Recording(FIXTURES / "v4-functions.wtap")
    assert_steps(recording)
    assert recording.report["coverage"]["functions"] == {"covered": 5, "all": 10}


def test_a_window_has_only_the_time_inside_it():
    report = analyze(FIXTURES / "v4-functions.wtap", "--start", "napping@2", "--end", "napping@2")
    [start, end], [step, nap] = report["recording"]["window_ns"], report["functions"]["by_name"]
    assert (step["calls"], nap["calls"], step["total_ns"]) == (1, 1, end - start)
    assert step["self_ns"] == end - start - nap["total_ns"]


def test_ranks_add_up(trace):
    report = analyze(trace("steps", 1).folder, trace("steps", 1).folder)
    assert tree(report) == sorted((depth, name, 2 * calls) for depth, name, calls in TREE)


def test_pauses_and_kills(trace):
    assert trace("paused").calls("functions") == {"pausing": 1, "tick": 1}
    killed = trace("killed", status=None)
    assert (
        killed.calls("functions") == {"tick": 1, "die": 1} and killed.report["functions"]["unfinished"] == 1
    )


def test_every_format_has_the_calls(trace):
    recording = trace("steps", 1, flags=["-f", "rocpd,perfetto,csv,json,otf2,text"])
    assert analyze(recording.file("*.db"))["functions"] == recording.report["functions"]
    assert dict(query("select name, count(*) from function_calls group by 1", recording.folder)) == STEPS
    with recording.file("*_host_function_stats.csv").open() as file:
        assert {row["Name"]: int(row["Calls"]) for row in csv.DictReader(file)} == STEPS
    [process] = json.loads(recording.file("*_results.json").read_text())["rocprofiler-sdk-tool"]
    assert len(process["buffer_records"]["host_function"]) == 28
    events = execute("otf2-print", recording.file("*.otf2")).stdout
    assert len(re.findall(r'^ENTER .*"tick"', events, re.MULTILINE)) == 13
    rows = re.findall(r"(\w+) +\| +(\d+) \| +(\d+) \|", recording.file("*_wall_clock.txt").read_text())
    assert [(name.lstrip("_"), *figures) for name, *figures in rows[:3]] == [
        ("step", "4", "0"),
        ("napping", "4", "1"),
        ("nap", "4", "2"),
    ]
    inside_steps = "select count(*) from slice s join slice p on p.id = s.parent_id where p.name = 'step'"
    assert ask(recording.file("*.pftrace"), inside_steps) == [16]


def test_a_range_across_functions_breaks_no_slice(trace):
    recording = trace("across", flags=["-f", "perfetto"])
    slices = "select group_concat(name) from (select name from slice where depth = 0 and dur > 0 order by ts)"
    assert ask(recording.file("*.pftrace"), slices) == ["begin,across,tick,finish"]


def test_deep_recursion_is_folded_in_the_tree_and_whole_on_the_timeline(trace):
    recording = trace("deep", flags=["-f", "perfetto,text"])
    assert tree(recording.report) == [(0, "even", 10001), (1, "odd", 10000), (1, "tick", 1)]
    assert ask(recording.file("*.pftrace"), "select count(*) from slice where dur > 0") == [20002]


def test_the_warnings_flag_leaves_a_short_function_out(trace):
    flooded = trace("flood")
    assert flooded.calls("functions") == {"tick": 2_000_000}
    assert flooded.file("*.wtap").stat().st_size < 8 * 2_000_000
    [flag] = re.findall(r"--exclude \S+", warnings(flooded.report))
    assert "tick" not in trace("steps", 1, flags=shlex.split(flag)).calls("functions")


def test_diff_names_the_slower_function(trace):
    fast, slow = (trace("steps", microseconds).folder for microseconds in [1000, 300_000])
    comparison = json.loads(succeed("diff", fast, slow, "--json"))
    first = comparison["functions"][0]
    assert (comparison["basis"], first["name"], first["verdict"]) == ("function", "nap", "slower")


@pytest.mark.parametrize("flags", [[], ["--launch-stacks"]])
def test_kernels_count_for_the_function_that_launched_them(record, cuda, flags):
    chosen = ["--functions", "^(main|gpu_launch)$"]
    recording = record(cuda, "back_to_back", 5, verb="instrument", flags=[*chosen, *flags])
    assert recording.by_name("functions")["main"]["kernels"] == recording.report["kernels"]["count"] == 5
    assert "kernels GPU time" in recording.said
    assert sum(total["kernels"] for total in recording.report["launch_stacks"]["by_place"]) == 5


def test_coverage_adds_up_over_runs(trace, tmp_path):
    runs = [trace("steps", 1, flags=["--coverage", "basic_block"]).folder for _ in range(2)]
    report = analyze(*runs)
    assert report["coverage"]["functions"] == {"covered": 5, "all": 10}
    assert report["headline"].startswith("The run covered 5 of 10 functions")
    succeed("merge", *runs, "-o", tmp_path / "all.db")
    assert analyze(tmp_path / "all.db")["coverage"] == report["coverage"]
    succeed("convert", *runs, "-f", "lcov,coverage", "-o", tmp_path)
    assert {"FNDA:26,tick", "FNDA:0,never"} <= set((tmp_path / "merged_coverage.info").read_text().split())
    assert re.search(r"^ +26 .* tick \(", (tmp_path / "merged_coverage.txt").read_text(), re.MULTILINE)
