"""`--last`, `save`, `top` and `--every`."""

import json
import signal
import sys
import time
from bisect import bisect
from collections import Counter
from pathlib import Path

import pytest
from pytest import approx
from support.profiles import analyze, query, succeed
from support.wavetap import wait_until

LENGTH, STRIDE = 0.5, 3.6
PERIODIC = ["--duration", LENGTH, "--every", STRIDE]


def requests(path):
    """Their numbers, having checked that each has its name."""
    rows = query("select grid_x, region from kernels order by start", path)
    assert all(name == f"request {number}" for number, name in rows)
    return [number for number, _ in rows]


def is_unbroken(numbers):
    return numbers == list(range(numbers[0], numbers[-1] + 1))


def test_the_last_second_can_be_saved_and_outlives_a_crash(record, cases, tmp_path):
    with record.running(cases, "requests", flags=["--last", 1]) as running:
        running.expect("ready")
        time.sleep(3)
        [copy] = succeed("save", "-p", running.pid, "-o", tmp_path / "copy").splitlines()
        recording = running.finish()
    saved, kept = requests(copy), requests(recording.folder)
    assert recording.status == -signal.SIGSEGV and recording.lost < 75
    assert is_unbroken(saved) and is_unbroken(kept) and 100 < len(saved) < saved[0] < kept[0]
    assert kept[-1] + recording.lost == int(recording.stdout) and 100 < len(kept) < 300
    assert analyze(copy)["recording"]["duration_ns"] == approx(1e9)
    assert recording.by_name("markers")["serving"]["total_ns"] > 0.5e9


def check_top(*arguments):
    lines = succeed("top", "--json", "--last", 1, "--interval", 0.5, "-n", 7, *arguments).splitlines()
    for frame in map(json.loads, lines[-2:]):
        [kernel], [gpu] = frame["kernels"]["by_name"], frame["devices"]
        assert kernel["short_name"] == "answer" and 100 < kernel["calls"] <= 251 and frame["lost_events"] == 0
        assert gpu["busy_ns"] == approx(kernel["calls"] * 1e6, rel=0.05)
        assert gpu["busy_ns"] + gpu["idle_ns"] == frame["duration_ns"] == 1e9 and frame["samples"]["by_name"]


def test_top_follows_a_growing_recording(record, cases):
    with record.running(cases, "requests") as running:
        running.expect("ready")
        check_top(running.folder)
        assert analyze(running.folder)["recording"]["growing"] and is_unbroken(requests(running.folder))


def test_top_attaches_and_leaves(start, cases):
    target = start(cases, "requests")
    check_top("-p", target.pid)
    wait_until(lambda: not target.own_threads())
    assert int(target.process.communicate("\n")[0]) > 500


def windows_of(recording, times):
    """How many of the times fall in each of the first three windows."""
    origin = recording.report["recording"]["origin_ns"]
    periods = [divmod((time - origin) / 1e9, STRIDE) for time in times]
    assert all(phase <= LENGTH for _, phase in periods)
    return [sum(period == window for period, _ in periods) for window in range(3)]


def test_tracing_goes_off_during_a_call_and_the_next_window_is_right(start, cases):
    with start(cases, "requests", 0).attached(*PERIODIC) as running:
        time.sleep(2 * STRIDE + 1)
        running.proceed()
        recording = running.finish()
    assert [device["name"][:6] for device in recording.report["devices"]] == ["NVIDIA"]
    kernels = recording.kernels_and_launches()
    launches = [launched for *_, launched in kernels]
    assert len(set(launches)) == len(launches) and min(windows_of(recording, launches)) > 250
    assert all(launched < began < launched + 2e6 for began, _, _, launched in kernels) and recording.lost == 0


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_each_window_has_whole_steps_of_pytorch(record, mode):
    program = Path(__file__).parent / "programs" / "torch_serve.py"
    with record.running(sys.executable, "-Wignore", program, mode, flags=PERIODIC) as running:
        running.expect("ready")
        time.sleep(3 * STRIDE + 1)
        recording = running.finish()
    assert recording.stdout == "sound\n" and recording.lost == 0
    steps = recording.sql("select start, end from regions where name = 'step' order by start")
    launches = sorted(launched for *_, launched in recording.kernels_and_launches())
    counts = Counter(bisect(launches, end) - bisect(launches, began) for began, end in steps)
    [(kernels, whole_steps)] = counts.most_common(1)
    assert kernels > 10 and whole_steps > 0.98 * len(steps) > 300, counts
