use foldhash::HashMap;
use wavetap_model::units::{brief, duration, percent};

use crate::{Finding, IdleCode, IdleGap, NextStep, Place, Report};

/// By words in the name of what the host was doing.
const REMEDIES: [(&[&str], &str); 6] = [
    (
        &["launchkernel", "launchcooperative", "moduleload"],
        "A kernel's first launch loads its code, so warm up first, or load eagerly.",
    ),
    (
        &["load", "fetch", "collate", "getitem"],
        "Load data ahead, in other threads or processes (DataLoader's num_workers).",
    ),
    (
        &["mpi_", "nccl", "c10d", "gloo"],
        "Queue the next work before communicating, or send without blocking.",
    ),
    (
        &["malloc", "memalloc", "hostalloc", "cudafree", "hipfree", "hostfree", "memfree", "hostregister"],
        "Allocate and pin memory once, and reuse it.",
    ),
    (&["memcpy"], "Copy asynchronously from pinned memory, with the next work already queued."),
    (&["synchronize"], "The host waits for another GPU or process. Give this GPU work meanwhile."),
];

/// Start-up aside, gaps take a tenth of the time from the GPU's first work to its last.
pub fn find(report: &Report) -> Option<Finding> {
    let device = super::idle_device(report)?;
    let (paused_ns, is_launch_bound) = (device.paused_ns(), super::launch_bound::find(report).is_some());
    let starved_ns = if is_launch_bound { 0 } else { device.starved_ns };
    let gaps: Vec<_> =
        report.idle_gaps.iter().filter(|gap| gap.device == device.index && !gap.startup).collect();
    let (idle_ns, longest_ns, host) =
        (paused_ns + starved_ns, gaps.first()?.duration_ns, main_activity(&gaps));
    let occasions = gaps.iter().filter(|gap| gap.duration_ns >= longest_ns / 4).count() as u64;
    if idle_ns < device.steady_ns() / 10 || !super::is_pattern(occasions, idle_ns) {
        return None;
    }
    let [idle, paused, starved, longest] = [idle_ns, paused_ns, starved_ns, longest_ns].map(duration);
    let (index, share) = (device.index, percent(idle_ns, device.steady_ns()));
    let sampled = sampled_cause(report, is_launch_bound, idle_ns);
    let has_host_events = report.api.count + report.markers.count + report.operators.count > 0;
    let range = main_range(&gaps).filter(|_| paused_ns >= starved_ns);
    let has_workers = sampled.is_some_and(|(code, _)| code.meanwhile.is_some());
    Some(Finding {
        kind: "idle_gpu",
        headline: if is_launch_bound {
            format!("Long pauses take {share} of GPU {index}'s time.")
        } else {
            format!("GPU {index} is idle, waiting for the host, {share} of the time.")
        },
        evidence: match (paused_ns, starved_ns > paused_ns / 10) {
            (0, _) => format!("It spent {idle} in gaps of up to {longest}."),
            (_, false) => format!("It spent {paused} in gaps of 1 ms or more, the longest {longest}."),
            (_, true) => format!(
                "It spent {paused} in gaps of 1 ms or more, the longest {longest}, and {starved} in shorter \
                 ones."
            ),
        },
        cause: match &host {
            _ if sampled.is_some() => sampled
                .iter()
                .map(|(code, time)| describe(code, &percent(*time, device.steady_ns())))
                .chain(range.map(|range| format!(" The longest gaps are in {range}.")))
                .collect(),
            Some((activity, 1, time)) => {
                format!("In a gap of {}, the host was in {activity}.", duration(*time))
            }
            Some((activity, count, time)) => {
                format!("In {count} of the longest gaps ({}), the host was in {activity}.", duration(*time))
            }
            None if has_host_events => "The host was mostly in code that no call or range covers. Put \
                                        ranges around it to name it."
                .into(),
            None => "The host had queued nothing. Record API calls and ranges too, to see what it was doing."
                .into(),
        },
        change: if host.as_ref().is_some_and(|(activity, ..)| activity.contains("GraphLaunch")) {
            "Tracing slows the launch of each node, so time the program bare. If the gaps remain, fuse the \
             graph's kernels."
                .into()
        } else if has_workers {
            "Make that work faster, or spread it over more workers (DataLoader's num_workers).".into()
        } else if paused_ns >= starved_ns {
            let sampled = sampled.map(|(code, _)| code.place.around(code.function.as_deref()));
            let remedy = sampled
                .or(host.map(|(activity, ..)| activity))
                .and_then(|activity| remedy(&activity.to_lowercase()));
            remedy
                .unwrap_or("Shorten that work, or overlap it with the GPU's by queueing the next work first.")
                .into()
        } else {
            format!(
                "Do less on the host between launches, or use larger batches or a {} graph.",
                super::platform(report).0
            )
        },
        saving_ns: idle_ns,
        gist: match sampled.and_then(|(code, _)| code.place.code.as_ref()) {
            Some(code) => format!("waiting for {}", brief(code)),
            None => "waiting for the host".into(),
        },
        next: NextStep::new("analyze", "--gaps", "what the host did in each gap"),
    })
}

