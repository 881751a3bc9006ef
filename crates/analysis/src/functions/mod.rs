//! Sums the calls of probed functions by name and by path, with the GPU work that they launched.

pub mod distortion;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use foldhash::HashMap;
use wavetap_model::*;

use crate::cpu::short_form;
use crate::{CallBranch, FunctionTotal, Report, Traced};

/// The tree keeps those with the most time.
const MAX_BRANCHES: usize = 10_000;

#[derive(Clone, Copy, Default)]
struct Sums {
    calls: u64,
    time_ns: u64,
    /// The part in calls that are inside none of the same name.
    outermost_ns: u64,
    /// The part in the calls that they made.
    callees_ns: u64,
    squares: f64,
}

impl Sums {
    fn add(&mut self, other: Sums) {
        self.calls += other.calls;
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
        self.outermost_ns = self.outermost_ns.saturating_add(other.outermost_ns);
        self.callees_ns = self.callees_ns.saturating_add(other.callees_ns);
        self.squares += other.squares;
    }

    /// The part of each call that is its own is taken to be the same.
    fn variance_of(&self, self_ns: u64) -> f64 {
        let (time, calls) = (self.time_ns as f64, self.calls as f64);
        (self.squares - time * time / calls).max(0.0) / (calls - 1.0) * (self_ns as f64 / time).powi(2)
    }
}

/// The calls of one name by one path, in all processes, and the work that they launched themselves.
#[derive(Default)]
struct Path {
    sums: Sums,
    self_ns: u64,
    kernels: u64,
    gpu_ns: u64,
}

/// Labelled by the number of a name.
type Paths = Tree<usize, Path>;

#[derive(Default)]
pub struct FunctionTotals {
    by_stack: IdList<StackId, Sums>,
    unfinished: u64,
}

impl FunctionTotals {
    #[inline]
    pub fn add(&mut self, call: &FunctionCall) {
        let time_ns = call.span.nanoseconds();
        let sums = self.by_stack.entry(call.stack);
        sums.calls += 1;
        sums.time_ns = sums.time_ns.saturating_add(time_ns);
        sums.outermost_ns = sums.outermost_ns.saturating_add(if call.recursive { 0 } else { time_ns });
        sums.squares += (time_ns as i64 as f64).powi(2);
        if let Some(caller) = call.caller.map(|caller| self.by_stack.entry(caller)) {
            caller.callees_ns = caller.callees_ns.saturating_add(time_ns);
        }
        self.unfinished += u64::from(call.unfinished);
    }

    /// `launched` has kernels and GPU time by the stack of their launch. Python's frames are in `report` already.
    pub fn finish(
        &self,
        launched: impl Iterator<Item = (StackId, [u64; 2])>,
        catalog: &Catalog,
        report: &mut Report,
    ) {
        if self.by_stack.values().is_empty() {
            return;
        }
        let (mut numbers, mut names) = (HashMap::default(), IdList::<FunctionId, usize>::default());
        for (id, function) in catalog.functions.iter() {
            names.push(*numbers.entry(&function.name).or_insert(id.index()));
        }
        let (mut paths, places) = self.paths(&names, catalog);
        for (stack, [kernels, gpu_ns]) in launched {
            if let Some(path) = places[stack].map(|place| &mut paths.nodes[place].value) {
                (path.kernels, path.gpu_ns) = (path.kernels + kernels, path.gpu_ns.saturating_add(gpu_ns));
            }
        }
        let [times, kernels, gpu_times] =
            [|path: &Path| path.self_ns, |path: &Path| path.kernels, |path: &Path| path.gpu_ns]
                .map(|own: fn(&Path) -> u64| paths.totals(own));

        let functions = &mut report.functions;
        let branch = |place: usize| {
            let TreeNode { depth, label, value: Path { sums, self_ns, .. }, .. } = paths.nodes[place];
            let name = &catalog.functions.values()[label].name;
            CallBranch {
                name: name.clone(),
                short_name: short_form(name),
                depth,
                calls: sums.calls,
                total_ns: times[place],
                self_ns,
                kernels: kernels[place],
                gpu_ns: gpu_times[place],
            }
        };
        let weights: Vec<_> = times.iter().zip(&gpu_times).map(|(host, gpu)| *host.max(gpu)).collect();
        let least = least_among_largest(&weights, MAX_BRANCHES);
        let shown = paths.in_order(&times, 0).into_iter().filter(|place| weights[*place] >= least);
        functions.tree = shown.map(branch).collect();
        functions.traced_ns = paths.nodes.iter().fold(0, |sum, node| node.value.self_ns.saturating_add(sum));
        functions.unfinished = self.unfinished;
        functions.count += self.by_stack.values().iter().map(|sums| sums.calls).sum::<u64>();
        functions.by_name.extend(self.by_name(&paths, [&kernels, &gpu_times], &names, catalog));
        functions.by_name.sort_by(|a, b| (Reverse(a.total_ns), &a.name).cmp(&(Reverse(b.total_ns), &b.name)));
    }

