"""Attaching to CUDA programs that are running."""

import sys
import time
from pathlib import Path

import pytest
from support.wavetap import wait_until

PROGRAMS = Path(__file__).parent / "programs"
PROGRAM = [sys.executable, "-Wignore", PROGRAMS / "torch_serve.py"]


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_20_cycles_each_have_kernels(start, mode):
    target = start(*PROGRAM, mode)
    for turn in range(20):
        recording = target.attach("-f", "none", *["--launch-stacks"][: turn % 2], seconds=0.2)
        step, kernels = recording.by_name("markers")["step"], recording.calls("kernels")
        assert step["kernels"] > 10 * step["calls"] > 50 and any("gemm" in name for name in kernels)
        assert recording.lost == 0 and "not finalised" not in recording.said, recording.said
        assert bool(recording.report["graphs"]) == (mode == "graph")
    assert not target.own_threads() and target.last_words() == "sound"


def test_graphs_in_flight_and_graphs_at_rest_survive_20_detaches(start, cases):
    target = start(cases, "serve", "kernels")
    for turn in range(20):
        kinds = ["kernel,copy", "kernel", "copy"][turn % 3]
        recording = target.attach("-f", "none", "--trace", kinds, seconds=0.2)
        assert all(device["name"].startswith("NVIDIA") for device in recording.report["devices"])
        assert "not finalised" not in recording.said and (kinds == "copy" or recording.report["graphs"])
    assert not target.own_threads() and target.last_words() == "sound"


def test_a_graph_loop_has_its_first_speed_again_after_20_detaches(start, cases):
    target = start(cases, "timed")

    def replay_ns():
        target.proceed()
        return int(target.process.stdout.readline())

    before = sorted(replay_ns() for _ in range(3))
    for _ in range(20):
        assert target.attach("-f", "none", seconds=0.1).report["graphs"]
    after = sorted(replay_ns() for _ in range(3))
    assert after[0] < 1.05 * before[-1], (before, after)
    assert not target.own_threads() and target.last_words().isdigit()


def test_cupti_is_only_switched_off_when_two_threads_launch_graphs(start, cases):
    target, threads = start(cases, "serve", "graphs"), set()
    for _ in range(10):
        recording = target.attach("-f", "none", seconds=0.2)
        assert "several threads" in recording.said and recording.report["graphs"]
        assert recording.lost == 0 and "wrong launches" not in recording.said, recording.said
        assert max(graph["launches"] for graph in recording.report["graphs"]) > 10
        assert len(recording.report["devices"]) == 1
        threads.add(target.status("Threads"))
    assert len(threads) == 1 and target.last_words() == "sound"


def test_cupti_is_only_switched_off_after_another_profiler(start):
    target = start(sys.executable, "-Wignore", PROGRAMS / "torch_cases.py", "graphs_after_another_profiler")
    assert all("traced earlier" in target.attach("-f", "none").said for _ in range(2))
    assert target.last_words() == "value=30"


def test_torch_profiler_takes_over_from_an_attach_under_a_graph(start):
    target = start(sys.executable, "-Wignore", PROGRAMS / "torch_cases.py", "graph_and_own_profiler", "wait")
    with target.attached() as wavetap:
        time.sleep(2)
        assert target.last_words() == "value=60 kernels=30"
        assert wavetap.finish().report["kernels"]["count"] == 10


def test_a_killed_wavetap_and_then_a_program_that_ends(start):
    target = start(*PROGRAM, "graph")
    with target.attached():
        time.sleep(2)
    wait_until(lambda: not target.own_threads())
    with target.attached() as wavetap:
        time.sleep(2)
        assert target.last_words() == "sound" and wavetap.finish().report["kernels"]["count"] > 100
