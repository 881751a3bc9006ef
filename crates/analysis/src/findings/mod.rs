//! Rules that read a report and say what to change. Each is a file of its own.

mod hot_kernel;
mod idle_gpu;
mod launch_bound;
mod page_faults;
mod pageable_copies;

use std::cmp::Reverse;

use crate::{DeviceUse, Finding, Report};

const RULES: [fn(&Report) -> Option<Finding>; 5] =
    [launch_bound::find, idle_gpu::find, pageable_copies::find, page_faults::find, hot_kernel::find];

/// Largest saving first. Less than a twentieth of the time in which the GPU was in use is not worth a line.
pub fn find(report: &Report) -> Vec<Finding> {
    let worthwhile = report.devices.iter().map(DeviceUse::steady_ns).max().unwrap_or(0) / 20;
    let mut findings: Vec<_> =
        RULES.iter().filter_map(|rule| rule(report)).filter(|found| found.saving_ns >= worthwhile).collect();
    findings.sort_by_key(|finding| Reverse(finding.saving_ns));
    findings
}

/// The device that did the most work; another may only have been touched at the start and the end.
fn main_device(report: &Report) -> Option<&DeviceUse> {
    report.devices.iter().max_by_key(|device| device.busy_ns)
}

/// How the GPU's vendor spells its platform, and the prefix of its functions.
fn platform(report: &Report) -> (&'static str, &'static str) {
    if main_device(report).is_some_and(|device| device.vendor == "AMD") {
        ("HIP", "hip")
    } else {
        ("CUDA", "cuda")
    }
}
