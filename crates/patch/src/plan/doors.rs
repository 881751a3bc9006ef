//! Chooses the instructions of one function that move to trampolines.
//!
//! Those with a probe must move. Wherever control still arrives at a moved instruction's old place, that place needs a
//! **door**: a jump of five bytes, a hop of two to an **island** that holds such a jump, or a trap. A door's room is its
//! own instruction and what follows that has moved too and needs no door, or is padding. Long branches need none,
//! since they can be pointed at the trampoline.
//!
//! So the moved set grows until every door has room, by the mildest means first: neighbours; an island in spare bytes;
//! an island made by moving more; moving the short branches that need the door; and last moving a call.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;

use super::islands;
use crate::Function;
use crate::survey::{Code, Instruction, mark};

pub const JUMP_BYTES: u32 = 5;
pub const HOP_BYTES: u32 = 2;
/// Each round adds at least one instruction for each door that is short of room.
const MAX_ROUNDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    Jump,
    /// With the island's address.
    Hop(u32),
    Trap,
}

#[derive(Default)]
pub struct Moves {
    pub moved: BTreeSet<usize>,
    pub doors: BTreeMap<usize, Door>,
    /// Long branches that stay, and lead to a trampoline.
    pub redirected: Vec<usize>,
    /// The traps that an island would turn into hops.
    pub lack_islands: Vec<usize>,
}

pub struct Solver<'a> {
    code: &'a Code,
    function: &'a Function,
    /// The function's direct branches, as the places of target and source. Sorted.
    branches: Vec<[usize; 2]>,
    entry: usize,
    moved: BTreeSet<usize>,
    /// The module's spare bytes, by address.
    spare: &'a FixedBitSet,
}

