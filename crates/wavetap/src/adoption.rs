//! What a wavetap needs that was started by the program that it is to record.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use nix::unistd::{self, ForkResult};

pub const UNPROFILED: &str = "the program runs unprofiled";

pub fn command_of(pid: u32) -> Result<Vec<OsString>> {
    let words = fs::read(format!("/proc/{pid}/cmdline")).context("cannot read the program's command line")?;
    let words = words.strip_suffix(b"\0").unwrap_or(&words).split(|byte| *byte == 0);
    Ok(words.map(|word| OsStr::from_bytes(word).into()).collect())
}

/// The program must find no child that it did not start. True in the process that is to go on, and false in the one
/// that must now end. The caller must not have started any thread yet.
pub fn leave_parent() -> Result<bool> {
    // SAFETY: there is no other thread yet.
    match unsafe { unistd::fork() }? {
        ForkResult::Child => Ok(unistd::setsid().map(|_| true)?),
        ForkResult::Parent { .. } => Ok(false),
    }
}

/// The agent reads `NAME=value` entries from our standard output.
pub fn answer(variables: Vec<(OsString, OsString)>) {
    let entry = |(name, value): (OsString, OsString)| [name, value].join(OsStr::new("="));
    send(variables.into_iter().map(entry));
}

/// Each ends in a NUL.
pub fn send(strings: impl IntoIterator<Item = OsString>) {
    let bytes: Vec<_> = strings.into_iter().flat_map(|string| [string.as_bytes(), b"\0"].concat()).collect();
    let _ = io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush());
}
