//! The socket over which a process hands its memory to the collector.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{Result, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};
use wavetap_wire::{Session, VERSION};

use super::WAIT_LIMIT;

pub fn dial(session: &Session) -> Result<OwnedFd> {
    dial_path(session.socket)
}

pub fn dial_path(path: &str) -> Result<OwnedFd> {
    let socket =
        rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&socket, Timeout::Send, Some(WAIT_LIMIT))?;
    let address = SocketAddrUnix::new(path)?;
    retry_on_intr(|| rustix::net::connect(&socket, &address))?;
    Ok(socket)
}

pub fn greet(socket: &OwnedFd, memory: Option<&OwnedFd>) -> Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let files = memory.map(|file| [file.as_fd()]);
    if let Some(files) = &files {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    let version = VERSION.to_le_bytes();
    retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(&version)], &mut control, SendFlags::NOSIGNAL)
    })
}
