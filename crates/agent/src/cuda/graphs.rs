//! Whether the program's CUDA graphs would survive CUPTI's finalisation.
//!
//! It leaves a graph sound if its last launch was traced, or if none was. Two things end the program with a
//! fault on the GPU, with CUPTI 13.0 and 13.5:
//!
//! - launching a graph traced, then untraced, and again after the finalisation;
//! - launching a traced graph on another thread during the finalisation.
//!
//! So tracing stays on until the one thread that uses graphs finalises CUPTI, inside a launch of its own.
//! Graphs are not told apart, and making or uploading one counts as a use.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::os::own_tid;

const NOBODY: u32 = 0;
const SEVERAL: u32 = u32::MAX;

/// The thread that has used graphs since CUPTI was started.
static USER: AtomicU32 = AtomicU32::new(NOBODY);
static WAS_SWITCHED_OFF: AtomicBool = AtomicBool::new(false);
/// A traced graph may have run untraced. Never cleared, since the graph may lie unused for any time.
static IS_STALE: AtomicBool = AtomicBool::new(false);

/// At a call's entry and at its exit, since tracing may end in between.
pub fn note_use() {
    let tid = own_tid();
    if USER.compare_exchange(NOBODY, tid, SeqCst, SeqCst).is_err_and(|user| user != tid) {
        USER.store(SEVERAL, SeqCst);
    }
    if WAS_SWITCHED_OFF.load(SeqCst) {
        assume_stale();
    }
}

/// Before any activity is disabled.
pub fn note_switch_off() {
    WAS_SWITCHED_OFF.store(true, SeqCst);
}

/// For when graphs run, or ran, unseen under a CUPTI that has traced.
pub fn assume_stale() {
    IS_STALE.store(true, SeqCst);
}

pub fn start_afresh() {
    USER.store(NOBODY, SeqCst);
    WAS_SWITCHED_OFF.store(false, SeqCst);
}

pub fn are_used() -> bool {
    USER.load(SeqCst) != NOBODY
}

pub fn may_be_stale() -> bool {
    IS_STALE.load(SeqCst)
}

/// Why CUPTI must not be finalised while the program runs on.
pub fn hazard() -> Option<&'static str> {
    if USER.load(SeqCst) == SEVERAL {
        Some("that can break CUDA graphs that several threads use")
    } else {
        may_be_stale().then_some("that can break CUDA graphs that were traced earlier")
    }
}
