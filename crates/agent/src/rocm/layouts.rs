//! The parts of rocprofiler-sdk's types that we use. `tests/rocm` compares them with the SDK's headers.
//!
//! Most begin with their own size, and later versions add to their ends, so they are read through `read`.

use std::ffi::{c_char, c_int, c_void};

use bytemuck::Zeroable;

pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const NOT_IMPLEMENTED: Status = 17;

pub const ENTER: u32 = 1;
pub const EXIT: u32 = 2;
pub const LOSSLESS: u32 = 2;
pub const TRACING_CATEGORY: u32 = 1;
pub const AGENT_VERSION: u32 = 1;
/// The size in 1.0. An SDK refuses a size above its own.
pub const OLDEST_AGENT_BYTES: usize = 296;
pub const GPU_AGENT: u32 = 2;
pub const STORED_IN_MEMORY: u32 = 2;
/// A HIP call's payload ends with a union of this size, which holds its result.
pub const HIP_RESULT_BYTES: usize = 24;

pub mod operation {
    pub const LOAD_CODE_OBJECT: i32 = 1;
    pub const REGISTER_SYMBOL: i32 = 2;
    pub const SET_STREAM: i32 = 3;
    pub const MARK: i32 = 0;
    pub const THREAD_RANGE: i32 = 1;
    pub const PROCESS_RANGE: i32 = 2;
    pub const PAUSE: i32 = 0;
    pub const RESUME: i32 = 1;
    pub const NAME_THREAD: i32 = 0;
    pub const HOST_TO_HOST: i32 = 1;
    pub const HOST_TO_DEVICE: i32 = 2;
    pub const DEVICE_TO_HOST: i32 = 3;
    pub const ALLOCATE: i32 = 1;
    pub const ALLOCATE_VIRTUAL: i32 = 2;
    pub const FREE_VIRTUAL: i32 = 4;
    pub const ALLOCATE_SCRATCH: i32 = 1;
    pub const FREE_SCRATCH: i32 = 2;
    pub const RETRY_QUEUE: i32 = 6;
}

/// What the SDK asks an external correlation id for.
pub mod request {
    pub const COPY: u32 = 10;
    pub const DISPATCH: u32 = 11;
    pub const SCRATCH: u32 = 12;
    pub const ALLOCATION: u32 = 15;
}

/// As much of a `T` as the SDK wrote, and zeroes for the rest.
///
/// # Safety
/// `source` must be null, or point to as many bytes as its first word says.
#[inline(always)]
pub unsafe fn read<T: Zeroable>(source: *const c_void) -> T {
    // SAFETY: the caller's promise. Any bytes are a valid value of the types in this file that are `Zeroable`.
    unsafe {
        let size = source.cast::<usize>().as_ref().map_or(0, |size| *size);
        if size >= size_of::<T>() {
            return source.cast::<T>().read_unaligned();
        }
        let mut value = T::zeroed();
        if size > 0 {
            (&raw mut value).cast::<u8>().copy_from_nonoverlapping(source.cast(), size);
        }
        value
    }
}

#[repr(C)]
pub struct ClientId {
    pub size: usize,
    pub name: *const c_char,
}

#[repr(C)]
pub struct Tool {
    pub size: usize,
    pub initialize: extern "C" fn(*const c_void, usize) -> c_int,
    pub finalize: extern "C" fn(usize),
    pub data: usize,
}

#[repr(C)]
pub struct AttachedTool {
    pub size: usize,
    pub attach: extern "C" fn(*const c_void, *const u64, u64, usize) -> c_int,
    pub detach: extern "C" fn(usize),
    pub data: usize,
}

#[repr(C)]
pub struct RecordHeader {
    pub category: u32,
    pub kind: u32,
    pub payload: *const c_void,
}

#[repr(C)]
pub struct Callback {
    pub context: u64,
    pub thread: u64,
    pub correlation: u64,
    pub external: u64,
    pub ancestor: u64,
    pub kind: u32,
    pub operation: i32,
    pub phase: u32,
    pub payload: *const c_void,
}

