//! When one thread had a core, from the kernel's records of its context switches.

use std::io;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::mm::{MapFlags, ProtFlags};
use wavetap_model::{CpuKind, Span, Timestamp};
use wavetap_stack::PAGE_BYTES;
use wavetap_wire::perf;

/// It holds 1,300 switches, and counts as locked memory.
const RING_BYTES: usize = 32 << 10;
const MAPPED_BYTES: usize = PAGE_BYTES as usize + RING_BYTES;
/// In words, in the first page.
const HEAD: usize = 128;
const TAIL: usize = 129;
const TIME_AND_CORE: u64 = 1 << 2 | 1 << 7;
const LOST: u32 = 2;
const SWITCH: u32 = 14;
const OUT: u64 = 1 << 45;
const PREEMPTED: u64 = 1 << 46;

pub struct Turns {
    base: *mut std::ffi::c_void,
    /// When the thread last got a core, and which if that is known.
    running: Option<(Timestamp, Option<u32>)>,
    pub lost: u64,
}

impl Turns {
    pub fn open(tid: u32, now: Timestamp) -> io::Result<Turns> {
        let flags = perf::CONTEXT_SWITCH | perf::SAMPLE_ID_ALL | perf::USE_CLOCK_ID;
        let (kind, config, clock) = (perf::SOFTWARE, perf::DUMMY, libc::CLOCK_BOOTTIME);
        let event =
            perf::Event { kind, config, sample_type: TIME_AND_CORE, flags, clock, ..Default::default() }
                .open(tid)?;
        // SAFETY: a fresh mapping, which keeps the event alive.
        let base = unsafe {
            rustix::mm::mmap(
                null_mut(),
                MAPPED_BYTES,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
                &event,
                0,
            )
        }?;
        Ok(Turns { base, running: Some((now, None)), lost: 0 })
    }

    /// Gives the turns that have ended, and with `end` the one that has not.
    pub fn read(&mut self, end: Option<Timestamp>, mut take: impl FnMut(Span, CpuKind)) {
        // SAFETY: the mapping lasts as long as `self`, and the kernel writes only what is past the tail.
        let words: &[AtomicU64] = unsafe { std::slice::from_raw_parts(self.base.cast(), MAPPED_BYTES / 8) };
        let (head, mut tail) = (words[HEAD].load(Acquire), words[TAIL].load(Relaxed));
        while tail < head {
            let word = |place: u64| {
                words[(PAGE_BYTES + (tail + 8 * place) % RING_BYTES as u64) as usize / 8].load(Relaxed)
            };
            let (header, time, core) = (word(0), Timestamp(word(1)), word(2) as u32);
            match header as u32 {
                SWITCH if header & OUT == 0 => self.running = Some((time, Some(core))),
                SWITCH => {
                    let turn = CpuKind::Turn { core, preempted: header & PREEMPTED != 0 };
                    self.running
                        .take()
                        .into_iter()
                        .for_each(|(start, _)| take(Span { start: start.min(time), end: time }, turn));
                }
                LOST => (self.lost, self.running) = (self.lost + word(2), None),
                _ => {}
            }
            tail += (header >> 48).max(8);
        }
        words[TAIL].store(tail, Release);
        if let (Some(end), Some((start, Some(core)))) = (end, self.running) {
            take(Span { start, end: end.max(start) }, CpuKind::Turn { core, preempted: false });
        }
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        // SAFETY: nothing else has the mapping.
        let _ = unsafe { rustix::mm::munmap(self.base, MAPPED_BYTES) };
    }
}
