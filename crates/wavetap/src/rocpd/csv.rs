//! The CSV files of `rocpd convert`, whose columns differ from rocprofv3's.

use anyhow::Result;
use wavetap_formats::rocpd::Session;

use super::options::{AgentNumbers, Convert};

const TIMES: &str = r#"start AS start_timestamp, "end" AS end_timestamp"#;
pub const REGION_NAME: &str = "coalesce(CASE WHEN category LIKE '%MARKER%' AND json_valid(extdata) THEN \
                               extdata ->> 'message' END, name)";

/// Paths into an agent's record, with a dot before a capability's, and the table's own columns in capitals. What
/// stands before a colon is the heading.
const AGENT_COLUMNS: &str = "\
    GUID node_id logical_node_id agent_type:TYPE cpu_cores_count simd_count cpu_core_id_base simd_id_base
    max_waves_per_simd lds_size_in_kb gds_size_in_kb num_gws wave_front_size num_xcc cu_count array_count
    num_shader_banks simd_arrays_per_engine cu_per_simd_array simd_per_cu max_slots_scratch_cu
    gfx_target_version vendor_id device_id location_id domain drm_render_minor num_sdma_engines
    num_sdma_xgmi_engines num_sdma_queues_per_engine num_cp_queues max_engine_clk_ccompute
    max_engine_clk_fcompute sdma_fw_version:sdma_fw_version.uCodeSDMA fw_version:fw_version.uCode
    .HotPluggable .HSAMMUPresent .SharedWithGraphics .QueueSizePowerOfTwo .QueueSize32bit .QueueIdleEvent
    .VALimit .WatchPointsSupported .WatchPointsTotalBits .DoorbellType .AQLQueueDoubleMap
    .DebugTrapSupported .WaveLaunchTrapOverrideSupported .WaveLaunchModeSupported
    .PreciseMemoryOperationsSupported .DEPRECATED_SRAM_EDCSupport .Mem_EDCSupport .RASEventNotify
    .ASICRevision .SRAM_EDCSupport .SVMAPISupported .CoherentHostAccess .DebugSupportedFirmware
    .PreciseALUOperationsSupported .PerQueueResetSupported cu_per_engine max_waves_per_cu workgroup_max_size
    family_id grid_max_size local_mem_size hive_id gpu_id workgroup_max_dim.x workgroup_max_dim.y
    workgroup_max_dim.z grid_max_dim.x grid_max_dim.y grid_max_dim.z NAME VENDOR_NAME PRODUCT_NAME
    MODEL_NAME";

fn agents() -> String {
    let column = |entry: &str| {
        let (name, path) = match (entry.split_once(':'), entry.strip_prefix('.')) {
            (Some((name, path)), _) => (name.into(), path.into()),
            (_, Some(capability)) => (format!("cap_{capability}"), format!("capability{entry}")),
            _ => (entry.replace('.', "_"), entry.to_string()),
        };
        if path == path.to_uppercase() {
            format!("{path} AS {name}")
        } else {
            format!("extdata ->> '$.{path}' AS {name}")
        }
    };
    format!(
        "SELECT {} FROM rocpd_info_agent",
        Vec::from_iter(AGENT_COLUMNS.split_whitespace().map(column)).join(", ")
    )
}

/// Each with the ending of its file's name.
pub fn queries(session: &Session, options: &Convert) -> Result<Vec<(&'static str, String)>> {
    let agent = |end: &str| match options.agent_index_value {
        AgentNumbers::Absolute => format!("'Agent ' || {end}agent_abs_index"),
        AgentNumbers::Relative => format!("'Agent ' || {end}agent_log_index"),
        AgentNumbers::TypeRelative => format!("{end}agent_type || ' ' || {end}agent_type_index"),
    };
    let (own, source, destination) = (agent("") + " AS agent_id", agent("src_"), agent("dst_"));
    let kernel = if options.kernel_rename { "coalesce(nullif(region, ''), name)" } else { "name" };
    let has_graphs =
        !session.is_empty("SELECT 1 FROM pragma_table_info('kernels') WHERE name = 'graph_exec_id'")?;
    let graph = if has_graphs { ", graph_exec_id, graph_node_id" } else { "" };
    let select = |view: &str, columns: String| {
        format!(r#"SELECT guid, {columns} FROM {view} ORDER BY guid, start, "end" DESC"#)
    };
    let registers = "scratch_size, vgpr_count, accum_vgpr_count, sgpr_count";
    #[rustfmt::skip]
    let mut queries = vec![
        ("agent_info", agents()),
        ("counter_collection_trace", select("counters_collection", format!(
            "stack_id AS correlation_id, dispatch_id, {own}, queue_id, pid AS process_id, tid AS thread_id,
            grid_size, kernel_id, kernel_name, workgroup_size, lds_block_size, {registers}, counter_name,
            value AS counter_value, {TIMES}"
        ))),
        ("kernel_trace", select("kernels", format!(
            "'KERNEL_DISPATCH' AS kind, {own}, queue_id, stream_id, tid AS thread_id, dispatch_id, kernel_id,
            {kernel} AS kernel_name, stack_id AS correlation_id, {TIMES}, duration,
            lds_size AS lds_block_size, {registers},
            workgroup_x AS workgroup_size_x, workgroup_y AS workgroup_size_y, workgroup_z AS workgroup_size_z,
            grid_x AS grid_size_x, grid_y AS grid_size_y, grid_z AS grid_size_z {graph}"
        ))),
        ("memory_allocation_trace", select("memory_allocations", format!(
            "'MEMORY_ALLOCATION' AS kind,
            CASE level WHEN 'SCRATCH' THEN 'SCRATCH_MEMORY_' WHEN 'VIRTUAL' THEN 'MEMORY_ALLOCATION_VMEM_'
                ELSE 'MEMORY_ALLOCATION_' END || iif(type = 'ALLOC', 'ALLOCATE', type) AS operation,
            {own}, size AS allocation_size, printf('0x%016X', address) AS address,
            stack_id AS correlation_id, {TIMES}"
        ))),
        ("memory_copy_trace", select("memory_copies", format!(
            "'MEMORY_COPY' AS kind, name AS direction, stream_id, {source} AS source_agent_id,
            {destination} AS destination_agent_id, stack_id AS correlation_id, {TIMES} {graph}"
        ))),
        ("regions_trace", select("regions", format!(
            "category AS domain, {REGION_NAME} AS function, pid AS process_id, tid AS thread_id,
            stack_id AS correlation_id, {TIMES}"
        ))),
        ("scratch_memory_trace", select("scratch_memory", format!(
            "'SCRATCH_MEMORY' AS kind, 'SCRATCH_MEMORY_' || operation AS operation, {own}, queue_id,
            tid AS thread_id, alloc_flags, {TIMES}"
        ))),
    ];
    if !session.is_empty("SELECT 1 FROM pragma_table_info('graph_launches')")? {
        let columns = format!(
            "'GRAPH_LAUNCH' AS kind, {own}, queue_id, tid AS thread_id, graph_exec_id, \
             kernel_dispatch_count, stack_id AS correlation_id, {TIMES}"
        );
        queries.push(("graph_launch_trace", select("graph_launches", columns)));
    }
    Ok(queries)
}
