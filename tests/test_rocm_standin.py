"""The ROCm back end's own logic, against the stand-in of tests/standin/rocm."""

import json
import signal

import pytest
from support.perfetto import ask
from support.wavetap import execute, wavetap

EVERYTHING = ["--trace", "all"]


def test_kernels_copies_and_memory(record, rocm):
    recording = record(rocm, "every_kind")
    assert recording.calls("kernels") == {"scale": 1, "tick": 2} and recording.lost == 0
    assert recording.sql(
        """select name, grid_x, grid_y, grid_z, workgroup_x, workgroup_y, vgpr_count,
        accum_vgpr_count, sgpr_count,
        lds_size, static_lds_size, scratch_size, duration, agent_abs_index, agent_log_index, agent_type_index
        from kernels where dispatch_id = 1"""
    ) == [("void ns::scale<float>(float*)", 1000, 4, 3, 64, 2, 40, 8, 32, 612, 100, 12, 50000, 3, 2, 0)]
    assert recording.sql("select stream_id, stream, queue_id, queue, region from kernels order by start") == [
        (5, "Stream 5", 3, "Queue 3", "step"),
        (0, "Default Stream", 1, "Queue 1", "inner"),
        (0, "Default Stream", 1, "Queue 1", "step"),
    ]
    assert recording.sql(
        """select name, size, src_agent_abs_index, dst_agent_abs_index, src_address, dst_address, stream_id,
        region_name from memory_copies order by start"""
    ) == [
        ("MEMORY_COPY_HOST_TO_DEVICE", 8000, 0, 3, 0x5000, 0xD000, 5, "upload"),
        ("MEMORY_COPY_DEVICE_TO_HOST", 2000, 3, 0, 0x5000, 0xD000, 0, ""),
        ("MEMORY_COPY_DEVICE_TO_DEVICE", 300, 3, 4, 0x5000, 0xD000, 0, ""),
    ]
    query = """select type, level, size, agent_abs_index from memory_allocations
        where level != 'SCRATCH' order by id"""
    assert recording.sql(query) == [
        ("ALLOC", "REAL", 4096, 3),
        ("ALLOC", "REAL", 512, 0),
        ("ALLOC", "VIRTUAL", 8192, 4),
        ("FREE", "REAL", 0, None),
        ("FREE", "VIRTUAL", 0, None),
    ]
    scratch = recording.sql("select operation, size, queue_id, alloc_flags from scratch_memory order by id")
    assert scratch == [("ALLOC", 1 << 20, 1, 2), ("RECLAIM", 0, 1, 2), ("FREE", 0, 1, 2)]
    assert recording.sql("pragma foreign_key_check") == []


def test_agents_code_objects_and_symbols(record, rocm):
    recording = record(rocm, "every_kind")
    assert recording.sql(
        "select id, type, logical_index, type_index, name, product_name from rocpd_info_agent"
    ) == [
        (0, "CPU", 0, 0, "Stand-in CPU", "Stand-in CPU"),
        (1, "CPU", 1, 1, "Stand-in CPU", "Stand-in CPU"),
        (3, "GPU", 2, 0, "gfx942", "Stand-in Instinct"),
        (4, "GPU", 3, 1, "gfx942", "Stand-in Instinct"),
    ]
    agent = json.loads(recording.one("select extdata from rocpd_info_agent where id = 3"))
    keys = ["cu_count", "simd_count", "wave_front_size", "num_xcc", "gfx_target_version", "gpu_id"]
    assert [agent[key] for key in keys] == [304, 1216, 64, 8, 90402, 502]
    query = (
        "select agent_abs_index, uri, load_base, load_size, storage_type_str, memory_size from code_objects"
    )
    assert recording.sql(query) == [(3, "memory://1#offset=0x5000&size=64", 0x7000, 0x800, "MEMORY", 64)] * 3
    assert recording.sql(
        """select kernel_name, truncated_kernel_name, code_object_id, kernel_object, kernel_address,
        kernarg_segment_size from kernel_symbols"""
    ) == [
        ("_ZN2ns5scaleIfEEvPT_.kd", "scale", 1, 0x7100, 0x7400, 24),
        ("tick.kd", "tick", 2, 0x7100, 0x7400, 24),
    ]
    assert "GPU 0 Stand-in Instinct" in recording.said


