//! Sums what GPUs did.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use wavetap_model::*;
use wavetap_symbols::{demangle, shorten};

use crate::coverage::Coverage;
use crate::*;

/// A program that captures a new graph for each step would otherwise fill memory with their nodes.
const MAX_GRAPH_NODES: usize = 200_000;

struct Runs {
    timing: Timing,
    longest: Kernel,
    first_start: Timestamp,
}

impl Runs {
    fn first(kernel: &Kernel) -> Runs {
        Runs { timing: Timing::default(), longest: *kernel, first_start: kernel.work.span.start }
    }

    #[inline]
    fn add(&mut self, kernel: &Kernel) {
        if kernel.work.span.nanoseconds() > self.timing.max_ns {
            self.longest = *kernel;
        }
        self.timing.add(kernel.work.span.nanoseconds());
    }
}

#[derive(Default)]
pub struct GpuTotals {
    kernels: IdList<NameId, Option<Box<Runs>>>,
    kernel_count: u64,
    /// The starts of the 1st, 2nd, 4th, 8th kernel and so on.
    milestones: Vec<Timestamp>,
    nodes: HashMap<(ProcessId, GraphNode), (NameId, [u32; 3], Timing)>,
    kernel_time: Coverage,
    device_time: IdList<DeviceId, Coverage>,
    copies: BTreeMap<(Direction, Memory), Transfers>,
    all_copies: Transfers,
    memsets: Transfers,
    allocations: Allocations,
    unified_memory: UnifiedMemory,
}

impl GpuTotals {
    #[inline]
    pub fn kernel(&mut self, kernel: &Kernel, catalog: &Catalog) {
        self.kernels.entry(kernel.name).get_or_insert_with(|| Box::new(Runs::first(kernel))).add(kernel);
        self.kernel_count += 1;
        self.milestones.extend(self.kernel_count.is_power_of_two().then_some(kernel.work.span.start));
        self.kernel_time.add(kernel.work.span);
        self.occupy(&kernel.work, catalog);
        if let Some(node) = kernel.work.node {
            let key = (catalog.streams[kernel.work.stream].process, node);
            if self.nodes.len() < MAX_GRAPH_NODES || self.nodes.contains_key(&key) {
                let (.., timing) =
                    self.nodes.entry(key).or_insert((kernel.name, kernel.grid, Timing::default()));
                timing.add(kernel.work.span.nanoseconds());
            }
        }
    }

    pub fn copy(&mut self, copy: &MemoryCopy, catalog: &Catalog) {
        for total in
            [self.copies.entry((copy.direction, copy.host_memory())).or_default(), &mut self.all_copies]
        {
            total.add(copy.work.span.nanoseconds(), copy.bytes);
        }
        self.occupy(&copy.work, catalog);
    }

