//! From the functions that are wanted to the patches that probe them.

mod doors;
mod emit;
mod islands;
mod sites;

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use wavetap_wire::probes::{Detour, Edit, Image, Layout, PAGE, Row, Step};

use self::doors::{Door, HOP_BYTES, JUMP_BYTES, Moves, Solver};
use self::emit::Emitter;
use self::sites::{Action, Site, When};
use crate::survey::{Flow, Instruction, mark};
use crate::{Obstacle, Survey};

/// What is wanted of one function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wish {
    /// Its place in [`Survey::functions`].
    pub function: usize,
    pub time: bool,
    /// The outermost ones.
    pub time_loops: bool,
    pub count_calls: bool,
    /// It implies `count_calls`. A block with no room for a jump counts with the one before it.
    pub count_blocks: bool,
    pub traps: bool,
    /// Without this, a loop with no room for a jump is not timed.
    pub loop_traps: bool,
}

/// What a probe reports the entries and exits of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub function: usize,
    /// The loop's address, unless it is the function itself.
    pub of_loop: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub function: usize,
    /// The block's addresses, unless it counts calls. Those of a function's blocks follow that of its calls.
    pub block: Option<Range<u32>>,
}

#[derive(Clone, Copy)]
enum Probe {
    Report(Step, u32),
    Count(u32),
}

/// What a function may use to find room.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    Neighbours,
    OwnCode,
    /// Also other functions' code, leaving out loops and blocks, and traps.
    All,
}

struct Probed {
    function: usize,
    /// None for instructions that only make room.
    entry: Option<usize>,
    moves: Moves,
    /// Sorted.
    probes: Vec<((usize, When), Probe)>,
}

impl Probed {
    fn probes(&self, place: usize, when: When) -> impl Iterator<Item = Probe> {
        let from = self.probes.partition_point(|(site, _)| *site < (place, when));
        self.probes[from..]
            .iter()
            .take_while(move |(site, _)| *site == (place, when))
            .map(|(_, probe)| *probe)
    }

    fn own_target(&self, survey: &Survey, branch: Instruction) -> Option<usize> {
        survey.functions()[self.function].target(&survey.code, branch)
    }

    fn has_trap(&self) -> bool {
        self.moves.doors.values().any(|door| *door == Door::Trap)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Patches {
    pub layout: Layout,
    pub edits: Vec<Edit>,
    /// Those of functions with a trap, which must wait until the trap has a handler.
    pub late_edits: Vec<Edit>,
    pub fixups: Vec<u32>,
    pub rows: Vec<Row>,
    pub islands: Vec<Row>,
    pub traps: Vec<Detour>,
    pub detours: Vec<Detour>,
    pub code: Vec<u8>,
}

impl Patches {
    /// The bytes of an [`Image`], for a module that is patched in memory.
    pub fn image(&self) -> Vec<u8> {
        let mut edits = [&self.edits[..], &self.late_edits].concat();
        edits.sort_unstable_by_key(|edit| edit.address);
        let Patches { layout, fixups, rows, islands, traps, detours, code, .. } = self;
        Image { layout: *layout, edits: &edits, fixups, rows, islands, traps, detours, code }.to_bytes()
    }
}

pub struct Plan<'a> {
    pub(crate) survey: &'a Survey<'a>,
    /// By the numbers that the probes use.
    pub regions: Vec<Region>,
    pub counters: Vec<Counter>,
    /// The wishes that could not be met, by function.
    pub skipped: BTreeMap<usize, Obstacle>,
    probed: Vec<Probed>,
    /// Padding, and what moved instructions have left, by address.
    spare: FixedBitSet,
    /// The places of the instructions that may move to make room for another function.
    lendable: FixedBitSet,
}

impl<'a> Plan<'a> {
    /// There must be at most one wish for each function.
    pub fn new(survey: &'a Survey<'a>, wishes: &[Wish]) -> Plan<'a> {
        let all = &survey.code.instructions;
        let mut spare = FixedBitSet::with_capacity(all.last().map_or(0, Instruction::end) as usize);
        for padding in all.iter().filter(|instruction| instruction.has(mark::DEAD)) {
            spare.insert_range(padding.address as usize..padding.end() as usize);
        }
        let (regions, counters, skipped, probed) = Default::default();
        let mut lendable = FixedBitSet::with_capacity(all.len());
        for function in survey.functions().iter().filter(|function| function.obstacle.is_none()) {
            let is_plain = |one: Instruction| {
                one.flow == Flow::Next && one.has(mark::REACHED) && !one.has(mark::ANCHORED)
            };
            lendable.extend(function.places(&survey.code).skip(1).filter(|place| is_plain(all[*place])));
        }
        let mut plan = Plan { survey, regions, counters, skipped, probed, spare, lendable };
        // The easy ones go first, so that no island takes their padding, and islands can use what they leave.
        let mut left = wishes.to_vec();
        for effort in [Effort::Neighbours, Effort::OwnCode] {
            left.retain(|wish| plan.add(wish, effort).is_err());
        }
        let places = left.iter().flat_map(|wish| survey.functions()[wish.function].places(&survey.code));
        places.for_each(|place| plan.lendable.remove(place));
        plan.skipped = left
            .iter()
            .filter_map(|wish| Some((wish.function, plan.add(wish, Effort::All).err()?)))
            .collect();
        plan
    }

