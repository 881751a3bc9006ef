use wavetap_model::units::{counted, duration};

use crate::{Finding, NextStep, Report};

/// Fewer are the ends of a program's phases.
const MIN_WAITS: u64 = 3;

/// The host waits until the GPU has run dry, again and again, and the GPU then waits for the host.
pub fn find(report: &Report) -> Option<Finding> {
    super::idle_device(report)?;
    let (worst, calls, idle_ns) = super::stalls(report, false).filter(|(_, calls, _)| *calls >= MIN_WAITS)?;
    let prefix = super::platform(report).1;
    Some(Finding {
        kind: "needless_sync",
        headline: "Synchronisation keeps the host from queueing work ahead.".into(),
        evidence: format!(
            "{} let the GPU run dry, and it then sat idle for {}.",
            counted(calls, "wait"),
            duration(idle_ns)
        ),
        cause: format!("The costliest is {}.", worst.place.around(Some(&worst.name))),
        change: if super::is_pytorch(report) {
            "Keep values on the GPU: move .item(), .cpu(), printing and tests of tensors out of the loop, \
             and copy with non_blocking=True."
                .into()
        } else if worst.name.contains("Memcpy") {
            format!(
                "Unless the host needs the data at once, use {prefix}MemcpyAsync from pinned memory, and \
                 wait later."
            )
        } else {
            "Wait only where the host needs a result. Work in one stream is in order already, and events \
             order streams."
                .into()
        },
        saving_ns: idle_ns,
        gist: "synchronisation".into(),
        next: NextStep::new("analyze", "--api", "each call that stalls the GPU"),
    })
}
