import os
import re
import signal
import sys
from pathlib import Path

import pytest
from support import WORKLOADS
from support.wavetap import execute, wait_until

CASES = [sys.executable, Path(__file__).parent / "programs" / "torch_cases.py"]
TWO_RANKS = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]


def kernels_by_process(recording):
    return sorted(process["kernels"] for process in recording.report["processes"] if process["kernels"])


def test_training_matches_the_floor(record, floor_count):
    command = [sys.executable, WORKLOADS / "train.py"]
    recording = record(*command)
    kernels = recording.kernels_and_launches()
    assert len(kernels) == recording.report["kernels"]["count"] == floor_count(*command)
    assert all(start > launched for start, _, _, launched in kernels)
    assert any(not call.startswith("cuda") for _, _, call, _ in kernels), "cuBLAS launches through the driver"
    assert not [name for name in recording.by_name("kernels") if name.startswith("_Z")]
    assert recording.lost == 0 and "launch_bound" in [found["kind"] for found in recording.report["findings"]]
    assert len(recording.stderr.splitlines()) <= 44


def test_compiled_model_matches_the_floor(record, floor_count):
    floor_count(*CASES, "compiled")  # Fills the compiler's cache.
    recording = record(*CASES, "compiled")
    assert recording.report["kernels"]["count"] == floor_count(*CASES, "compiled") and recording.lost == 0
    assert sum(calls for name, calls in recording.calls("kernels").items() if name.startswith("triton")) == 20
    assert all(start > launched for start, _, _, launched in recording.kernels_and_launches())


def test_ranges_get_their_kernels_even_from_the_autograd_thread(record):
    ranges = record(*CASES, "ranges").by_name("markers")
    kernels = {name: ranges[name]["kernels"] for name in ["forward", "backward", "optimizer"]}
    assert kernels["backward"] > kernels["forward"] > 0
    assert ranges["step"]["calls"] == 5 and ranges["step"]["kernels"] == sum(kernels.values())


def test_torch_profiler_gets_its_data_and_the_report_says_so(record):
    recording = record(*CASES, "own_profiler")
    assert recording.stdout == execute(*CASES, "own_profiler").stdout == "31\n"
    assert "torch.profiler got the GPU data" in recording.said
    assert recording.report["kernels"]["count"] == 101 and recording.calls()["after"] == 1


def test_torch_profiler_gets_its_data_after_the_window_too(record):
    with record.running(*CASES, "own_profiler", "wait", flags=["--duration", 25]) as running:
        wait_until(lambda: list(running.folder.glob("*_results.db")), seconds=60)
        running.proceed()
        recording = running.finish()
    assert recording.stdout == "31\n" and recording.report["kernels"]["count"] == 101


def test_torch_profiler_gets_the_kernels_of_a_graph(record):
    recording = record(*CASES, "graph_and_own_profiler")
    assert recording.stdout == "value=60 kernels=30\n" and recording.lost == 0
    assert "torch.profiler got the GPU data" in recording.said and recording.report["graphs"]


def test_a_graph_that_ran_after_the_window_survives_torch_profiler(record):
    with record.running(*CASES, "graph_and_own_profiler", "wait", flags=["--duration", 25]) as running:
        running.expect("ready")
        wait_until(lambda: list(running.folder.glob("*_results.db")), seconds=60)
        running.proceed()
        recording = running.finish()
    assert recording.status == 0 and recording.stdout.startswith("value=60 ") and recording.report["graphs"]


def test_grandchild_that_leaves_by_os_exit(record):
    recording = record(*CASES, "grandchild")
    assert kernels_by_process(recording) == [501] and recording.lost == 0


def test_each_start_method(record):
    assert kernels_by_process(record(*CASES, "start_methods")) == [101, 201, 301]


def test_torchrun(record):
    processes = record(*TWO_RANKS, CASES[1], "rank").report["processes"]
    assert {row["rank"]: row["kernels"] for row in processes if row["kernels"]} == {0: 101, 1: 201}


def reductions(recording):
    return sum(calls for name, calls in recording.calls("kernels").items() if "AllReduce" in name)


def test_the_rank_that_is_late_for_nccl_is_named(record):
    recording = record(*TWO_RANKS, CASES[1], "all_reduce")
    assert reductions(recording) == 80 and recording.lost == 0
    ranks = recording.report["ranks"]
    assert (ranks["collectives"], ranks["unmatched"], ranks["straggler"]["rank"]) == (40, 0, 1)
    assert ranks["waited_ns"] == pytest.approx(40 * 0.05e9, rel=0.15)
    assert "input" in [activity["name"] for activity in ranks["straggler"]["activities"]]


def test_counters_leave_nccl_alone(record):
    recording = record(*TWO_RANKS, CASES[1], "all_reduce", flags=["--counters"])
    assert re.search(r"AllReduce\S* was not measured", recording.said), recording.said
    assert reductions(recording) == 80


def test_ctrl_c_gives_a_whole_recording(record):
    with record.running(*CASES, "until_interrupted") as running:
        running.expect("ready")
        os.killpg(running.pid, signal.SIGINT)
        recording = running.finish()
    assert recording.status == -signal.SIGINT and recording.lost == 0
    assert recording.report["kernels"]["count"] == recording.calls("api")["cudaLaunchKernel"] >= 11
