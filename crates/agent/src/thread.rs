//! Each thread's state, made at its first event and given back as it ends.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use rustix::mm::{MapFlags, ProtFlags};

use crate::link;
use crate::os::KeepErrno;
use crate::writer::Writer;

/// The ranges open in one lane.
#[derive(Clone, Copy)]
pub struct Nesting {
    pub depth: u32,
    /// A bit for each of the first 64 depths whose push was not stored.
    pub unstored: u64,
}

/// The outermost GPU call that is under way.
pub struct OpenCall {
    /// Zero if there is none.
    pub correlation: u64,
    pub trivial: bool,
}

/// Where the work that a thread hands to an AMD GPU belongs.
pub struct Destination {
    pub stream: u32,
    /// Zero outside the launch of a graph.
    pub graph: u32,
    pub next_node: u32,
    /// Inside a stored call, work takes the time of that call.
    pub open_calls: u32,
}

/// Mapped rather than thread-local, since thread-local bytes come out of every thread's stack.
/// All zeroes is its first state.
#[repr(C)]
pub struct Thread {
    pub open_call: OpenCall,
    pub destination: Destination,
    pub lanes: [Nesting; 256],
    pub writer: Writer,
}

struct Slot {
    thread: Cell<*mut Thread>,
    in_use: Cell<bool>,
}

thread_local! {
    static SLOT: Slot = const { Slot { thread: Cell::new(null_mut()), in_use: Cell::new(false) } };
}

/// Runs `job` on this thread's state. If that is in use, as under a signal handler, `events` count as lost.
#[inline(always)]
pub fn with<R>(events: u64, job: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    // SAFETY: the slot has no destructor, so it is valid until the thread is gone.
    let slot = unsafe { &*SLOT.with(std::ptr::from_ref) };
    if slot.in_use.replace(true) {
        count_interrupted(events);
        return None;
    }
    compiler_fence(SeqCst);
    if slot.thread.get().is_null() {
        slot.thread.set(create());
    }
    // SAFETY: only this thread has the pointer, and `in_use` keeps its signal handlers out.
    let result = unsafe { slot.thread.get().as_mut() }.map(job);
    compiler_fence(SeqCst);
    slot.in_use.set(false);
    result
}

/// As `with`, for a job that is skipped when nothing is being recorded.
#[inline(always)]
pub fn write(events: u64, job: impl FnOnce(&mut Writer)) {
    with(events, |thread| {
        if thread.writer.ready() {
            job(&mut thread.writer);
        }
    });
}

#[cold]
fn count_interrupted(events: u64) {
    if let Some(segment) = link::own_segment() {
        segment.header.interrupted.fetch_add(events, Relaxed);
    }
}

/// Made at load time, so that no fork can catch it half made.
pub fn exit_key() -> Option<libc::pthread_key_t> {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `destroy` stays loaded, and is only given pointers from `create`.
        (unsafe { libc::pthread_key_create(&mut key, Some(destroy)) } == 0).then_some(key)
    })
}

#[cold]
fn create() -> *mut Thread {
    let _errno = KeepErrno::new();
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a fresh mapping, whose zeroes are a valid `Thread`.
    unsafe {
        let Ok(memory) =
            rustix::mm::mmap_anonymous(null_mut(), size_of::<Thread>(), access, MapFlags::PRIVATE)
        else {
            return null_mut();
        };
        if let Some(key) = exit_key() {
            libc::pthread_setspecific(key, memory);
        }
        memory.cast()
    }
}

unsafe extern "C" fn destroy(memory: *mut c_void) {
    let finished = with(0, |thread| thread.writer.finish()).is_some();
    if finished {
        SLOT.with(|slot| slot.thread.set(null_mut()));
        compiler_fence(SeqCst);
        // SAFETY: `create` mapped it, and the only other pointer to it has just been cleared.
        let _ = unsafe { rustix::mm::munmap(memory, size_of::<Thread>()) };
    }
}
