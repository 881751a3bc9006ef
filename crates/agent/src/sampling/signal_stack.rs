//! A stack for the sampler's signal, since a thread's own may have no room for its frame. The program is not shown it.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use libc::{SS_DISABLE, stack_t};

use super::Sampler;
use crate::thread::{self, Thread};

const NONE: stack_t = stack_t { ss_sp: null_mut(), ss_flags: SS_DISABLE, ss_size: 0 };

/// # Safety
/// The contract of `sigaltstack`.
unsafe fn exchange(new: *const stack_t, old: *mut stack_t) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_sigaltstack, new, old) as c_int }
}

impl Sampler {
    /// Unless the program has set one.
    pub(super) fn set_signal_stack(&mut self, room: &mut [u8]) {
        let (mut old, ours) =
            (NONE, stack_t { ss_sp: room.as_mut_ptr().cast(), ss_flags: 0, ss_size: room.len() });
        self.signal_stack = ours.ss_sp;
        // SAFETY: the room stays mapped until `clear_signal_stack` has taken it away again.
        unsafe {
            if exchange(null(), &mut old) == 0 && old.ss_flags & SS_DISABLE != 0 {
                exchange(&ours, null_mut());
            }
        }
    }

    pub(super) fn clear_signal_stack(&mut self) -> bool {
        // SAFETY: the structure is valid.
        std::mem::take(&mut self.signal_stack).is_null() || unsafe { exchange(&NONE, null_mut()) } == 0
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int {
    // SAFETY: the contract of `sigaltstack`. The stacks are this thread's.
    unsafe {
        let outcome = exchange(new, old);
        if outcome == 0 && !thread::existing().is_null() {
            thread::with(0, |Thread { sampler, stacks, .. }| {
                let stacks = stacks.as_mut().filter(|_| !sampler.signal_stack.is_null())?;
                old.as_mut()
                    .filter(|old| old.ss_sp == sampler.signal_stack)
                    .into_iter()
                    .for_each(|old| *old = NONE);
                (!new.is_null()).then(|| sampler.set_signal_stack(&mut stacks.signal_stack))
            });
        }
        outcome
    }
}
