//! rocprof-sys's call trees: `wall_clock` of functions, ranges, calls and kernels, and two of sampled stacks.

mod layout;

use std::io;

use foldhash::HashMap;
use wavetap_model::*;
use wavetap_symbols::demangle;

pub use self::layout::START;
use crate::import::sort::Sorter;
use crate::output::{Members, Writer};
use crate::{CallTreeStyle, Destination, Style};

const METRICS: [(&str, &str); 3] = [
    ("wall_clock", "Elapsed time of ranges, calls and kernels"),
    ("sampling_wall_clock", "Elapsed time, from samples on and off the CPU"),
    ("sampling_cpu_clock", "CPU time, from samples"),
];

/// Past this many rows, a probed function that has a new path is listed apart.
const MAX_ROWS: usize = 200_000;

pub fn has_ending(ending: &str) -> bool {
    METRICS.iter().any(|(metric, _)| ending.strip_suffix(".txt") == Some(metric))
}

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
struct Totals {
    count: u64,
    sum: u64,
    min: u64,
    max: u64,
    squares: f64,
    /// The part of the sum that is in its callees.
    inner: u64,
}

impl Totals {
    fn of(count: u64, sum: u64) -> Totals {
        let each = sum / count.max(1);
        Totals { count, sum, min: each, max: each, squares: each as f64 * sum as f64, inner: 0 }
    }

    fn add_inner(&mut self, time: u64) {
        self.inner = self.inner.saturating_add(time);
    }

    fn add(&mut self, other: Totals) {
        self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
        (self.count, self.max, self.squares) =
            (self.count + other.count, self.max.max(other.max), self.squares + other.squares);
        (self.sum, self.inner) = (self.sum.saturating_add(other.sum), self.inner.saturating_add(other.inner));
    }
}

/// Labelled by the thread's number and a name.
type CallTree<'a> = Tree<(usize, &'a str), Totals>;

pub struct Trees {
    destination: Destination,
    style: CallTreeStyle,
    timed: Sorter,
    /// All samples, and those on a CPU.
    sampled: [HashMap<(ThreadId, StackId), Totals>; 2],
}

impl Trees {
    pub fn new(destination: Destination, style: &Style) -> Trees {
        Trees {
            destination,
            style: style.call_trees.clone(),
            timed: Sorter::default(),
            sampled: Default::default(),
        }
    }
}

