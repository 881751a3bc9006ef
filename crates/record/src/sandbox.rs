//! A filter of system calls may refuse `perf_event_open`, or end whoever asks.

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use wavetap_wire::perf;

use crate::processes::StatusFile;

/// Has a child try it, if there is a filter. The program inherits the same.
pub fn perf_is_fatal() -> bool {
    if StatusFile::of(std::process::id()).is_some_and(|status| status.number("Seccomp") == Some(0)) {
        return false;
    }
    // SAFETY: the child makes only system calls.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => {
            let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
            let _ = perf::Event::cpu_time(0).open(0);
            // SAFETY: it has nothing to clean up.
            unsafe { libc::_exit(0) }
        }
        Ok(ForkResult::Parent { child }) => !matches!(waitpid(child, None), Ok(WaitStatus::Exited(..))),
        Err(_) => true,
    }
}
