//! The agent with no wavetap around it: in a rewritten file, or preloaded by hand with rocprofv3's variables.
//!
//! It starts a wavetap, which detaches itself and answers with the variables that it would have given the
//! program. As it exits, the program waits for that wavetap, so that a script finds the files whole.

use std::ffi::{CString, c_int, c_void};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::ptr::null_mut;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::net::SendFlags;
use wavetap_wire::probes::BOOTING;
use wavetap_wire::{FAREWELL, LAUNCHER_LINK, SESSION_VARIABLE};

use crate::os::{self, KeepErrno, own_pid};
use crate::{environment, flusher, link, probes};

const START_LIMIT: Duration = Duration::from_secs(30);
/// Time enough to write some hundred million rows.
const FINISH_LIMIT: Duration = Duration::from_secs(600);

unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(*mut c_void), data: *mut c_void, library: *mut c_void) -> c_int;
}

/// Gives the session, if a trace is asked for and a collector could be started.
pub fn start_collector() -> Option<&'static [u8]> {
    let asks =
        |entry: &[u8]| entry.starts_with(b"ROCPROF_") && entry.windows(7).any(|part| part == b"_TRACE=");
    let command = match () {
        _ if probes::has_rewritten_module() => "adopt-rewritten",
        _ if environment::entries().any(asks) && !is_wavetap() => "adopt",
        _ => return None,
    };
    let _errno = KeepErrno::new();
    let beside = os::agent_file()?.with_file_name(LAUNCHER_LINK);
    let answer = ask(if beside.exists() { &beside } else { Path::new("wavetap") }, command).unwrap_or_else(|error| {
        let message = format!(
            "wavetap: the agent cannot start wavetap ({error}), so the program runs unprofiled. Put wavetap on PATH.\n"
        );
        link::say(message.as_bytes());
        Vec::new()
    });
    let entries = answer.split(|&byte| byte == 0).filter(|entry| !entry.is_empty());
    environment::adopt(entries.filter_map(|entry| CString::new(entry).ok()).collect());
    os::variable(SESSION_VARIABLE)
}

/// A shell that exports these variables hands them to `wavetap analyze` too.
fn is_wavetap() -> bool {
    std::env::current_exe().is_ok_and(|program| program.ends_with("wavetap"))
}

/// The answer is empty if wavetap finds nothing to do or fails, and it then speaks for itself.
fn ask(wavetap: &Path, command: &str) -> io::Result<Vec<u8>> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(START_LIMIT))?;
    let mut parent = Command::new(wavetap)
        .arg(command)
        .env_remove("LD_PRELOAD")
        .envs(BOOTING.split_once('='))
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(theirs))
        .spawn()?;
    let mut answer = Vec::new();
    ours.read_to_end(&mut answer)?;
    // This fails only if the program ignores SIGCHLD, and the child is then gone already.
    let _ = parent.wait();
    Ok(answer)
}

/// Runs once, as the library is loaded.
pub fn wait_for_files_at_exit() {
    extern "C" fn at_exit(_: *mut c_void) {
        flusher::drain();
        wait_for_files();
    }

    if link::session().is_some_and(|session| session.adopted_pid == own_pid()) {
        // SAFETY: the handler stays loaded. Belonging to no library, it runs after all their destructors.
        unsafe { __cxa_atexit(at_exit, null_mut(), null_mut()) };
    }
}

pub fn wait_for_files() {
    if let Some(session) = link::session().filter(|session| session.adopted_pid == own_pid())
        && let Ok(socket) = link::dial(session)
        && rustix::net::send(&socket, &FAREWELL.to_le_bytes(), SendFlags::NOSIGNAL).is_ok()
    {
        // The other end closes as wavetap exits.
        let (mut closed, limit) = ([PollFd::new(&socket, PollFlags::IN)], FINISH_LIMIT.try_into().ok());
        let _ = retry_on_intr(|| rustix::event::poll(&mut closed, limit.as_ref()));
    }
}
