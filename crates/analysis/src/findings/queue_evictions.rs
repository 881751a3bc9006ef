use wavetap_model::units::{counted, duration};

use crate::{Finding, NextStep, Report};

pub fn find(report: &Report) -> Option<Finding> {
    let paging = &report.unified_memory;
    (paging.queue_evictions > 0).then(|| Finding {
        kind: "queue_evictions",
        headline: "The driver stops the GPU's queues to move memory.".into(),
        evidence: format!(
            "{} took {}.",
            counted(paging.queue_evictions, "eviction"),
            duration(paging.queue_eviction_ns)
        ),
        cause: "Memory that the GPU maps was moved or freed on the host, or the GPU's own memory is \
                overcommitted."
            .into(),
        change: "Keep registered host buffers alive, use less GPU memory, and ask whether automatic NUMA \
                 balancing can be turned off."
            .into(),
        saving_ns: paging.queue_eviction_ns.min(super::whole_ns(report)),
        gist: "evictions of its queues".into(),
        next: NextStep::timeline(),
    })
}
