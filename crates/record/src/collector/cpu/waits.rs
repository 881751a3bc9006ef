//! Walks the stack of a blocked thread from outside. It stands still, so the thread is neither stopped nor signalled.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use wavetap_model::State;
use wavetap_stack::python::Python;
use wavetap_stack::{Frame, Loader, MAX_FRAMES, Memory, PAGE_BYTES, Registers, Walk, Walker};
use wavetap_wire::Header;

use super::Code;
use crate::collector::sink::Sink;
use crate::remote::Remote;

/// From a thread's `syscall` file, which has the call's number and arguments, and then two registers.
pub fn parse(text: &str) -> Option<(State, Registers)> {
    let mut fields = text.split_whitespace();
    let call: i64 = fields.next()?.parse().ok()?;
    let numbers: Option<Vec<_>> =
        fields.map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok()).collect();
    let [arguments @ .., rsp, rip] = &numbers?[..] else { return None };
    use libc::*;
    #[allow(non_upper_case_globals, reason = "these are libc's names")]
    let state = match call {
        SYS_futex | SYS_futex_waitv | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => State::Lock,
        SYS_nanosleep | SYS_clock_nanosleep | SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => {
            State::Sleep
        }
        SYS_select | SYS_pselect6 if arguments.first() == Some(&0) => State::Sleep,
        SYS_poll | SYS_ppoll if arguments.get(1) == Some(&0) => State::Sleep,
        // A sleep, a futex or a poll that a stop has interrupted. Its arguments are still there.
        SYS_restart_syscall => match arguments {
            [0..PAGE_BYTES, ..] | [_, 0 | 0x1_0000.., ..] => State::Sleep,
            [_, 0x80 | 0x89 | 0x189, ..] => State::Lock,
            _ => State::Io,
        },
        SYS_wait4 | SYS_waitid | SYS_vfork => State::Child,
        SYS_read | SYS_write | SYS_pread64 | SYS_pwrite64 | SYS_readv | SYS_writev | SYS_preadv
        | SYS_pwritev | SYS_openat | SYS_fsync | SYS_fdatasync | SYS_sendfile | SYS_splice | SYS_select
        | SYS_pselect6 | SYS_poll | SYS_ppoll | SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2
        | SYS_accept | SYS_accept4 | SYS_connect | SYS_sendto | SYS_recvfrom | SYS_sendmsg | SYS_recvmsg
        | SYS_io_getevents | SYS_io_uring_enter => State::Io,
        _ => State::Other,
    };
    // Outside a call, as in a page fault, the instruction has not run yet.
    Some((state, Registers::blocked(rip.wrapping_sub((call >= 0).into()), *rsp)))
}

/// One process's.
pub struct Outside {
    walker: Box<Walker>,
    frames: Box<[u64]>,
    /// What `Code` has been told since a library was last unloaded: modules' starts, and code objects' identities.
    unloads: u64,
    told: HashSet<u64>,
}

impl Outside {
    pub fn new() -> Outside {
        let (walker, frames) = (bytemuck::zeroed_box(), bytemuck::zeroed_slice_box(MAX_FRAMES));
        Outside { walker, frames, unloads: 0, told: HashSet::default() }
    }

    /// The thread has the first id here, and the second in its own process. Gives the frames, and whether they are all.
    pub fn walk(
        &mut self,
        [tid, own_tid]: [u32; 2],
        registers: Registers,
        header: &Header,
        code: &mut Code,
        sink: &mut Sink,
    ) -> (&[u64], bool) {
        let Outside { walker, frames, told, .. } = self;
        let unloads = header.unloads.load(Relaxed);
        if std::mem::replace(&mut self.unloads, unloads) != unloads || told.len() > MAX_FRAMES {
            walker.forget();
            told.clear();
        }
        let [list, program, patched] = header.loader.each_ref().map(|address| address.load(Relaxed));
        let (loader, memory) = (Loader { list, program, patched }, &mut Remote::new(tid));
        let python_frames = |memory: &mut Remote, python: &Python, out: &mut [u64]| {
            let state = python.state_of(memory, own_tid);
            python.frames(memory, state, out)
        };
        let Walk { frames: count, is_whole } = walker.walk(memory, &loader, registers, python_frames, frames);
        for word in &frames[..count] {
            let mut tell = || match Frame::unpack(*word) {
                Frame::Native(address) => {
                    let module =
                        walker.module(memory, &loader, address).filter(|module| told.insert(module.start))?;
                    let length = memory.text(module.path, &mut walker.scratch[..PAGE_BYTES as usize]);
                    code.add_module(
                        module,
                        &whole_path(tid, OsStr::from_bytes(&walker.scratch[..length]).as_ref())?,
                        sink,
                    );
                    Some(())
                }
                Frame::Python { code: address, .. } => {
                    let python = walker.python()?;
                    python.identity(memory, address).filter(|identity| told.insert(*identity))?;
                    let (description, bytes) = python.describe(memory, address, &mut walker.scratch)?;
                    code.add_python(description, bytes, sink)
                }
                Frame::Generated => None,
            };
            tell();
        }
        (&frames[..count], is_whole)
    }
}

fn whole_path(tid: u32, listed: &Path) -> Option<PathBuf> {
    let link = |name| std::fs::read_link(format!("/proc/{tid}/{name}")).ok();
    if listed.as_os_str().is_empty() { link("exe") } else { Some(link("cwd")?.join(listed)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_tells_what_is_waited_for() {
        let state = |text| parse(text).map(|(state, registers)| (state, registers.stack_pointer()));
        assert_eq!(state("202 0x1 0x2 0x0 0x0 0x0 0x0 0x7f00 0x4010\n"), Some((State::Lock, 0x7f00)));
        assert_eq!(state("270 0x0 0x0 0x0 0x0 0x1 0x0 0x7f00 0x4010\n"), Some((State::Sleep, 0x7f00)));
        assert_eq!(state("270 0x4 0x1 0x0 0x0 0x1 0x0 0x7f00 0x4010\n"), Some((State::Io, 0x7f00)));
        let restarted =
            ["219 0x0 0x0 0x7f00 0x4010", "219 0x7e00 0x189 0x7f00 0x4010", "219 0x7e00 0x2 0x7f00 0x4010"];
        assert_eq!(restarted.map(|text| state(text).unwrap().0), [State::Sleep, State::Lock, State::Io]);
        assert_eq!(
            [state("-1 0x7f00 0x4010"), state("running\n"), state("")],
            [Some((State::Other, 0x7f00)), None, None]
        );
    }
}