    pub fn fill(&mut self, fill: &Fill, catalog: &Catalog) {
        self.memsets.add(fill.work.span.nanoseconds(), fill.bytes);
        self.occupy(&fill.work, catalog);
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
            PagingKind::QueueRetry | PagingKind::Unmap => {}
            _ => totals.migrations.add(nanoseconds, paging.amount),
        }
    }

    #[inline]
    fn occupy(&mut self, work: &Work, catalog: &Catalog) {
        self.device_time.entry(catalog.streams[work.stream].device).add(work.span);
    }

    pub fn finish(mut self, catalog: &Catalog, report: &mut Report) {
        report.graphs = self.graphs(catalog);
        let warm = self.end_of_startup();
        let (by_name, pooled) = (self.kernels_by_name(catalog), self.kernel_time.finish());
        report.kernels = Kernels {
            count: self.kernel_count,
            total_ns: by_name.iter().fold(0, |sum, kernel| kernel.timing.total_ns.saturating_add(sum)),
            union_ns: pooled.busy_ns,
            span_ns: pooled.span_ns(),
            by_name,
        };

        let mut approximate = pooled.approximate;
        for (id, device) in catalog.devices.iter() {
            let covered = std::mem::take(self.device_time.entry(id)).finish();
            let (span_ns, busy_ns, short_gaps_ns) =
                (covered.span_ns(), covered.busy_ns, covered.short_gaps_ns);
            let (index, name, idle_ns) = (catalog.gpu_index(id), device.name.clone(), span_ns - busy_ns);
            let startup_ns = covered.paused_before(warm);
            report.devices.extend(covered.whole.filter(|_| !device.is_cpu()).map(|_| DeviceUse {
                index,
                vendor: device.vendor.clone(),
                name,
                span_ns,
                busy_ns,
                idle_ns,
                short_gaps_ns,
                startup_ns,
            }));
            approximate |= covered.approximate;
        }
        let mut remark = |text: String| report.notes.push(Caveat { kind: NoteKind::Remark, text });
        if approximate {
            remark("Busy time is a lower bound: some GPU work was reported long after it ran.".into());
        }
        if self.nodes.len() >= MAX_GRAPH_NODES {
            remark(format!(
                "Only the first {} graph nodes are listed singly.",
                units::count(MAX_GRAPH_NODES as u64)
            ));
        }

        let kinds = self.copies.into_iter().map(|((direction, memory), transfers)| CopyTotal {
            direction: direction.label(),
            memory: memory.label(),
            transfers,
        });
        report.copies = Copies { all: self.all_copies, by_kind: kinds.collect() };
        report.copies.by_kind.sort_by_key(|kind| Reverse(kind.transfers.total_ns));
        (report.memsets, report.allocations, report.unified_memory) =
            (self.memsets, self.allocations, self.unified_memory);
    }

    fn runs(&self) -> impl Iterator<Item = (NameId, &Runs)> {
        self.kernels.iter().filter_map(|(name, runs)| Some((name, runs.as_deref()?)))
    }

    /// Libraries load and compile a kernel just before its first run. So start-up lasts until the last new
    /// kernel of the first iteration, which is looked for in the first eighth of a long run or half of a short one.
    fn end_of_startup(&self) -> Timestamp {
        const SHORT_RUN_MILESTONE: usize = 14;
        let [eighth, half] = [4, 2].map(|back| self.milestones.len().saturating_sub(back));
        let limit =
            self.milestones.get(eighth.max(half.min(SHORT_RUN_MILESTONE))).copied().unwrap_or_default();
        self.runs()
            .map(|(_, runs)| runs.first_start)
            .filter(|start| *start <= limit)
            .max()
            .unwrap_or_default()
    }

    /// Two symbols can read the same once demangled, as when two files each have a static kernel.
    fn kernels_by_name(&self, catalog: &Catalog) -> Vec<KernelTotal> {
        let mut by_name: BTreeMap<_, Runs> = BTreeMap::new();
        for (name, runs) in self.runs() {
            let total =
                by_name.entry(demangle(catalog.name(name))).or_insert_with(|| Runs::first(&runs.longest));
            if runs.timing.max_ns > total.timing.max_ns {
                total.longest = runs.longest;
            }
            total.timing.merge(runs.timing);
        }
        let totals = by_name.into_iter().map(
            |(name, Runs { timing, longest: Kernel { grid, block, resources, dispatch, .. }, .. })| {
                let symbol = dispatch.map(|dispatch| catalog.symbols[dispatch.symbol]).unwrap_or_default();
                let Resources { registers, local_bytes, .. } = resources;
                let shared_bytes = resources.shared_bytes();
                KernelTotal {
                    short_name: shorten(&name),
                    name: name.into(),
                    timing,
                    grid,
                    block,
                    registers,
                    scalar_registers: symbol.scalar_registers,
                    accumulation_registers: symbol.accumulation_registers,
                    shared_bytes,
                    local_bytes,
                }
            },
        );
        let mut totals: Vec<_> = totals.collect();
        totals.sort_by_key(|kernel| Reverse(kernel.timing.total_ns));
        totals
    }

    fn graphs(&self, catalog: &Catalog) -> Vec<Graph> {
        let mut short_names = HashMap::default();
        let mut graphs = BTreeMap::new();
        for (&(process, GraphNode { graph: id, node }), &(name, grid, timing)) in &self.nodes {
            let pid = catalog.processes[process].pid;
            let graph = graphs.entry((process, id)).or_insert(Graph {
                pid,
                id,
                launches: 0,
                total_ns: 0,
                nodes: Vec::new(),
            });
            let short_name =
                short_names.entry(name).or_insert_with(|| shorten(&demangle(catalog.name(name)))).clone();
            graph.launches = graph.launches.max(timing.calls);
            graph.total_ns = graph.total_ns.saturating_add(timing.total_ns);
            graph.nodes.push(GraphNodeTotal { node, short_name, grid, timing });
        }
        let mut graphs: Vec<_> = graphs.into_values().collect();
        graphs
            .iter_mut()
            .for_each(|graph| graph.nodes.sort_by_key(|node| (Reverse(node.timing.total_ns), node.node)));
        graphs.sort_by_key(|graph| Reverse(graph.total_ns));
        graphs
    }
}
