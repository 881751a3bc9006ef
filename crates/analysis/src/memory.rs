//! Sums what moved or reserved memory: copies, memsets, allocations and paging.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wavetap_model::*;

use crate::*;

/// Smaller copies are bound by latency.
const LARGE_COPY_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct CopyKind {
    all: Transfers,
    large: Transfers,
    timing: Timing,
    scopes: foldhash::HashMap<ScopeId, u64>,
}

#[derive(Default)]
pub struct MemoryTotals {
    copies: BTreeMap<(Direction, Memory), CopyKind>,
    all_copies: Transfers,
    memsets: Transfers,
    allocations: Allocations,
    unified_memory: UnifiedMemory,
}

impl MemoryTotals {
    pub fn copy(&mut self, copy: &MemoryCopy) {
        let (kind, time) = (
            self.copies.entry((copy.direction, copy.host_memory())).or_default(),
            copy.work.span.nanoseconds(),
        );
        let large = (copy.bytes >= LARGE_COPY_BYTES).then_some(&mut kind.large);
        [&mut kind.all, &mut self.all_copies]
            .into_iter()
            .chain(large)
            .for_each(|total| total.add(time, copy.bytes));
        kind.timing.add(time);
        if let Some(scope) = copy.work.origin.scope {
            let total = kind.scopes.entry(scope).or_default();
            *total = total.saturating_add(time);
        }
    }

    pub fn fill(&mut self, fill: &Fill) {
        self.memsets.add(fill.work.span.nanoseconds(), fill.bytes);
    }

    pub fn allocation(&mut self, allocation: &Allocation) {
        let totals = &mut self.allocations;
        match (allocation.level, allocation.action) {
            (AllocationLevel::Scratch, AllocationAction::Allocate) => {
                totals.scratch.add(allocation.span.nanoseconds(), allocation.bytes)
            }
            (AllocationLevel::Scratch, _) => {}
            (_, AllocationAction::Allocate) => {
                totals.count += 1;
                totals.bytes = totals.bytes.saturating_add(allocation.bytes);
            }
            _ => totals.frees += 1,
        }
    }

    pub fn paging(&mut self, paging: &Paging) {
        let (totals, nanoseconds) = (&mut self.unified_memory, paging.span.nanoseconds());
        let add = |total: &mut u64, amount| *total = total.saturating_add(amount);
        match paging.kind {
            PagingKind::CpuFault => add(&mut totals.cpu_faults, paging.amount),
            PagingKind::GpuFault => {
                add(&mut totals.gpu_faults, paging.amount);
                add(&mut totals.gpu_fault_ns, nanoseconds);
            }
            PagingKind::QueueEviction => {
                totals.queue_evictions += 1;
                add(&mut totals.queue_eviction_ns, nanoseconds);
            }
            PagingKind::Unmap => totals.unmaps += 1,
            PagingKind::QueueRetry => {}
            _ => totals.migrations.add(nanoseconds, paging.amount),
        }
    }

    pub fn finish(self, catalog: &Catalog, report: &mut Report) {
        let kinds =
            self.copies.into_iter().map(|((direction, memory), CopyKind { all, large, timing, scopes })| {
                CopyTotal {
                    direction: direction.label(),
                    memory: memory.label(),
                    transfers: all,
                    large,
                    place: Place::heaviest(
                        scopes.into_iter().map(|(scope, time)| (Place::of_scope(scope, catalog), time)),
                    ),
                    timing,
                }
            });
        report.copies = Copies { all: self.all_copies, by_kind: kinds.collect() };
        report.copies.by_kind.sort_by_key(|kind| Reverse(kind.transfers.total_ns));
        (report.memsets, report.allocations, report.unified_memory) =
            (self.memsets, self.allocations, self.unified_memory);
    }
}
