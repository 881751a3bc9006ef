//! Where the island of a hop can lie.

use std::ops::Range;

use super::doors::{HOP_BYTES, JUMP_BYTES};
use crate::survey::{Code, Instruction, mark};

/// The addresses at which it may begin.
pub fn reach(door: Instruction) -> Range<u32> {
    let from = door.address + HOP_BYTES;
    from.saturating_sub(128)..from + 128
}

/// The instructions that it may overlap.
pub fn places_near(code: &Code, door: usize) -> Range<usize> {
    let (reach, (before, after)) = (reach(code.instructions[door]), code.instructions.split_at(door));
    let before = before.iter().rev().take_while(|other| other.end() > reach.start);
    door - before.count()
        ..door + after.iter().take_while(|other| other.address < reach.end + JUMP_BYTES).count()
}

/// A straight run that is long enough for a door of its own and then the island.
pub fn run_near(code: &Code, door: usize, can_move: impl Fn(usize) -> bool) -> Option<Range<usize>> {
    let (all, reach, near) = (&code.instructions, reach(code.instructions[door]), places_near(code, door));
    near.clone().filter(|first| reach.contains(&(all[*first].address + JUMP_BYTES))).find_map(|first| {
        let goes_on = |place: &usize| {
            can_move(*place) && (*place == first || !all[*place].has(mark::PINNED | mark::TARGET))
        };
        let is_enough = |last: &usize| all[*last].end() - all[first].address >= 2 * JUMP_BYTES;
        Some(first..(first..near.end).take_while(goes_on).find(is_enough)? + 1)
    })
}
