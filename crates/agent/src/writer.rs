//! Appends one thread's records to its chunk. The usual path has no lock, allocation or system call.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use wavetap_wire::clock::{Clock, Stamp, boot_time_ns};
use wavetap_wire::record::{
    FIRST_PART, Head, Kind, LAST_PART, MARKER_NAME, MAX_NAME_BYTES, NAME_SLOTS, PREFIX_WORDS,
};
use wavetap_wire::{CHUNK_WORDS, Chunk, Segment};
use xxhash_rust::xxh3::xxh3_64;

use crate::link::{self, WAIT_LIMIT};
use crate::os::{self, own_tid};

/// The end of each chunk is kept for records that close something, so a full buffer drops whole ranges.
const CLOSING_RESERVE_WORDS: usize = 160;
const NAME_PART_WORDS: usize = 128;
/// Added to `link_state` until an event comes that is no sample.
const ONLY_SAMPLED: usize = 4;
pub const PREFETCH_WORDS: usize = 96;
/// The last word at which a record without a payload may begin.
pub const LAST_PLACE: usize = CHUNK_WORDS - CLOSING_RESERVE_WORDS - PREFIX_WORDS;

/// A name with its hash, which stands for its content.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Text { bytes, hash: xxh3_64(bytes) }
    }
}

/// All zeroes is a writer that has not written yet.
#[repr(C)]
pub struct Writer {
    /// The value of `link::state` under which `chunk` was claimed.
    link_state: usize,
    chunk: Option<&'static Chunk>,
    filled: usize,
    last_stamp: Stamp,
    tsc: bool,
    /// Set after a wait in vain; nothing waits again until there has been room.
    starved: bool,
    /// Set while a signal handler writes, which never waits.
    pub is_impatient: bool,
    /// Added to the thread's id in its chunks. Such a writer stores only probes' records.
    pub lane: u32,
    last_sealed: Option<&'static Chunk>,
    last_sealed_sequence: u64,
    known_lanes: [u64; 4],
    name_hashes: [u64; NAME_SLOTS],
}

impl Writer {
    /// For code in assembly.
    pub const CHUNK: usize = std::mem::offset_of!(Writer, chunk);
    pub const FILLED: usize = std::mem::offset_of!(Writer, filled);

    /// Whether records are wanted. Must come before the other methods, for each event.
    #[inline(always)]
    pub fn ready(&mut self) -> bool {
        (self.link_state == link::state() && self.link_state != 0) || self.begin()
    }

    /// As `ready`, for a signal handler, which must neither connect nor read the environment.
    pub fn ready_in_handler(&mut self) -> bool {
        link::is_connected() && (self.is_current() || self.start_over())
    }

    /// Changes when the collector has forgotten what this thread told it.
    pub fn connection(&self) -> usize {
        self.link_state & !ONLY_SAMPLED
    }

    fn is_current(&self) -> bool {
        self.link_state != 0 && self.connection() == link::state()
    }

    #[inline(always)]
    pub fn clock(&self) -> Clock {
        if self.tsc { Clock::Tsc } else { Clock::BootTime }
    }

    /// Stores an event, or counts it as dropped.
    #[inline(always)]
    pub fn event(&mut self, head: Head, payload: &[u64]) -> bool {
        self.put(head, payload) || dropped(head.kind)
    }

    /// As `event`, for one that has a name.
    #[inline(always)]
    pub fn named_event(&mut self, head: Head, name: Text, payload: &[u64]) -> bool {
        self.put_named(head, name, payload) || dropped(head.kind)
    }

    /// Stores a probe's record. A call that is dropped counts once.
    pub fn probe(&mut self, head: u64) -> bool {
        (self.make_room(0) && self.append_packed(head, self.clock().now(), &[]))
            || [Kind::Enter, Kind::EnterLoop].iter().any(|kind| head as u8 == *kind as u8 && dropped(*kind))
    }

    /// Stores a record that is no event of its own, so its loss is not counted.
    #[inline(always)]
    pub fn put(&mut self, head: Head, payload: &[u64]) -> bool {
        self.make_room(payload.len()) && self.append(head, self.clock().now(), payload)
    }

    /// Reads the clock for the two methods that follow, which are for records whose time only gives their order.
    #[inline(always)]
    pub fn renew_stamp(&mut self) {
        self.last_stamp = self.clock().now();
    }

    #[inline(always)]
    pub fn put_with_last_stamp(&mut self, head: Head, payload: &[u64]) -> bool {
        self.make_room(payload.len()) && self.append(head, self.last_stamp, payload)
    }

