//! Self and total time for each function.

use std::cmp::Reverse;

use foldhash::HashMap;
use wavetap_model::*;

use super::sites::{Sites, short_name};
use crate::{Place, SampledFunction};

/// Only so many are given a place.
const PLACED_FUNCTIONS: usize = 50;

#[derive(Default)]
struct Totals {
    self_ns: u64,
    total_ns: u64,
    own_ns: u64,
    /// Self and total time, with a frame that has the line.
    lines: HashMap<(FunctionId, u32), (u64, u64, StackId)>,
    leaves: Vec<(StackId, u64)>,
    /// How many of its frames are on the path that is being visited.
    open: u32,
}

pub fn totals(
    times: impl Iterator<Item = (StackId, u64)>,
    sites: &Sites,
    catalog: &Catalog,
) -> Vec<SampledFunction> {
    let mut tree = Tree::<_, u64>::default();
    catalog.stacks.iter().for_each(|(id, stack)| _ = tree.child(stack.caller.map(Id::index), id));
    times.for_each(|(stack, time)| {
        tree.nodes[stack.index()].value = tree.nodes[stack.index()].value.saturating_add(time)
    });
    let inclusive = tree.totals(|time| *time);

    // Python has many a `forward`, and a native function's lines may be in several files.
    let mut numbers = HashMap::default();
    let number_of = |function: &'_ Function| {
        let (path, next) = (
            if function.kind == FunctionKind::Python { &function.file } else { &function.module },
            numbers.len(),
        );
        *numbers.entry((function.name.clone(), path.clone())).or_insert(next)
    };
    let numbers: Vec<_> = catalog.functions.values().iter().map(number_of).collect();
    let (mut all, mut path) =
        (Vec::from_iter(numbers.iter().map(|_| Totals::default())), Vec::<usize>::new());
    // The innermost Python function at each depth of the path.
    let mut owners = Vec::new();
    for place in tree.in_order(&inclusive, 1) {
        let (&TreeNode { label: id, value: own, depth, .. }, total) = (&tree.nodes[place], inclusive[place]);
        path.drain(depth..).for_each(|number| all[number].open -= 1);
        let Stack { function, line, .. } = catalog.stacks[id];
        path.push(numbers[function.index()]);
        owners.truncate(depth);
        let is_python = catalog.functions[function].kind == FunctionKind::Python;
        owners.push(if is_python { path.last().copied() } else { owners.last().copied().flatten() });
        owners[depth]
            .into_iter()
            .for_each(|owner: usize| all[owner].own_ns = all[owner].own_ns.saturating_add(own));
        let totals = &mut all[numbers[function.index()]];
        totals.self_ns = totals.self_ns.saturating_add(own);
        totals.total_ns = totals.total_ns.saturating_add(if totals.open == 0 { total } else { 0 });
        totals.open += 1;
        totals.leaves.extend((own > 0).then_some((id, own)));
        let line = totals.lines.entry((function, line)).or_insert((0, 0, id));
        (line.0, line.1) = (line.0.saturating_add(own), line.1.saturating_add(total));
    }
    all.retain(|totals| totals.total_ns > 0);
    all.sort_by_key(|totals| Reverse((totals.self_ns, totals.total_ns)));
    let describe = |(rank, Totals { self_ns, total_ns, own_ns, lines, leaves, .. }): (usize, Totals)| {
        let (.., id) = lines.into_values().max()?;
        let Function { kind, name, module, file } = catalog.functions[catalog.stacks[id].function].clone();
        let leaves = leaves.into_iter().filter(|_| rank < PLACED_FUNCTIONS);
        // A function with no name is known by the one that was called to reach it.
        let place_of = |stack| match (sites.place(stack, catalog), sites.callee(stack, catalog)) {
            (place @ Place { native: None, .. }, native) if kind == FunctionKind::Nameless => {
                Place { native, ..place }
            }
            (place, _) => place,
        };
        let place = Place::heaviest(leaves.map(|(stack, time)| (place_of(stack), time)));
        let (short_name, line, is_python) =
            (short_name(catalog, id), catalog.stacks[id].line, kind == FunctionKind::Python);
        Some(SampledFunction {
            name,
            short_name,
            module,
            file,
            line,
            self_ns,
            total_ns,
            own_ns,
            place,
            is_python,
        })
    };
    all.into_iter().enumerate().filter_map(describe).collect()
}
