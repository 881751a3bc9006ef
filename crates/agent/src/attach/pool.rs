//! The states of threads that first meet the agent while it is attached, perhaps in a signal handler.
//!
//! A handler cannot safely ask to be told of its thread's end. So the states are listed here, and the attached thread
//! takes back those whose thread is gone. The list only grows, to the most threads that were alive at once.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::{PATIENCE, STEP};
use crate::link;
use crate::os::{self, own_pid, own_tid};
use crate::stacks::Stacks;
use crate::thread::Thread;

#[repr(C)]
struct Entry {
    thread: Thread,
    /// The id of its thread, or zero.
    owner: AtomicU32,
    next: *mut Entry,
}

static FIRST: AtomicPtr<Entry> = AtomicPtr::new(null_mut());
/// The process whose threads the list names.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static IS_OPEN: AtomicBool = AtomicBool::new(false);
static WALKS: AtomicU32 = AtomicU32::new(0);

fn entries() -> impl Iterator<Item = *mut Entry> {
    let some = |entry: *mut Entry| Some(entry).filter(|entry| !entry.is_null());
    // SAFETY: entries are never unmapped, and `next` is set before one is listed.
    std::iter::successors(some(FIRST.load(Acquire)), move |entry| some(unsafe { (**entry).next }))
}

fn owner(entry: *mut Entry) -> &'static AtomicU32 {
    // SAFETY: as in `entries`.
    unsafe { &(*entry).owner }
}

pub fn open() {
    // In a child, the thread that forked has a state under its parent's id.
    if PROCESS.swap(own_pid(), Relaxed) != own_pid() {
        FIRST.store(null_mut(), Release);
        WALKS.store(0, SeqCst);
    }
    reclaim();
    IS_OPEN.store(true, SeqCst);
}

/// A state for the calling thread, or null if there is no memory. `None` while the agent is not attached.
pub fn lend() -> Option<*mut Thread> {
    let tid = IS_OPEN.load(SeqCst).then(own_tid)?;
    let free = entries().find(|entry| owner(*entry).compare_exchange(0, tid, Acquire, Relaxed).is_ok());
    let entry = free.unwrap_or_else(|| {
        let entry = os::map_zeroes::<Entry>();
        if !entry.is_null() {
            owner(entry).store(tid, Relaxed);
            // SAFETY: nobody else has it until this succeeds.
            let _ = FIRST.fetch_update(Release, Acquire, |first| unsafe {
                (*entry).next = first;
                Some(entry)
            });
        }
        entry
    });
    Some(entry.cast())
}

pub fn reclaim() {
    let pid = own_pid();
    let has_ended = |tid: u32| {
        tid != 0
            // SAFETY: signal zero is not sent.
            && unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) } != 0
            && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    };
    for entry in entries().filter(|entry| has_ended(owner(*entry).load(Relaxed))) {
        // SAFETY: its thread is gone, and zeroes are its first state.
        unsafe {
            (*entry).thread.probing.finish();
            (*entry).thread.writer.finish();
            Stacks::release((*entry).thread.stacks);
            (&raw mut (*entry).thread).write_bytes(0, 1);
        }
        owner(entry).store(0, Release);
    }
}

/// Once the link has ended. Gives back the memory for walking stacks, which is nearly all.
pub fn close() {
    (0..PATIENCE).take_while(|_| WALKS.load(SeqCst) != 0).for_each(|_| link::nap(STEP));
    IS_OPEN.store(false, SeqCst);
    for entry in entries().filter(|_| WALKS.load(SeqCst) == 0) {
        // SAFETY: the field is only used under a `Walk`, and none begins without a link.
        unsafe { Stacks::release((&raw mut (*entry).thread.stacks).replace(null_mut())) };
    }
}

pub fn abandon() {
    IS_OPEN.store(false, SeqCst);
}

/// Keeps the calling thread's `Stacks` from being given back.
pub struct Walk(bool);

impl Walk {
    /// `None` if an attached agent has no link.
    #[inline]
    pub fn begin() -> Option<Walk> {
        if !link::is_attached() {
            return Some(Walk(false));
        }
        WALKS.fetch_add(1, SeqCst);
        Some(Walk(true)).filter(|_| link::is_connected() && IS_OPEN.load(SeqCst))
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        self.0.then(|| WALKS.fetch_sub(1, SeqCst));
    }
}
