//! Each thread's state, made at its first event and given back as it ends.

use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use crate::attach::pool;
use crate::link;
use crate::os::{self, KeepErrno};
use crate::probes::Probing;
use crate::sampling::Sampler;
use crate::stacks::Stacks;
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
    /// The link that it holds for, since a call is never seen to end after a detach.
    pub connection: usize,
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
    pub sampler: Sampler,
    /// Null until a stack is first walked.
    pub stacks: *mut Stacks,
    pub probing: Probing,
    pub lanes: [Nesting; 256],
    pub writer: Writer,
}

/// All zeroes is its first state.
#[repr(C)]
pub struct Slot {
    thread: Cell<*mut Thread>,
    /// Zero, one of the two values below, or the stack pointer of a probe.
    holder: Cell<u64>,
}

const AGENT: u64 = 1;
const MUTED: u64 = 2;

impl Slot {
    /// For code in assembly.
    pub const THREAD: usize = std::mem::offset_of!(Slot, thread);
    pub const HOLDER: usize = std::mem::offset_of!(Slot, holder);
}

/// Who is using the thread's state.
pub enum Holder {
    Nobody,
    Agent,
    /// The agent is calling the program's code, whose probes are not to count that.
    Muted,
    /// With its stack pointer.
    Probe(u64),
}

// A library's `thread_local!` goes through `__tls_get_addr`, which may allocate, even in a signal handler.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl wavetap_slot",
    ".hidden wavetap_slot",
    "wavetap_slot: .zero {size}",
    ".popsection",
    size = const size_of::<Slot>(),
);

/// Not to be handed to another thread.
#[inline(always)]
fn slot() -> &'static Slot {
    // SAFETY: this is the ABI's way to the slot, which is valid until the thread is gone.
    unsafe {
        let slot: *const Slot;
        asm!(
            "mov {0}, fs:0",
            "add {0}, [rip + wavetap_slot@gottpoff]",
            out(reg) slot,
            options(nostack, pure, readonly)
        );
        &*slot
    }
}

/// This thread's state, or null. `with` may be using it.
pub fn existing() -> *mut Thread {
    slot().thread.get()
}

/// Runs `job` on this thread's state. If that is in use, as under a signal handler, `events` count as lost.
#[inline(always)]
pub fn with<R>(events: u64, job: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    if slot().holder.get() != 0 {
        count_interrupted(events);
        return None;
    }
    // SAFETY: nobody holds it.
    unsafe { seize(job) }
}

pub fn holder() -> Holder {
    match slot().holder.get() {
        0 => Holder::Nobody,
        AGENT => Holder::Agent,
        MUTED => Holder::Muted,
        stack => Holder::Probe(stack),
    }
}

pub fn muted<R>(job: impl FnOnce() -> R) -> R {
    let before = slot().holder.replace(MUTED);
    compiler_fence(SeqCst);
    let result = job();
    compiler_fence(SeqCst);
    slot().holder.set(before);
    result
}

/// As `with`, whoever holds the state.
///
/// # Safety
/// Nobody who holds it may go on.
#[inline(always)]
pub unsafe fn seize<R>(job: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    let slot = slot();
    slot.holder.set(AGENT);
    compiler_fence(SeqCst);
    if slot.thread.get().is_null() {
        begin();
    }
    // SAFETY: only this thread has the pointer, and `holder` keeps its signal handlers out.
    let result = unsafe { slot.thread.get().as_mut() }.map(job);
    compiler_fence(SeqCst);
    slot.holder.set(0);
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
fn begin() {
    // SAFETY: it is new.
    pool::lend().map_or_else(|| unsafe { adopt(allocate()) }, |thread| slot().thread.set(thread));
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
        // SAFETY: `destroy` stays loaded, and is only given pointers from `allocate`.
        (unsafe { libc::pthread_key_create(&mut key, Some(destroy)) } == 0).then_some(key)
    })
}

/// Null if there is no memory.
#[cold]
pub fn allocate() -> *mut Thread {
    os::map_zeroes()
}

/// # Safety
/// `thread` must be from `allocate`, and not be used again.
pub unsafe fn release(thread: *mut Thread) {
    // SAFETY: the caller's promise.
    let _ = unsafe { rustix::mm::munmap(thread.cast(), size_of::<Thread>()) };
}

/// Makes it this thread's state.
///
/// # Safety
/// It is what `allocate` gave, and no other thread has it.
#[cold]
pub unsafe fn adopt(thread: *mut Thread) {
    let _errno = KeepErrno::new();
    if let Some(key) = exit_key() {
        // SAFETY: the key is valid.
        unsafe { libc::pthread_setspecific(key, thread.cast()) };
    }
    slot().thread.set(thread);
}

unsafe extern "C" fn destroy(memory: *mut c_void) {
    let finish = |thread: &mut Thread| {
        if thread.sampler.stop(&mut thread.writer) {
            // SAFETY: no signal will use them, and they are only reached from here.
            unsafe { Stacks::release(std::mem::take(&mut thread.stacks)) };
        }
        slot().thread.set(null_mut());
        compiler_fence(SeqCst);
        thread.probing.finish();
        thread.writer.finish();
    };
    // SAFETY: a thread that is cancelled in a probe never lets go, and never goes on.
    if matches!(holder(), Holder::Nobody | Holder::Probe(_)) && unsafe { seize(finish) }.is_some() {
        // SAFETY: the only other pointer to it has just been cleared.
        unsafe { release(memory.cast()) };
    }
}
