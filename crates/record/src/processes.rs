//! What `/proc` says of the program's descendants.
//!
//! wavetap does not adopt orphans, since programs watch for their parent becoming 1. It knows a
//! descendant by its agent's greeting, or, before that has come, by the session in its environment.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use wavetap_wire::attach::THREAD_NAME;

const MAX_STRINGS_BYTES: u64 = 1 << 20;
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

/// On the clock since boot, and at most a tick late.
pub fn thread_start_ns(tid: u32) -> Option<u64> {
    Status::read(tid)
        .map(|status| (status.start_ticks + 1) * (1_000_000_000 / rustix::param::clock_ticks_per_second()))
}

pub fn parent_of(pid: u32) -> u32 {
    living_parent_of(pid).unwrap_or_else(std::os::unix::process::parent_id)
}

pub fn living_parent_of(pid: u32) -> Option<u32> {
    Status::read(pid).map(|status| status.parent_pid)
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
    all().filter_map(carries).collect()
}

fn numbers_in(folder: String) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn all() -> impl Iterator<Item = u32> {
    numbers_in("/proc".into())
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbers_in(format!("/proc/{pid}/task")).collect()
}

/// Whether a thread with this name is the agent's.
pub fn is_own_thread(name: &str) -> bool {
    name == "wavetap-flush" || name.as_bytes() == THREAD_NAME.to_bytes()
}

/// The parts of `cmdline` or `environ`. A program that has set its title leaves empty ones after it.
pub fn strings(pid: u32, file: &str) -> Vec<OsString> {
    let mut bytes = Vec::new();
    let _ = File::open(format!("/proc/{pid}/{file}"))
        .and_then(|file| file.take(MAX_STRINGS_BYTES).read_to_end(&mut bytes));
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    bytes
        .split(|byte| *byte == 0)
        .filter(|_| !bytes.is_empty())
        .map(|part| OsStr::from_bytes(part).into())
        .collect()
}

/// A thread's `status`.
pub struct StatusFile(String);

impl StatusFile {
    pub fn of(pid: u32) -> Option<StatusFile> {
        StatusFile::of_thread(pid, pid)
    }

    pub fn of_thread(pid: u32, tid: u32) -> Option<StatusFile> {
        Some(StatusFile(
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?).into(),
        ))
    }

    /// Empty if there is no such line.
    pub fn text(&self, key: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap_or_default().trim()
    }

    pub fn number(&self, key: &str) -> Option<u32> {
        self.text(key).parse().ok()
    }

    pub fn mask(&self, key: &str) -> u64 {
        u64::from_str_radix(self.text(key), 16).unwrap_or(0)
    }

    /// Its id in its own namespace.
    pub fn own_id(&self) -> Option<u32> {
        self.text("NSpid").split_whitespace().last()?.parse().ok()
    }

    pub fn blocks(&self, signal: i32) -> bool {
        self.mask("SigBlk") >> (signal - 1) & 1 != 0
    }

    pub fn is_ours(&self) -> bool {
        is_own_thread(self.text("Name"))
    }
}
