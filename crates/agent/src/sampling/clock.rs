//! What sends a thread its signal after each period of CPU time. Neither kind holds a descriptor or survives `exec`.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use wavetap_wire::Session;
use wavetap_wire::perf::{self, SIGNAL};

use crate::os::{own_pid, own_tid};

/// Each also takes a few of the process's 65,530 mappings.
const MAX_CLOCKS: usize = 2048;
/// Added to a timer's shifted id. Any other clock is the address of a page.
const TIMER: usize = 1;

static CLOCKS: [AtomicUsize; MAX_CLOCKS] = [const { AtomicUsize::new(0) }; MAX_CLOCKS];
/// A child has none of them, however it was forked.
static OWNER: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
pub struct Clock(&'static AtomicUsize);

impl Clock {
    /// For the calling thread. perf's keeps to `first_ns` until it is replaced. It may change `errno`.
    pub fn start(session: &Session, first_ns: u64) -> Option<Clock> {
        let timer =
            || start_timer(libc::CLOCK_THREAD_CPUTIME_ID, own_tid(), [session.sample_period_ns, first_ns]);
        let handle = (!session.avoids_perf).then(|| start_perf(first_ns)).flatten().or_else(timer)?;
        let place = CLOCKS.iter().find(|place| {
            place.load(Relaxed) == 0 && place.compare_exchange(0, handle, SeqCst, Relaxed).is_ok()
        });
        if place.is_none() {
            delete(handle);
        }
        place.map(Clock)
    }

    pub fn is_timer(self) -> bool {
        self.0.load(Relaxed) & TIMER != 0
    }

    pub fn stop(self) {
        if is_owner() {
            delete(self.0.swap(0, SeqCst));
        }
    }
}

/// For a new process.
pub fn take_ownership() {
    CLOCKS.iter().filter(|place| place.load(Relaxed) != 0).for_each(|place| place.store(0, Relaxed));
    OWNER.store(own_pid(), Relaxed);
}

pub fn is_owner() -> bool {
    OWNER.load(Relaxed) == own_pid()
}

pub fn stop_all() {
    CLOCKS.iter().for_each(|place| delete(place.swap(0, SeqCst)));
}

fn start_perf(period_ns: u64) -> Option<usize> {
    perf::Alarm::start(own_tid(), period_ns).ok().map(|alarm| ManuallyDrop::new(alarm).0 as usize)
}

/// On another thread of this process.
pub struct Timer(usize);

impl Timer {
    pub fn start(tid: u32, period_ns: u64) -> Option<Timer> {
        // This is how the kernel names a thread's CPU clock.
        start_timer((!tid << 3 | 6) as c_int, tid, [period_ns; 2]).map(Timer)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        delete(self.0);
    }
}

fn start_timer(clock: c_int, tid: u32, period_and_first_ns: [u64; 2]) -> Option<usize> {
    let times = period_and_first_ns.map(|time| libc::timespec {
        tv_sec: (time / 1_000_000_000) as i64,
        tv_nsec: (time % 1_000_000_000) as i64,
    });
    // SAFETY: the structures are plain data of the kernel's types.
    unsafe {
        let (mut target, mut id): (libc::sigevent, c_int) = (std::mem::zeroed(), 0);
        (target.sigev_notify, target.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
        target.sigev_notify_thread_id = tid as c_int;
        (libc::syscall(libc::SYS_timer_create, clock, &raw const target, &raw mut id) == 0).then_some(())?;
        libc::syscall(libc::SYS_timer_settime, id, 0, times.as_ptr(), 0usize);
        Some((id as usize) << 1 | TIMER)
    }
}

fn delete(handle: usize) {
    // SAFETY: the handle was taken out of the list, so nobody else deletes it.
    unsafe {
        match handle {
            0 => {}
            _ if handle & TIMER != 0 => _ = libc::syscall(libc::SYS_timer_delete, handle >> 1),
            _ => drop(perf::Alarm(handle as _)),
        }
    }
}