/// The code with the most of `idle_ns` and its time, if samples give it a fifth.
fn sampled_cause(report: &Report, only_pauses: bool, idle_ns: u64) -> Option<(&IdleCode, u64)> {
    let known = report.idle_code.iter().filter(|code| code.place.code.is_some());
    let times =
        known.map(|code| (code, if only_pauses { code.paused_ns } else { code.idle_ns }.min(idle_ns)));
    times.max_by_key(|(_, time)| *time).filter(|(_, time)| *time >= idle_ns / 5)
}

fn describe(code: &IdleCode, share: &str) -> String {
    let doing = match (code.waiting_ns > code.idle_ns / 2, &code.function) {
        (true, Some(function)) => format!("waited in {}", brief(function)),
        (true, None) => "waited".into(),
        (false, Some(function)) => format!("ran {}", brief(function)),
        (false, None) => "ran".into(),
    };
    let meanwhile = code
        .meanwhile
        .as_ref()
        .map(|place| format!(" Other threads and processes were mostly at {}.", place.around(None)));
    format!(
        "The GPU was idle {share} of the time while {} {doing}.{}",
        code.place.around(None),
        meanwhile.unwrap_or_default()
    )
}

/// By the innermost of its parts that has one.
fn remedy(activity: &str) -> Option<&'static str> {
    let mut parts = activity.split(" in ").flat_map(|part| part.split(" at ")).enumerate();
    parts.find_map(|(depth, part)| {
        // Only the call itself can be a launch.
        let mut remedies = REMEDIES.iter().skip(usize::from(depth > 0 || part.starts_with('"')));
        remedies.find(|(words, _)| words.iter().any(|word| part.contains(word))).map(|(_, remedy)| *remedy)
    })
}

fn range_of(gap: &IdleGap) -> String {
    Place { range: gap.place.range.clone(), ..Place::default() }.around(None)
}

/// The time, count and name of the gaps of one name that have the most time.
fn heaviest(gaps: &[&IdleGap], name: fn(&IdleGap) -> String) -> Option<(u64, u64, String)> {
    let mut totals: HashMap<String, (u64, u64)> = HashMap::default();
    for gap in gaps {
        let (time, count) = totals.entry(name(gap)).or_default();
        (*time, *count) = (*time + gap.duration_ns, *count + 1);
    }
    totals.into_iter().map(|(activity, (time, count))| (time, count, activity)).max()
}

/// Samples do not know their range, and the user's name for it may say more than any function's.
fn main_range(gaps: &[&IdleGap]) -> Option<String> {
    let (time, _, range) = heaviest(gaps, range_of)?;
    (time > gaps.iter().map(|gap| gap.duration_ns).sum::<u64>() / 2 && !range.is_empty()).then_some(range)
}

/// What the host did in the gaps with the most time, how many they are, and that time. Where the gaps have little
/// in common, the range that they share says more than any one of them.
fn main_activity(gaps: &[&IdleGap]) -> Option<(String, u64, u64)> {
    let (exact, all_ns) =
        (heaviest(gaps, IdleGap::host)?, gaps.iter().map(|gap| gap.duration_ns).sum::<u64>());
    let shared = heaviest(gaps, range_of);
    let shared =
        shared.filter(|(time, _, range)| exact.0 < all_ns / 2 && *time > exact.0 && !range.is_empty());
    let (time, count, activity) = shared.unwrap_or(exact);
    (!activity.is_empty()).then_some((activity, count, time))
}