    #[inline(always)]
    pub fn event_with_last_stamp(&mut self, head: Head, payload: &[u64]) -> bool {
        self.put_with_last_stamp(head, payload) || dropped(head.kind)
    }

    #[inline(always)]
    pub fn put_named(&mut self, head: Head, name: Text, payload: &[u64]) -> bool {
        let slot = name.hash as usize % NAME_SLOTS;
        let known = self.name_hashes.get(slot) == Some(&name.hash) || self.define_name(slot, name, head.kind);
        known && self.put(Head { name: slot as u16, ..head }, payload)
    }

    /// Stores a record that ends an event. The stamp is taken first, so a wait for room is not charged to it.
    #[inline(always)]
    pub fn close(&mut self, head: Head, payload: &[u64]) {
        let stamp = self.clock().now();
        if !self.append(head, stamp, payload) && self.next_chunk() {
            self.append(head, stamp, payload);
        }
    }

    /// Stores a record that changes the meaning of others, going past the backlog's limit if need be.
    pub fn insist(&mut self, head: Head, payload: &[u64]) {
        let stamp = self.clock().now();
        let stored = self.put_at(head, stamp, payload)
            || self.append(head, stamp, payload)
            || (link::segment().is_some_and(|segment| self.try_next_chunk(segment, u32::MAX))
                && self.append(head, stamp, payload));
        if !stored {
            dropped(head.kind);
        }
    }

    pub fn put_at(&mut self, head: Head, stamp: Stamp, payload: &[u64]) -> bool {
        self.make_room(payload.len()) && self.append(head, stamp, payload)
    }

    /// Tells the collector a lane's domain, once for each thread.
    #[inline(always)]
    pub fn introduce_lane(&mut self, lane: u8, domain: Text) {
        let (group, bit) = (usize::from(lane / 64), 1 << (lane % 64));
        if self.known_lanes.get(group).is_some_and(|known| known & bit == 0)
            && self.put_named(Head::new(Kind::Domain, lane), domain, &[])
            && let Some(known) = self.known_lanes.get_mut(group)
        {
            *known |= bit;
        }
    }

    /// Hands the last chunk back as the thread ends.
    pub fn finish(&mut self) {
        if self.is_current() && self.chunk.is_some() {
            self.close(Head::new(Kind::ThreadEnd, 0), &[]);
            self.seal();
        }
    }

    pub fn seal(&mut self) {
        if let (Some(segment), Some(chunk)) =
            (self.is_current().then(link::segment).flatten(), self.chunk.take())
        {
            segment.seal(chunk);
        }
    }

    #[inline(always)]
    fn make_room(&mut self, payload_words: usize) -> bool {
        self.filled + payload_words <= LAST_PLACE || self.next_chunk()
    }

    #[inline(always)]
    fn append(&mut self, head: Head, stamp: Stamp, payload: &[u64]) -> bool {
        self.append_packed(head.pack(payload.len()), stamp, payload)
    }

    #[inline(always)]
    fn append_packed(&mut self, head: u64, stamp: Stamp, payload: &[u64]) -> bool {
        let end = self.filled + PREFIX_WORDS + payload.len();
        let Some(chunk) = self.chunk else { return false };
        let Some([first, second, rest @ ..]) = chunk.words.get(self.filled..end) else { return false };
        first.store(head, Relaxed);
        second.store(stamp.0, Relaxed);
        rest.iter().zip(payload).for_each(|(place, &word)| place.store(word, Relaxed));
        (self.filled, self.last_stamp) = (end, stamp);
        chunk.commit(end);
        chunk.words.get(end + PREFETCH_WORDS).into_iter().for_each(prefetch_for_writing);
        true
    }

    #[inline(never)]
    fn define_name(&mut self, slot: usize, name: Text, user: Kind) -> bool {
        let tag = if matches!(user, Kind::Push | Kind::Start | Kind::Mark) { MARKER_NAME } else { 0 };
        let head = Head { name: slot as u16, ..Head::new(Kind::Name, tag) };
        self.put_parts(head, name.bytes.get(..MAX_NAME_BYTES).unwrap_or(name.bytes))
            && self.name_hashes.get_mut(slot).map(|hash| *hash = name.hash).is_some()
    }

    /// Stores a record that bytes go with.
    pub fn put_with_bytes(&mut self, head: Head, payload: &[u64], bytes: &[u8]) -> bool {
        self.put_parts(Head::new(Kind::Bytes, 0), bytes) && self.put(head, payload)
    }