impl Writer for Trees {
    fn write(&mut self, _: &Catalog, events: &[Event]) -> io::Result<()> {
        for event in events {
            match *event {
                Event::Marker(_) | Event::Call(_) | Event::Function(_) | Event::Kernel(_) => {
                    self.timed.add(*event)
                }
                Event::Cpu(Cpu {
                    thread,
                    kind: CpuKind::Sample(Sample { stack, state, count, weight_ns }),
                    ..
                }) => {
                    for totals in &mut self.sampled[..1 + usize::from(state.is_running())] {
                        totals.entry((thread, stack)).or_default().add(Totals::of(count.into(), weight_ns));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, catalog: &Catalog, members: &Members) -> io::Result<String> {
        let Trees { destination, style, timed, sampled } = *self;
        let mut numbers = 0..;
        let threads: Vec<_> = (catalog.threads.values().iter())
            .map(|thread| {
                if members.has(thread.process) && !style.joins_threads {
                    numbers.next().unwrap_or(0)
                } else {
                    0
                }
            })
            .collect();
        let [wall, cpu] = sampled.map(|totals| sampled_tree(totals, &threads, &style, catalog));
        let mut printed = String::new();
        let timed = timed_tree(timed, &threads, style.flat, catalog)?;
        let [wall, cpu] = [wall, cpu].map(|tree| if style.flat { flatten(&tree) } else { tree });
        for (tree, metric) in [timed, wall, cpu].into_iter().zip(METRICS) {
            let rows = layout::rows(&tree, |name| demangle(name).into());
            let file = |extension| destination.file(&format!("{}.{extension}", metric.0));
            if rows.is_empty() {
                continue;
            } else if style.json {
                std::fs::write(
                    file("json"),
                    layout::json(&rows, metric, catalog.runs.values().first().and_then(|run| run.rank)),
                )?;
            }
            let text = layout::text(&rows, metric);
            printed.extend(style.printed.then_some(text.as_str()));
            (!style.without_text).then(|| std::fs::write(file("txt"), text)).transpose()?;
        }
        Ok(printed)
    }
}

/// Kernels run apart from their thread, so they stand alone. In a flat tree, a call inside another of the same name
/// adds only to its count and its self time.
fn timed_tree<'a>(
    events: Sorter,
    threads: &[usize],
    is_flat: bool,
    catalog: &'a Catalog,
) -> io::Result<CallTree<'a>> {
    let (mut tree, mut open) = (CallTree::default(), IdList::<ThreadId, Vec<(Timestamp, usize)>>::default());
    let mut uses = HashMap::<(ThreadId, usize), u32>::default();
    for batch in events.finish()? {
        for event in batch? {
            let name = match event {
                Event::Marker(Marker { name, .. })
                | Event::Call(Call { name, .. })
                | Event::Kernel(Kernel { name, .. }) => catalog.name(name),
                Event::Function(call) => &catalog.function_of(call.stack).name,
                _ => continue,
            };
            let (span, thread) = (event.span(), event.thread_and_call().0);
            let (label, own) = ((threads[thread.index()], name), Totals::of(1, span.nanoseconds()));
            if event.work().is_some() {
                let node = tree.child(None, label);
                tree.nodes[node].value.add(own);
                continue;
            }
            let open = open.entry(thread);
            while let Some((_, node)) = open.pop_if(|(end, _)| *end < span.end || *end <= span.start) {
                if is_flat {
                    *uses.entry((thread, node)).or_default() -= 1;
                }
            }
            let caller = open.last().map(|(_, node)| *node);
            let node = match event {
                _ if is_flat => tree.child(None, label),
                Event::Function(_) if tree.nodes.len() >= MAX_ROWS => {
                    tree.find(caller, label).unwrap_or_else(|| stray(&mut tree, label, own))
                }
                _ => tree.child(caller, label),
            };
            caller.into_iter().for_each(|caller| tree.nodes[caller].value.add_inner(own.sum));
            let is_recursive = is_flat && {
                let uses = uses.entry((thread, node)).or_default();
                *uses += 1;
                *uses > 1
            };
            let totals = &mut tree.nodes[node].value;
            if is_recursive {
                (totals.count, totals.inner) = (totals.count + 1, totals.inner.saturating_sub(own.sum));
            } else {
                totals.add(own);
            }
            open.push((span.end, node));
        }
    }
    Ok(tree)
}

/// The row of a function whose path finds no room.
fn stray<'a>(tree: &mut CallTree<'a>, label: (usize, &'a str), own: Totals) -> usize {
    let root = tree.child(None, (label.0, Function::OTHER_CALLERS));
    tree.nodes[root].value.add(Totals { inner: own.sum, ..own });
    tree.child(Some(root), label)
}

fn sampled_tree<'a>(
    totals: HashMap<(ThreadId, StackId), Totals>,
    threads: &[usize],
    style: &CallTreeStyle,
    catalog: &'a Catalog,
) -> CallTree<'a> {
    let (mut tree, mut nodes) = (CallTree::default(), HashMap::<_, Option<usize>>::default());
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(key, _)| *key);
    for ((thread, stack), own) in totals {
        let thread = threads[thread.index()];
        let callers = std::iter::successors(Some(stack), |stack| catalog.stacks[*stack].caller);
        for id in
            Vec::from_iter(callers.take_while(|id| !nodes.contains_key(&(thread, *id)))).into_iter().rev()
        {
            let (parent, function) = (
                catalog.stacks[id].caller.and_then(|caller| nodes[&(thread, caller)]),
                &catalog.functions[catalog.stacks[id].function],
            );
            let is_shown = !(style.without_inlined && function.kind == FunctionKind::Inlined);
            nodes.insert(
                (thread, id),
                if is_shown { Some(tree.child(parent, (thread, &function.name))) } else { parent },
            );
        }
        nodes[&(thread, stack)].into_iter().for_each(|node| tree.nodes[node].value.add(own));
    }
    for place in (0..tree.nodes.len()).rev() {
        let TreeNode { parent, value, .. } = tree.nodes[place];
        parent
            .into_iter()
            .for_each(|parent| tree.nodes[parent].value.add(Totals { inner: value.sum, ..value }));
    }
    tree
}

/// A frame inside another of the same name adds only to its self time.
fn flatten<'a>(tree: &CallTree<'a>) -> CallTree<'a> {
    let (mut flat, mut path, mut open) = (CallTree::default(), Vec::new(), HashMap::<usize, u32>::default());
    for node in tree.in_order(&tree.totals(|_| 0), 0).into_iter().map(|place| &tree.nodes[place]) {
        path.drain(node.depth..).for_each(|row| *open.entry(row).or_default() -= 1);
        let (row, value) = (flat.child(None, node.label), node.value);
        let (uses, totals) = (open.entry(row).or_default(), &mut flat.nodes[row].value);
        if *uses == 0 {
            totals.add(value);
        } else {
            totals.inner = totals.inner.saturating_sub(value.sum.saturating_sub(value.inner));
        }
        *uses += 1;
        path.push(row);
    }
    flat
}
