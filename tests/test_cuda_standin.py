"""The CUDA back end's own logic, against the stand-in of tests/standin."""

import json
import signal

import pytest
from support.perfetto import ask
from support.wavetap import execute


def credited(recording):
    return {name: row["kernels"] for name, row in recording.by_name("markers").items()}


@pytest.mark.parametrize("major", [12, 13])
def test_every_kind_of_record(record, build_on_standin, major):
    recording = record(build_on_standin(major), "every_kind")
    report = recording.report
    assert recording.calls("kernels") == {"scale": 1, "triton_add": 1, "tick": 1} and recording.lost == 0
    assert recording.sql(
        """select name, grid_x, grid_y, grid_z, workgroup_x, workgroup_y, vgpr_count, lds_size,
        static_lds_size, scratch_size, stream, region from kernels order by start limit 1"""
    ) == [("void scale<float>(float*)", 320, 8, 3, 32, 4, 40, 128, 100, 96, "Stream 13", "step")]
    assert recording.by_name("kernels")["scale"]["total_ns"] == pytest.approx(50_000, abs=50)

    assert {(kind["direction"], kind["memory"]): kind["bytes"] for kind in report["copies"]["by_kind"]} == {
        ("host_to_device", "pageable"): 8000,
        ("device_to_host", "pinned"): 2000,
        ("peer_to_peer", "device"): 300,
    }
    ends = recording.sql("select src_agent_abs_index, dst_agent_abs_index from memory_copies order by start")
    assert ends == [(0, 1), (1, 0), (1, 2)]
    assert (report["memsets"]["count"], report["memsets"]["bytes"]) == (1, 64)
    allocations = recording.sql("select type, size, address, agent_abs_index from memory_allocations")
    assert allocations == [("ALLOC", 4096, 0x1000, 2), ("FREE", 4096, 0x1000, 2)]
    paging = report["unified_memory"]
    assert (paging["gpu_faults"], paging["cpu_faults"], paging["migrations"]["bytes"]) == (3, 1, 65536)
    assert recording.one("select count(*) from rocpd_info_agent where type = 'GPU'") == 2
    device = json.loads(recording.one("select extdata from rocpd_info_agent where id = 1"))
    assert (device["product_name"], device["name"], device["cu_count"]) == ("Stand-in GPU", "sm_91", 7)

    calls = {"cudaLaunchKernel": 3, "cuLaunchKernel": 1, "cudaMemcpy": 2, "cudaMalloc": 2, "cudaFree": 1}
    assert recording.calls("api") == {
        **calls,
        "cudaMemcpyPeerAsync": 1,
        "cudaMemsetAsync": 1,
        "cudaDeviceSynchronize": 1,
    }
    launches = [call for _, _, call, _ in recording.kernels_and_launches()]
    assert launches == ["cudaLaunchKernel", "cuLaunchKernel", "cudaLaunchKernel"]
    waits = recording.one(
        "select sum(duration) from regions where name in ('cudaMemcpy', 'cudaDeviceSynchronize')"
    )
    assert report["api"]["waiting_ns"] == waits
    assert credited(recording) == {"upload": 0, "step": 2, "inner": 1, "done": 0}


def test_trace_chooses_the_kinds(record, cuda):
    def counts(kinds):
        report = record(cuda, "every_kind", flags=["--trace", kinds]).report
        return [
            report[section]["count"] for section in ["kernels", "copies", "allocations", "api", "markers"]
        ]

    assert counts("kernel") == [3, 0, 0, 0, 0]
    assert counts("copy,marker") == [0, 3, 0, 0, 5]
    assert counts("cuda,allocation") == [0, 0, 1, 12, 0]
    assert counts("all") == [3, 3, 1, 13, 5]
    assert credited(record(cuda, "every_kind", flags=["--trace", "kernel,marker"]))["step"] == 2


def test_hostile_kernel_names(record, cuda):
    recording = record(cuda, "hostile_names", flags=["-f", "rocpd,perfetto"])
    names = {name for (name,) in recording.sql("select name from kernels")}
    assert names == {row["name"] for row in recording.report["kernels"]["by_name"]}
    assert "\ufffd'\"\x1b[2J" in names and recording.calls("kernels")["wide"] == 1
    assert ask(recording.file("*.pftrace"), "select count(*) from slice where category = 'kernel'") == [3]
    assert "\x1b" not in recording.stderr and len(recording.stderr) < 3000


