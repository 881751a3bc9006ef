"""Real HIP programs on the real SDK. The right values are in their source."""

import json
import os
import re
import signal

import pytest
from support.wavetap import Recording, execute, wavetap


def own_kernels(recording):
    """HIP runs kernels of its own for some copies and memsets."""
    return {
        name: calls for name, calls in recording.calls("kernels").items() if not name.startswith("__amd_")
    }


def test_check(checks):
    assert all(
        checks[name]["ok"] for name in ["rocm", "rocprofiler-sdk", "/dev/kfd", "amd-gpu", "rocm-tracing"]
    )
    assert checks["hip-calls"]["ok"] or "cannot report to a tool" in checks["hip-calls"]["detail"]


def test_kernels_copies_and_markers(record, cases):
    recording = record(cases, "every-kind")
    assert recording.stdout == execute(cases, "every-kind").stdout and "result=8 " in recording.stdout
    assert (own_kernels(recording), recording.lost) == ({"scale": 3, "tiled": 1}, 0)
    assert recording.calls() == {"upload": 1, "compute": 1, "done": 1}

    registers, shared = map(int, re.findall(r"registers=(\d+) shared=(\d+)", recording.stdout)[0])
    [(*sizes, vgprs, agprs, sgprs)] = recording.sql(
        """select grid_x, grid_y, grid_z, workgroup_x, workgroup_y, static_lds_size, lds_size, region,
        vgpr_count, accum_vgpr_count, sgpr_count from kernels where name = 'tiled(float*)'"""
    )
    assert sizes == [32, 4, 3, 32, 2, shared, shared + 512, "compute"] and shared == 1024
    assert registers <= vgprs + agprs < registers + 16 and sgprs > 0
    assert (
        recording.one("select count(*) from kernels where name = 'void demo::scale<float>(float*, float)'")
        == 3
    )

    copies = recording.sql("select src_agent_type, region_name, sum(size) from memory_copies group by 1, 2")
    assert copies == [("CPU", "upload", 1 << 20), ("GPU", "", 1 << 20)]
    [(address,)] = recording.sql(
        f"select address from memory_allocations where agent_type = 'GPU' and size = {3 << 20}"
    )
    assert recording.one("select min(dst_address) from memory_copies where src_agent_type = 'CPU'") == address
    assert (
        recording.one("select count(*) from memory_allocations where type = 'FREE' and address = ?", address)
        == 1
    )
    query = (
        "select uri from code_objects c join kernels k on k.code_object_id = c.id where k.name like 'tiled%'"
    )
    assert re.match(f"file://{cases}#|memory://", recording.one(query))
    assert recording.sql("pragma foreign_key_check") == []


@pytest.mark.usefixtures("hip_reports")
@pytest.mark.parametrize("kinds", ["kernel,copy,hip", "all"])
def test_work_is_tied_to_calls_and_streams(record, cases, kinds):
    recording = record(cases, "every-kind", flags=["--trace", kinds])
    calls = recording.calls("api")
    assert [calls[name] for name in ["hipLaunchKernel", "hipMemcpy", "hipMalloc", "hipFree"]] == [4, 2, 1, 1]
    found = recording.sql(
        """select r.name, k.stream_id > 0, k.start > r.start from kernels k join regions r using (stack_id)
        where k.name not like '__amd%' order by k.dispatch_id"""
    )
    assert found == [("hipLaunchKernel", 1, 1)] * 3 + [("hipLaunchKernel", 0, 1)]
    assert recording.sql("select distinct r.name from memory_copies join regions r using (stack_id)") == [
        ("hipMemcpy",)
    ]
    assert ("hsa_queue_create" in calls, "__hipRegisterFatBinary" in calls) == (kinds == "all",) * 2


def test_hsa_calls_alone(record, cases):
    calls = record(cases, "every-kind", flags=["--trace", "hsa"]).calls("api")
    assert calls["hsa_executable_freeze"] >= 1 and all(name.startswith("hsa_") for name in calls)


@pytest.mark.usefixtures("hip_reports")
def test_graphs(record, cases):
    recording = record(cases, "graph")
    assert (recording.stdout, own_kernels(recording), recording.lost) == ("count=6\n", {"tick": 6}, 0)
    [graph] = recording.report["graphs"]
    assert [node["calls"] for node in graph["nodes"] if "tick" in json.dumps(node)] == [2, 2, 2]
    query = """select distinct r.name, k.region from kernels k join regions r using
        (stack_id) where k.name = 'tick'"""
    assert recording.sql(query) == [("hipGraphLaunch", "replay")]


@pytest.mark.usefixtures("hip_reports")
def test_a_failed_launch_is_no_loss(record, cases):
    recording = record(cases, "failure")
    assert (own_kernels(recording), recording.lost) == ({"tick": 1}, 0)
    assert recording.sql("select name from regions where extdata like '%\"failed\":true%'") == [
        ("hipLaunchKernel",)
    ]


def test_threads(record, cases):
    query = "select region, count(distinct tid), count(*) from kernels where name = 'tick' group by 1"
    assert record(cases, "threads").sql(query) == [("one", 1, 5), ("two", 1, 5)]


def test_a_kernels_scratch_size(record, cases):
    recording = record(cases, "spill")
    assert recording.stdout == "count=5\n" and recording.by_name("kernels")["spills"]["local_bytes"] >= 256


def test_roctx_counts_once_however_it_is_found(record, cases):
    recording = record(cases, "roctx")
    assert recording.calls() == {"found": 1, "linked": 1, "mark": 1}
    assert recording.sql("select region from kernels where name = 'tick'") == [("linked",)]


@pytest.mark.parametrize(
    ("case", "status"), [("fork", 0), ("late-fork", 0), ("_exit", 0), ("killed", -signal.SIGKILL)]
)
def test_other_ways_to_start_and_end(record, cases, case, status):
    recording = record(cases, case, status=status)
    assert (own_kernels(recording), recording.lost) == ({"tick": 4}, 0)


def test_selected_regions(cases, tmp_path):
    result = wavetap(
        "rocprofv3", "--kernel-trace", "--selected-regions", "-d", tmp_path, "--", cases, "regions"
    )
    assert (result.stdout, own_kernels(Recording(tmp_path))) == ("count=7\n", {"tick": 2})


def test_the_agent_alone(cases, checks, tmp_path):
    preload = ":".join(filter(None, [os.environ.get("LD_PRELOAD"), checks["agent"]["detail"]]))
    variables = {
        "ROCPROF_KERNEL_TRACE": "1",
        "ROCPROF_HSA_API_TRACE": "1",
        "ROCPROF_OUTPUT_PATH": str(tmp_path),
    }
    assert execute(cases, "threads", env={"LD_PRELOAD": preload, **variables}).stdout == "count=10\n"
    recording = Recording(tmp_path)
    assert own_kernels(recording) == {"tick": 10} and "hsa_executable_freeze" in recording.calls("api")


def test_a_missing_sdk_harms_nothing(record, cases):
    recording = record(cases, "threads", env={"WAVETAP_ROCPROFILER_SDK": "/no/such.so"})
    assert recording.stdout == "count=10\n" and "AMD GPU work was not recorded" in recording.said
