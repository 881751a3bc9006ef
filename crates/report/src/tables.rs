//! The report's lists. Each gives nothing when it has no rows.

use wavetap_analysis::{KernelTotal, Report, Timing, Transfers};
use wavetap_model::units::{bandwidth, bytes, count, counted, duration, percent};

use crate::layout::table;

fn timing_row(name: String, timing: &Timing) -> Vec<String> {
    vec![name, count(timing.calls), duration(timing.total_ns), duration(timing.mean_ns())]
}

fn size([x, y, z]: [u32; 3]) -> String {
    match (y, z) {
        (1, 1) => x.to_string(),
        (_, 1) => format!("{x}x{y}"),
        _ => format!("{x}x{y}x{z}"),
    }
}

fn title(plural: &str, shown: usize, all: usize) -> String {
    if shown < all { format!("{plural} (top {shown} of {})", count(all as u64)) } else { plural.into() }
}

pub fn kernels(report: &Report, limit: usize) -> Option<String> {
    let row = |kernel: &KernelTotal| {
        let mut row = timing_row(kernel.short_name.clone(), &kernel.timing);
        row.push(percent(kernel.timing.total_ns, report.kernels.total_ns));
        row
    };
    let (all, title) = (&report.kernels.by_name, title("Kernels", limit, report.kernels.by_name.len()));
    (!all.is_empty()).then(|| {
        table(vec![&title, "calls", "total", "mean", "share"], all.iter().take(limit).map(row).collect())
    })
}

pub fn kernel_resources(report: &Report, limit: usize) -> Option<String> {
    let all = &report.kernels.by_name;
    let on_amd = all.iter().any(|kernel| kernel.scalar_registers > 0);
    let row = |kernel: &KernelTotal| {
        let KernelTotal { short_name, grid, block, registers, shared_bytes, local_bytes, .. } = kernel;
        let mut row = vec![short_name.clone(), size(*grid), size(*block), registers.to_string()];
        if on_amd {
            row.extend(
                [kernel.accumulation_registers, kernel.scalar_registers].map(|count| count.to_string()),
            );
        }
        row.extend([bytes(*shared_bytes), bytes((*local_bytes).into())]);
        row
    };
    let resources: &[&str] =
        if on_amd { &["VGPR", "AGPR", "SGPR", "LDS", "scratch"] } else { &["registers", "shared", "local"] };
    let heading = [&["Longest run of each", "grid", "block"], resources].concat();
    (!all.is_empty()).then(|| table(heading, all.iter().take(limit).map(row).collect()))
}

pub fn graph_nodes(report: &Report, limit: usize) -> Option<String> {
    let mut nodes: Vec<_> =
        report.graphs.iter().flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node))).collect();
    nodes.sort_by_key(|(_, node)| std::cmp::Reverse(node.timing.total_ns));
    let rows = nodes.iter().take(limit).map(|(graph, node)| {
        let mut row =
            timing_row(format!("graph {} node {}: {}", graph.id, node.node, node.short_name), &node.timing);
        row.push(size(node.grid));
        row
    });
    let title = title("Graph nodes", limit, nodes.len());
    (!nodes.is_empty()).then(|| table(vec![&title, "replays", "total", "mean", "grid"], rows.collect()))
}

pub fn transfers(report: &Report, limit: usize) -> Option<String> {
    let copies = report.copies.by_kind.iter().map(|kind| {
        let memory = if kind.direction.contains("host") && kind.memory != "unknown" {
            format!(", {}", kind.memory)
        } else {
            String::new()
        };
        (kind.direction.replace('_', " ") + &memory, kind.transfers)
    });
    let others = [
        ("memset".into(), report.memsets),
        ("unified-memory migration".into(), report.unified_memory.migrations),
    ];
    let mut all: Vec<(String, Transfers)> =
        copies.chain(others).filter(|(_, transfers)| transfers.count > 0).collect();
    all.sort_by_key(|(_, transfers)| std::cmp::Reverse(transfers.total_ns));
    let rows = all.iter().take(limit).map(|(name, Transfers { count: number, total_ns, bytes: moved })| {
        vec![name.clone(), count(*number), duration(*total_ns), bytes(*moved), bandwidth(*moved, *total_ns)]
    });
    let title = title("Transfers", limit, all.len());
    (!all.is_empty()).then(|| table(vec![&title, "count", "total", "size", "rate"], rows.collect()))
}

pub fn ranges(report: &Report, limit: usize) -> Option<String> {
    let (all, with_gpu) = (&report.markers.by_name, !report.devices.is_empty());
    let rows = all.iter().take(limit).map(|range| {
        let name =
            range.domain.as_ref().map_or(range.name.clone(), |domain| format!("{domain}: {}", range.name));
        let mut row = timing_row(name, &range.timing);
        row.push(if with_gpu { duration(range.gpu_ns) } else { duration(range.timing.max_ns) });
        if range.timing.total_ns == 0 {
            row[2..].fill("-".into());
        }
        row
    });
    let title = title("Ranges", limit, all.len());
    let heading =
        vec![title.as_str(), "calls", "total", "mean", if with_gpu { "GPU time" } else { "longest" }];
    (!all.is_empty()).then(|| table(heading, rows.collect()))
}

/// How much of each kind of event there is, leaving out the kinds with none.
pub fn counts(report: &Report) -> String {
    let faults = report.unified_memory.cpu_faults + report.unified_memory.gpu_faults;
    let kinds = [
        (report.kernels.count, "kernel"),
        (report.copies.all.count, "copy"),
        (report.allocations.count, "allocation"),
        (faults, "page fault"),
        (report.unified_memory.queue_evictions, "queue eviction"),
        (report.api.count, "API call"),
        (report.markers.count, "marker"),
    ];
    let present = kinds.into_iter().filter(|(number, _)| *number > 0);
    let all = [(report.processes.len() as u64, "process")].into_iter().chain(present);
    let warned = report.notes.iter().any(|note| note.kind.is_warning());
    let lost = match report.lost.events {
        0 if warned => "see the warning below".into(),
        0 => "nothing lost".into(),
        events => format!("{} LOST", count(events)),
    };
    format!("{}; {lost}", all.map(|(number, noun)| counted(number, noun)).collect::<Vec<_>>().join(", "))
}