impl<'a> Solver<'a> {
    /// `probed` must include `entry`.
    pub fn new(
        code: &'a Code,
        function: &'a Function,
        entry: usize,
        probed: impl Iterator<Item = usize>,
        spare: &'a FixedBitSet,
    ) -> Solver<'a> {
        let mut branches: Vec<_> = (function.places(code))
            .filter(|place| !code.instructions[*place].has(mark::ANCHORED))
            .filter_map(|place| Some([function.target(code, code.instructions[place])?, place]))
            .collect();
        branches.sort_unstable();
        let mut solver = Solver { code, function, branches, entry, moved: probed.collect(), spare };
        // A loop that begins at the entry must not pass through its door, which counts a call.
        let looping: Vec<_> = solver.short_sources(entry).collect();
        solver.moved.extend(looping);
        solver
    }

    /// Without `tries_hard`, only neighbours move and there are no hops. What has no room gets a trap.
    pub fn solve(mut self, tries_hard: bool) -> Moves {
        let mut round = 0;
        loop {
            let doors = self.doors(tries_hard);
            let mut more = Vec::new();
            for (&door, _) in doors.iter().filter(|(_, kind)| **kind != Door::Jump && round < MAX_ROUNDS) {
                let is_stuck = tries_hard && doors[&door] == Door::Trap;
                more.extend(
                    self.neighbour(door)
                        .map(|place| vec![place])
                        .or_else(|| is_stuck.then(|| self.force(door))?),
                );
            }
            if more.is_empty() {
                let has_own_door = |target: &usize| *target != self.entry && doors.contains_key(target);
                let is_redirected = |[target, source]: &&[usize; 2]| {
                    self.is_moved(*target) && !self.is_moved(*source) && !has_own_door(target)
                };
                let redirected =
                    self.branches.iter().filter(is_redirected).map(|[_, source]| *source).collect();
                let traps = doors.iter().filter(|(_, door)| **door == Door::Trap).map(|(place, _)| *place);
                let lack_islands = traps.filter(|place| self.room(*place).0 >= HOP_BYTES).collect();
                return Moves { moved: self.moved, doors, redirected, lack_islands };
            }
            self.moved.extend(more.into_iter().flatten());
            round += 1;
        }
    }

    fn doors(&self, may_hop: bool) -> BTreeMap<usize, Door> {
        let places = self.moved.iter().copied().filter(|place| self.needs_door(*place));
        let rooms: Vec<_> = places.map(|place| (place, self.room(place).0)).collect();
        let mut used = BTreeSet::new();
        for (place, room) in rooms.iter().filter(|_| may_hop) {
            let bytes = if *room < JUMP_BYTES { *room } else { JUMP_BYTES };
            used.extend(self.at(*place).address..self.at(*place).address + bytes);
        }
        let door = |(place, room)| match room {
            JUMP_BYTES.. => (place, Door::Jump),
            HOP_BYTES.. if may_hop => {
                (place, self.take_island(place, &mut used).map_or(Door::Trap, Door::Hop))
            }
            _ => (place, Door::Trap),
        };
        rooms.into_iter().map(door).collect()
    }

    fn at(&self, place: usize) -> Instruction {
        self.code.instructions[place]
    }

    fn is_moved(&self, place: usize) -> bool {
        self.moved.contains(&place)
    }

    /// The short branches to `place` that have not moved.
    fn short_sources(&self, place: usize) -> impl Iterator<Item = usize> {
        let from = self.branches.partition_point(|[target, _]| *target < place);
        let sources = self.branches[from..].iter().take_while(move |[target, _]| *target == place);
        sources
            .map(|[_, source]| *source)
            .filter(|source| u32::from(self.at(*source).length) < JUMP_BYTES && !self.is_moved(*source))
    }

    /// The instruction that falls into `place` and has not moved. The start of a part is pinned, whatever is before it.
    fn predecessor(&self, place: usize) -> Option<usize> {
        let before = place.checked_sub(1)?;
        (self.at(before).falls_through() && !self.at(before).has(mark::DEAD) && !self.is_moved(before))
            .then_some(before)
    }

    fn is_branched_to(&self, place: usize) -> bool {
        place == self.entry || self.at(place).has(mark::PINNED) || self.short_sources(place).next().is_some()
    }

    fn needs_door(&self, place: usize) -> bool {
        self.is_branched_to(place) || self.predecessor(place).is_some()
    }

    /// The bytes that a door at `place` has, counted only until they are enough, and the instruction that ends them.
    fn room(&self, place: usize) -> (u32, Option<usize>) {
        let (start, mut end) = (self.at(place).address, self.at(place).end());
        for next in place + 1.. {
            match self
                .code
                .instructions
                .get(next)
                .filter(|next| next.address == end && end - start < JUMP_BYTES)
            {
                Some(padding) if padding.has(mark::DEAD) => {
                    end += (end..padding.end()).take_while(|byte| self.spare.contains(*byte as usize)).count()
                        as u32
                }
                Some(other) if self.is_moved(next) && !self.needs_door(next) => end = other.end(),
                Some(_) => return (end - start, Some(next)),
                None => break,
            }
        }
        (end - start, None)
    }

    fn can_move(&self, place: usize) -> bool {
        let instruction = self.at(place);
        self.function.holds(self.code, place)
            && instruction.has(mark::REACHED)
            && !instruction.has(mark::ANCHORED)
            && instruction.address != self.function.address
            || self.is_moved(place)
    }

    fn is_plain(&self, place: usize) -> bool {
        self.can_move(place) && !self.at(place).is_call() && !self.is_moved(place)
    }

    fn neighbour(&self, door: usize) -> Option<usize> {
        let after = self.room(door).1.filter(|next| !self.at(*next).has(mark::PINNED | mark::TARGET));
        let before = self.predecessor(door).filter(|_| !self.is_branched_to(door));
        after.into_iter().chain(before).find(|place| self.is_plain(*place))
    }

    /// What else to move for a door that neither neighbours nor an island help.
    fn force(&self, door: usize) -> Option<Vec<usize>> {
        let (room, next) = self.room(door);
        let without_door = |place: usize| {
            let is_free = place != self.entry && !self.at(place).has(mark::PINNED) && self.can_move(place);
            let more: Vec<_> =
                self.short_sources(place).chain(self.predecessor(place)).chain([place]).collect();
            (is_free && more.iter().all(|other| self.can_move(*other))).then_some(more)
        };
        let is_call = |place: &usize| self.at(*place).is_call();
        ((room >= HOP_BYTES)
            .then(|| islands::run_near(self.code, door, |place| self.is_plain(place)))
            .flatten())
        .map(Vec::from_iter)
        .or_else(|| without_door(door))
        .or_else(|| without_door(next.filter(|next| !is_call(next))?))
        .or_else(|| without_door(next?))
    }

    fn take_island(&self, door: usize, used: &mut BTreeSet<u32>) -> Option<u32> {
        let vacated = self.moved.range(islands::places_near(self.code, door)).map(|place| self.at(*place));
        let vacated: Vec<_> = vacated.map(|instruction| instruction.address..instruction.end()).collect();
        let is_free = |byte: u32| {
            (self.spare.contains(byte as usize) || vacated.iter().any(|range| range.contains(&byte)))
                && !used.contains(&byte)
        };
        let island = islands::reach(self.at(door)).find(|start| (*start..start + JUMP_BYTES).all(is_free))?;
        used.extend(island..island + JUMP_BYTES);
        Some(island)
    }
}
