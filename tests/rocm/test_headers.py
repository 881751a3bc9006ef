"""The agent's declarations, against the SDK's own headers as a compiler lays them out."""

import re

from support import ROOT
from support.wavetap import execute

SOURCE = (ROOT / "crates/agent/src/rocm/layouts.rs").read_text()
BYTES = {"u8": 1, "u16": 2, "u32": 4, "i32": 4}

COMMON = (
    "correlation=correlation_id.internal external=correlation_id.external ancestor=correlation_id.ancestor"
)
COMMON += (
    " thread=thread_id start=start_timestamp end=end_timestamp time=timestamp agent=agent_id queue=queue_id"
)
COMMON += " source_agent=src_agent_id destination_agent=dst_agent_id bytes=allocation_size"
# Each struct's type, and the fields whose names differ.
STRUCTS = {
    "ClientId": "client_id_t",
    "Tool": "tool_configure_result_t data=tool_data",
    "AttachedTool": "tool_configure_attach_result_t attach=tool_attach detach=tool_detach data=tool_data",
    "RecordHeader": "record_header_t",
    "Callback": "callback_tracing_record_t context=context_id",
    "Arguments": "callback_tracing_hip_api_data_t first=args.hipGraphLaunch.graphExec",
    "Dispatch": """buffer_tracing_kernel_dispatch_record_t info_size=dispatch_info.size
    agent=dispatch_info.agent_id
        queue=dispatch_info.queue_id kernel=dispatch_info.kernel_id number=dispatch_info.dispatch_id
        scratch_bytes=dispatch_info.private_segment_size lds_bytes=dispatch_info.group_segment_size
        workgroup=dispatch_info.workgroup_size grid=dispatch_info.grid_size""",
    """MemoryCopy""": """buffer_tracing_memory_copy_record_t bytes=bytes
        destination=dst_address source=src_address""",
    "Allocation": "buffer_tracing_memory_allocation_record_t",
    "Scratch": "buffer_tracing_scratch_memory_record_t",
    """Migration""": """buffer_tracing_kfd_page_migrate_record_t
        source_agent=src_agent destination_agent=dst_agent""",
    "Fault": "buffer_tracing_kfd_page_fault_record_t",
    "Unmap": "buffer_tracing_kfd_event_unmap_from_gpu_record_t",
    "DroppedEvents": "buffer_tracing_kfd_event_dropped_events_record_t",
    "CodeObject": """callback_tracing_code_object_load_data_t id=code_object_id hsa_agent=hsa_agent
        storage=storage_type""",
    "Symbol": """callback_tracing_code_object_kernel_symbol_register_data_t id=kernel_id
    code_object=code_object_id
        name=kernel_name argument_bytes=kernarg_segment_size argument_alignment=kernarg_segment_alignment
        lds_bytes=group_segment_size scratch_bytes=private_segment_size sgprs=sgpr_count vgprs=arch_vgpr_count
        agprs=accum_vgpr_count entry_offset=kernel_code_entry_byte_offset address=kernel_address""",
    "MemoryBank": "agent_mem_bank_t clock=mem_clk_max bytes=size_in_bytes",
    "Agent": "agent_v0_t kind=type",
}
CONSTANTS = """SUCCESS=STATUS_SUCCESS NOT_IMPLEMENTED=STATUS_ERROR_NOT_IMPLEMENTED ENTER=CALLBACK_PHASE_ENTER
    EXIT=CALLBACK_PHASE_EXIT LOSSLESS=BUFFER_POLICY_LOSSLESS TRACING_CATEGORY=BUFFER_CATEGORY_TRACING
    AGENT_VERSION=AGENT_INFO_VERSION_0 GPU_AGENT=AGENT_TYPE_GPU
    STORED_IN_MEMORY=CODE_OBJECT_STORAGE_TYPE_MEMORY
    LOAD_CODE_OBJECT=CODE_OBJECT_LOAD REGISTER_SYMBOL=CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER
    SET_STREAM=HIP_STREAM_SET MARK=MARKER_CORE_RANGE_API_ID_roctxMarkA
    THREAD_RANGE=MARKER_CORE_RANGE_API_ID_roctxThreadRangeA
    PROCESS_RANGE=MARKER_CORE_RANGE_API_ID_roctxProcessRangeA
    PAUSE=MARKER_CONTROL_API_ID_roctxProfilerPause RESUME=MARKER_CONTROL_API_ID_roctxProfilerResume
    NAME_THREAD=MARKER_NAME_API_ID_roctxNameOsThread HOST_TO_HOST=MEMORY_COPY_HOST_TO_HOST
    HOST_TO_DEVICE=MEMORY_COPY_HOST_TO_DEVICE DEVICE_TO_HOST=MEMORY_COPY_DEVICE_TO_HOST
    ALLOCATE=MEMORY_ALLOCATION_ALLOCATE ALLOCATE_VIRTUAL=MEMORY_ALLOCATION_VMEM_ALLOCATE
    FREE_VIRTUAL=MEMORY_ALLOCATION_VMEM_FREE ALLOCATE_SCRATCH=SCRATCH_MEMORY_ALLOC
    FREE_SCRATCH=SCRATCH_MEMORY_FREE
    RETRY_QUEUE=KFD_EVENT_QUEUE_RESTORE_RESCHEDULED COPY=EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY
    DISPATCH=EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH SCRATCH=EXTERNAL_CORRELATION_REQUEST_SCRATCH_MEMORY
    ALLOCATION=EXTERNAL_CORRELATION_REQUEST_MEMORY_ALLOCATION"""


