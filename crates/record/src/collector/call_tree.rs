//! The paths by which probed functions were called, in all processes.
//!
//! A function that is already on a path goes back to its place there, so recursion of any depth or shape adds no nodes.

use foldhash::HashMap;
use wavetap_formats::journal::JournalWriter;
use wavetap_model::*;

use super::cpu::Stacks;
use crate::regions::Regions;

/// A quarter of the table of stacks, which samples use too.
const MAX_PATHS: usize = if cfg!(test) { 1000 } else { 500_000 };
const RECENT_BITS: u32 = 13;

#[derive(Clone, Copy)]
pub struct Node {
    pub stack: StackId,
    /// Numbers the names that have been called. Reports sum the functions that share one.
    pub name: u32,
}

#[derive(Clone, Copy)]
struct Region {
    function: FunctionId,
    line: u32,
    name: u32,
}

#[derive(Default)]
pub struct CallTree {
    /// By the caller's stack plus one, in the high half, and the region.
    paths: HashMap<u64, Node>,
    /// Some of those, each in the one slot that its key has.
    recent: Vec<(u64, Node)>,
    /// By region, for the calls whose paths found no room.
    strays: HashMap<u32, Node>,
    regions: HashMap<u32, Region>,
    names: HashMap<String, u32>,
    /// All below this number exist.
    known_regions: u32,
}

impl CallTree {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    #[inline(always)]
    pub fn knows(&mut self, region: u32, regions: &Regions) -> bool {
        if region >= self.known_regions && regions.get(region).is_some() {
            self.known_regions = region + 1;
        }
        region < self.known_regions
    }

    #[inline(always)]
    pub fn recall(&self, caller: Option<StackId>, region: u32) -> Option<Node> {
        let key = key(caller, region);
        self.recent.get(slot(key)).filter(|(known, _)| *known == key).map(|(_, node)| *node)
    }

    /// Slower than `recall`, but `None` only if there is no such region.
    #[inline(never)]
    pub fn find(
        &mut self,
        caller: Option<StackId>,
        region: u32,
        regions: &Regions,
        stacks: &mut Stacks,
        journal: &mut JournalWriter,
    ) -> Option<Node> {
        let key = key(caller, region);
        let node =
            self.paths.get(&key).copied().or_else(|| self.add(caller, region, regions, stacks, journal))?;
        self.recent.resize(1 << RECENT_BITS, (u64::MAX, node));
        self.recent[slot(key)] = (key, node);
        Some(node)
    }

    fn add(
        &mut self,
        caller: Option<StackId>,
        number: u32,
        regions: &Regions,
        stacks: &mut Stacks,
        journal: &mut JournalWriter,
    ) -> Option<Node> {
        if let Some(stray) = self.strays.get(&number) {
            return Some(*stray);
        }
        let Region { function, line, name } = self.region(number, regions, stacks, journal)?;
        let node = if self.paths.len() < MAX_PATHS {
            let earlier = caller.and_then(|caller| stacks.find_on_path(caller, function));
            let stack = earlier.unwrap_or_else(|| stacks.enter_past_limit(caller, function, line));
            *self.paths.entry(key(caller, number)).or_insert(Node { stack, name })
        } else {
            if self.strays.is_empty() {
                let text = format!(
                    "After {} different call paths, calls by new ones went under {} in the call tree. Each \
                     function's counts and times are still exact.",
                    units::count(MAX_PATHS as u64),
                    Function::OTHER_CALLERS
                );
                journal.define(&Definition::Note(Note { process: None, kind: NoteKind::Remark, text }));
            }
            let root = stacks.remark(None, Function::OTHER_CALLERS, journal);
            let stack = stacks.enter_past_limit(Some(root), function, line);
            *self.strays.entry(number).or_insert(Node { stack, name })
        };
        stacks.define(journal);
        Some(node)
    }

    fn region(
        &mut self,
        number: u32,
        regions: &Regions,
        stacks: &mut Stacks,
        journal: &mut JournalWriter,
    ) -> Option<Region> {
        if let Some(known) = self.regions.get(&number) {
            return Some(*known);
        }
        let ((function, line), next) = (regions.get(number)?, self.names.len() as u32);
        let name = *self.names.entry(function.name.clone()).or_insert(next);
        let region = Region { function: stacks.function(function, journal), line, name };
        Some(*self.regions.entry(number).or_insert(region))
    }
}

#[inline(always)]
fn key(caller: Option<StackId>, region: u32) -> u64 {
    caller.map_or(0, |caller| u64::from(caller.0) + 1) << 32 | u64::from(region)
}

#[inline(always)]
fn slot(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize
}
