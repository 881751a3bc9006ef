//! A function's basic blocks and loops.

use std::ops::Range;

use petgraph::graph::{DiGraph, NodeIndex};

use super::instruction::{Flow, Instruction, mark};
use super::{Function, Survey};

impl Survey<'_> {
    /// The places of the instructions of each block that can run. A call ends one too, since it may not return.
    pub(crate) fn blocks(&self, function: &Function) -> Vec<Range<usize>> {
        let (mut blocks, all) = (Vec::<Range<usize>>::new(), &self.code.instructions);
        for place in function.places(&self.code).filter(|place| all[*place].has(mark::REACHED)) {
            let goes_on = |block: &&mut Range<usize>| {
                let (last, leaders) = (all[block.end - 1], mark::TARGET | mark::LABEL | mark::ENTERED);
                let is_plain = matches!(last.flow, Flow::Next | Flow::Nop);
                block.end == place && last.end() == all[place].address && is_plain && !all[place].has(leaders)
            };
            match blocks.last_mut().filter(goes_on) {
                Some(block) => block.end += 1,
                None => blocks.push(place..place + 1),
            }
        }
        // Alignment belongs to no line, and that after a call that never returns would never be covered.
        blocks.retain(|block| !all[block.clone()].iter().all(Instruction::is_filler));
        blocks
    }

    /// The places of the instructions of each outermost loop, sorted.
    pub(crate) fn loops(&self, function: &Function) -> Vec<Vec<usize>> {
        let all = &self.code.instructions;
        let mut places: Vec<_> =
            function.places(&self.code).filter(|place| all[*place].has(mark::REACHED)).collect();
        places.sort_unstable();
        // One more node stands between all jumps through tables and all labels.
        let (node, table) =
            (|place| places.binary_search(&place).ok().map(|node| node as u32), places.len() as u32);
        let mut edges = Vec::new();
        for (from, &place) in (0..).zip(&places) {
            let next = function.successors(&self.code, place).into_iter().flatten();
            edges.extend(next.filter_map(|next| Some((from, node(next)?))));
            let is_dispatch = all[place].flow == Flow::JumpIndirect && !all[place].has(mark::EXIT);
            edges.extend(is_dispatch.then_some((from, table)));
            let is_label = all[place].has(mark::LABEL) && all[place].address != function.address;
            edges.extend(is_label.then_some((table, from)));
        }
        let cycles = petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges));
        let sorted = |nodes: Vec<NodeIndex>| {
            let mut inside: Vec<_> =
                nodes.into_iter().filter_map(|node| places.get(node.index()).copied()).collect();
            inside.sort_unstable();
            inside
        };
        let mut loops: Vec<_> = cycles.into_iter().filter(|nodes| nodes.len() > 1).map(sorted).collect();
        loops.sort_unstable();
        loops
    }
}
