//! The socket on which each process hands over its shared memory.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::SealFlags;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};
use wavetap_wire::{FAREWELL, Segment, VERSION};

/// Not `SEQPACKET`: Linux can report its end while a packet sent just before the close is still queued.
const SOCKET_TYPE: SocketType = SocketType::STREAM;

/// A process's shared memory. Dropping it tells the agent to stop.
pub struct Mapping {
    base: *mut std::ffi::c_void,
    bytes: usize,
}

impl Mapping {
    /// Only a file that cannot shrink is safe to read: the sender could otherwise fault us at will.
    pub fn of(file: &OwnedFd) -> Option<Mapping> {
        let sealed = rustix::fs::fcntl_get_seals(file).ok()?.contains(SealFlags::SHRINK);
        let bytes = rustix::fs::fstat(file).ok()?.st_size as usize;
        if !sealed || !(Segment::MIN_BYTES..=Segment::MAX_BYTES).contains(&bytes) {
            return None;
        }
        // SAFETY: a fresh mapping, which only this value owns.
        let base = unsafe {
            rustix::mm::mmap(null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, file, 0)
        };
        Some(Mapping { base: base.ok()?, bytes })
    }

    pub fn segment(&self) -> Segment<'_> {
        // SAFETY: the size was checked, and the memory stays mapped until `self` is dropped.
        unsafe { Segment::from_raw(self.base.cast(), self.bytes) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.segment().header.closed.store(1, Relaxed);
        // SAFETY: every `Segment` borrows `self`, so none is left.
        let _ = unsafe { rustix::mm::munmap(self.base, self.bytes) };
    }
}

pub struct Greeting {
    pub pid: u32,
    pub memory: Option<Mapping>,
}

pub enum Message {
    Greeting(Greeting),
    Farewell { pid: u32 },
}

pub struct Inbox {
    listener: OwnedFd,
    /// In a folder that only this user can enter.
    path: PathBuf,
    /// Connections whose greeting has not come yet.
    silent: Vec<OwnedFd>,
    /// That of a farewell. The program exits once it is closed.
    held: Option<OwnedFd>,
}

impl Inbox {
    pub fn open(path: &Path) -> io::Result<Inbox> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let listener = rustix::net::socket_with(AddressFamily::UNIX, SOCKET_TYPE, flags, None)?;
        rustix::net::bind(&listener, &SocketAddrUnix::new(path)?)?;
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        Ok(Inbox { listener, path: path.into(), silent: Vec::new(), held: None })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// The next message, if one has come. Those of one process come in the order sent.
    pub fn receive(&mut self) -> Option<Message> {
        loop {
            let accepted =
                rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).ok();
            let more_may_wait = accepted.is_some();
            self.silent.extend(accepted);
            let mut index = 0;
            while let Some(connection) = self.silent.get(index) {
                match read_message(connection) {
                    Err(Errno::AGAIN) => index += 1,
                    outcome => {
                        let connection = self.silent.remove(index);
                        if let Ok(Some(message)) = outcome {
                            if matches!(message, Message::Farewell { .. }) {
                                self.held = Some(connection);
                            }
                            return Some(message);
                        }
                    }
                }
            }
            if !more_may_wait {
                return None;
            }
        }
    }

    /// A missing socket tells an agent that the recording is over; one that refuses, that we died.
    pub fn close(&mut self) {
        let _ = std::fs::remove_file(&self.path);
        while self.receive().is_some() {}
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.close();
    }
}

/// `None` for an agent that only looked whether we are alive.
fn read_message(connection: &OwnedFd) -> Result<Option<Message>, Errno> {
    let (mut version, mut space) = ([0; 4], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        connection,
        &mut [IoSliceMut::new(&mut version)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let pid = rustix::net::sockopt::socket_peercred(connection)?.pid.as_raw_pid() as u32;
    Ok(match u32::from_le_bytes(version) {
        VERSION => Some(Message::Greeting(Greeting { pid, memory: file.as_ref().and_then(Mapping::of) })),
        FAREWELL => Some(Message::Farewell { pid }),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn greet_and_close(path: &Path, spins: u32) {
        let socket = rustix::net::socket(AddressFamily::UNIX, SOCKET_TYPE, None).unwrap();
        rustix::net::connect(&socket, &SocketAddrUnix::new(path).unwrap()).unwrap();
        // The pause lets the greeting and the close fall at every point of the reader's call.
        (0..spins).for_each(|_| std::hint::spin_loop());
        rustix::io::write(&socket, &VERSION.to_le_bytes()).unwrap();
    }

    #[test]
    fn a_greeting_sent_just_before_the_close_arrives() {
        const ROUNDS: u32 = 50_000;
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let mut inbox = Inbox::open(&path).unwrap();
        let sender = std::thread::spawn(move || (0..ROUNDS).for_each(|at| greet_and_close(&path, at % 1000)));
        let mut greetings = 0;
        loop {
            let all_sent = sender.is_finished();
            match inbox.receive() {
                Some(message) => greetings += u32::from(matches!(message, Message::Greeting(_))),
                None if all_sent => break,
                None => {}
            }
        }
        sender.join().unwrap();
        assert_eq!(greetings, ROUNDS);
    }
}