/// The payload of any call, or of a stream's callback.
#[derive(Zeroable)]
#[repr(C)]
pub struct Arguments {
    pub size: usize,
    pub first: usize,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Dispatch {
    pub size: u64,
    pub kind: u32,
    pub operation: i32,
    pub correlation: u64,
    pub external: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub info_size: u64,
    pub agent: u64,
    pub queue: u64,
    pub kernel: u64,
    pub number: u64,
    pub scratch_bytes: u32,
    pub lds_bytes: u32,
    pub workgroup: [u32; 3],
    pub grid: [u32; 3],
}

#[derive(Zeroable)]
#[repr(C)]
pub struct MemoryCopy {
    pub size: u64,
    pub kind: u32,
    pub operation: i32,
    pub correlation: u64,
    pub external: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub destination_agent: u64,
    pub source_agent: u64,
    pub bytes: u64,
    pub destination: u64,
    pub source: u64,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Allocation {
    pub size: u64,
    pub kind: u32,
    pub operation: i32,
    pub correlation: u64,
    pub external: u64,
    pub ancestor: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub agent: u64,
    pub address: u64,
    pub bytes: u64,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Scratch {
    pub size: u64,
    pub kind: u32,
    pub operation: i32,
    pub correlation: u64,
    pub external: u64,
    pub ancestor: u64,
    pub agent: u64,
    pub queue: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub flags: u32,
    /// From 1.1 on.
    pub bytes: u64,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Migration {
    pub size: u64,
    pub kind: u32,
    pub operation: i32,
    pub start: u64,
    pub end: u64,
    pub pid: u32,
    pub start_address: u64,
    pub end_address: u64,
    pub source_agent: u64,
    pub destination_agent: u64,
}

/// Without the address, also the eviction of a queue.
#[derive(Zeroable)]
#[repr(C)]
pub struct Fault {
    pub size: u64,
    pub kind: u32,
    pub operation: i32,
    pub start: u64,
    pub end: u64,
    pub pid: u32,
    pub agent: u64,
    pub address: u64,
}

/// Without the addresses, also an event of a queue.
#[derive(Zeroable)]
#[repr(C)]
pub struct Unmap {
    pub size: u64,
    pub kind: u32,
    pub operation: i32,
    pub time: u64,
    pub pid: u32,
    pub agent: u64,
    pub start_address: u64,
    pub end_address: u64,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct DroppedEvents {
    pub size: u64,
    pub kind: u32,
    pub operation: i32,
    pub time: u64,
    pub pid: u32,
    pub count: u32,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct CodeObject {
    pub size: u64,
    pub id: u64,
    pub agent: u64,
    pub hsa_agent: u64,
    pub uri: *const c_char,
    pub load_base: u64,
    pub load_size: u64,
    pub load_delta: u64,
    pub storage: u32,
    pub memory_base: u64,
    pub memory_size: u64,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Symbol {
    pub size: u64,
    pub id: u64,
    pub code_object: u64,
    pub name: *const c_char,
    pub kernel_object: u64,
    pub argument_bytes: u32,
    pub argument_alignment: u32,
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
    pub sgprs: u32,
    pub vgprs: u32,
    pub agprs: u32,
    pub entry_offset: u64,
    pub address: u64,
}

#[repr(C)]
pub struct MemoryBank {
    pub heap_type: u32,
    pub flags: u32,
    pub width: u32,
    pub clock: u32,
    pub bytes: u64,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Agent {
    pub size: u64,
    pub id: u64,
    pub kind: u32,
    pub cpu_cores_count: u32,
    pub simd_count: u32,
    pub mem_banks_count: u32,
    pub caches_count: u32,
    pub io_links_count: u32,
    pub cpu_core_id_base: u32,
    pub simd_id_base: u32,
    pub max_waves_per_simd: u32,
    pub lds_size_in_kb: u32,
    pub gds_size_in_kb: u32,
    pub num_gws: u32,
    pub wave_front_size: u32,
    pub num_xcc: u32,
    pub cu_count: u32,
    pub array_count: u32,
    pub num_shader_banks: u32,
    pub simd_arrays_per_engine: u32,
    pub cu_per_simd_array: u32,
    pub simd_per_cu: u32,
    pub max_slots_scratch_cu: u32,
    pub gfx_target_version: u32,
    pub vendor_id: u16,
    pub device_id: u16,
    pub location_id: u32,
    pub domain: u32,
    pub drm_render_minor: u32,
    pub num_sdma_engines: u32,
    pub num_sdma_xgmi_engines: u32,
    pub num_sdma_queues_per_engine: u32,
    pub num_cp_queues: u32,
    pub max_engine_clk_ccompute: u32,
    pub max_engine_clk_fcompute: u32,
    pub sdma_fw_version: u32,
    pub fw_version: u32,
    pub capability: u32,
    pub cu_per_engine: u32,
    pub max_waves_per_cu: u32,
    pub family_id: u32,
    pub workgroup_max_size: u32,
    pub grid_max_size: u32,
    pub local_mem_size: u64,
    pub hive_id: u64,
    pub gpu_id: u64,
    pub workgroup_max_dim: [u32; 3],
    pub grid_max_dim: [u32; 3],
    pub mem_banks: *const MemoryBank,
    pub caches: *const c_void,
    pub io_links: *const c_void,
    pub name: *const c_char,
    pub vendor_name: *const c_char,
    pub product_name: *const c_char,
    pub model_name: *const c_char,
    pub node_id: u32,
    pub logical_node_id: u32,
    pub logical_node_type_id: u32,
    pub runtime_visibility: u32,
    pub uuid: [u8; 16],
}
