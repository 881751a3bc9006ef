use wavetap_model::Memory;
use wavetap_model::units::{bandwidth, bytes, counted, duration};

use crate::{CopyTotal, Finding, Report};

/// Smaller copies are bound by latency, which pinning does not change.
const MIN_MEAN_BYTES: u64 = 1 << 20;
/// What pinned memory reaches over PCIe 4.0 x16.
const PINNED_BYTES_PER_NS: u64 = 25;
/// AMD's records do not say whether memory is pinned. Below this rate it is taken not to be.
const PAGEABLE_BYTES_PER_NS: u64 = 10;

pub fn find(report: &Report) -> Option<Finding> {
    let is_pageable = |kind: &CopyTotal| kind.memory == Memory::Pageable.label();
    let seems_pageable = |kind: &CopyTotal| {
        kind.memory == Memory::Unknown.label()
            && kind.transfers.bytes / PAGEABLE_BYTES_PER_NS < kind.transfers.total_ns
    };
    let mut large = report
        .copies
        .by_kind
        .iter()
        .filter(|kind| kind.transfers.bytes / kind.transfers.count >= MIN_MEAN_BYTES);
    let kind = large.find(|kind| is_pageable(kind) || seems_pageable(kind))?;
    let (copies, memory) =
        (kind.transfers, if is_pageable(kind) { "pageable" } else { "what is probably pageable" });
    Some(Finding {
        kind: "pageable_copies",
        headline: format!(
            "Copies of {memory} memory run at only {}.",
            bandwidth(copies.bytes, copies.total_ns)
        ),
        evidence: format!(
            "{} of {} in all took {}.",
            counted(copies.count, "copy"),
            bytes(copies.bytes),
            duration(copies.total_ns)
        ),
        cause: "The driver stages pageable memory through a buffer of its own, and blocks meanwhile.".into(),
        change: format!("Pin the host buffers (pin_memory=True, {}HostAlloc).", super::platform(report).1),
        saving_ns: copies.total_ns.checked_sub(copies.bytes / PINNED_BYTES_PER_NS)?,
    })
}
