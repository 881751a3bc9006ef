//! All that can be told of a process before it is touched.

use std::ffi::CString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;

use wavetap_wire::Obstacle;

use super::Refusal;
use crate::processes::{self, LiveProcess, StatusFile};

/// The inode of the machine's own PID namespace.
const FIRST_NAMESPACE: u64 = 0xefff_fffc;

/// The right to attach to a process, which one wavetap has at a time.
pub struct Claim {
    pub process: LiveProcess,
    /// Only those who may trace the process can open this file, and the kernel unlocks it when they die.
    _lock: File,
}

pub fn claim(pid: u32) -> Result<Claim, Refusal> {
    if fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() != &*std::process::id().to_string()) {
        return Err(Refusal::ForeignProc);
    }
    let status = StatusFile::of(pid).ok_or_else(|| explain_absence(pid))?;
    match status.number("Tgid") {
        Some(process) if process != pid => return Err(Refusal::Thread(process)),
        _ if pid == std::process::id() => return Err(Refusal::Ourselves),
        _ => {}
    }
    let process = LiveProcess::find(pid).ok_or(Refusal::Ended)?;
    if status.text("State").starts_with('Z') {
        return Err(Refusal::Leaderless);
    }
    let lock = open_memory(pid)?;
    if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        return Err(Refusal::AlreadyAttached);
    }
    check_thread(pid, &status)?;
    check_program(pid)?;
    Ok(Claim { process, _lock: lock })
}

/// It stays with the program that the process runs now.
pub fn open_memory(pid: u32) -> Result<File, Refusal> {
    File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).map_err(|error| {
        match error.kind() {
            io::ErrorKind::PermissionDenied => explain_denial(pid),
            _ => Refusal::Changed,
        }
    })
}

pub fn check_thread(pid: u32, status: &StatusFile) -> Result<(), Refusal> {
    if let Some(tracer @ 1..) = status.number("TracerPid") {
        let tracer = StatusFile::of(tracer).and_then(|status| LiveProcess::find(status.number("Tgid")?));
        Err(Refusal::Debugged(tracer.map_or("which has just ended".into(), LiveProcess::describe)))
    } else if status.text("State").starts_with('T') {
        Err(Refusal::Stopped(pid))
    } else if status.text("Seccomp") == "1" {
        Err(Refusal::Confined)
    } else if status.text("x86_Thread_features").contains("shstk") {
        Err(Refusal::ShadowStack)
    } else {
        Ok(())
    }
}

pub fn check_program(pid: u32) -> Result<(), Refusal> {
    match CString::new(format!("/proc/{pid}/exe")).ok().and_then(|program| Obstacle::of(&program)) {
        Some(Obstacle::Static) => Err(Refusal::Static),
        Some(Obstacle::Foreign) => {
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            Err(if String::from_utf8_lossy(&maps).contains("musl") {
                Refusal::Musl
            } else {
                Refusal::Foreign
            })
        }
        _ => Ok(()),
    }
}

fn explain_absence(pid: u32) -> Refusal {
    let is_known_as = |other: &u32| {
        StatusFile::of(*other)
            .is_some_and(|status| status.text("NSpid").split_whitespace().any(|id| id == pid.to_string()))
    };
    let inner = Vec::from_iter(
        processes::all().filter(is_known_as).filter_map(LiveProcess::find).take(5).map(LiveProcess::describe),
    );
    if !inner.is_empty() {
        Refusal::InnerNamespace(inner.join(" or "))
    } else if fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() > FIRST_NAMESPACE) {
        Refusal::OuterNamespace
    } else {
        Refusal::NoSuchProcess
    }
}

pub fn explain_denial(pid: u32) -> Refusal {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    // This needs the same rights as ptrace, but for Yama's.
    let is_ours = fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    match scope {
        Some(3) => Refusal::YamaForbids,
        _ if !is_ours => Refusal::OtherUser,
        Some(scope @ 1..) => Refusal::Yama(scope),
        _ => Refusal::Denied,
    }
}
