//! Each thread takes a signal after each period of its CPU time, and walks its own stack.

mod clock;
mod signal;
mod threads;

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::time::{ClockId, clock_gettime};
use wavetap_wire::clock::boot_time_ns;
use wavetap_wire::record::Sample;
use wavetap_wire::{Header, SESSION_VARIABLE, Trouble};

use self::clock::Clock;
use self::signal::SIGNAL;
pub use self::signal::set_mask;
use crate::link;
use crate::os::{self, KeepErrno};
use crate::stacks::Stacks;
use crate::thread::{self, Thread};

/// After a sample, a thread runs at least this many times as long before its next. Deep stacks could starve it.
const REST_FACTOR: u64 = 4;

static TROUBLES: AtomicU32 = AtomicU32::new(0);

/// A thread's. All zeroes is its first state.
pub struct Sampler {
    start: threads::Start,
    clock: Option<Clock>,
    has_signal_stack: bool,
    /// Since the last sample, and the thread's CPU time at that.
    signals: AtomicU32,
    cpu_ns: u64,
    rests_until: u64,
}

pub fn is_on() -> bool {
    signal::is_ours()
}

pub fn report(trouble: Trouble) {
    if TROUBLES.load(Relaxed) & trouble as u32 == 0 {
        TROUBLES.fetch_or(trouble as u32, SeqCst);
        link::nearest_header().into_iter().for_each(copy_troubles);
    }
}

pub fn copy_troubles(header: &Header) {
    header.troubles.fetch_or(TROUBLES.load(SeqCst), Relaxed);
}

fn prepare() {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if !IS_PREPARED.swap(true, SeqCst) {
        let _errno = KeepErrno::new();
        signal::look_up_functions();
        // Asking for a session that is not there yet would start a collector.
        if os::variable(SESSION_VARIABLE)
            .and_then(|_| link::session())
            .is_some_and(|session| session.sample_period_ns > 0)
        {
            clock::take_ownership();
            signal::take(on_signal);
        }
    }
}

/// Runs once, as the library is loaded.
pub fn start() {
    prepare();
    if is_on() && signal::is_blocked() {
        report(Trouble::SignalClaimed);
    } else if is_on() {
        start_thread();
    }
}

pub fn resume_in_child() {
    clock::take_ownership();
    if !thread::existing().is_null() {
        thread::with(0, |thread| thread.sampler.clock = None);
        start_thread();
    }
}

fn start_thread() {
    let _errno = KeepErrno::new();
    let Some(session) = link::session().filter(|_| link::is_wanted()) else { return };
    let clock = thread::with(0, |Thread { sampler, stacks, .. }| {
        sampler.set_signal_stack(&mut Stacks::of(stacks)?.signal_stack);
        (sampler.cpu_ns, sampler.signals) = (cpu_time_ns(), AtomicU32::new(0));
        sampler.clock = Clock::start(session);
        sampler.clock
    });
    match clock.flatten() {
        // The program has claimed the signal meanwhile.
        Some(clock) if !is_on() => clock.stop(),
        Some(clock) if clock.is_timer() => report(Trouble::OnTimer),
        Some(_) => {}
        None => report(Trouble::NoClock),
    }
}

fn cpu_time_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Sampler {
    /// A thread's own stack may have no room for a signal's frame.
    fn set_signal_stack(&mut self, room: &mut [u8]) {
        let mut stack = libc::stack_t { ss_sp: null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: the room stays mapped until `stop` has taken it away again.
        unsafe {
            if libc::sigaltstack(null(), &mut stack) == 0 && stack.ss_flags & libc::SS_DISABLE != 0 {
                stack = libc::stack_t { ss_sp: room.as_mut_ptr().cast(), ss_flags: 0, ss_size: room.len() };
                self.has_signal_stack |= libc::sigaltstack(&stack, null_mut()) == 0;
            }
        }
    }

    /// As its thread ends. False if the thread is on its signal stack, which must then stay.
    pub fn stop(&mut self) -> bool {
        let _errno = KeepErrno::new();
        self.clock.take().into_iter().for_each(Clock::stop);
        let none = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: the structure is valid.
        !self.has_signal_stack || unsafe { libc::sigaltstack(&none, null_mut()) } == 0
    }
}

/// All signals are blocked in here, so nothing else uses the work stack.
extern "C" fn on_signal(_: c_int, cause: *mut libc::siginfo_t, context: *mut c_void) {
    let thread = thread::existing();
    // SAFETY: the state is this thread's. Code that was interrupted while it held it gives the counter no thought,
    // and has either set the pointer or not. `r12` keeps the old stack pointer across the call.
    unsafe {
        let is_from_clock = cause.as_ref().is_some_and(|cause| {
            cause.si_code == libc::SI_TIMER || (1..libc::SI_KERNEL).contains(&cause.si_code)
        });
        if !is_from_clock || thread.is_null() || (*thread).stacks.is_null() {
            return;
        }
        (*thread).sampler.signals.fetch_add(1, Relaxed);
        let top = (&raw mut (*(*thread).stacks).work_stack).add(1);
        asm!(
            "mov r12, rsp", "mov rsp, {top}", "call {sample}", "mov rsp, r12",
            top = in(reg) top, sample = sym sample, in("rdi") context, out("r12") _, clobber_abi("C"),
        );
    }
}

/// A sample that cannot be taken now leaves its time to the next.
extern "C" fn sample(context: u64) {
    let _errno = KeepErrno::new();
    thread::with(0, |Thread { sampler, stacks, writer, .. }| {
        let (began, session) = (boot_time_ns(), link::session()?);
        if !link::is_wanted() || began >= session.schedule.end() {
            return sampler.clock.take().map(Clock::stop);
        } else if began < sampler.rests_until {
            return None;
        }
        let (cpu_ns, signals) =
            (cpu_time_ns(), if sampler.clock?.is_timer() { 0 } else { sampler.signals.load(Relaxed) });
        let sample =
            Sample { kept: 0, cpu_ns: cpu_ns.saturating_sub(sampler.cpu_ns), signals: signals.into() };
        writer.is_impatient = true;
        let is_done = !session.schedule.is_open_within(began, began)
            || (writer.ready_in_handler()
                && Stacks::of(stacks).is_some_and(|stacks| stacks.store_sample(writer, context, sample)));
        writer.is_impatient = false;
        if is_done {
            (sampler.cpu_ns, sampler.signals) = (cpu_ns, AtomicU32::new(0));
        }
        // The clock on the wall would count the time that another thread had the core.
        let now = boot_time_ns();
        let cost = if (now - began) * REST_FACTOR > session.sample_period_ns / 2 {
            cpu_time_ns() - cpu_ns
        } else {
            0
        };
        sampler.rests_until = now + REST_FACTOR * cost;
        Some(())
    });
}