def test_credit_across_threads(record, cuda):
    assert credited(record(cuda, "other_threads")) == {"backward": 50, "unrelated": 0, "request": 100}


def test_work_launched_in_a_pause_is_left_out(record, cuda):
    recording = record(cuda, "paused")
    assert recording.calls("kernels") == {"kept": 2} and recording.lost == 0


def test_a_window_has_the_work_of_its_own_launches(record, cuda):
    recording = record(cuda, "paced", 1000, flags=["--delay", 0.7, "--duration", 0.4])
    kernels = recording.report["kernels"]
    assert 20 < kernels["count"] <= 200 and kernels["span_ns"] < 401_000_000 and recording.lost == 0
    assert abs(kernels["count"] - recording.calls("api")["cudaLaunchKernel"]) <= 1


def test_a_clock_that_is_days_off_and_drifts(record, cuda):
    recording = record(cuda, "paced", 300)
    waits = recording.sql("select end from regions where name = 'cudaDeviceSynchronize' order by start")
    pairs = list(zip(recording.kernels_and_launches(), waits))
    assert len(pairs) == 300
    assert all(launched + 1000 < start < end < waited for (start, end, _, launched), (waited,) in pairs)


def test_work_that_seems_to_precede_its_launch_is_moved_and_stays_in_order(record, cuda):
    recording = record(cuda, "back_to_back", 2000, env={"STANDIN_SKEW_NS": "300000"})
    kernels = recording.kernels_and_launches()
    assert all(start > launched and abs(end - start - 980) < 10 for start, end, _, launched in kernels)
    assert all(earlier[1] <= later[0] for earlier, later in zip(kernels, kernels[1:]))
    assert len(kernels) == 2000 and "before its launch was moved" in recording.said


def test_more_launches_than_are_remembered(record, cuda):
    recording = record(cuda, "back_to_back", 250_000)
    assert len(recording.kernels_and_launches()) == 250_000 and recording.lost == 0


def test_graph_replays(record, cuda):
    recording = record(cuda, "graph_of_64")
    assert [call for _, _, call, _ in recording.kernels_and_launches()] == ["cudaGraphLaunch"] * 512
    assert recording.lost == 0


def test_graph_nodes_are_told_apart(record, cuda):
    recording = record(cuda, "graph_of_three_sizes")
    [graph] = recording.report["graphs"]
    assert [(node["node"], node["grid"][0], node["calls"]) for node in graph["nodes"]] == [
        (2, 256, 100),
        (1, 16, 100),
        (0, 1, 100),
    ]
    assert all(f"graph 5 node {node}: scale 100" in recording.said for node in range(3))


@pytest.mark.parametrize("how", ["exit", "_exit", "exec", "interrupt"])
def test_work_still_running_at_the_end_is_kept(record, cuda, how):
    recording = record(cuda, "ends", how, status=-signal.SIGINT if how == "interrupt" else 0)
    assert recording.calls("kernels") == {"tick": 100, "last": 1} and recording.lost == 0


@pytest.mark.parametrize(
    ("how", "status", "words"), [("unfinished", 0, "had not finished"), ("kill", -9, "whole up to")]
)
def test_work_that_never_gets_its_times_is_counted(record, cuda, how, status, words):
    recording = record(cuda, "ends", how, status=status)
    assert recording.calls("kernels") == {"tick": 100} and recording.lost == 1 and words in recording.said


def test_copies_that_a_kill_takes_are_counted(record, cuda):
    recording = record(cuda, "killed_while_copying", status=-signal.SIGKILL)
    assert recording.report["memsets"]["count"] + recording.lost == 50


def test_cupti_is_handed_over_after_the_window_too(record, cuda):
    assert record(cuda, "own_profiler", "after the window", flags=["--duration", 0.5]).stdout == "0 30 1\n"


@pytest.mark.parametrize(("when", "resets"), [("in the window", 1), ("after the window", 0)])
def test_a_hand_over_does_not_break_a_graph(record, cuda, when, resets):
    recording = record(cuda, "graph_and_own_profiler", when, flags=["--duration", 1])
    assert recording.stdout == f"{resets}\n" and recording.calls("kernels") == {"tick": 10}
    assert recording.lost == 0