    fn put_parts(&mut self, head: Head, mut rest: &[u8]) -> bool {
        let mut tag = head.tag | FIRST_PART;
        while tag & LAST_PART == 0 {
            let (part, after) = rest.split_at_checked(NAME_PART_WORDS * 8).unwrap_or((rest, &[]));
            tag |= if after.is_empty() { LAST_PART } else { 0 };
            let mut words = [0u64; NAME_PART_WORDS];
            bytemuck::bytes_of_mut(&mut words).iter_mut().zip(part).for_each(|(to, from)| *to = *from);
            let head = Head { tag, small: part.len() as u16, ..head };
            if !self.put(head, words.get(..part.len().div_ceil(8)).unwrap_or_default()) {
                return false;
            }
            (rest, tag) = (after, tag & !FIRST_PART);
        }
        true
    }

    /// A thread's first event, its first after a fork, or its first after recording ended.
    #[cold]
    fn begin(&mut self) -> bool {
        link::describe_again();
        let is_ready = self.is_current() || self.start_over();
        self.link_state = self.connection();
        is_ready
    }

    #[cold]
    fn start_over(&mut self) -> bool {
        let (Some(_), Some(session)) = (link::segment(), link::session()) else { return false };
        if self.link_state != 0 {
            self.name_hashes.fill(0);
        }
        self.link_state = link::state() | ONLY_SAMPLED;
        (self.chunk, self.last_sealed, self.filled, self.starved) = (None, None, CHUNK_WORDS, false);
        self.known_lanes = [0; 4];
        self.tsc = session.clock == Clock::Tsc;

        let name = os::thread_name();
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        if self.lane == 0 {
            self.put_named(Head::new(Kind::ThreadName, 0), Text::new(name), &[own_tid().into()]);
        }
        true
    }

    #[cold]
    fn next_chunk(&mut self) -> bool {
        let Some(session) = link::session() else { return false };
        let mut deadline = None;
        loop {
            let Some(segment) = link::segment() else { return false };
            if self.try_next_chunk(segment, session.backlog_limit) {
                self.starved = false;
                return true;
            }
            if self.starved || self.is_impatient || (deadline.is_none() && !link::check_collector()) {
                return false;
            }
            let now = boot_time_ns();
            // With no backlog, all chunks are held by living threads, and waiting would free none.
            self.starved = session.lossy
                || segment.backlog() == 0 && self.chunk.is_none()
                || now > *deadline.get_or_insert(now + WAIT_LIMIT.as_nanos() as u64);
            if self.starved {
                link::check_collector();
                return false;
            }
            link::nap(Duration::from_micros(200));
        }
    }

    fn try_next_chunk(&mut self, segment: Segment<'static>, backlog_limit: u32) -> bool {
        // A thread with no backlog of its own is let through, so that a flood cannot starve a quiet thread.
        let behind = self.last_sealed.is_some_and(|chunk| chunk.sequence() == self.last_sealed_sequence);
        if behind && segment.backlog() >= backlog_limit {
            return false;
        }
        // SAFETY: it takes no arguments, and fails only on kernels that glibc does not run on.
        let core = unsafe { libc::sched_getcpu() } as u32;
        // New threads leave some chunks to those that are already writing.
        let usable = segment.chunks.len() - if self.chunk.is_none() { segment.chunks.len() / 8 } else { 0 };
        let usable = Segment { chunks: segment.chunks.get(..usable).unwrap_or_default(), ..segment };
        let Some(fresh) = usable.claim(self.chunk.map_or_else(|| own_tid() | self.lane, Chunk::tid), core)
        else {
            return false;
        };
        if let Some(full) = self.chunk.replace(fresh) {
            (self.last_sealed, self.last_sealed_sequence) = (Some(full), full.sequence());
            segment.seal(full);
        }
        fresh.words.iter().take(PREFETCH_WORDS).step_by(8).for_each(prefetch_for_writing);
        self.filled = 0;
        true
    }
}

/// The collector's core read this memory last. Waiting to get it back would double the cost of a record.
#[inline(always)]
fn prefetch_for_writing(word: &AtomicU64) {
    // SAFETY: this is only a hint, which older processors ignore.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) word, options(nostack, preserves_flags, readonly)) };
}

#[cold]
fn dropped(kind: Kind) -> bool {
    if let Some(segment) = link::segment() {
        segment.header.dropped.fetch_add(1, Relaxed);
        segment
            .header
            .dropped_kernels
            .fetch_add(matches!(kind, Kind::Kernel | Kind::Dispatch).into(), Relaxed);
    }
    false
}
