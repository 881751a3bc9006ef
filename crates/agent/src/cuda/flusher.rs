//! The one thread that flushes CUPTI and switches it.
//!
//! The program's threads only ask, and wait for a limited time. So they may ask from a signal handler or
//! with a vendor's lock held, and a stuck CUPTI cannot hang their exit.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use rustix::thread::futex;
use wavetap_wire::clock::boot_time_ns;

use super::buffers;
use super::tracer::Tracer;
use crate::os::{own_pid, own_tid};
use crate::{link, thread};

const PERIOD: Duration = Duration::from_millis(100);
/// Switching on takes time, so it happens this long before the window opens.
const LEAD_NS: u64 = 300_000_000;
/// How long a drain waits for work that is still on the GPU.
const GPU_WAIT_NS: u64 = 500_000_000;
/// How long the program waits for a flusher that shows no progress.
const STALL_LIMIT_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Then {
    Continue = 0,
    /// CUPTI is about to be torn down, and must not be called again.
    Exit = 1,
    Leave = 2,
}

/// The process in which the flusher runs, or zero. A forked child has no such thread.
static RUNNING_IN: AtomicU32 = AtomicU32::new(0);
static FLUSHER_TID: AtomicU32 = AtomicU32::new(0);
static ASKED: AtomicU32 = AtomicU32::new(0);
static ANSWERED: AtomicU32 = AtomicU32::new(0);
static THEN: AtomicU32 = AtomicU32::new(Then::Continue as u32);

pub fn start(tracer: &'static Tracer) -> Result<(), String> {
    extern "C" fn at_exit() {
        ask(Then::Exit);
    }

    follow_window(tracer);
    thread::write(0, |writer| buffers::store_clock_pair(tracer, writer));
    // SAFETY: the masks are filled before use, and the handler stays loaded. The new thread inherits the
    // full mask, so it never takes one of the program's signals.
    unsafe {
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = std::thread::Builder::new().name("wavetap-flush".into()).spawn(move || run(tracer));
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned.map_err(|error| format!("GPU work may be missing: no thread could be started ({error})."))?;
        libc::atexit(at_exit);
    }
    RUNNING_IN.store(own_pid(), Release);
    Ok(())
}

/// Gets CUPTI's records into shared memory before the process ends or is replaced.
pub fn drain() {
    ask(Then::Continue);
}

/// Drains, then gives CUPTI up. False if we did not hold it.
pub fn leave() -> bool {
    ask(Then::Leave)
}

fn running() -> bool {
    let pid = RUNNING_IN.load(Acquire);
    pid != 0 && pid == own_pid()
}

fn ask(then: Then) -> bool {
    if !running() {
        return false;
    }
    THEN.fetch_max(then as u32, SeqCst);
    let ticket = ASKED.fetch_add(1, SeqCst) + 1;
    let _ = futex::wake(&ASKED, futex::Flags::PRIVATE, 1);

    let (mut returned, mut since) = (buffers::returned(), boot_time_ns());
    let give_up = since + 10 * STALL_LIMIT_NS;
    // Leaving waits for the GPU, and the next client must not begin in the middle of it.
    let patience = if then == Then::Leave { 10 * STALL_LIMIT_NS } else { STALL_LIMIT_NS };
    while running() && ANSWERED.load(Acquire) < ticket && boot_time_ns() < give_up.min(since + patience) {
        link::nap(Duration::from_micros(200));
        if buffers::returned() != returned {
            (returned, since) = (buffers::returned(), boot_time_ns());
        }
    }
    true
}

pub fn is_this_thread() -> bool {
    FLUSHER_TID.load(Relaxed) == own_tid()
}

fn run(tracer: &'static Tracer) {
    FLUSHER_TID.store(own_tid(), Relaxed);
    let mut stopped = false;
    loop {
        // Once tracing has stopped, the thread stays only to hand CUPTI over if asked.
        let period = PERIOD.try_into().ok().filter(|_| !stopped);
        let _ = futex::wait(&ASKED, futex::Flags::PRIVATE, ANSWERED.load(Relaxed), period.as_ref());
        let (asked, then) = (ASKED.load(SeqCst), THEN.load(SeqCst));
        let (last, leaving) = (then != Then::Continue as u32, then == Then::Leave as u32);
        let over = boot_time_ns() >= tracer.session.window_end || link::segment().is_none();

        if !stopped && (asked != ANSWERED.load(Relaxed) || over || last) {
            flush_all(tracer);
        } else if !stopped {
            follow_window(tracer);
            thread::write(0, |writer| buffers::store_clock_pair(tracer, writer));
            buffers::flush(tracer);
        }
        if !stopped && (leaving || (over && !last)) {
            tracer.stop();
            stopped = true;
        }
        if leaving {
            tracer.release();
        }
        ANSWERED.store(asked, Release);
        if last {
            RUNNING_IN.store(0, Release);
            return;
        }
    }
}

fn follow_window(tracer: &Tracer) {
    tracer.set_tracing(boot_time_ns() + LEAD_NS >= tracer.session.window_start);
}

/// No flush waits for the GPU, and a forced one gives unfinished work no times, so wait a little first.
fn flush_all(tracer: &Tracer) {
    let deadline = boot_time_ns() + GPU_WAIT_NS;
    buffers::flush(tracer);
    while !buffers::all_returned() && boot_time_ns() < deadline {
        link::nap(Duration::from_millis(1));
        buffers::flush(tracer);
    }
    buffers::flush_forced(tracer);
}
