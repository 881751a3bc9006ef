//! What a process says of itself in its segment's header.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, getppid};
use wavetap_wire::{Header, RECORDED_VARIABLES, Session};

use super::{PAUSED, segment_at, session, state};
use crate::os::own_pid;
use crate::{environment, sampling, stacks};

/// A forked child connects at once to be sampled, but may set its rank before its first other event.
pub static CONNECTED_EARLY: AtomicBool = AtomicBool::new(false);

/// The process may be gone before the collector could look it up, so it describes itself.
pub fn describe_process(session: &Session, header: &Header) {
    header.start_stamp.store(session.clock.now().0, Relaxed);
    header.starts_paused.store(PAUSED.load(Relaxed).into(), Relaxed);
    header.own_pid.store(own_pid(), Relaxed);
    header.parent_pid.store(Pid::as_raw(getppid()) as u32, Relaxed);

    stacks::describe_loader(header);
    sampling::copy_troubles(header);
}

pub fn describe_again() {
    if let (true, Some(session), Some(segment)) =
        (CONNECTED_EARLY.swap(false, Relaxed), session(), segment_at(state()))
    {
        write_identity(session, segment.header);
        segment.header.descriptions.fetch_add(1, Release);
    }
}

pub fn write_identity(session: &Session, header: &Header) {
    header.variable_count.store(0, Relaxed);
    let mut room = header.identity.iter();
    let mut append = |parts: &[&[u8]]| {
        let bytes = parts.iter().copied().flatten();
        bytes.zip(&mut room).for_each(|(&byte, place)| place.store(byte, Relaxed));
    };
    let asked = session.variables.split_terminator(',').map(str::as_bytes);
    for name in RECORDED_VARIABLES.into_iter().map(CStr::to_bytes).chain(asked) {
        if let Some(entry) = environment::entry(name) {
            append(&[entry, b"\0"]);
            header.variable_count.fetch_add(1, Relaxed);
        }
    }
    if let Ok(file) = rustix::fs::open(c"/proc/self/cmdline", OFlags::CLOEXEC, Mode::empty()) {
        let mut part = [0; 512];
        for _ in 0..header.identity.len() / part.len() {
            let Ok(count @ 1..) = rustix::io::read(&file, &mut part) else { break };
            append(&[part.get(..count).unwrap_or_default()]);
        }
    }
    header.identity_len.store((header.identity.len() - room.len()) as u32, Relaxed);
}
