import os
import signal

import pytest
from support.wavetap import execute, wavetap


def test_check_tries_the_gpu():
    result = wavetap("check")
    assert result.returncode == 0 and all(line.startswith("ok") for line in result.stdout.splitlines()), (
        result
    )
    assert "CUPTI" in result.stdout


def test_launch_loop_matches_the_floor(record, launch, floor_count):
    recording = record(launch)
    assert recording.calls("kernels") == {"tick": floor_count(launch)} == {"tick": 302_000}
    assert recording.calls("api")["cudaLaunchKernel"] == 302_000
    assert all(start > launched for start, _, _, launched in recording.kernels_and_launches())
    assert recording.lost == 0


# WAVETAP_TEST_CUPTI may list other copies of libcupti, separated by colons.
@pytest.mark.parametrize("cupti", ["", *filter(None, os.environ.get("WAVETAP_TEST_CUPTI", "").split(":"))])
def test_every_kind_of_record(record, cases, cupti):
    recording = record(cases, "every-kind", env={"WAVETAP_CUPTI": cupti})
    report, (registers, local_bytes) = recording.report, map(int, recording.stdout.split())
    assert recording.lost == 0 and recording.calls("kernels") == {"tiled": 1, "scale": 301}

    tiled = recording.by_name("kernels")["tiled"]
    assert (tiled["grid"], tiled["block"], tiled["shared_bytes"]) == ([2, 3, 4], [32, 2, 1], 1024 + 2048)
    assert (tiled["registers"], tiled["local_bytes"]) == (registers, local_bytes) and local_bytes > 0
    assert {(kind["direction"], kind["memory"]): kind["bytes"] for kind in report["copies"]["by_kind"]} == {
        ("host_to_device", "pageable"): 8 << 20,
        ("host_to_device", "pinned"): 4 << 20,
        ("device_to_device", "device"): 8 << 20,
        ("device_to_host", "pinned"): 1024,
    }
    assert (report["memsets"]["count"], report["memsets"]["bytes"]) == (101, 4096 + 100 * 256)
    allocations = recording.sql("select type, agent_type from memory_allocations where size = ?", 8 << 20)
    assert sorted(allocations) == [("ALLOC", "CPU"), ("ALLOC", "GPU"), ("ALLOC", "GPU"), ("FREE", "GPU")]
    assert recording.one("select count(distinct stream) from kernels") == 2
    assert report["devices"][0]["name"] in execute("nvidia-smi", "-L").stdout

    launches = [call for _, _, call, _ in recording.kernels_and_launches()]
    assert sorted(launches) == ["cuLaunchKernel", *["cudaGraphLaunch"] * 300, "cudaLaunchKernel"]
    credited = {name: row["kernels"] for name, row in recording.by_name("markers").items()}
    assert credited == {"upload": 0, "compute": 2, "driver": 1, "replay": 300, "done": 0}
    assert recording.by_name("markers")["upload"]["gpu_ns"] > 0

    [graph] = report["graphs"]
    assert sorted((node["grid"][0], node["calls"]) for node in graph["nodes"]) == [
        (1, 100),
        (64, 100),
        (8192, 100),
    ]
    assert recording.stderr.count(" node ") == 3


def test_trace_all_adds_the_trivial_calls(record, cases):
    recording = record(cases, "every-kind", flags=["--trace", "all"])
    assert recording.calls("api")["cudaFuncGetAttributes"] == 1
    assert len(recording.kernels_and_launches()) == 302 and recording.lost == 0
    assert recording.by_name("markers")["compute"]["kernels"] == 2


def test_unified_memory_faults(record, cases):
    recording = record(cases, "managed")
    paging = recording.report["unified_memory"]
    assert recording.stdout == "2\n"
    assert paging["gpu_faults"] > 0 and paging["cpu_faults"] > 0, recording.stderr
    assert paging["migrations"]["bytes"] >= 4 << 20


def test_graph_replay_matches_the_floor(record, cases, floor_count):
    recording = record(cases, "replay", 64, 8, 0)
    assert recording.report["kernels"]["count"] == floor_count(cases, "replay", 64, 8, 0) == 512
    assert all(start > launched for start, _, _, launched in recording.kernels_and_launches())
    assert recording.lost == 0


def memory_growth(recording):
    """In MiB, on the host and on the device."""
    host_early, device_early, host_late, device_late = map(int, recording.stdout.split())
    return host_late - host_early, device_late - device_early


def test_graph_built_before_the_window_replays_in_flat_memory(record, cases):
    recording = record(cases, "replay", 8, 100_000, 4, flags=["--delay", 3.5, "-f", "none"])
    assert recording.report["kernels"]["count"] == 800_000 and recording.lost == 0
    assert max(memory_growth(recording)) < 16


@pytest.mark.skipif(not os.environ.get("WAVETAP_LONG_TESTS"), reason="needs a GPU and WAVETAP_LONG_TESTS=1")
@pytest.mark.parametrize("kinds", ["kernel", "kernel,copy"])
def test_thirty_million_graph_kernels(record, cases, kinds):
    recording = record(cases, "replay", 1000, 30_000, 0, flags=["--trace", kinds, "-f", "none"])
    kernels, duration = recording.report["kernels"], recording.report["recording"]["duration_ns"]
    assert kernels["count"] == 30_000_000 and recording.lost == 0
    assert 0.9 * duration < kernels["span_ns"] < duration
    assert kernels["by_name"][0]["min_ns"] > 0 and kernels["by_name"][0]["max_ns"] < 10_000_000
    assert max(memory_growth(recording)) < 64


@pytest.mark.parametrize("how", ["exit", "_exit", "exec", "reset"])
def test_unsynchronised_work_survives_the_end(record, cases, how):
    recording = record(cases, "leave", how)
    assert recording.calls("kernels") == {"tick": 1000} and recording.lost == 0


def test_kill_takes_only_the_last_records_and_says_so(record, cases):
    recording = record(cases, "leave", "kill", status=-signal.SIGKILL)
    kept = recording.report["kernels"]["count"]
    assert kept >= 1000 and kept + recording.lost == 1050
    assert kept == 1050 or "whole up to" in recording.said


def test_kernels_that_wait_for_each_other_finish(record, cases):
    assert record(cases, "meet").calls("kernels") == {"meet": 2}


def test_each_kernel_lies_between_its_launch_and_its_sync(record, cases):
    recording = record(cases, "paced", 2000)
    waits = recording.sql("select end from regions where name = 'cudaDeviceSynchronize' order by start")
    pairs = list(zip(recording.kernels_and_launches(), waits))
    assert len(pairs) == 2000
    assert all(launched < start < end < waited for (start, end, _, launched), (waited,) in pairs)


def test_a_window_has_the_work_of_its_own_launches(record, cases):
    recording = record(cases, "paced", 4000, flags=["--delay", 2.5, "--duration", 0.5])
    kernels = recording.report["kernels"]
    assert 200 < kernels["count"] <= 500 and recording.lost == 0
    assert abs(kernels["count"] - recording.calls("api")["cudaLaunchKernel"]) <= 1
