//! What `/proc` says of the program's descendants.
//!
//! wavetap does not adopt orphans, since programs watch for their parent becoming 1. It knows a
//! descendant by its agent's greeting, or, before that has come, by the session in its environment.

use std::fs;

const KERNEL_THREAD: u64 = 0x0020_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveProcess {
    pub pid: u32,
    /// Tells the process from a later one with the same pid.
    start_ticks: u64,
}

impl LiveProcess {
    pub fn find(pid: u32) -> Option<LiveProcess> {
        Status::read(pid).map(|status| LiveProcess { pid, start_ticks: status.start_ticks })
    }

    pub fn is_alive(self) -> bool {
        LiveProcess::find(self.pid) == Some(self)
    }

    /// As `name (pid 12)`.
    pub fn describe(self) -> String {
        let name = fs::read(format!("/proc/{}/comm", self.pid)).unwrap_or_default();
        format!("{} (pid {})", String::from_utf8_lossy(&name).trim_end(), self.pid)
    }
}

struct Status {
    parent_pid: u32,
    start_ticks: u64,
    /// Between the two halves of an `exec`, a process has no environment yet.
    in_exec: bool,
}

impl Status {
    /// `None` for a process that has ended, and for the kernel's own threads.
    fn read(pid: u32) -> Option<Status> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // Counted from the third field, since the name before it may hold anything.
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        // A process whose first thread has ended shows as a zombie while its other threads run.
        let ended = matches!(fields[0], "Z" | "X") && number(20)? <= 1;
        let in_exec = number(23)? != 0 && number(26)? != 1 && number(51) == Some(0);
        (!ended && number(9)? & KERNEL_THREAD == 0).then_some(Status {
            parent_pid: number(4)? as u32,
            start_ticks: number(22)?,
            in_exec,
        })
    }
}

pub fn parent_of(pid: u32) -> u32 {
    Status::read(pid).map_or(std::os::unix::process::parent_id(), |status| status.parent_pid)
}

/// The processes younger than wavetap that have, or may be about to have, `session` in their environment.
pub fn carrying(session: &str) -> Vec<LiveProcess> {
    let born = LiveProcess::find(std::process::id()).map_or(0, |own| own.start_ticks);
    let carries = |pid: u32| {
        let status = Status::read(pid).filter(|status| status.start_ticks >= born)?;
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        let found = environment.split(|&byte| byte == 0).any(|entry| entry.ends_with(session.as_bytes()));
        let unsure = environment.is_empty()
            && (status.in_exec || Status::read(pid).is_some_and(|again| again.in_exec));
        (found || unsure).then_some(LiveProcess { pid, start_ticks: status.start_ticks })
    };
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter_map(carries).collect()
}
