use wavetap_model::units::{counted, duration};

use crate::{Finding, Report};

const MIN_LAUNCHES: u64 = 100;
/// A framework takes about this long to issue an operation, so it cannot keep ahead of shorter kernels.
const SHORT_KERNEL_NS: u64 = 50_000;

/// The GPU waits between kernels for at least half as long as it works.
pub fn find(report: &Report) -> Option<Finding> {
    let (device, kernels) = (super::main_device(report)?, &report.kernels);
    let in_graphs: u64 =
        report.graphs.iter().flat_map(|graph| &graph.nodes).map(|node| node.timing.calls).sum();
    let (launches, mean_ns) = (kernels.count - in_graphs, kernels.total_ns / kernels.count.max(1));
    let applies = launches >= MIN_LAUNCHES.max(in_graphs)
        && mean_ns < SHORT_KERNEL_NS
        && device.short_gaps_ns >= device.busy_ns / 2;
    let busiest_range =
        report.markers.by_name.iter().filter(|range| range.kernels > 0).max_by_key(|range| range.kernels);
    applies.then(|| Finding {
        kind: "launch_bound",
        headline: "Launch-bound: the GPU finishes kernels faster than the host launches them.".into(),
        evidence: format!(
            "{} of {} on average, and {} of short gaps between them.",
            counted(kernels.count, "kernel"),
            duration(mean_ns),
            duration(device.short_gaps_ns)
        ),
        cause: match busiest_range {
            Some(range) => format!(
                "\"{}\" launches {} a call.",
                range.name,
                counted(range.kernels / range.timing.calls, "kernel")
            ),
            None => "Each small operation is a launch of its own.".into(),
        },
        change: format!(
            "Use a {} graph, fused kernels (torch.compile) or larger batches.",
            super::platform(report).0
        ),
        saving_ns: device.short_gaps_ns,
    })
}
