//! Keeps the sampler's signal out of the program's sight, and gives it up once the program wants it.
//!
//! Each wrapper has the contract of the function that it hides.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use libc::{SIG_DFL, SIG_IGN, sighandler_t, sigset_t};
use wavetap_wire::Trouble;
use wavetap_wire::perf::SIGNAL;

use super::clock;
use crate::lifecycle::unsupported;
use crate::os::{Hidden, KeepErrno};
use crate::probes::traps;

/// A mask with these too is meant to hold everything, and not ours in particular.
const SWEEP: [c_int; 3] = [libc::SIGSTKFLT, libc::SIGXFSZ, libc::SIGPWR];

type SetAction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
type SetMask = unsafe extern "C" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;
type SetHandler = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;

static SIGACTION: Hidden = Hidden::new(c"sigaction");
static THREAD_MASK: Hidden = Hidden::new(c"pthread_sigmask");
static PROCESS_MASK: Hidden = Hidden::new(c"sigprocmask");
static BSD_SIGNAL: Hidden = Hidden::new(c"signal");
static SYSV_SIGNAL: Hidden = Hidden::new(c"__sysv_signal");

static IS_OURS: AtomicBool = AtomicBool::new(false);
/// `SIG_DFL` or `SIG_IGN`, which mean the same.
static SHOWN_HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);

/// `dlsym` is not safe in a signal handler or after a fork.
pub fn look_up_functions() {
    [&SIGACTION, &THREAD_MASK, &PROCESS_MASK, &BSD_SIGNAL, &SYSV_SIGNAL]
        .into_iter()
        .for_each(|function| _ = function.address());
}

pub fn is_ours() -> bool {
    IS_OURS.load(SeqCst)
}

pub fn take(handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)) {
    // SAFETY: an action is plain data, and the handler has the type that its flags state.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        if set_action(SIGNAL, null(), &mut action) != 0 || ![SIG_DFL, SIG_IGN].contains(&action.sa_sigaction)
        {
            return super::report(Trouble::SignalClaimed);
        }
        SHOWN_HANDLER.store(action.sa_sigaction, Relaxed);
        (action.sa_sigaction, action.sa_flags) =
            (handler as usize, libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK);
        libc::sigfillset(&mut action.sa_mask);
        // The handler calls two of Python's functions, which may have traps.
        libc::sigdelset(&mut action.sa_mask, libc::SIGTRAP);
        IS_OURS.store(set_action(SIGNAL, &action, null_mut()) == 0, SeqCst);
    }
}

/// An agent that came late hides no function, so it can only look.
pub fn notice_claim(ours: sighandler_t) {
    if is_ours() && handler() != Some(ours) {
        IS_OURS.store(false, SeqCst);
        super::report(Trouble::SignalClaimed);
    }
}

/// That also discards a signal that is pending, which the wrappers must hide until then.
pub fn give_back(ours: sighandler_t) {
    if is_ours() && handler() == Some(ours) {
        // SAFETY: an action is plain data.
        unsafe { set_action(SIGNAL, &shown_action(), null_mut()) };
    }
    IS_OURS.store(false, SeqCst);
}

fn handler() -> Option<sighandler_t> {
    let mut action = shown_action();
    // SAFETY: an action is plain data.
    (unsafe { set_action(SIGNAL, null(), &mut action) } == 0).then_some(action.sa_sigaction)
}

/// A `vfork` child shares our memory, but has its own handlers and no clock.
pub fn give_up(trouble: Trouble) {
    if clock::is_owner() && IS_OURS.swap(false, SeqCst) {
        let _errno = KeepErrno::new();
        clock::stop_all();
        super::report(trouble);
        // SAFETY: an action is plain data.
        unsafe { set_action(SIGNAL, &shown_action(), null_mut()) };
    }
}

fn shown_action() -> libc::sigaction {
    // SAFETY: an action is plain data.
    libc::sigaction { sa_sigaction: SHOWN_HANDLER.load(Relaxed), ..unsafe { std::mem::zeroed() } }
}

/// Whether the program may be told that its handler is set, while ours stays.
fn keeps_signal(signal: c_int, handler: Option<sighandler_t>) -> bool {
    match handler {
        _ if signal != SIGNAL || !is_ours() => return false,
        None => {}
        Some(handler @ (SIG_DFL | SIG_IGN)) if clock::is_owner() => SHOWN_HANDLER.store(handler, Relaxed),
        Some(_) => {
            give_up(Trouble::SignalClaimed);
            return false;
        }
    }
    true
}

/// The C library's own `sigaction`, with its contract.
pub unsafe fn set_action(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: the type and contract of `sigaction`.
    unsafe { SIGACTION.get::<SetAction>().map_or_else(unsupported, |set| set(signal, new, old)) }
}

