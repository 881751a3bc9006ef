use wavetap_model::Memory;
use wavetap_model::units::{bandwidth, bytes, counted, duration};

use crate::{Finding, Report};

/// Smaller copies are bound by latency, which pinning does not change.
const MIN_MEAN_BYTES: u64 = 1 << 20;
/// What pinned memory reaches over PCIe 4.0 x16.
const PINNED_BYTES_PER_NS: u64 = 25;

pub fn find(report: &Report) -> Option<Finding> {
    let pageable = report.copies.by_kind.iter().filter(|kind| kind.memory == Memory::Pageable.label());
    let copies =
        pageable.map(|kind| kind.transfers).find(|copies| copies.bytes / copies.count >= MIN_MEAN_BYTES)?;
    Some(Finding {
        kind: "pageable_copies",
        headline: format!(
            "Copies of pageable memory run at only {}.",
            bandwidth(copies.bytes, copies.total_ns)
        ),
        evidence: format!(
            "{} of {} in all took {}.",
            counted(copies.count, "copy"),
            bytes(copies.bytes),
            duration(copies.total_ns)
        ),
        cause: "The driver stages pageable memory through a buffer of its own, and blocks meanwhile.".into(),
        change: "Pin the host buffers (pin_memory=True, cudaMallocHost).".into(),
        saving_ns: copies.total_ns.checked_sub(copies.bytes / PINNED_BYTES_PER_NS)?,
    })
}
