//! What sends a thread its signal after each period of CPU time. Neither kind holds a descriptor or survives `exec`.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::mm::{MapFlags, ProtFlags};
use wavetap_stack::PAGE_BYTES;
use wavetap_wire::{Session, perf};

use super::SIGNAL;
use crate::os::{own_pid, own_tid};

/// Each also takes a few of the process's 65,530 mappings.
const MAX_CLOCKS: usize = 2048;
/// Added to a timer's shifted id. Any other clock is the address of a page.
const TIMER: usize = 1;
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: u32 = 0;

static CLOCKS: [AtomicUsize; MAX_CLOCKS] = [const { AtomicUsize::new(0) }; MAX_CLOCKS];
/// A child has none of them, however it was forked.
static OWNER: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
pub struct Clock(&'static AtomicUsize);

impl Clock {
    /// For the calling thread. It may change `errno`.
    pub fn start(session: &Session) -> Option<Clock> {
        let period = session.sample_period_ns;
        let handle =
            (!session.avoids_perf).then(|| start_perf(period)).flatten().or_else(|| start_timer(period))?;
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

/// The mapping keeps the event alive once its descriptor is closed.
fn start_perf(period_ns: u64) -> Option<usize> {
    let event = perf::Event::cpu_time(period_ns).open(0).ok()?;
    let (descriptor, owner) = (event.as_raw_fd(), [F_OWNER_TID, own_tid()]);
    // SAFETY: the descriptor is ours, the owner is an `f_owner_ex`, and the mapping is fresh.
    unsafe {
        let is_set = libc::fcntl(descriptor, F_SETSIG, SIGNAL) == 0
            && libc::fcntl(descriptor, F_SETOWN_EX, owner.as_ptr()) == 0
            && libc::fcntl(descriptor, libc::F_SETFL, libc::O_ASYNC) == 0;
        let map = || {
            rustix::mm::mmap(null_mut(), PAGE_BYTES as usize, ProtFlags::READ, MapFlags::SHARED, &event, 0)
                .ok()
        };
        is_set.then(map)?.map(|page| page as usize)
    }
}

fn start_timer(period_ns: u64) -> Option<usize> {
    let period = libc::timespec {
        tv_sec: (period_ns / 1_000_000_000) as i64,
        tv_nsec: (period_ns % 1_000_000_000) as i64,
    };
    // SAFETY: the structures are plain data of the kernel's types.
    unsafe {
        let (mut target, mut id): (libc::sigevent, c_int) = (std::mem::zeroed(), 0);
        (target.sigev_notify, target.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
        target.sigev_notify_thread_id = own_tid() as c_int;
        (libc::syscall(
            libc::SYS_timer_create,
            libc::CLOCK_THREAD_CPUTIME_ID,
            &raw const target,
            &raw mut id,
        ) == 0)
            .then_some(())?;
        libc::syscall(libc::SYS_timer_settime, id, 0, [period; 2].as_ptr(), 0usize);
        Some((id as usize) << 1 | TIMER)
    }
}

fn delete(handle: usize) {
    // SAFETY: the handle was taken out of the list, so nobody else deletes it.
    unsafe {
        match handle {
            0 => {}
            _ if handle & TIMER != 0 => _ = libc::syscall(libc::SYS_timer_delete, handle >> 1),
            _ => _ = rustix::mm::munmap(handle as _, PAGE_BYTES as usize),
        }
    }
}
