//! Stops one thread of another process, without its system call noticing.

use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{Refusal, inspection};
use crate::processes::StatusFile;

/// What the kernel leaves in `rax` for a call that it will restart: unless a handler forbids it, always, unless a
/// handler runs, and through `restart_syscall`.
pub const RESTARTS: [i64; 4] = [-512, -513, -514, -516];

/// A thread that stands still until this is dropped.
pub struct Stop {
    pub pid: u32,
    pub tid: u32,
    pub registers: user_regs_struct,
    /// The stop is the delivery of this signal, and not the one that we asked for.
    signal: i32,
    pub is_asked_for: bool,
}

impl Stop {
    /// `None` if the thread has ended.
    pub fn of(pid: u32, tid: u32) -> Result<Option<Stop>, Refusal> {
        let (thread, Some(status)) = (Pid::from_raw(tid as i32), StatusFile::of_thread(pid, tid)) else {
            return Ok(None);
        };
        inspection::check_thread(pid, &status)?;
        match ptrace::seize(thread, ptrace::Options::empty()) {
            Err(Errno::EPERM)
                if StatusFile::of_thread(pid, tid)
                    .is_some_and(|status| !status.text("VmSize").is_empty()) =>
            {
                return Err(inspection::explain_denial(pid));
            }
            Err(_) => return Ok(None),
            Ok(()) => _ = ptrace::interrupt(thread),
        }
        let mut outcome = 0;
        // SAFETY: it only stores the status. nix cannot tell of a stop for a real-time signal.
        if unsafe { libc::waitpid(tid as i32, &mut outcome, libc::__WALL) } < 0 || !libc::WIFSTOPPED(outcome)
        {
            return Ok(None);
        }
        let Ok(mut registers) = ptrace::getregs(thread) else { return Ok(None) };
        // Some calls, such as `epoll_wait`, fail after any stop. They still do if a handler of the program's is due.
        let call = registers.orig_rax as i64;
        if call >= 0 && call != libc::SYS_close && registers.rax as i64 == -i64::from(libc::EINTR) {
            registers.rax = RESTARTS[2] as u64;
            let _ = ptrace::setregs(thread, registers);
        }
        let (signal, is_event) = (libc::WSTOPSIG(outcome), outcome >> 16 != 0);
        Ok(Some(Stop {
            pid,
            tid,
            registers,
            signal: if is_event { 0 } else { signal },
            is_asked_for: is_event && signal == libc::SIGTRAP,
        }))
    }

    pub fn set_registers(&self, registers: user_regs_struct) -> nix::Result<()> {
        ptrace::setregs(Pid::from_raw(self.tid as i32), registers)
    }

    /// Some kernels let only ptrace write to code.
    pub fn write(&self, address: u64, words: &[u64]) -> nix::Result<()> {
        let thread = Pid::from_raw(self.tid as i32);
        (address..)
            .step_by(8)
            .zip(words)
            .try_for_each(|(at, word)| ptrace::write(thread, at as _, *word as _))
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        // SAFETY: it takes only numbers. If it fails the thread has been killed, and waits for us to take note.
        unsafe {
            if libc::ptrace(libc::PTRACE_DETACH, self.tid, 0usize, self.signal as usize) != 0 {
                libc::waitpid(self.tid as i32, std::ptr::null_mut(), libc::__WALL | libc::WNOHANG);
            }
        }
    }
}
