//! The shared-memory reader, fed by hand.

mod probes;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wavetap_formats::Recording;
use wavetap_formats::journal::JournalWriter;
use wavetap_model::*;
use wavetap_wire::clock::Stamp;
use wavetap_wire::record::{FIRST_PART, Head, Kind, LAST_PART};
use wavetap_wire::{CHUNK_BYTES, Kinds, Segment};

use super::decoder::Decoder;
use super::merge::Merger;
use super::sink::Sink;
use crate::Settings;
use crate::regions::Regions;

struct Memory(Vec<AtomicU64>);

impl Memory {
    fn new() -> Memory {
        Memory::of_chunks(16)
    }

    fn of_chunks(count: usize) -> Memory {
        Memory(std::iter::repeat_with(AtomicU64::default).take((count + 1) * CHUNK_BYTES / 8).collect())
    }

    fn segment(&self) -> Segment<'_> {
        // SAFETY: the list is aligned and large enough, and the segment borrows it.
        unsafe { Segment::from_raw(self.0.as_ptr().cast(), self.0.len() * 8) }
    }

    fn add_chunk(&self, tid: u32, words: &[u64]) {
        let chunk = self.segment().claim(tid, 0).unwrap();
        chunk.words.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        chunk.commit(words.len());
        self.segment().seal(chunk);
    }

    fn merger(&self) -> Merger {
        let mut merger = Merger::default();
        merger.gather(self.segment(), |_| {});
        merger
    }

    fn decode(&self) -> (Vec<Event>, Vec<Loss>) {
        let (events, recording) = self.decode_within(Span::new(0, u64::MAX), Regions::default());
        (events, recording.catalog().losses.clone())
    }

    /// What a reader of the journal would see.
    fn decode_within(&self, window: Span, regions: Regions) -> (Vec<Event>, Recording) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let run = Run { window, ended: Some(Timestamp(1)), ..Run::default() };
        let journal = JournalWriter::start(file.reopen().unwrap(), file.path(), &run).unwrap();
        let settings = Settings { kinds: Kinds::MARKERS | Kinds::CUDA_CALLS, ..Settings::new(vec![]) };
        let mut sink = Sink::new(journal, &run, &settings, settings.schedule(0), false);
        sink.regions = regions;
        let (id, process) = (sink.next_process(), Process::default());
        sink.journal.define(&Definition::Process(id, process.clone()));
        let mut decoder = Decoder::new(id, &process, 1, None, &mut sink);
        let mut merger = self.merger();
        merger.lets_probes_lead = true;
        merger.read(self.segment(), Stamp(1 << 40), |tid, records| decoder.decode(tid, records, &mut sink));
        decoder.finish(Timestamp(1 << 40), 0, &mut sink);
        sink.journal.end_blocks();
        sink.journal.save().unwrap();

        let (mut recording, mut events) = (Recording::open(&[file.path().into()]).unwrap(), Vec::new());
        while let Some((_, block)) = recording.next_events().unwrap() {
            events.extend_from_slice(block);
        }
        assert!(recording.catalog().notes.iter().all(|note| !note.text.contains("damaged")));
        (events, recording)
    }
}

fn record(head: Head, stamp: u64, payload: &[u64]) -> Vec<u64> {
    [&[head.pack(payload.len()), stamp], payload].concat()
}

fn name() -> Vec<u64> {
    record(Head { small: 1, ..Head::new(Kind::Name, FIRST_PART | LAST_PART) }, 1, &[b'x'.into()])
}

/// Records with a sound frame and anything inside.
fn wild_record() -> impl Strategy<Value = Vec<u64>> {
    let word = prop_oneof![0u64..3, any::<u64>()];
    let payload = prop::sample::select(&[0usize, 1, 5, 7, 8, 11, 12][..])
        .prop_flat_map(move |len| prop::collection::vec(word.clone(), len));
    (0..=Kind::Notice as u8, 0u8..4, 0u16..2, 0u16..12, 0u64..1 << 30, payload).prop_map(
        |(kind, tag, name, small, stamp, payload)| {
            record(Head { kind: Kind::from_byte(kind).unwrap(), tag, name, small }, stamp, &payload)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn threads_merge_by_time_up_to_the_horizon(
        threads in prop::collection::vec(1u32..5, 1..200),
        horizon in 0u64..200,
    ) {
        let memory = Memory::new();
        for tid in 1..5 {
            let stamps = (0..).zip(&threads).filter(|(_, owner)| **owner == tid);
            let words: Vec<_> = stamps.flat_map(|(stamp, _)| record(Head::new(Kind::Pop, 0), stamp, &[])).collect();
            let (first, second) = words.split_at(words.len() / 4 * 2);
            memory.add_chunk(tid, first);
            memory.add_chunk(tid, second);
        }
        let (mut merger, mut seen) = (memory.merger(), Vec::new());
        merger.read(memory.segment(), Stamp(horizon), |tid, records| seen.extend(records.map(|_| tid)));
        prop_assert_eq!(seen.len(), threads.len().min(horizon as usize + 1));
        merger.read(memory.segment(), Stamp(200), |tid, records| seen.extend(records.map(|_| tid)));
        prop_assert_eq!(seen, threads);
        prop_assert_eq!(memory.segment().backlog(), 0);
    }

    #[test]
    fn wild_records_still_give_a_sound_journal(
        chunks in prop::collection::vec((1u32..4, prop::collection::vec(wild_record(), 0..60)), 1..5),
    ) {
        let memory = Memory::new();
        chunks.iter().for_each(|(tid, records)| memory.add_chunk(*tid, &[name(), records.concat()].concat()));
        prop_assert!(memory.decode().0.iter().all(|event| event.span().start <= event.span().end));
    }

    #[test]
    fn overwritten_memory_is_read_to_an_end(noise in prop::collection::vec(any::<u64>(), 1..100)) {
        let memory = Memory::new();
        memory.0.iter().zip(noise.iter().cycle()).for_each(|(place, &word)| place.store(word, Relaxed));
        prop_assert!(memory.decode().0.iter().all(|event| event.span().start <= event.span().end));
    }
}

#[test]
fn a_lost_pop_does_not_join_two_ranges() {
    let memory = Memory::new();
    let [push, pop] = [Kind::Push, Kind::Pop].map(|kind| Head::new(kind, 0));
    memory
        .add_chunk(1, &[name(), record(push, 10, &[]), record(push, 30, &[]), record(pop, 40, &[])].concat());
    let (events, losses) = memory.decode();
    assert_eq!(
        events.iter().map(Event::span).collect::<Vec<_>>(),
        [Span { start: Timestamp(30), end: Timestamp(40) }]
    );
    assert_eq!(losses.iter().map(|loss| loss.events).sum::<u64>(), 1);
}
