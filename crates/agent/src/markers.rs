//! Ranges and marks, whichever API they came through.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::Pausing;
use wavetap_wire::record::{Head, Kind};

use crate::thread::{self, Thread};
use crate::writer::{Text, Writer};
use crate::{link, rocm};

#[derive(Clone, Copy)]
pub struct Lane {
    pub number: u8,
    /// The name of the NVTX domain, if it has one.
    pub domain: Option<Text<'static>>,
}

impl Lane {
    #[inline(always)]
    fn store(self, writer: &mut Writer, head: Head, name: Text, payload: &[u64]) -> bool {
        if let Some(domain) = self.domain {
            writer.introduce_lane(self.number, domain);
        }
        writer.named_event(head, name, payload)
    }
}

/// Gives the depth of the new range, from zero.
#[inline(always)]
pub fn push(lane: Lane, name: Text) -> i32 {
    let job = |Thread { lanes, writer, .. }: &mut Thread| {
        let Some(nesting) = lanes.get_mut(usize::from(lane.number)) else { return 0 };
        let depth = nesting.depth;
        nesting.depth = depth.saturating_add(1);
        let head = Head { small: depth.min(u16::MAX.into()) as u16, ..Head::new(Kind::Push, lane.number) };
        if !(writer.ready() && lane.store(writer, head, name, &[])) {
            nesting.unstored |= depth_bit(depth);
        }
        depth as i32
    };
    thread::with(1, job).unwrap_or(0)
}

/// Gives the depth of the range that it closed, or -1 if none was open.
#[inline(always)]
pub fn pop(lane: u8) -> i32 {
    let job = |Thread { lanes, writer, .. }: &mut Thread| {
        let Some(nesting) = lanes.get_mut(usize::from(lane)).filter(|nesting| nesting.depth > 0) else {
            return -1;
        };
        nesting.depth -= 1;
        let depth = nesting.depth;
        if nesting.unstored != 0 && nesting.unstored & depth_bit(depth) != 0 {
            nesting.unstored &= !depth_bit(depth);
        } else if writer.ready() {
            writer
                .close(Head { small: depth.min(u16::MAX.into()) as u16, ..Head::new(Kind::Pop, lane) }, &[]);
        }
        depth as i32
    };
    thread::with(0, job).unwrap_or(0)
}

#[inline(always)]
fn depth_bit(depth: u32) -> u64 {
    1u64.checked_shl(depth).unwrap_or(0)
}

/// Opens a range that any thread may stop, and gives its id.
pub fn start(lane: Lane, name: Text) -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let id = NEXT_ID.fetch_add(1, Relaxed);
    start_as(id, lane, name);
    id
}

pub fn start_as(id: u64, lane: Lane, name: Text) {
    thread::write(1, |writer| {
        lane.store(writer, Head::new(Kind::Start, lane.number), name, &[id]);
    });
}

pub fn stop(id: u64) {
    // Not `close`: a stream of stops for dropped starts would use up the room kept for pops.
    thread::write(0, |writer| {
        writer.put_at(Head::new(Kind::Stop, 0), writer.clock().now(), &[id]);
    });
}

pub fn mark(lane: Lane, name: Text) {
    thread::write(1, |writer| {
        lane.store(writer, Head::new(Kind::Mark, lane.number), name, &[]);
    });
}

pub fn name_thread(tid: u32, name: &[u8]) {
    thread::write(0, |writer| {
        writer.put_named(Head::new(Kind::ThreadName, 1), Text::new(name), &[tid.into()]);
    });
}

/// A `tid` of zero means every thread of the process.
pub fn set_paused(tid: u64, paused: bool) {
    static RESUMES: AtomicU64 = AtomicU64::new(0);

    let Some(session) = link::session() else { return };
    let (tid, paused) = match session.pausing {
        Pausing::ByThread => (tid, paused),
        Pausing::Whole => (0, paused),
        Pausing::Counted => {
            let count = |resumes: u64| if paused { resumes.saturating_sub(1) } else { resumes + 1 };
            let before = RESUMES.fetch_update(Relaxed, Relaxed, |resumes| Some(count(resumes)));
            (0, before.is_ok_and(|before| count(before) == 0))
        }
        Pausing::Ignored => return,
    };
    thread::write(0, |writer| writer.insist(Head::new(Kind::Pause, paused.into()), &[tid]));
    if tid == 0 && link::PAUSED.swap(paused, Relaxed) && !paused {
        rocm::resume();
    }
}
