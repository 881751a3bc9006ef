//! The buffer that the SDK fills with records of work.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::record::{Head, Kind};

use super::activity;
use super::layouts::{RecordHeader, TRACING_CATEGORY};
use super::{flusher, modules, tracer};
use crate::os::KeepErrno;
use crate::{link, thread};

/// Dispatches and copies.
static ENQUEUED: AtomicU64 = AtomicU64::new(0);
static REPORTED: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);
/// The lowest correlation id that this attach waits for.
static FIRST_AWAITED: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn note_enqueued(correlation: u64) {
    ENQUEUED.fetch_add(1, Relaxed);
    if correlation < FIRST_AWAITED.load(Relaxed) {
        FIRST_AWAITED.fetch_min(correlation, Relaxed);
    }
}

pub fn any_enqueued() -> bool {
    ENQUEUED.load(Relaxed) > 0
}

/// Work that was under way at a detach may be reported at any time, and must not pass for this attach's.
pub fn forget_enqueued() {
    FIRST_AWAITED.store(u64::MAX, Relaxed);
    ENQUEUED.store(reported() + DROPPED.load(Relaxed), Relaxed);
}

pub fn reported() -> u64 {
    REPORTED.load(Relaxed)
}

pub fn all_reported() -> bool {
    reported() + DROPPED.load(Relaxed) >= ENQUEUED.load(Relaxed)
}

pub unsafe extern "C" fn on_records(
    _context: u64,
    _buffer: u64,
    headers: *const *const RecordHeader,
    count: usize,
    _data: *const c_void,
    dropped_so_far: u64,
) {
    let _errno = KeepErrno::new();
    let Some(tracer) = tracer::get().filter(|_| flusher::has_begun()) else { return };
    // SAFETY: the SDK passes that many pointers, each null or to a header, which last through the callback.
    let headers = (0..count).filter_map(|index| unsafe { headers.add(index).read().as_ref() });
    let (mut work, kinds) = (0, link::kinds());
    modules::with_symbols(|symbols| {
        thread::write(count as u64, |writer| {
            writer.renew_stamp();
            for header in headers.filter(|header| header.category == TRACING_CATEGORY) {
                let is_it = |((kind, ..), wanted_by): &&((u32, _, _), _)| {
                    *kind == header.kind && kinds.has(*wanted_by)
                };
                if let Some(&(kind @ (.., shape), _)) = tracer.shapes.iter().find(is_it) {
                    // SAFETY: the payload is a record of its header's kind.
                    let correlation = unsafe {
                        activity::store(tracer, writer, symbols, kind, header.payload);
                        activity::correlation_of_work(shape, header.payload)
                    };
                    work += u64::from(correlation.is_some_and(|id| id >= FIRST_AWAITED.load(Relaxed)));
                }
            }
            if let dropped @ 1.. = dropped_so_far.saturating_sub(DROPPED.fetch_max(dropped_so_far, Relaxed)) {
                writer.insist(Head::amd(Kind::VendorLoss, 0), &[dropped]);
            }
        });
    });
    REPORTED.fetch_add(work, Relaxed);
}
