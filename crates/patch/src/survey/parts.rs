//! Cuts a module's code into parts: one for each unwind entry or symbol, and the gaps between them.

use std::ops::Range;

use crate::unwind::Unwind;
use crate::{Module, Obstacle, Symbol};

#[derive(Clone, Debug, Default)]
pub struct Part {
    pub start: u32,
    pub end: u32,
    pub is_gap: bool,
    /// The offset of its entry in `.eh_frame`, and where the code of the entry before that begins.
    pub entry: Option<u32>,
    pub follows: Option<u32>,
    /// Empty until it is decoded.
    pub instructions: Range<usize>,
    pub obstacle: Option<Obstacle>,
}

/// In order, and with no overlap.
pub fn find(module: &Module, unwind: &Unwind, symbols: &[Symbol]) -> Vec<Part> {
    let mut follows = None;
    let mut described: Vec<_> = (unwind.entries().into_iter())
        .filter_map(|(code, entry)| {
            let (start, end) = (code.start.try_into().ok()?, code.end.try_into().ok()?);
            Some(Part { start, end, entry: Some(entry), follows: follows.replace(start), ..Part::default() })
        })
        .collect();
    described.sort_unstable_by_key(|part| part.start);

    let mut parts = Vec::new();
    for section in module.code() {
        let mut reached = section.start;
        let from = described.partition_point(|part| part.start < section.start);
        for part in described[from..].iter().take_while(|part| part.start < section.end) {
            if reached <= part.start && part.start < part.end && part.end <= section.end {
                add_undescribed(reached..part.start, symbols, &mut parts);
                parts.push(part.clone());
                reached = part.end;
            }
        }
        add_undescribed(reached..section.end, symbols, &mut parts);
    }
    parts
}

fn add_undescribed(Range { mut start, end }: Range<u32>, symbols: &[Symbol], parts: &mut Vec<Part>) {
    while start < end {
        let later = &symbols[symbols.partition_point(|symbol| symbol.address < start)..];
        let (own, later) = later.split_at(later.iter().take_while(|symbol| symbol.address == start).count());
        let stop = match own.iter().map(|symbol| symbol.size).max() {
            Some(size @ 1..) => start.saturating_add(size),
            _ => later.first().map_or(end, |next| next.address),
        };
        parts.push(Part { start, end: stop.min(end), is_gap: own.is_empty(), ..Part::default() });
        start = stop;
    }
}

pub fn holding(parts: &[Part], address: u32) -> Option<usize> {
    Some(parts.partition_point(|part| part.end <= address))
        .filter(|place| parts.get(*place).is_some_and(|part| part.start <= address))
}
