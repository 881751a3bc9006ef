//! The parts that must be decoded to patch a few functions of a large module.

use std::ops::Range;
use std::thread;

use fixedbitset::FixedBitSet;

use super::code::decoder;
use super::parts::{self, Part};
use crate::Module;

/// The reach of a short jump.
const NEAR: u32 = 130;
const GRAIN: u32 = 64;
/// A table this coarse stays in the cache and has every address, so the scan seldom takes a branch.
const COARSE_BITS: u32 = 16;
const LEAST_FOR_A_THREAD: usize = 8 << 20;

/// The wanted parts, what they jump to, and whatever may lead into either. In order.
pub fn parts_around(module: &Module, parts: &[Part], wanted: &[usize]) -> Vec<usize> {
    let mut own = FixedBitSet::with_capacity(parts.len());
    own.extend(wanted.iter().copied());
    for part in wanted.iter().map(|place| &parts[*place]) {
        let jumps =
            decoder(module, part.start..part.end).into_iter().filter(|decoded| !decoded.is_call_near());
        own.extend(
            jumps.filter_map(|jump| parts::holding(parts, jump.near_branch_target().try_into().ok()?)),
        );
    }
    let starts: Vec<_> = wanted.iter().map(|place| parts[*place].start).collect();
    let may_be_cold = |part: &Part| part.follows.is_some_and(|start| starts.binary_search(&start).is_ok());
    own.extend((0..parts.len()).filter(|place| may_be_cold(&parts[*place])));

    let mut chosen = own.clone();
    let mut watched =
        FixedBitSet::with_capacity((parts.last().map_or(0, |last| last.end) / GRAIN + 1) as usize);
    let mut roughly_watched = [false; 1 << (u32::BITS - COARSE_BITS)];
    for Part { start, end, .. } in own.ones().map(|place| &parts[place]) {
        let first = parts.partition_point(|part| part.end + NEAR <= *start);
        chosen.insert_range(first..parts.partition_point(|part| part.start < end + NEAR));
        // An immediate operand may follow the distance.
        watched.insert_range((start.saturating_sub(4) / GRAIN) as usize..(end / GRAIN + 1) as usize);
        roughly_watched[(start.saturating_sub(4) >> COARSE_BITS) as usize..=(end >> COARSE_BITS) as usize]
            .fill(true);
    }
    let scan = |code: Range<u32>| {
        let (bytes, mut sources) = (&module.at(code.start.into())[..code.len()], Vec::new());
        for (end, field) in (code.start + 4..).zip(bytes.windows(4)) {
            let target =
                end.wrapping_add_signed(i32::from_le_bytes([field[0], field[1], field[2], field[3]]));
            if roughly_watched[(target >> COARSE_BITS) as usize]
                && watched.contains((target / GRAIN) as usize)
            {
                sources.extend(parts::holding(parts, end - 1));
            }
        }
        sources
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    for section in module.code() {
        let step = section.len().div_ceil(cores).max(LEAST_FOR_A_THREAD);
        // They overlap, so that no field is cut.
        let mut pieces = section
            .clone()
            .step_by(step)
            .map(|start| start..section.end.min(start.saturating_add(step as u32 + 3)));
        thread::scope(|scope| {
            let first = pieces.next();
            let others: Vec<_> = pieces.map(|piece| scope.spawn(|| scan(piece))).collect();
            chosen.extend(first.into_iter().flat_map(scan));
            chosen.extend(others.into_iter().flat_map(|other| other.join().expect("a scan does not panic")));
        });
    }
    chosen.ones().collect()
}