def pairs(words):
    return dict(word.split("=") for word in words)


def fields(body):
    """Each field's name, offset and size under C's rules."""
    offset = 0
    for name, kind in re.findall(r"pub (\w+): (.*),", body):
        element, count = (re.findall(r"\[(\w+); (\d+)\]", kind) or [(kind, 1)])[0]
        alignment = BYTES.get(element, 8)
        offset += -offset % alignment
        yield name, offset, alignment * int(count)
        offset += alignment * int(count)


def claims():
    for struct, body in re.findall(r"pub struct (\w+) \{(.*?)\n\}", SOURCE, re.S):
        theirs, *renamed = f"rocprofiler_{STRUCTS[struct]}".split()
        for name, offset, size in fields(body):
            member = pairs(COMMON.split() + renamed).get(name, name)
            yield f"offsetof({theirs}, {member}) == {offset} && sizeof((({theirs} *)0)->{member}) == {size}"
    values = dict(re.findall(r"pub const (\w+): \w+ = (\d+);", SOURCE))
    call = "rocprofiler_callback_tracing_hip_api_data_t"
    yield f"sizeof({call}) - offsetof({call}, retval) == {values.pop('HIP_RESULT_BYTES')}"
    yield f"offsetof(rocprofiler_agent_v0_t, uuid) == {values.pop('OLDEST_AGENT_BYTES')}"
    yield "offsetof(rocprofiler_callback_tracing_hip_stream_data_t, stream_id) == 8"
    yield "offsetof(rocprofiler_callback_tracing_marker_api_data_t, args) == 8"
    yield "offsetof(rocprofiler_buffer_tracing_kfd_queue_record_t, agent_id) == 40"
    yield "offsetof(rocprofiler_buffer_tracing_kfd_event_queue_record_t, agent_id) == 32"
    yield from (f"ROCPROFILER_{pairs(CONSTANTS.split())[name]} == {value}" for name, value in values.items())


def test_every_field_and_constant(root, tmp_path):
    lines = [f"static_assert({claim});" for claim in claims()]
    assert len(lines) > 200
    headers = ["cstddef", "rocprofiler-sdk/rocprofiler.h", "rocprofiler-sdk/experimental/registration.h"]
    (tmp_path / "claims.cpp").write_text("\n".join([*(f"#include <{header}>" for header in headers), *lines]))
    options = ["-std=c++17", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", f"-I{root}/include"]
    result = execute("c++", *options, tmp_path / "claims.cpp")
    assert result.returncode == 0, result.stderr
