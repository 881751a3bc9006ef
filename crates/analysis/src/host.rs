//! Sums what threads did: API calls, and ranges with the GPU work that they launched.

use std::cmp::Reverse;

use foldhash::HashMap;
use wavetap_model::*;

use crate::{CallTotal, MarkerTotal, Report, Timing};

#[derive(Clone, Copy, Default)]
struct Launched {
    kernels: u64,
    gpu_ns: u64,
}

#[derive(Default)]
pub struct HostTotals {
    calls: IdList<NameId, Option<(Api, CallClass, Timing)>>,
    /// For each domain in which the name is used.
    markers: IdList<NameId, Vec<(Option<NameId>, Timing)>>,
    marks: u64,
    unfinished: u64,
    launched: IdList<ScopeId, Launched>,
}

impl HostTotals {
    #[inline]
    pub fn marker(&mut self, marker: &Marker) {
        let domains = self.markers.entry(marker.name);
        let place = domains.iter().position(|(domain, _)| *domain == marker.domain).unwrap_or_else(|| {
            domains.reserve_exact(1);
            domains.push((marker.domain, Timing::default()));
            domains.len() - 1
        });
        domains[place].1.add(marker.span.nanoseconds());
        self.marks += u64::from(marker.kind == MarkerKind::Instant);
        self.unfinished += u64::from(marker.unfinished);
    }

    #[inline]
    pub fn call(&mut self, call: &Call) {
        self.calls
            .entry(call.name)
            .get_or_insert((call.api, call.class, Timing::default()))
            .2
            .add(call.span.nanoseconds());
    }

    #[inline]
    pub fn credit(&mut self, work: &Work, kernels: u64) {
        if let Some(scope) = work.origin.scope {
            let launched = self.launched.entry(scope);
            launched.kernels += kernels;
            launched.gpu_ns = launched.gpu_ns.saturating_add(work.span.nanoseconds());
        }
    }

    pub fn finish(self, catalog: &Catalog, report: &mut Report) {
        let launched = self.launched_by_range(catalog);
        let markers =
            self.markers.iter().flat_map(|(name, domains)| domains.iter().map(move |used| (name, *used)));
        for (name, (domain, timing)) in markers {
            let Launched { kernels, gpu_ns } = launched.get(&(name, domain)).copied().unwrap_or_default();
            let (name, domain) =
                (catalog.name(name).into(), domain.map(|domain| catalog.name(domain).into()));
            report.markers.count += timing.calls;
            report.markers.by_name.push(MarkerTotal { name, domain, timing, kernels, gpu_ns });
        }
        (report.markers.marks, report.markers.unfinished) = (self.marks, self.unfinished);
        report.markers.by_name.sort_by(|a, b| {
            (Reverse(a.timing.total_ns), &a.name, &a.domain).cmp(&(
                Reverse(b.timing.total_ns),
                &b.name,
                &b.domain,
            ))
        });

        let api = &mut report.api;
        for (name, (owner, class, timing)) in
            self.calls.iter().filter_map(|(name, call)| Some((name, (*call)?)))
        {
            let waits = matches!(class, CallClass::Wait | CallClass::BlockingCopy);
            api.count += timing.calls;
            api.total_ns = api.total_ns.saturating_add(timing.total_ns);
            api.waiting_ns = api.waiting_ns.saturating_add(if waits { timing.total_ns } else { 0 });
            api.by_name.push(CallTotal {
                name: catalog.name(name).into(),
                api: owner.label(),
                class: class.label(),
                waits,
                timing,
            });
        }
        api.by_name.sort_by(|a, b| {
            (Reverse(a.timing.total_ns), &a.name).cmp(&(Reverse(b.timing.total_ns), &b.name))
        });
    }

    /// Work counts for every range around its launch, and once for a range that is inside itself.
    fn launched_by_range(&self, catalog: &Catalog) -> HashMap<(NameId, Option<NameId>), Launched> {
        let mut by_range: HashMap<_, Launched> = HashMap::default();
        for (scope, launched) in
            self.launched.iter().filter(|(_, launched)| launched.kernels > 0 || launched.gpu_ns > 0)
        {
            let mut ranges: Vec<_> =
                catalog.enclosing(scope).map(|range| (range.name, range.domain)).collect();
            ranges.sort_unstable();
            ranges.dedup();
            for range in ranges {
                let total = by_range.entry(range).or_default();
                total.kernels += launched.kernels;
                total.gpu_ns = total.gpu_ns.saturating_add(launched.gpu_ns);
            }
        }
        by_range
    }
}
