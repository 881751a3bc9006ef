use wavetap_model::units::{bandwidth, bytes, counted, duration, percent};

use crate::{Finding, NextStep, Place, Report, Transfers, WorkClass};

/// Copies run with no kernel beside them for a fifth of the time, and pinning alone would not end that.
pub fn find(report: &Report) -> Option<Finding> {
    let device = super::idle_device(report)?;
    let by_pinning = super::pageable_copies::find(report).map_or(0, |found| found.saving_ns);
    let (exposed_ns, whole_ns) = (device.exposed_copy_ns, super::whole_ns(report));
    let kinds = report.copies.by_kind.iter().map(|kind| (kind.name(), kind.transfers, &kind.place));
    let by_kernels =
        report.kernels.by_name.iter().filter(|kernel| kernel.class == WorkClass::Copy).map(|kernel| {
            let transfers =
                Transfers { count: kernel.timing.calls, total_ns: kernel.timing.total_ns, bytes: 0 };
            (kernel.short_name.clone(), transfers, &kernel.place)
        });
    let nowhere = Place::default();
    let (name, worst, place) = kinds
        .chain(by_kernels)
        .chain([("memset".into(), report.memsets, &nowhere)])
        .max_by_key(|(_, transfers, _)| transfers.total_ns)?;
    let size = if worst.bytes > 0 {
        format!(", {} at {}", bytes(worst.bytes), bandwidth(worst.bytes, worst.total_ns))
    } else {
        String::new()
    };
    let applies =
        exposed_ns.saturating_sub(by_pinning) >= whole_ns / 5 && super::is_pattern(worst.count, exposed_ns);
    applies.then(|| Finding {
        kind: "copy_bound",
        headline: format!(
            "GPU {} only moves data for {} of the time.",
            device.index,
            percent(exposed_ns, whole_ns)
        ),
        evidence: format!(
            "The most is {name}: {} in {}{size}.",
            counted(worst.count, "transfer"),
            duration(worst.total_ns)
        ),
        cause: super::cause("They come from", place, "No kernel runs beside them."),
        change: if name.contains("host") {
            "Keep the data on the GPU between uses, send less, or copy ahead on a second stream from pinned \
             memory."
        } else {
            "Work in place, or join small copies and fills into larger ones."
        }
        .into(),
        saving_ns: exposed_ns,
        gist: "copies that no kernel hides".into(),
        next: NextStep::new("analyze", "--transfers", "each kind of copy"),
    })
}