    /// The functions that have a trap.
    pub fn trapped(&self) -> impl Iterator<Item = usize> {
        self.probed.iter().filter(|probed| probed.has_trap()).map(|probed| probed.function)
    }

    /// For a module in memory, wherever its trampolines come to lie.
    pub fn patches(&self) -> Patches {
        self.patches_at(0)
    }

    pub(crate) fn patches_at(&self, base: u32) -> Patches {
        let counter_bytes = (8 * self.counters.len() as u64).next_multiple_of(PAGE) as u32;
        let mut emitter = Emitter::new(self.survey, Layout { base, counter_bytes, code_bytes: 0 });
        self.probed.iter().for_each(|probed| emitter.function(probed));
        let mut patches = emitter.patches;
        patches.layout.code_bytes = patches.code.len() as u32;
        patches.late_edits.sort_unstable_by_key(|edit| edit.address);
        patches.islands.sort_unstable_by_key(|island| island.place);
        patches.traps.sort_unstable_by_key(|trap| trap.address);
        patches.detours.sort_unstable_by_key(|detour| detour.address);
        patches
    }

    fn add(&mut self, wish: &Wish, effort: Effort) -> Result<(), Obstacle> {
        let (code, function) = (&self.survey.code, &self.survey.functions()[wish.function]);
        function.obstacle.map_or(Ok(()), Err)?;
        let entry = sites::entry(self.survey, function).ok_or(Obstacle::Immovable)?;
        let mut sites = sites::find(self.survey, function, wish, entry);
        let places = |sites: &[Site]| sites.iter().map(|site| site.place).chain([entry]).collect::<Vec<_>>();
        if places(&sites).into_iter().any(|place| code.instructions[place].has(mark::ANCHORED)) {
            return Err(Obstacle::Immovable);
        }
        loop {
            let moves = Solver::new(code, function, entry, places(&sites).into_iter(), &self.spare)
                .solve(effort != Effort::Neighbours);
            let is_trap = |place: &usize| moves.doors.get(place) == Some(&Door::Trap);
            let loop_may_trap = |place: &usize| {
                wish.loop_traps && sites.iter().any(|site| site.place == *place && site.of_loop().is_some())
            };
            let mut traps = moves.doors.keys().filter(|place| is_trap(place) && !loop_may_trap(place));
            if traps.next().is_some() {
                (effort == Effort::All).then_some(()).ok_or(Obstacle::NeedsTrap)?;
                if moves.lack_islands.iter().any(|door| self.borrow_island(*door))
                    || give_up_some(&mut sites, is_trap, wish)
                {
                    continue;
                }
                wish.traps.then_some(()).ok_or(Obstacle::NeedsTrap)?;
            }
            let probes = self.number(wish.function, sites);
            self.keep(Probed { function: wish.function, entry: Some(entry), moves, probes });
            return Ok(());
        }
    }

