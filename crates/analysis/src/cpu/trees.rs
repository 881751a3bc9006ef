//! Call trees, for tables and flame graphs.

use foldhash::HashMap;
use wavetap_model::*;
use wavetap_symbols::{demangle, shorten};

use super::sites::short_name;
use crate::Branch;

/// A branch with less than one part in this many is left out.
const SMALLEST_PART: u64 = 1000;
/// The parts grow until there are no more than this.
const MAX_BRANCHES: usize = 5000;

/// From stacks with their times, each perhaps with a kernel at its end. A function that calls itself has one branch.
pub fn build(times: impl Iterator<Item = (StackId, Option<NameId>, u64)>, catalog: &Catalog) -> Vec<Branch> {
    let (mut tree, mut nodes) = (Tree::<(usize, &str), u64>::default(), HashMap::<StackId, usize>::default());
    let (mut names, mut numbers, mut known) = (Vec::new(), HashMap::default(), HashMap::default());
    let mut number_of = |name: String| {
        *numbers.entry(name).or_insert_with_key(|name| {
            names.push(name.clone());
            names.len() - 1
        })
    };
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    for (stack, kernel, time) in times {
        let callers = std::iter::successors(Some(stack), |id| catalog.stacks[*id].caller);
        for id in Vec::from_iter(callers.take_while(|id| !nodes.contains_key(id))).into_iter().rev() {
            let Stack { caller, function, line } = catalog.stacks[id];
            let label =
                *known.entry((function, line)).or_insert_with(|| match &catalog.functions[function] {
                    python @ Function { kind: FunctionKind::Python, .. } => {
                        (number_of(python.label(line)), "python")
                    }
                    Function { kind, .. } => (
                        number_of(short_name(catalog, id)),
                        if *kind == FunctionKind::Remark { "remark" } else { "native" },
                    ),
                });
            let parent = caller.map(|caller| nodes[&caller]);
            let node = parent
                .filter(|parent| tree.nodes[*parent].label == label)
                .unwrap_or_else(|| tree.child(parent, label));
            nodes.insert(id, node);
        }
        let name = kernel.map(|name| number_of(shorten(&demangle(catalog.name(name)))));
        let node = name.map_or(nodes[&stack], |name| tree.child(Some(nodes[&stack]), (name, "kernel")));
        tree.nodes[node].value = tree.nodes[node].value.saturating_add(time);
    }
    let (totals, whole) =
        (tree.totals(|time| *time), tree.nodes.iter().fold(0, |sum, node| node.value.saturating_add(sum)));
    let mut least = (whole / SMALLEST_PART).max(1);
    while totals.iter().filter(|total| **total >= least).count() > MAX_BRANCHES && least < whole / 8 {
        least *= 2;
    }
    let branch = |place: usize| {
        let TreeNode { label: (name, kind), depth, value: self_ns, .. } = tree.nodes[place];
        Branch { name: names[name].clone(), depth, total_ns: totals[place], self_ns, kind }
    };
    tree.in_order(&totals, least).into_iter().take(2 * MAX_BRANCHES).map(branch).collect()
}
