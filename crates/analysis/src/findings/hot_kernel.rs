use wavetap_model::units::{counted, duration, percent};

use crate::{DeviceUse, Finding, Report};

/// One kernel has a quarter of the time in which the GPU was in use.
pub fn find(report: &Report) -> Option<Finding> {
    let (kernel, span_ns) =
        (report.kernels.by_name.first()?, report.devices.iter().map(DeviceUse::steady_ns).sum::<u64>());
    let total_ns = kernel.timing.total_ns;
    // Time spent waiting for pages is not the kernel's to save.
    let own_ns = total_ns.saturating_sub(report.unified_memory.gpu_fault_ns);
    (own_ns >= span_ns / 4).then(|| Finding {
        kind: "hot_kernel",
        headline: format!(
            "{} takes {} of all kernel time.",
            kernel.short_name,
            percent(total_ns, report.kernels.total_ns)
        ),
        evidence: format!(
            "{} of {} on average.",
            counted(kernel.timing.calls, "call"),
            duration(kernel.timing.mean_ns())
        ),
        cause: "It keeps the GPU busy, so the run is as fast as this kernel is.".into(),
        change: "Tune this kernel first, or give it less to do.".into(),
        // With several devices, their shares of it run side by side.
        saving_ns: own_ns / report.devices.len().max(1) as u64,
    })
}
