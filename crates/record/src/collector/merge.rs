//! Reads the records of all of a process's threads in order of time.
//!
//! A pass reads up to a horizon, a stamp taken before the pass looks at any chunk. Say that a record A
//! causes a record B on another thread, as a launch causes its kernel's record. Then A was committed
//! before B was stamped. So if B is within the horizon, A is visible to this pass and has the earlier
//! stamp: an effect is never read before its cause, and nothing downstream has to wait or sort.
//!
//! A probe's record causes nothing on other threads, and only a pause there affects it. So it may be read ahead of
//! theirs, which spares busy threads from taking turns at every record.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use wavetap_wire::Segment;
use wavetap_wire::clock::Stamp;
use wavetap_wire::probes::SPARE_LANE;
use wavetap_wire::record::{Head, Kind, PREFIX_WORDS, Probe};

/// Days on either clock. A stamp that far past the horizon is damage, and waiting for it would stall its thread.
const FAR_FUTURE: u64 = 1 << 50;

pub struct Record<'a> {
    pub head: Head,
    pub stamp: Stamp,
    pub payload: &'a [AtomicU64],
}

/// Consecutive records of one thread, up to a stamp.
#[derive(Clone)]
pub struct Records<'a> {
    words: &'a [AtomicU64],
    until: Stamp,
    /// Never the earlier of the two.
    probes_until: Stamp,
}

impl<'a> Records<'a> {
    fn new(words: &'a [AtomicU64], until: Stamp) -> Records<'a> {
        Records { words, until, probes_until: until }
    }

    #[inline(always)]
    pub fn starts_with_probe(&self) -> bool {
        self.words.first().is_some_and(|head| head.load(Relaxed) as u8 >= Kind::Enter as u8)
    }

    /// The next record, if it is a probe's.
    #[inline(always)]
    pub fn next_probe(&mut self) -> Option<(Kind, Probe, Stamp)> {
        let ([head, stamp], rest) = self.words.split_first_chunk()?;
        let (head, stamp) = (head.load(Relaxed), Stamp(stamp.load(Relaxed)));
        let kind = Kind::from_byte(head as u8).filter(|kind| *kind as u8 >= Kind::Enter as u8)?;
        (stamp <= self.probes_until).then(|| {
            self.words = rest;
            (kind, Probe::unpack(head), stamp)
        })
    }

    /// The stamp of the next record, if it is just this.
    #[inline(always)]
    pub fn next_if(&mut self, kind: Kind, probe: Probe) -> Option<Stamp> {
        let ([head, stamp], rest) = self.words.split_first_chunk()?;
        let stamp = Stamp(stamp.load(Relaxed));
        (head.load(Relaxed) == probe.pack(kind) && stamp <= self.probes_until).then(|| {
            self.words = rest;
            stamp
        })
    }

    /// The stamps of the next two records, if they are this entry and its exit.
    #[inline(always)]
    pub fn next_leaf(&mut self, probe: Probe) -> Option<(Stamp, Stamp)> {
        let mut rest = self.clone();
        let stamps = (rest.next_if(Kind::Enter, probe)?, rest.next_if(Kind::Exit, probe)?);
        self.words = rest.words;
        Some(stamps)
    }

    #[inline(always)]
    fn peek(&self) -> Option<Record<'a>> {
        let ([head, stamp], rest) = self.words.split_first_chunk()?;
        let (head, length) = Head::unpack(head.load(Relaxed))?;
        Some(Record { head, stamp: Stamp(stamp.load(Relaxed)), payload: rest.get(..length)? })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let record = self.peek().filter(|record| record.stamp <= self.until)?;
        self.words = &self.words[PREFIX_WORDS + record.payload.len()..];
        Some(record)
    }
}

/// One thread's chunks, oldest first, as sequence number and index.
#[derive(Default)]
struct Queue {
    chunks: VecDeque<(u64, usize)>,
    /// Words of the first chunk that have been read.
    offset: usize,
}

