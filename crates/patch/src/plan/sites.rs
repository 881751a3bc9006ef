//! Where a function's probes go, and what each does.

use std::ops::Range;

use wavetap_wire::probes::Step;

use super::Wish;
use crate::survey::{Flow, mark};
use crate::{Function, Survey};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// In the order in which they are met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    /// Before the instruction, unless a branch of the function's own leads there.
    Called,
    Before,
    Taken,
    FallingThrough,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// With the address of the loop, or none for the function.
    Report(Step, Option<u32>),
    /// With the addresses of the block, or none for the function.
    Count(Option<Range<u32>>),
}

#[derive(Clone, Debug)]
pub struct Site {
    pub place: usize,
    pub when: When,
    pub action: Action,
}

impl Site {
    pub fn of_loop(&self) -> Option<u32> {
        if let Action::Report(_, start) = self.action { start } else { None }
    }

    pub fn is_of_block(&self) -> bool {
        matches!(self.action, Action::Count(Some(_)))
    }
}

/// Indirect calls must still land on an `endbr64`, so the entry's probe comes after one.
pub fn entry(survey: &Survey, function: &Function) -> Option<usize> {
    let skipped = usize::from(survey.module.at(function.address.into()).starts_with(&ENDBR64));
    function.places(&survey.code).nth(skipped)
}

/// Sorted by place and time.
pub fn find(survey: &Survey, function: &Function, wish: &Wish, entry: usize) -> Vec<Site> {
    let (code, mut sites) = (&survey.code, Vec::new());
    let mut add = |place, when, action| sites.push(Site { place, when, action });
    if wish.count_calls || wish.count_blocks {
        add(entry, When::Called, Action::Count(None));
    }
    for block in wish.count_blocks.then(|| survey.blocks(function)).into_iter().flatten() {
        let place = if block.start + 1 == entry { entry } else { block.start };
        if !code.instructions[place].has(mark::ANCHORED) {
            add(place, When::Before, Action::Count(Some(survey.addresses(block))));
        }
    }
    if wish.time {
        add(entry, When::Called, Action::Report(Step::Enter, None));
    }
    for inside in wish.time_loops.then(|| survey.loops(function)).into_iter().flatten() {
        add_loop(survey, function, entry, &inside, &mut add);
    }
    for place in function.places(code).filter(|place| wish.time && code.instructions[*place].has(mark::EXIT))
    {
        let when = if code.instructions[place].flow == Flow::Branch { When::Taken } else { When::Before };
        add(place, when, Action::Report(Step::Exit, None));
    }
    // One loop may end where the next is entered.
    let is_later = |site: &Site| !matches!(site.action, Action::Report(Step::ExitLoop, _));
    sites.sort_by_key(|site| (site.place, site.when, is_later(site)));
    sites
}

fn add_loop(
    survey: &Survey,
    function: &Function,
    entry: usize,
    inside: &[usize],
    add: &mut impl FnMut(usize, When, Action),
) {
    let (code, is_inside) = (&survey.code, |place: &usize| inside.binary_search(place).is_ok());
    let start = inside.iter().find(|place| **place >= entry).unwrap_or(&inside[0]);
    let report = |step| Action::Report(step, Some(code.instructions[*start].address));
    let mut ways_in: Vec<_> = is_inside(&entry).then_some((entry, When::Called)).into_iter().collect();
    let mut ways_out = Vec::new();
    for place in function.places(code).filter(|place| code.instructions[*place].has(mark::REACHED)) {
        for (next, when) in
            function.successors(code, place).into_iter().zip([When::FallingThrough, When::Taken])
        {
            match next.map(|next| (next, is_inside(&place), is_inside(&next))) {
                Some((_, false, true)) if place + 1 != entry => ways_in.push((place, when)),
                Some((next, true, false)) => ways_out.push(next),
                _ => {}
            }
        }
    }
    // A call comes back to the original code, so nothing can be put between it and the loop.
    let is_open = |(place, when): &(usize, When)| {
        let instruction = code.instructions[*place];
        !(instruction.has(mark::ANCHORED) || instruction.is_call() && *when == When::FallingThrough)
    };
    if !ways_in.is_empty() && ways_in.iter().all(is_open) {
        ways_out.retain(|place| !code.instructions[*place].has(mark::ANCHORED));
        ways_out.sort_unstable();
        ways_out.dedup();
        ways_in.into_iter().for_each(|(place, when)| add(place, when, report(Step::EnterLoop)));
        ways_out.into_iter().for_each(|place| add(place, When::Before, report(Step::ExitLoop)));
    }
}