def test_the_drivers_events(record, rocm):
    recording = record(rocm, "every_kind", env={"STANDIN_DRIVER_DROPS": "1"})
    events = recording.sql(
        """select r.category, r.name, r.duration, e.value, r.extdata from regions r
        join rocpd_pmc_event e using (event_id) join rocpd_info_pmc p on p.id = e.pmc_id
        where p.block = 'KFD' and p.name = r.category and r.stack_id = 0 order by r.id"""
    )
    assert [event[:4] for event in events] == [
        ("KFD_PAGE_MIGRATE", "ROCPROFILER_KFD_PAGE_MIGRATE_PREFETCH", 500, 0x4000),
        ("KFD_PAGE_MIGRATE", "ROCPROFILER_KFD_PAGE_MIGRATE_PREFETCH", 500, 0x1000),
        ("KFD_PAGE_FAULT", "ROCPROFILER_KFD_PAGE_FAULT_READ_FAULT_MIGRATED", 500, 0x10040),
        ("KFD_QUEUE", "ROCPROFILER_KFD_QUEUE_EVICT_SVM", 500, 1),
        ("KFD_EVENT_UNMAP_FROM_GPU", "ROCPROFILER_KFD_EVENT_UNMAP_FROM_GPU_MMU_NOTIFY", 0, 0x2000),
        ("KFD_EVENT_QUEUE", "ROCPROFILER_KFD_EVENT_QUEUE_RESTORE_RESCHEDULED", 0, 1),
    ]
    moves = [json.loads(event[4])["kfd"]["record"]["data"] for event in events[:2]]
    assert [(move["src_agent_id"], move["dst_agent_id"]) for move in moves] == [(0, 3), (3, 0)]
    paging = recording.report["unified_memory"]
    assert (paging["gpu_faults"], paging["migrations"]["bytes"], recording.lost) == (1, 0x5000, 5)


def test_calls_by_default_and_with_everything(record, rocm):
    chosen = {
        "hipLaunchKernel": 4,
        "hipMemcpyAsync": 3,
        "hipMalloc": 3,
        "hipFree": 2,
        "hipDeviceSynchronize": 1,
    }
    assert record(rocm, "every_kind").calls("api") == {**chosen, "ncclAllReduce": 1}

    recording = record(rocm, "every_kind", flags=EVERYTHING)
    others = (
        "select name, category from regions where category not like 'KFD%' and category not like 'MARKER%'"
    )
    assert {name: kind for name, kind in recording.sql(others) if name not in chosen} == {
        "__hipRegisterFatBinary": "HIP_COMPILER_API_EXT",
        "hipGetDevice": "HIP_RUNTIME_API_EXT",
        "hipEventRecord": "HIP_RUNTIME_API_EXT",
        "hsa_signal_store_screlease": "HSA_CORE_API",
        "hsa_amd_memory_lock": "HSA_AMD_EXT_API",
        "hsa_ext_image_create": "HSA_IMAGE_EXT_API",
        "hsa_ext_program_create": "HSA_FINALIZE_EXT_API",
        "ncclAllReduce": "RCCL_API",
        "omp_work": "OMPT",
        "rocDecDecodeFrame": "ROCDECODE_API",
        "rocJpegDecode": "ROCJPEG_API",
        "rocshmem_barrier_all": "ROCSHMEM_API",
        "rocFutureDo": "ROCFUTURE_API",
    }
    assert recording.sql("select name from regions where extdata like '%\"failed\":true%'") == [
        ("hipLaunchKernel",)
    ]
    assert recording.sql(
        """select distinct caller.name, called.name from regions called
        join regions caller on caller.stack_id = called.parent_stack_id and caller.stack_id != 0 order by 1"""
    ) == [("hipLaunchKernel", "hsa_signal_store_screlease"), ("ncclAllReduce", "hipLaunchKernel")]


