use foldhash::HashMap;
use wavetap_model::units::{counted, duration, percent};

use crate::{Finding, IdleGap, NextStep, Report};

/// By words in the name of what the host was doing.
const REMEDIES: [(&[&str], &str); 5] = [
    (
        &["dataloader", "load", "fetch", "read"],
        "Load data ahead, on other threads or processes (DataLoader's num_workers and pin_memory).",
    ),
    (
        &["mpi_", "nccl", "c10d", "gloo"],
        "Queue the next work before communicating, or send straight from GPU memory without blocking.",
    ),
    (
        &["malloc", "free", "hostalloc", "hostregister", "hostunregister"],
        "Allocate and pin memory once, and reuse it.",
    ),
    (&["memcpy"], "Copy asynchronously from pinned memory, with the next work already queued."),
    (
        &["synchronize"],
        "The host waits for something else, such as another GPU or process. Give this GPU work meanwhile.",
    ),
];

/// Start-up aside, gaps take a tenth of the time from the GPU's first work to its last.
pub fn find(report: &Report) -> Option<Finding> {
    let device = super::idle_device(report)?;
    let starved_ns = if super::launch_bound::find(report).is_some() { 0 } else { device.starved_ns };
    let idle_ns = device.paused_ns() + starved_ns;
    let is_paused = device.paused_ns() >= starved_ns;
    let gaps: Vec<_> =
        report.idle_gaps.iter().filter(|gap| gap.device == device.index && !gap.startup).collect();
    let (longest, host) = (gaps.first()?.duration_ns, main_activity(&gaps));
    let has_host_events = report.api.count + report.markers.count + report.operators.count > 0;
    let remedy = host.as_ref().filter(|_| is_paused).and_then(|(activity, ..)| {
        let innermost = activity.split(" in ").next()?.split(" at ").next()?.to_lowercase();
        let remedy = |text: &str| {
            REMEDIES
                .iter()
                .find(|(words, _)| words.iter().any(|word| text.contains(word) && !text.contains("thread")))
        };
        remedy(&innermost).or(remedy(&activity.to_lowercase())).map(|(_, remedy)| *remedy)
    });
    let short =
        if starved_ns > 0 { format!("{} in shorter gaps", duration(starved_ns)) } else { String::new() };
    (idle_ns >= device.steady_ns() / 10).then(|| Finding {
        kind: "idle_gpu",
        headline: format!("GPU {} is idle, waiting for the host, {} of the time.", device.index, percent(idle_ns, device.steady_ns())),
        evidence: match (device.paused_ns(), starved_ns > device.paused_ns() / 10) {
            (0, _) => format!("It spent {} in gaps of up to {}.", duration(idle_ns), duration(longest)),
            (paused_ns, false) => format!("It spent {} in gaps of 1 ms or more, the longest {}.", duration(paused_ns), duration(longest)),
            (paused_ns, true) => format!("It spent {} in gaps of 1 ms or more, the longest {}, and {short}.", duration(paused_ns), duration(longest)),
        },
        cause: match &host {
            Some((activity, count, time)) => {
                format!("In {count} of the {} ({}), the host was in {activity}.", counted(gaps.len() as u64, "longest gap"), duration(*time))
            }
            None if has_host_events => "The host was running code of its own, outside any GPU call or range. Put ranges around it to name it.".into(),
            None => "The host had queued nothing. Record API calls and ranges too, to see what it was doing.".into(),
        },
        change: match remedy {
            Some(remedy) => remedy.into(),
            None if is_paused => "Shorten that work, or overlap it with the GPU's by queueing the next work first.".into(),
            None => format!("Do less on the host between launches, or use larger batches or a {} graph.", super::platform(report).0),
        },
        saving_ns: idle_ns,
        gist: "gaps in which it waits for the host".into(),
        next: NextStep::new("analyze", "--gaps", "what the host did in each gap"),
    })
}

/// What the host did in the gaps with the most time, how many they are, and that time.
fn main_activity(gaps: &[&IdleGap]) -> Option<(String, u64, u64)> {
    let mut totals: HashMap<String, (u64, u64)> = HashMap::default();
    for gap in gaps {
        let (time, count) = totals.entry(gap.host()).or_default();
        (*time, *count) = (*time + gap.duration_ns, *count + 1);
    }
    let (total, activity) = totals.into_iter().map(|(activity, total)| (total, activity)).max()?;
    (!activity.is_empty()).then_some((activity, total.1, total.0))
}
