//! NVTX's registered strings and domains. A handle is a pointer to an entry, which is never freed.
//! Equal texts share an entry, and there is no lock for a fork to leave held.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use wavetap_wire::record::NVTX_LANE;

use crate::markers::Lane;
use crate::os::KeepErrno;
use crate::writer::Text;

const BUCKETS: usize = 1 << 13;
/// PyPI's `nvtx` registers every message, so a name for each step would otherwise grow without end.
const MAX_BYTES: usize = 16 << 20;

pub struct Registered {
    pub text: Text<'static>,
    /// Zero until the entry is first used as a domain.
    lane: AtomicU8,
    next: AtomicPtr<Registered>,
}

static TABLE: [AtomicPtr<Registered>; BUCKETS] = [const { AtomicPtr::new(null_mut()) }; BUCKETS];
static BYTES_USED: AtomicUsize = AtomicUsize::new(0);
static OVERFLOW: Registered = Registered {
    text: Text { bytes: b"(too many registered strings)", hash: u64::MAX },
    lane: AtomicU8::new(0),
    next: AtomicPtr::new(null_mut()),
};

pub fn register(text: Text) -> &'static Registered {
    let Some(bucket) = TABLE.get(text.hash as usize % BUCKETS) else { return &OVERFLOW };
    let mut fresh: Option<&'static Registered> = None;
    loop {
        let first = bucket.load(Acquire);
        // SAFETY: chains hold only leaked entries.
        let mut chain = std::iter::successors(unsafe { first.as_ref() }, |entry| unsafe {
            entry.next.load(Acquire).as_ref()
        });
        if let Some(known) =
            chain.find(|entry| entry.text.hash == text.hash && entry.text.bytes == text.bytes)
        {
            return known;
        }
        if BYTES_USED.fetch_add(size_of::<Registered>() + text.bytes.len(), Relaxed) > MAX_BYTES {
            return &OVERFLOW;
        }
        let entry = *fresh.get_or_insert_with(|| {
            let _errno = KeepErrno::new();
            let text = Text { bytes: text.bytes.to_vec().leak(), hash: text.hash };
            Box::leak(Box::new(Registered { text, lane: AtomicU8::new(0), next: AtomicPtr::default() }))
        });
        entry.next.store(first, Relaxed);
        if bucket.compare_exchange(first, std::ptr::from_ref(entry).cast_mut(), AcqRel, Relaxed).is_ok() {
            return entry;
        }
    }
}

/// Domains past the 254th share the default domain's lane.
#[inline(always)]
pub fn lane_of(domain: Option<&'static Registered>) -> Lane {
    static LAST_LANE: AtomicU8 = AtomicU8::new(NVTX_LANE);
    const DEFAULT: Lane = Lane { number: NVTX_LANE, domain: None };

    let Some(domain) = domain.filter(|domain| !domain.text.bytes.is_empty()) else { return DEFAULT };
    if domain.lane.load(Relaxed) == 0 {
        let lane = LAST_LANE
            .fetch_update(Relaxed, Relaxed, |last| last.checked_add(1))
            .map_or(NVTX_LANE, |last| last + 1);
        let _ = domain.lane.compare_exchange(0, lane, Relaxed, Relaxed);
    }
    match domain.lane.load(Relaxed) {
        NVTX_LANE => DEFAULT,
        number => Lane { number, domain: Some(domain.text) },
    }
}