impl Queue {
    fn unread<'a>(&self, segment: Segment<'a>, horizon: Stamp) -> impl Iterator<Item = Record<'a>> {
        self.chunks.iter().enumerate().flat_map(move |(place, &(_, index))| {
            let (chunk, offset) = (&segment.chunks[index], if place == 0 { self.offset } else { 0 });
            Records::new(chunk.words.get(offset..chunk.committed().0).unwrap_or_default(), horizon)
        })
    }

    /// The unread words and the stamp of their first record. Chunks that are done with are released.
    fn front<'a>(
        &mut self,
        segment: Segment<'a>,
        horizon: Stamp,
        damaged: &mut u64,
    ) -> Option<(Stamp, &'a [AtomicU64])> {
        loop {
            let index = self.chunks.front()?.1;
            let (filled, sealed) = segment.chunks[index].committed();
            let words = segment.chunks[index].words.get(self.offset..filled).unwrap_or_default();
            match Records::new(words, horizon).peek() {
                Some(first) if first.stamp.0.saturating_sub(horizon.0) < FAR_FUTURE => {
                    return Some((first.stamp, words));
                }
                _ if !words.is_empty() => (self.offset, *damaged) = (filled, *damaged + 1),
                _ if !sealed => return None,
                _ => {
                    segment.release(index);
                    self.chunks.pop_front();
                    self.offset = 0;
                }
            }
        }
    }
}

#[derive(Default)]
pub struct Merger {
    queues: HashMap<u32, Queue>,
    /// Stretches that held no records, each at least one event.
    pub damaged_chunks: u64,
    /// It takes a look at all records beforehand.
    pub lets_probes_lead: bool,
}

impl Merger {
    /// Queues the chunks claimed since the last call, and tells `claimed_on` the core of each.
    /// It must come after the horizon is taken, and before `read`.
    pub fn gather(&mut self, segment: Segment, mut claimed_on: impl FnMut(u32)) {
        segment.take_published(|index, chunk| {
            let (queue, entry) = (self.queues.entry(chunk.tid()).or_default(), (chunk.sequence(), index));
            let begun = usize::from(queue.offset > 0);
            queue.chunks.insert(queue.chunks.partition_point(|other| *other < entry).max(begun), entry);
            claimed_on(chunk.core());
        });
    }

    /// `visit` is given a thread's id and its next records, and must take them all.
    pub fn read(&mut self, segment: Segment, horizon: Stamp, mut visit: impl FnMut(u32, &mut Records)) {
        let damaged = &mut self.damaged_chunks;
        let mut queues: Vec<_> = self.queues.iter_mut().collect();
        let mut due = BinaryHeap::new();
        for (place, (_, queue)) in queues.iter_mut().enumerate() {
            let front = queue.front(segment, horizon, damaged).filter(|(stamp, _)| *stamp <= horizon);
            due.extend(front.map(|(stamp, _)| Reverse((stamp, place))));
        }
        // A thread's two lanes are one sequence of calls.
        let due_tids = due.iter().map(|Reverse((_, place))| *queues[*place].0);
        let interrupted: Vec<_> = due_tids.filter(|tid| tid & SPARE_LANE != 0).collect();
        let lead = (self.lets_probes_lead && due.len() > 1).then(|| {
            let is_pause = |record: &Record| record.head.kind == Kind::Pause;
            let pauses = queues.iter().filter_map(|(_, queue)| queue.unread(segment, horizon).find(is_pause));
            pauses.map(|pause| pause.stamp).min().unwrap_or(horizon)
        });
        while let Some(Reverse((_, place))) = due.pop() {
            let (until, (tid, queue)) = (due.peek().map_or(horizon, |next| next.0.0), &mut queues[place]);
            let lead = lead.filter(|_| !interrupted.contains(&(**tid | SPARE_LANE)));
            let probes_until = lead.map_or(until, |lead| lead.max(until));
            while let Some((stamp, words)) = queue.front(segment, horizon, damaged) {
                if stamp > until {
                    due.extend((stamp <= horizon).then_some(Reverse((stamp, place))));
                    break;
                }
                let mut records = Records { words, until, probes_until };
                visit(**tid, &mut records);
                queue.offset += words.len() - records.words.len();
            }
        }
        self.queues.retain(|_, queue| !queue.chunks.is_empty());
    }
}
