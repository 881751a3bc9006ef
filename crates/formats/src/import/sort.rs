//! Puts events in order of time, with those that do not fit in memory in a temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use wavetap_model::Event;

use crate::journal::events::{Encoder, decode};

const RUN_EVENTS: usize = if cfg!(test) { 64 } else { 1 << 17 };
/// Merging holds one block of each run.
const BLOCK_EVENTS: usize = if cfg!(test) { 8 } else { 512 };
/// A GPU's clock may put work just before its launch, so work sorts as if it began this much later.
const WORK_DELAY_NS: u64 = 5_000_000;

/// By start, then the outer first.
type Key = (u64, Reverse<u64>, bool);

#[inline]
fn key(event: &Event) -> Key {
    let (span, is_marker) = (event.span(), matches!(event, Event::Marker(_)));
    let delay = if is_marker || matches!(event, Event::Call(_)) { 0 } else { WORK_DELAY_NS };
    (span.start.0.saturating_add(delay), Reverse(span.end.0), !is_marker)
}

struct Block {
    offset: u64,
    bytes: usize,
    count: usize,
}

#[derive(Default)]
struct SortedRun {
    /// Both are in reverse.
    blocks: Vec<Block>,
    events: Vec<Event>,
}

#[derive(Default)]
pub struct Sorter {
    events: Vec<Event>,
    runs: Vec<SortedRun>,
    file: Option<File>,
    written: u64,
    /// Told at the end, so that readers need not check each event.
    failure: Option<io::Error>,
}

impl Sorter {
    #[inline]
    pub fn add(&mut self, event: Event) {
        self.events.push(event);
        if self.events.len() == RUN_EVENTS {
            self.failure = self.failure.take().or_else(|| self.spill().err());
            self.events.clear();
        }
    }

    /// Events with equal keys stay in the file's order.
    fn order(&self) -> Vec<(Key, u32)> {
        let mut order: Vec<_> = self.events.iter().map(key).zip(0..).collect();
        order.sort();
        order
    }

    fn spill(&mut self) -> io::Result<()> {
        let (mut encoder, mut run, mut bytes) = (Encoder::default(), SortedRun::default(), Vec::new());
        for block in self.order().chunks(BLOCK_EVENTS) {
            block.iter().for_each(|(_, index)| encoder.event(&self.events[*index as usize]));
            let (offset, encoded) = (self.written + bytes.len() as u64, encoder.finish());
            run.blocks.push(Block { offset, bytes: encoded.len(), count: block.len() });
            bytes.extend(encoded);
        }
        run.blocks.reverse();
        self.runs.push(run);
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        self.file.insert(file).write_all_at(&bytes, self.written)?;
        self.written += bytes.len() as u64;
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        let events = self.order().iter().rev().map(|(_, index)| self.events[*index as usize]).collect();
        self.runs.push(SortedRun { blocks: Vec::new(), events });
        let mut heads = BinaryHeap::new();
        for (index, run) in self.runs.iter_mut().enumerate() {
            heads.extend(run.next_key(self.file.as_ref())?.map(|key| Reverse((key, index))));
        }
        self.failure.map_or(Ok(Sorted { runs: self.runs, file: self.file, heads }), Err)
    }
}

impl SortedRun {
    #[inline]
    fn next_key(&mut self, file: Option<&File>) -> io::Result<Option<Key>> {
        if let (true, Some(file)) = (self.events.is_empty(), file)
            && let Some(block) = self.blocks.pop()
        {
            let mut bytes = vec![0; block.bytes];
            file.read_exact_at(&mut bytes, block.offset)?;
            decode(&bytes, block.count, &mut self.events).ok_or(io::ErrorKind::InvalidData)?;
            self.events.reverse();
        }
        Ok(self.events.last().map(key))
    }
}

pub struct Sorted {
    runs: Vec<SortedRun>,
    file: Option<File>,
    heads: BinaryHeap<Reverse<(Key, usize)>>,
}

impl Sorted {
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<Event>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let run = &mut self.runs[head.0.1];
        let event = run.events.pop();
        match run.next_key(self.file.as_ref())? {
            Some(key) => head.0.0 = key,
            None => _ = PeekMut::pop(head),
        }
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use wavetap_model::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

        #[test]
        fn equals_a_stable_sort(spans in prop::collection::vec((0u64..40, 0u64..3), 0..5 * RUN_EVENTS)) {
            let work = |(start, length)| {
                Work { span: Span::new(start, start + length), stream: StreamId(0), origin: Origin::default(), node: None }
            };
            let mut events: Vec<_> = spans.into_iter().zip(0..).map(|(span, bytes)| Event::Fill(Fill { work: work(span), bytes })).collect();
            let mut sorter = Sorter::default();
            events.iter().for_each(|event| sorter.add(*event));
            let mut sorted = sorter.finish().unwrap();
            events.sort_by_key(key);
            prop_assert_eq!(Vec::from_iter(std::iter::from_fn(|| sorted.next().unwrap())), events);
        }
    }
}