@pytest.mark.parametrize(
    ("kinds", "launcher"),
    [
        ("all", "hipLaunchKernel"),
        ("kernel,hip", "hipLaunchKernel"),
        ("kernel,hsa", "hsa_signal_store_screlease"),
    ],
)
def test_work_is_tied_to_its_call(record, rocm, kinds, launcher):
    found = record(rocm, "every_kind", flags=["--trace", kinds]).kernels_and_launches()
    assert [call for _, _, call, _ in found] == [launcher] * 3
    assert all(called < start for start, _, _, called in found)


def test_threads_keep_their_streams_and_ranges_with_no_call_traced(record, rocm):
    recording = record(rocm, "threads", flags=["--trace", "kernel,marker"])
    found = recording.sql(
        "select region, stream_id, count(distinct tid), count(*) from kernels group by 1, 2"
    )
    assert found == [(str(stream), stream, 1, 5000) for stream in range(1, 5)]
    assert (recording.report["api"]["count"], recording.lost) == (0, 0)


def test_graphs_are_numbered_though_their_addresses_are_used_again(record, rocm):
    recording = record(rocm, "graphs")
    nodes = [
        json.loads(text)
        for [text] in recording.sql("select extdata from rocpd_kernel_dispatch order by start")
    ]
    assert [tuple(node.values()) for node in nodes] == [*[(1, 0), (1, 1), (1, 2)] * 2, (2, 0), (3, 0), ()]
    assert [call for _, _, call, _ in recording.kernels_and_launches()] == ["hipGraphLaunch"] * 8 + [
        "hipLaunchKernel"
    ]


def test_roctx_counts_once_however_it_is_found(record, rocm):
    recording = record(rocm, "roctx_by_dlsym")
    assert recording.calls() == {"found": 1, "linked": 1, "free": 1, "mark": 1}
    assert recording.calls("kernels") == {"tick": 2} and recording.by_name("markers")["found"]["kernels"] == 1
    assert ("worker",) in recording.sql("select name from threads")


@pytest.mark.parametrize(
    ("ending", "status", "lost"),
    [
        ("_exit", 0, 0),
        ("exec", 0, 0),
        ("abort", -signal.SIGABRT, 0),
        ("raise", -signal.SIGTERM, 0),
        ("killed", -signal.SIGKILL, 0),
        ("dropped", 0, 1),
        ("stuck", 0, 1),
    ],
)
def test_work_survives_the_end_or_is_counted(record, rocm, ending, status, lost):
    recording = record(rocm, "ends", ending, status=status)
    assert (recording.calls("kernels"), recording.lost) == ({"tick": 100}, lost)


def test_a_forked_child_has_its_own_work_and_not_its_parents(record, rocm):
    recording = record(rocm, "forks", 2)
    assert (recording.calls("kernels"), recording.lost) == ({"parent": 1, "child": 2}, 0)
    assert recording.one("select count(distinct pid) from kernels") == 3
    assert recording.stdout == "buffered, exit 3\n"


def test_many_launches_lose_nothing(record, rocm):
    recording = record(rocm, "launches", 500_000, flags=["-f", "none"])
    assert (recording.calls("kernels"), recording.lost) == ({"tick": 500_000}, 0)


def test_the_timeline(record, rocm):
    trace = record(rocm, "every_kind", flags=[*EVERYTHING, "-f", "perfetto"]).file("*.pftrace")
    assert ask(
        trace,
        "select group_concat(t.name) from slice s join track t on t.id = track_id where s.name = 'scale'",
        """select count(*) from flow join slice o on o.id = slice_out join slice i on i.id = slice_in
        where o.name = 'hipLaunchKernel' and i.category = 'kernel'""",
        "select extract_arg(arg_set_id, 'debug.scalar_registers') from slice where name = 'scale'",
        "select max(depth) from slice where category = 'hsa_core'",
    ) == ["GPU 0 stream 5", 3, 32, 2]


