use wavetap_model::units::{duration, percent};

use crate::{Finding, Report};

/// Start-up aside, pauses take up at least a tenth of the time from the GPU's first work to its last.
pub fn find(report: &Report) -> Option<Finding> {
    // A pause in the recording cannot be told from one of the GPU.
    let device = super::main_device(report).filter(|_| !report.recording.intermittent)?;
    let paused_ns = device.idle_ns.saturating_sub(device.short_gaps_ns + device.startup_ns);
    (paused_ns > 0 && paused_ns >= device.steady_ns() / 10).then(|| Finding {
        kind: "idle_gpu",
        headline: format!(
            "Long pauses take {1} of GPU {0}'s time after start-up.",
            device.index,
            percent(paused_ns, device.steady_ns())
        ),
        evidence: format!("It spent {} in gaps of 1 ms or more.", duration(paused_ns)),
        cause: "The host was doing work of its own, such as loading data, with nothing queued.".into(),
        change: "Overlap the host's work with the GPU's, such as by loading data ahead.".into(),
        saving_ns: paused_ns,
    })
}
