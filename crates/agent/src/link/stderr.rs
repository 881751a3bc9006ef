//! The agent's own messages, for when there is no collector to tell.

use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use rustix::event::{PollFd, PollFlags};

use crate::os;

static FIRST_STDERR: OnceLock<Option<(u64, u64)>> = OnceLock::new();

// SAFETY: if the program has closed it, calls on it fail and do nothing else.
const STDERR: BorrowedFd = unsafe { BorrowedFd::borrow_raw(2) };

fn stderr_identity() -> Option<(u64, u64)> {
    os::identity(STDERR)
}

pub fn remember() {
    FIRST_STDERR.get_or_init(stderr_identity);
}

/// Not if descriptor 2 has become one of the program's own files, or a write would block or raise SIGPIPE.
pub fn say(message: &[u8]) {
    let mut watched = [PollFd::from_borrowed_fd(STDERR, PollFlags::OUT)];
    let polled = rustix::event::poll(&mut watched, Some(&Default::default()));
    let [watched] = watched;
    if polled.is_ok()
        && watched.revents() == PollFlags::OUT
        && *FIRST_STDERR.get_or_init(stderr_identity) == stderr_identity()
    {
        let _ = rustix::io::write(STDERR, message);
    }
}
