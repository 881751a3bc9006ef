//! Leads a thread from an `int3` to its trampoline, and keeps SIGTRAP as the program wants it otherwise.
//!
//! The kernel ends a program that meets a trap with the signal blocked, so it is taken out of the program's masks.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use libc::{SIG_DFL, SIG_IGN, SIGTRAP, sigset_t};
use wavetap_wire::probes::Image;

use super::installed;
use crate::os::{KeepErrno, as_function};
use crate::sampling::{set_action, set_mask};

static IS_OURS: AtomicBool = AtomicBool::new(false);
static SHOWN_HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);
static SHOWN_FLAGS: AtomicI32 = AtomicI32::new(0);

pub fn is_ours() -> bool {
    IS_OURS.load(Relaxed)
}

pub fn take() -> Option<()> {
    if is_ours() {
        return Some(());
    }
    // SAFETY: actions and sets are plain data, and the handler has the type that its flags state.
    unsafe {
        let [mut ours, mut old] = std::mem::zeroed::<[libc::sigaction; 2]>();
        (ours.sa_sigaction, ours.sa_flags) =
            (on_trap as *const () as usize, libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_RESTART);
        (set_action(SIGTRAP, &ours, &mut old) == 0).then(|| show(Some(&old)))?;
        libc::sigaddset(&mut ours.sa_mask, SIGTRAP);
        set_mask(libc::SIG_UNBLOCK, &ours.sa_mask, null_mut());
    }
    IS_OURS.store(true, SeqCst);
    Some(())
}

/// Takes `new` for the program's action, and gives the one before.
pub fn show(new: Option<&libc::sigaction>) -> libc::sigaction {
    let (sa_sigaction, sa_flags) = (SHOWN_HANDLER.load(Relaxed), SHOWN_FLAGS.load(Relaxed));
    if let Some(new) = new {
        SHOWN_HANDLER.store(new.sa_sigaction, Relaxed);
        SHOWN_FLAGS.store(new.sa_flags, Relaxed);
    }
    // SAFETY: an action is plain data.
    libc::sigaction { sa_sigaction, sa_flags, ..unsafe { std::mem::zeroed() } }
}

/// What to block in place of `set`.
pub fn left_open(mut set: sigset_t) -> sigset_t {
    // SAFETY: a set is plain data.
    is_ours().then(|| unsafe { libc::sigdelset(&mut set, SIGTRAP) });
    set
}

fn trampoline_of(address: u64) -> Option<u64> {
    let mut all = installed::entries().map(|entry| entry.read());
    let patched = all.find(|patched| (patched.module[0]..patched.module[1]).contains(&address))?;
    let ([start, length], [code, _]) = (patched.image, patched.code);
    // SAFETY: an image stays mapped while its module does, and this thread is running in that.
    let traps = Image::parse(unsafe { std::slice::from_raw_parts(start as _, length as usize) })?.traps;
    let place = traps.binary_search_by_key(&(address - patched.bias), |trap| trap.address.into()).ok()?;
    Some(code + u64::from(traps.get(place)?.offset))
}

unsafe extern "C" fn on_trap(signal: c_int, cause: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the cause and the context. A handler that does not want them ignores them.
    unsafe {
        let is_fault = (*cause).si_code == libc::SI_KERNEL;
        let Some(next) =
            (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs.get_mut(libc::REG_RIP as usize)
        else {
            return;
        };
        if let Some(trampoline) = is_fault.then(|| trampoline_of(*next as u64 - 1)).flatten() {
            return *next = trampoline as i64;
        }
        match SHOWN_HANDLER.load(Relaxed) {
            SIG_IGN if !is_fault => {}
            SIG_DFL | SIG_IGN => {
                let _errno = KeepErrno::new();
                set_action(signal, &std::mem::zeroed(), null_mut());
                libc::raise(signal);
            }
            handler => {
                if SHOWN_FLAGS.load(Relaxed) & libc::SA_RESETHAND != 0 {
                    SHOWN_HANDLER.store(SIG_DFL, Relaxed);
                }
                type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                as_function::<Handler>(handler as _)
                    .into_iter()
                    .for_each(|handler| handler(signal, cause, context));
            }
        }
    }
}