def test_a_hand_over_does_not_break_another_threads_graph(record, cuda):
    recording = record(cuda, "graph_and_own_profiler", "beside a thread")
    assert recording.stdout == "0\n" and "may get no GPU records" in recording.said


def test_exit_with_the_runtimes_lock_held(record, cuda):
    recording = record(cuda, "ends", "lock", timeout=30)
    assert recording.calls("kernels") == {"tick": 100} and recording.calls() == {"at exit": 1}
    assert recording.lost == 0


def test_a_destructor_that_uses_the_runtime_after_main(record, build_on_standin):
    program = build_on_standin(13, late_library=True)
    recording, bare = record(program, "back_to_back", 10), execute(program, "back_to_back", 10)
    assert (recording.status, recording.stdout) == (bare.returncode, bare.stdout) == (0, "destructor ran\n")
    assert recording.calls() == {"in destructor": 1}
    assert recording.report["kernels"]["count"] + recording.lost == 11


def test_forked_children_neither_hang_nor_repeat_their_parents_work(record, cuda):
    recording = record(cuda, "forks_while_tracing", timeout=15)
    assert [process["kernels"] for process in recording.report["processes"]] == [200, *[0] * 20]


def test_only_a_grandchild_launches(record, cuda):
    recording = record(cuda, "grandchild")
    assert recording.calls("kernels") == {"tick": 500} and recording.lost == 0


def test_two_processes_share_a_device(record, cuda):
    recording = record(cuda, "two_workers")
    assert len(recording.report["devices"]) == 1
    assert recording.sql("select count(*), count(distinct pid), count(distinct stack_id) from kernels") == [
        (200, 2, 200)
    ]


def test_records_that_the_vendor_dropped_count_once(record, cuda):
    recording = record(cuda, "dropped")
    assert recording.calls("kernels") == {"tick": 10} and recording.lost == 7


def test_kernels_dropped_from_a_full_buffer_are_announced(record, cuda):
    recording = record(cuda, "back_to_back", 50_000, flags=["--lossy", "--buffer-size", 32])
    report = recording.report
    assert (
        recording.lost > 0 and report["kernels"]["count"] + report["api"]["count"] + recording.lost == 100_001
    )


@pytest.mark.parametrize(("when", "ours", "resets"), [("late", 10, 1), ("early", 0, 0)])
def test_the_programs_own_profiler_comes_first(record, cuda, when, ours, resets):
    recording = record(cuda, "own_profiler", when)
    assert recording.stdout == f"0 30 {resets}\n" and "own profiler got the GPU data" in recording.said
    assert (recording.report["kernels"]["count"], recording.calls(), recording.lost) == (
        ours,
        {"profiled": 1},
        0,
    )


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"WAVETAP_CUPTI": "/no/libcupti.so"}, "WAVETAP_CUPTI names /no/libcupti.so"),
        ({"STANDIN_SUBSCRIBE_ERROR": "15"}, "CUPTI_ERROR_NOT_INITIALIZED. Set WAVETAP_CUPTI"),
        ({"STANDIN_SUBSCRIBE_ERROR": "39"}, "Another profiler holds CUPTI"),
    ],
)
def test_without_cupti_the_markers_remain_and_the_cause_is_named(record, cuda, variables, words):
    recording = record(cuda, "every_kind", env=variables)
    assert words in recording.said and recording.report["markers"]["count"] == 5


@pytest.mark.parametrize("fault", ["launch_bound", "idle_gpu", "hot_kernel", "pageable_copies", "none"])
def test_a_planted_fault_is_found(record, cuda, fault):
    kinds = [finding["kind"] for finding in record(cuda, "fault", fault).report["findings"]]
    assert kinds == [] if fault == "none" else fault in kinds


def test_idle_time_is_traced_to_its_code_and_its_range(record, cuda):
    causes = {row["kind"]: row["cause"] for row in record(cuda, "fault", "idle_gpu").report["findings"]}
    assert "waited in usleep" in causes["idle_gpu"] and 'gaps are in "load_batch"' in causes["idle_gpu"]
