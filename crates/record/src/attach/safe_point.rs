//! Whether a stopped thread can start a thread. It cannot while it is inside `malloc` or the loader, which hold
//! locks that `pthread_create` takes, or under a signal handler that may have interrupted them.

use std::ops::Range;

use libc::user_regs_struct;
use wavetap_stack::{Frame, MAX_FRAMES, Memory, Module, Registers, Walk, Walker};

use super::image::Image;
use crate::remote::Remote;

/// No allocator makes these.
#[rustfmt::skip]
const PLAIN_CALLS: [i64; 19] = {
    use libc::*;
    [
        SYS_write, SYS_writev, SYS_readv, SYS_pread64, SYS_pwrite64, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg,
        SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_wait, SYS_epoll_pwait, SYS_ioctl, SYS_sched_yield,
        SYS_fsync, SYS_sendfile,
    ]
};
/// `malloc` reads a few of the kernel's settings, in pieces no larger.
const LONGEST_SETTING: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Code {
    Program,
    C,
    Allocator,
    Loader,
}

#[derive(Clone, Copy, PartialEq)]
enum Doing {
    /// Blocked, but not for a lock.
    Waiting,
    /// Known not to be in the C library's `malloc`, though in that library.
    PlainCall,
    Other,
}

pub struct Judge {
    walker: Box<Walker>,
    frames: Box<[u64]>,
    kinds: Vec<(Module, Code)>,
    /// Where a wait for a lock is the program's own.
    open_locks: Vec<Range<u64>>,
}

impl Judge {
    pub fn new(image: &mut Image) -> Judge {
        let mut kinds = Vec::new();
        for (name, code) in [
            ("_dl_allocate_tls", Code::Loader),
            ("gnu_get_libc_version", Code::C),
            ("__pthread_unwind_next", Code::C),
            ("malloc", Code::Allocator),
        ] {
            kinds.extend(image.exports(name).map(|(module, _)| (module, code)));
        }
        let mut open_locks = Vec::new();
        for name in ["pthread_mutex_lock", "syscall"] {
            open_locks.extend(image.exports(name).map(|(_, function)| function));
        }
        Judge {
            walker: bytemuck::zeroed_box(),
            frames: bytemuck::zeroed_slice_box(MAX_FRAMES),
            kinds,
            open_locks,
        }
    }

    /// `is_blocked` means that the stop has interrupted a system call.
    pub fn is_safe(&mut self, image: &Image, registers: &user_regs_struct, is_blocked: bool) -> bool {
        let &user_regs_struct { rip, rsp, rbp, rbx, orig_rax, rsi, rdx, .. } = registers;
        let (call, memory) = (orig_rax as i64, &mut Remote::new(image.pid));
        let start = Registers::at_call(rip - u64::from(call >= 0), rsp, rbp, rbx);
        let no_python = |_: &mut Remote, _: &_, _: &mut [u64]| Walk { frames: 0, is_whole: true };
        let Walk { frames: count, is_whole } =
            self.walker.walk(memory, &image.loader, start, no_python, &mut self.frames);
        let addresses = self.frames[..count]
            .iter()
            .map(|word| if let Frame::Native(address) = Frame::unpack(*word) { address } else { 0 });
        let code = |address| {
            self.kinds
                .iter()
                .find(|(module, _)| module.holds(address))
                .map_or(Code::Program, |(_, code)| *code)
        };
        let frames = Vec::from_iter(addresses.clone().map(code));

        // glibc's locks wait on the value 2, with the plain operation. Its conditions and joins do not.
        let is_lock = call == libc::SYS_futex
            && (frames.first() != Some(&Code::C) || (rsi & 0x7f == 0 && rdx as u32 == 2));
        let is_open_lock = || {
            addresses
                .clone()
                .take(2)
                .any(|address| self.open_locks.iter().any(|lock| lock.contains(&address)))
        };
        let is_plain = PLAIN_CALLS.contains(&call) || (call == libc::SYS_read && rdx > LONGEST_SETTING);
        let is_copying =
            || frames.get(1) == Some(&Code::Program) && memory.value(rip, 0).is_some_and(moves_much);
        let doing = match (is_blocked, is_lock) {
            (true, false) => Doing::Waiting,
            (true, true) if is_open_lock() => Doing::PlainCall,
            (false, _) if is_plain || { is_copying }() => Doing::PlainCall,
            _ => Doing::Other,
        };
        admits(&frames, is_whole, doing)
    }
}

/// `rep movs`, `rep stos`, or an instruction on 256 bits or more. In glibc these are the string functions'.
fn moves_much(instruction: [u8; 3]) -> bool {
    match instruction {
        [0xf3, 0xa4 | 0xaa, _] | [0x62, ..] => true,
        [0xc5, prefix, _] | [0xc4, _, prefix] => prefix & 4 != 0,
        _ => false,
    }
}

/// The frames begin with the innermost.
fn admits(frames: &[Code], is_whole: bool, doing: Doing) -> bool {
    let (inner, mut rest) = frames.split_at(frames.iter().take_while(|code| **code == Code::C).count());
    if is_whole {
        // A thread begins in the C library, and a program in `_start`.
        if let [inner @ .., _] = rest
            && rest.last() != Some(&Code::C)
            && inner.last().is_none_or(|code| *code == Code::C)
        {
            rest = inner;
        }
        while let [inner @ .., Code::C] = rest {
            rest = inner;
        }
    }
    // A program or a sanitizer that has its own `malloc` also has much else.
    let is_fine =
        |code: &Code| *code == Code::Program || (*code == Code::Allocator && doing == Doing::Waiting);
    rest.iter().all(is_fine) && (doing != Doing::Other || (inner.is_empty() && !rest.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::Code::*;
    use super::*;

    #[test]
    fn only_frames_that_can_hold_no_lock_are_admitted() {
        for (frames, doing, is_safe) in [
            (&[Program, Program, C, C, Program][..], Doing::Other, true),
            (&[Program, C, C], Doing::Other, true),
            (&[C, Program, C, C], Doing::Other, false),
            (&[C, C, Program, C, C], Doing::PlainCall, true),
            (&[C, C, C], Doing::Other, false),
            (&[C, C, C, Program], Doing::Waiting, true),
            // A signal handler or a callback, and a library's constructor.
            (&[C, Program, C, C, Program, C, C], Doing::Waiting, false),
            (&[Program, Loader, C, Program, C, C], Doing::Other, false),
            (&[Allocator, Program, C, C], Doing::Other, false),
            (&[C, Allocator, Program, C, C], Doing::PlainCall, false),
            (&[C, Allocator, C, C, Allocator], Doing::Waiting, true),
        ] {
            assert_eq!(admits(frames, true, doing), is_safe);
        }
    }
}
