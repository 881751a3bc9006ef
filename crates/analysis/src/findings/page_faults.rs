use wavetap_model::units::{bytes, counted, duration};

use crate::{Finding, NextStep, Report};

pub fn find(report: &Report) -> Option<Finding> {
    let paging = &report.unified_memory;
    (paging.gpu_faults > 0).then(|| Finding {
        kind: "page_faults",
        headline: "Kernels stall while managed memory moves to the GPU.".into(),
        evidence: format!(
            "{} on the GPU took {}, and {} moved.",
            counted(paging.gpu_faults, "fault"),
            duration(paging.gpu_fault_ns),
            bytes(paging.migrations.bytes)
        ),
        cause: "A managed page is only moved when a kernel first touches it.".into(),
        change: format!(
            "Prefetch it ({}MemPrefetchAsync), or keep it in device memory.",
            super::platform(report).1
        ),
        saving_ns: paging.gpu_fault_ns.min(report.kernels.total_ns),
        gist: "page faults".into(),
        next: NextStep::new("analyze", "--transfers", "what moved"),
    })
}