/// The C library's own `pthread_sigmask`, with its contract.
pub unsafe fn set_mask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: that function's type.
    unsafe { THREAD_MASK.get::<SetMask>().map_or(libc::ENOSYS, |set| set(how, new, old)) }
}

pub fn is_blocked() -> bool {
    // SAFETY: a mask is plain data.
    unsafe {
        let mut mask = std::mem::zeroed();
        set_mask(libc::SIG_BLOCK, null(), &mut mask) == 0 && holds(&mask, SIGNAL)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    let mut shown = shown_action();
    // SAFETY: each pointer is null or valid.
    unsafe {
        if signal == libc::SIGTRAP && traps::is_ours() {
            shown = traps::show(new.as_ref());
        } else if !keeps_signal(signal, new.as_ref().map(|new| new.sa_sigaction)) {
            let new =
                new.as_ref().map(|new| libc::sigaction { sa_mask: traps::left_open(new.sa_mask), ..*new });
            return set_action(signal, new.as_ref().map_or(null(), std::ptr::from_ref), old);
        }
        old.as_mut().into_iter().for_each(|old| *old = shown);
    }
    0
}

fn set_handler(function: &Hidden, signal: c_int, handler: sighandler_t) -> sighandler_t {
    let shown = SHOWN_HANDLER.load(Relaxed);
    if signal == libc::SIGTRAP && traps::is_ours() {
        return traps::show(Some(&libc::sigaction { sa_sigaction: handler, ..shown_action() })).sa_sigaction;
    } else if keeps_signal(signal, Some(handler)) {
        return shown;
    }
    // SAFETY: both callers' functions have this type, and the arguments are the program's own.
    unsafe { function.get::<SetHandler>().map_or(libc::SIG_ERR, |set| set(signal, handler)) }
}

#[unsafe(no_mangle)]
extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    set_handler(&BSD_SIGNAL, signal, handler)
}

/// What `signal` is in strict C.
#[unsafe(no_mangle)]
extern "C" fn __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    set_handler(&SYSV_SIGNAL, signal, handler)
}

fn holds(set: &sigset_t, signal: c_int) -> bool {
    // SAFETY: a set is plain data.
    unsafe { libc::sigismember(set, signal) == 1 }
}

fn is_sweep(set: &sigset_t) -> bool {
    SWEEP.iter().all(|signal| holds(set, *signal))
}

/// What to block or wait for in place of `set`, which is null or valid. One that singles ours out claims it.
pub unsafe fn without_ours(set: *const sigset_t) -> Option<sigset_t> {
    // SAFETY: the caller's promise.
    let mut set = *unsafe { set.as_ref() }.filter(|set| is_ours() && holds(set, SIGNAL))?;
    if !is_sweep(&set) {
        give_up(Trouble::SignalClaimed);
        return None;
    }
    // SAFETY: a set is plain data.
    unsafe { libc::sigdelset(&mut set, SIGNAL) };
    Some(set)
}

/// What to wait under in place of `mask`, which is null or valid, so that a signal of ours stays pending.
pub unsafe fn with_ours_still_blocked(mask: *const sigset_t) -> Option<sigset_t> {
    // SAFETY: the caller's promise.
    let mut mask =
        *unsafe { mask.as_ref() }.filter(|mask| is_ours() && !holds(mask, SIGNAL) && is_blocked())?;
    // SAFETY: a set is plain data.
    unsafe { libc::sigaddset(&mut mask, SIGNAL) };
    Some(mask)
}

/// Many libraries block all signals in their threads. Ours would never be sampled there, and `sigwait` would take it.
pub unsafe fn mask_all_but_ours(
    function: Option<SetMask>,
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    // SAFETY: each pointer is null or valid.
    unsafe {
        let Some(set) = function else { return unsupported() };
        let changed = if how == libc::SIG_UNBLOCK { None } else { without_ours(new) };
        let changed =
            changed.or_else(|| new.as_ref().copied().filter(|_| traps::is_ours())).map(traps::left_open);
        let outcome = set(how, changed.as_ref().map_or(new, std::ptr::from_ref), old);
        if let Some(old) = old.as_mut().filter(|old| outcome == 0 && is_ours() && is_sweep(old)) {
            libc::sigaddset(old, SIGNAL);
        }
        if let Some(old) = old.as_mut().filter(|old| outcome == 0 && traps::is_ours() && is_sweep(old)) {
            libc::sigaddset(old, libc::SIGTRAP);
        }
        outcome
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the contract of `pthread_sigmask`.
    unsafe { mask_all_but_ours(THREAD_MASK.get(), how, new, old) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the contract of `sigprocmask`.
    unsafe { mask_all_but_ours(PROCESS_MASK.get(), how, new, old) }
}
