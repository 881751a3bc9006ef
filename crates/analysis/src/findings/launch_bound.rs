use wavetap_model::units::{brief, count, counted, duration};

use crate::{Finding, LaunchPlace, NextStep, Report};

const MIN_LAUNCHES: u64 = 50;
/// A framework takes about this long to issue an operation, so it cannot keep ahead of shorter kernels.
const SHORT_KERNEL_NS: u64 = 50_000;

/// The GPU waits between kernels for at least half as long as it works, and no stall of the host explains it.
pub fn find(report: &Report) -> Option<Finding> {
    let device =
        report.main_device().filter(|_| report.recording.has_true_gaps || report.recording.intermittent)?;
    let (kernels, gaps_ns) = (&report.kernels, device.short_gaps_ns - device.stalled_ns);
    let mean_ns = kernels.total_ns / kernels.count.max(1);
    let applies = kernels.launches >= MIN_LAUNCHES.max(kernels.count / 2)
        && mean_ns < SHORT_KERNEL_NS
        && gaps_ns >= device.busy_ns / 2;
    let range =
        report.ranges().filter(|range| range.kernels > range.timing.calls).max_by_key(|range| range.kernels);
    let range = range.map(|range| {
        format!(
            "\"{}\" launches {} a call.",
            brief(&range.name),
            counted(range.kernels / range.timing.calls, "kernel")
        )
    });
    let operator = report
        .operators
        .by_name
        .iter()
        .filter(|operator| operator.own_kernels > 0)
        .max_by_key(|operator| operator.own_kernels);
    let operator = operator.map(|operator| {
        format!("{} launches the most, {} in all.", brief(&operator.name), count(operator.own_kernels))
    });
    let most_frequent = kernels.by_name.iter().max_by_key(|kernel| kernel.timing.calls)?;
    let (has_places, compile) = (
        range.is_some() || operator.is_some(),
        if super::is_pytorch(report) { " (torch.compile)" } else { "" },
    );
    applies.then(|| Finding {
        kind: "launch_bound",
        headline: "Launch-bound: the GPU finishes kernels faster than the host launches them.".into(),
        evidence: format!(
            "{} of {} on average, and {} of short gaps between them.",
            counted(kernels.count, "kernel"),
            duration(mean_ns),
            duration(gaps_ns)
        ),
        cause: if has_places {
            Vec::from_iter([range, operator].into_iter().flatten()).join(" ")
        } else if let Some(LaunchPlace { place, kernels, .. }) = report
            .launch_stacks
            .by_place
            .iter()
            .filter(|total| total.place.code.is_some())
            .max_by_key(|total| total.kernels)
        {
            format!("{} of them are launched by {}.", count(*kernels), place.around(None))
        } else {
            format!(
                "Each small operation is a launch of its own, and {} alone is {} of them.",
                brief(&most_frequent.short_name),
                count(most_frequent.timing.calls)
            )
        },
        change: format!(
            "Use a {} graph, fused kernels{compile} or larger batches.",
            super::platform(report).0
        ),
        saving_ns: gaps_ns,
        gist: "launching many small kernels".into(),
        next: if has_places {
            NextStep::new("analyze", "--ranges", "who launches them")
        } else {
            NextStep::new("analyze", "--kernels", "which kernels are small")
        },
    })
}
