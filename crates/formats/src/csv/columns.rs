//! Where a table has each field, under the names of rocprofv3, its older releases, `rocpd` and rocprof-compute.

use super::sheet::Sheet;

/// In the order in which they are read: agents give the rest their devices, and calls their processes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contents {
    Agents,
    Regions,
    Kernels,
    /// A row for each counter of each kernel.
    Counters,
    /// Copies, allocations and the like, by their column `Kind`.
    Records,
    /// Statistics, samples or instructions.
    NoEvents,
}

macro_rules! columns {
    ($($field:ident: $names:literal,)*) => {
        pub struct Columns { $(pub $field: Option<usize>,)* }

        impl Columns {
            pub fn of(sheet: &Sheet) -> Columns {
                Columns { $($field: sheet.column($names),)* }
            }
        }
    };
}

columns! {
    kind: "domain kind",
    name: "kernel_name function direction operation",
    start: "start_timestamp",
    end: "end_timestamp",
    process: "process_id pid",
    thread: "thread_id tid",
    correlation: "correlation_id",
    guid: "guid",
    agent: "agent_id gpu_id",
    source: "source_agent_id",
    destination: "destination_agent_id",
    queue: "queue_id",
    stream: "stream_id",
    dispatch: "dispatch_id",
    shared: "lds_block_size group_segment_size lds_per_workgroup",
    scratch: "scratch_size private_segment_size scratch_per_workitem",
    vector_registers: "vgpr_count arch_vgpr",
    accumulation_registers: "accum_vgpr_count accum_vgpr",
    scalar_registers: "sgpr_count sgpr",
    workgroup_x: "workgroup_size_x workgroup_size",
    workgroup_y: "workgroup_size_y",
    workgroup_z: "workgroup_size_z",
    grid_x: "grid_size_x grid_size",
    grid_y: "grid_size_y",
    grid_z: "grid_size_z",
    graph: "graph_exec_id",
    graph_node: "graph_node_id",
    bytes: "allocation_size size bytes amount",
    address: "address",
    flags: "alloc_flags",
}

impl Contents {
    pub fn of(sheet: &Sheet) -> Contents {
        let has = |names| sheet.column(names).is_some();
        if has("logical_node_id") {
            Contents::Agents
        } else if !has("start_timestamp") {
            Contents::NoEvents
        } else if has("counter_name arch_vgpr") {
            Contents::Counters
        } else if has("kernel_name") {
            Contents::Kernels
        } else if has("function") {
            Contents::Regions
        } else {
            Contents::Records
        }
    }
}
