use wavetap_model::units::{bandwidth, bytes, counted, duration};
use wavetap_model::{Direction, Memory};

use crate::{CopyTotal, Finding, NextStep, Report};

/// What pinned memory reaches over PCIe 4.0 x16.
const PINNED_BYTES_PER_NS: u64 = 25;
/// AMD's records do not say whether memory is pinned. Below this rate it is taken not to be.
const PAGEABLE_BYTES_PER_NS: u64 = 10;

/// Only large copies count, since small ones are bound by latency, which pinning does not change.
pub fn find(report: &Report) -> Option<Finding> {
    let is_pageable = |kind: &CopyTotal| kind.memory == Memory::Pageable.label();
    let seems_pageable = |kind: &CopyTotal| {
        kind.memory == Memory::Unknown.label()
            && kind.large.bytes / PAGEABLE_BYTES_PER_NS < kind.large.total_ns
    };
    let crosses =
        |kind: &CopyTotal| Direction::from_label(kind.direction).is_some_and(Direction::crosses_to_host);
    let kinds = || {
        report.copies.by_kind.iter().filter(|kind| {
            kind.large.count > 0 && crosses(kind) && (is_pageable(kind) || seems_pageable(kind))
        })
    };
    let (worst, sum) =
        (kinds().next()?, |part: fn(&CopyTotal) -> u64| kinds().map(part).fold(0, u64::saturating_add));
    let (count, moved, total_ns) =
        (sum(|kind| kind.large.count), sum(|kind| kind.large.bytes), sum(|kind| kind.large.total_ns));
    let memory = if is_pageable(worst) { "pageable" } else { "what is probably pageable" };
    let pin = if super::is_pytorch(report) {
        "pin_memory=True".into()
    } else {
        format!("{}HostAlloc", super::platform(report).1)
    };
    Some(Finding {
        kind: "pageable_copies",
        headline: format!("Copies of {memory} memory run at only {}.", bandwidth(moved, total_ns)),
        evidence: format!(
            "{} of {} in all took {}.",
            counted(count, "copy"),
            bytes(moved),
            duration(total_ns)
        ),
        cause: super::cause(
            "They come from",
            &worst.place,
            "The driver stages pageable memory through a buffer of its own, and blocks meanwhile.",
        ),
        change: format!("Pin the host buffers ({pin}), if they are copied more than once."),
        saving_ns: total_ns.checked_sub(moved / PINNED_BYTES_PER_NS)? / report.devices.len().max(1) as u64,
        gist: "copies of pageable memory".into(),
        next: NextStep::new("analyze", "--transfers", "each kind of copy"),
    })
}