    /// Moves a few instructions of another function, only for the bytes that they leave.
    fn borrow_island(&mut self, door: usize) -> bool {
        let Some(run) = islands::run_near(&self.survey.code, door, |place| self.lendable.contains(place))
        else {
            return false;
        };
        let moves =
            Moves { doors: [(run.start, Door::Jump)].into(), moved: run.collect(), ..Moves::default() };
        // With no branch among them, it does not matter whose they are.
        self.keep(Probed { function: 0, entry: None, moves, probes: Vec::new() });
        true
    }

    fn number(&mut self, function: usize, mut sites: Vec<Site>) -> Vec<((usize, When), Probe)> {
        let mut regions = BTreeMap::new();
        sites.sort_by_key(|site| site.action != Action::Count(None));
        let mut number = |site: Site| match site.action {
            Action::Report(step, of_loop) => {
                let region = regions.entry(of_loop).or_insert_with(|| {
                    self.regions.push(Region { function, of_loop });
                    self.regions.len() as u32 - 1
                });
                Probe::Report(step, *region)
            }
            Action::Count(block) => {
                self.counters.push(Counter { function, block });
                Probe::Count(self.counters.len() as u32 - 1)
            }
        };
        let mut probes: Vec<_> =
            sites.into_iter().map(|site| ((site.place, site.when), number(site))).collect();
        probes.sort_by_key(|(site, _)| *site);
        probes
    }

    fn keep(&mut self, probed: Probed) {
        let all = &self.survey.code.instructions;
        probed.moves.moved.iter().for_each(|place| self.lendable.remove(*place));
        // A function with a trap may stay unpatched, and then needs its bytes.
        for moved in probed.moves.moved.iter().map(|place| all[*place]).filter(|_| !probed.has_trap()) {
            self.spare.insert_range(moved.address as usize..moved.end() as usize);
        }
        for (place, door) in &probed.moves.doors {
            let mut take =
                |start: u32, bytes: u32| self.spare.remove_range(start as usize..(start + bytes) as usize);
            match *door {
                Door::Jump => take(all[*place].address, JUMP_BYTES),
                Door::Hop(island) => {
                    take(all[*place].address, HOP_BYTES);
                    take(island, JUMP_BYTES);
                }
                Door::Trap => {}
            }
        }
        self.probed.push(probed);
    }
}

/// Drops the probes of loops and blocks that lead to a trap. False if there is none to drop.
fn give_up_some(sites: &mut Vec<Site>, is_trap: impl Fn(&usize) -> bool, wish: &Wish) -> bool {
    let count = sites.len();
    let trapped_loops: Vec<_> =
        sites.iter().filter(|site| is_trap(&site.place)).filter_map(Site::of_loop).collect();
    let mut kept = Vec::<Site>::new();
    for site in sites.drain(..) {
        match &site.action {
            Action::Report(_, Some(start)) if trapped_loops.contains(start) && !wish.loop_traps => {}
            Action::Count(Some(block)) if is_trap(&site.place) && !wish.traps => {
                let before =
                    kept.iter_mut().rfind(|other| other.is_of_block()).map(|other| &mut other.action);
                if let Some(Action::Count(Some(before))) = before
                    && before.end == block.start
                {
                    before.end = block.end;
                }
            }
            _ => kept.push(site),
        }
    }
    *sites = kept;
    if sites.len() == count && !wish.loop_traps {
        sites.retain(|site| site.of_loop().is_none());
    }
    sites.len() < count
}