def test_sdk_1_0_has_shorter_records(record, rocm):
    recording = record(rocm, "every_kind", env={"STANDIN_SDK_VERSION": "10000"})
    assert recording.calls("kernels") == {"scale": 1, "tick": 2}
    assert recording.sql("select distinct size from scratch_memory") == [(0,)]
    assert recording.sql("select distinct extdata ->> 'device_uuid' from rocpd_info_agent") == [("",)]


@pytest.mark.parametrize("unregistered", [{}, {"STANDIN_UNREGISTERED": "1"}])
def test_a_machine_with_no_sdk_runs_the_program(record, rocm, tmp_path, unregistered):
    missing = {"WAVETAP_ROCPROFILER_SDK": str(tmp_path / "none.so"), **unregistered}
    recording = record(rocm, "every_kind", env=missing)
    assert "AMD GPU work was not recorded: WAVETAP_ROCPROFILER_SDK names no usable" in recording.said
    assert recording.calls()["step"] == 1 and recording.report["kernels"]["count"] == 0


def test_the_standin_aborts_a_careless_tool(rocm):
    assert execute(rocm, "launches", 1, env={"ROCP_TOOL_LIBRARIES": "tool.so"}).returncode == -signal.SIGABRT


def test_an_old_sdk_is_declined(record, rocm):
    recording = record(rocm, "every_kind", env={"STANDIN_SDK_VERSION": "600"})
    assert "rocprofiler-sdk 0.6.0 is too old" in recording.said and recording.calls()["step"] == 1


@pytest.mark.parametrize(("driver", "cause"), [(None, "No such file"), ("11", "its interface is 1.11")])
def test_a_driver_without_events_is_not_asked_for_them(record, rocm, monkeypatch, driver, cause):
    monkeypatch.setenv("STANDIN_KFD", driver) if driver else monkeypatch.delenv("STANDIN_KFD")
    recording = record(rocm, "every_kind")
    assert "/dev/kfd cannot give them" in recording.said and cause in recording.said
    assert recording.report["kernels"]["count"] == 3


def test_a_hip_that_cannot_report_is_named_and_its_work_recorded(record, rocm):
    recording = record(rocm, "every_kind", env={"STANDIN_UNREGISTERED": "1"})
    assert "libamdhip64.so.7 cannot report to a tool" in recording.said
    assert (recording.calls("kernels"), recording.calls("api")) == ({"scale": 1, "tick": 2}, {})
    assert recording.by_name("markers")["step"]["kernels"] == 3


def checks(**variables):
    result = wavetap("check", "--json", env={"CUDA_VISIBLE_DEVICES": "", **variables})
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    return found["gpus"], {check["name"]: (check["ok"], check["detail"]) for check in found["checks"]}


def test_check_reports_versions_and_gpus(rocm, rocm_root):
    gpus, found = checks()
    assert gpus[-2:] == ["Stand-in Instinct"] * 2
    assert found["rocm"] == (True, f"ROCm 7.2.4 ({rocm_root}), HIP 7.2")
    assert found["rocprofiler-sdk"] == (True, f"1.3.2 ({rocm_root}/lib/librocprofiler-sdk.so.1)")
    assert found["rocm-tracing"][0] and found["hip-calls"][0]
    assert all(found[device][0] or "--" in found[device][1] for device in ["/dev/kfd", "/dev/dri"])


def test_check_gives_remedies(rocm):
    ok, detail = checks(STANDIN_UNREGISTERED="1")[1]["hip-calls"]
    assert not ok and "AMD's own build of HIP" in detail
    old = checks(STANDIN_SDK_VERSION="600")[1]
    assert not old["rocm-tracing"][0] and "Install 1.0 or later" in old["rocprofiler-sdk"][1]
