//! Looks at a program that this process is about to start, and reports it if it cannot be recorded.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::Access;
use wavetap_wire::Obstacle;

use crate::{link, os};

/// Whether the agent may be preloaded into `file`, which with `search` is looked for on `PATH`.
///
/// # Safety
/// `file` must be null or a C string.
#[inline(never)]
pub unsafe fn admits_agent(file: *const c_char, search: bool, agent: &CStr) -> bool {
    // SAFETY: the caller's promise.
    let name = unsafe { os::c_bytes(file) };
    let folders =
        if search && !name.contains(&b'/') { os::variable(c"PATH").unwrap_or(b"/bin:/usr/bin") } else { b"" };
    let mut buffer = [0; 512];
    for folder in folders.split(|&byte| byte == b':') {
        let parts = [folder, if folder.is_empty() { b"" } else { b"/" }, name, b"\0"];
        buffer.iter_mut().zip(parts.into_iter().flatten()).for_each(|(to, from)| *to = *from);
        let Some(path) = CStr::from_bytes_until_nul(&buffer)
            .ok()
            .filter(|path| rustix::fs::access(*path, Access::EXEC_OK).is_ok())
        else {
            continue;
        };
        let out_of_reach =
            rustix::fs::access(agent, Access::READ_OK).is_err().then_some(Obstacle::OutOfReach);
        let Some(obstacle) = out_of_reach.or_else(|| Obstacle::of(path)) else { return true };
        // Python runs this static program whenever it looks for a library.
        if !name.ends_with(b"ldconfig") {
            report(path, obstacle);
        }
        return !obstacle.rejects_preload();
    }
    true
}

/// Only the first is named.
fn report(path: &CStr, obstacle: Obstacle) {
    if let Some(header) = link::nearest_header()
        && header.obstacle.compare_exchange(0, obstacle as u8, Relaxed, Relaxed).is_ok()
    {
        header
            .obstructed_program
            .iter()
            .zip(path.to_bytes())
            .for_each(|(place, &byte)| place.store(byte, Relaxed));
    }
}
