use wavetap_model::units::{counted, duration};

use crate::{Finding, NextStep, Report};

const MIN_CALLS: u64 = 10;

/// The GPU is idle while, or because, the host allocates and frees between launches.
pub fn find(report: &Report) -> Option<Finding> {
    super::idle_device(report)?;
    let (worst, calls, idle_ns) = super::stalls(report, true).filter(|(_, calls, _)| *calls >= MIN_CALLS)?;
    Some(Finding {
        kind: "allocation_in_loop",
        headline: "Memory is allocated and freed inside the hot loop.".into(),
        evidence: format!(
            "{} between launches left the GPU idle for {}.",
            counted(calls, "such call"),
            duration(idle_ns)
        ),
        cause: format!(
            "The costliest is {}. Each goes to the driver, and a free waits for the GPU.",
            worst.place.around(Some(&worst.name))
        ),
        change: if super::is_pytorch(report) {
            "Let the caching allocator reuse its blocks: drop empty_cache(), keep shapes fixed, and pin \
             buffers once."
                .into()
        } else {
            format!(
                "Allocate once before the loop and reuse the buffers, or take them from a pool \
                 ({}MallocAsync).",
                super::platform(report).1
            )
        },
        saving_ns: idle_ns,
        gist: "allocation inside the loop".into(),
        next: NextStep::new("analyze", "--api", "each call that stalls the GPU"),
    })
}