    /// Also gives each stack's place. For one that was walked, that is as far as its frames follow a path.
    fn paths(
        &self,
        names: &IdList<FunctionId, usize>,
        catalog: &Catalog,
    ) -> (Paths, IdList<StackId, Option<usize>>) {
        let mut is_probed: Vec<_> = self.by_stack.values().iter().map(|sums| sums.calls > 0).collect();
        for (index, stack) in catalog.stacks.values()[..is_probed.len()].iter().enumerate().rev() {
            stack.caller.into_iter().for_each(|caller| is_probed[caller.index()] |= is_probed[index]);
        }
        let (mut paths, mut places) = (Paths::default(), IdList::<StackId, Option<usize>>::default());
        for ((id, stack), is_probed) in catalog.stacks.iter().zip(is_probed) {
            let parent = stack.caller.and_then(|caller| places[caller]);
            let place = is_probed.then(|| paths.child(parent, names[stack.function]));
            if let Some(path) = place.map(|place| &mut paths.nodes[place].value) {
                let sums = self.by_stack[id];
                path.sums.add(sums);
                // A journal that was cut lacks the calls that had not returned, but has their callees.
                path.self_ns = path.self_ns.saturating_add(sums.time_ns.saturating_sub(sums.callees_ns));
            }
            places.push(place);
        }
        for (id, stack) in catalog.stacks.iter() {
            let outer = stack.caller.and_then(|caller| places[caller]);
            *places.entry(id) = paths.find(outer, names[stack.function]).or(outer);
        }
        (paths, places)
    }

    /// `launched` has the kernels and the GPU time of each path, with those below it.
    fn by_name(
        &self,
        paths: &Paths,
        [kernels, gpu_times]: [&[u64]; 2],
        names: &IdList<FunctionId, usize>,
        catalog: &Catalog,
    ) -> Vec<FunctionTotal> {
        let mut all = Vec::from_iter(names.values().iter().map(|_| Path::default()));
        // The same name may be on a path twice, from two modules.
        let (mut open, mut trail) = (vec![0u32; all.len()], Vec::<usize>::new());
        for place in paths.in_order(kernels, 0) {
            let TreeNode { depth, label, value: path, .. } = &paths.nodes[place];
            trail.drain(*depth..).for_each(|name| open[name] -= 1);
            let total = &mut all[*label];
            total.sums.add(path.sums);
            total.self_ns = total.self_ns.saturating_add(path.self_ns);
            if open[*label] == 0 {
                total.kernels += kernels[place];
                total.gpu_ns = total.gpu_ns.saturating_add(gpu_times[place]);
            }
            open[*label] += 1;
            trail.push(*label);
        }
        let mut called: Vec<_> = self.by_stack.iter().filter(|(_, sums)| sums.calls > 0).collect();
        called.sort_by_key(|(id, sums)| (names[catalog.stacks[*id].function], Reverse(sums.time_ns)));
        called.dedup_by_key(|(id, _)| names[catalog.stacks[*id].function]);
        let describe = |(busiest, _): (StackId, &Sums)| {
            let Stack { function, line, .. } = catalog.stacks[busiest];
            let Function { name, module, file, .. } = catalog.functions[function].clone();
            let Path { sums, self_ns, kernels, gpu_ns } = all[names[function]];
            let (short_name, variance) = (short_form(&name), sums.variance_of(self_ns));
            FunctionTotal {
                name,
                calls: sums.calls,
                total_ns: sums.outermost_ns.max(self_ns),
                self_ns,
                traced: Some(Traced { short_name, module, file, line, kernels, gpu_ns, variance }),
            }
        };
        called.into_iter().map(describe).collect()
    }
}

/// What no more than `count` of `values` reach.
fn least_among_largest(values: &[u64], count: usize) -> u64 {
    if values.len() <= count {
        return 0;
    }
    values.to_vec().select_nth_unstable_by_key(count, |value| Reverse(*value)).1.saturating_add(1)
}
