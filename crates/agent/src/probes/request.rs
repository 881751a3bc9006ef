//! Asks wavetap for a module's patches.

use std::ffi::CStr;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, Shutdown,
};
use wavetap_wire::VERSION;
use wavetap_wire::probes::{Answer, Question, SOCKET_SUFFIX};

use crate::link;

/// Planning all of a very large library takes some tens of seconds.
const PLANNING_LIMIT: Duration = Duration::from_secs(300);

pub struct Granted {
    pub first_region: u32,
    pub image: OwnedFd,
    pub counters: Option<OwnedFd>,
}

/// `file` opens the module, and `path` names it. `None` if it is to be left alone.
pub fn ask(socket: &str, file: &CStr, path: &[u8], is_program: bool) -> Option<Granted> {
    let file = rustix::fs::open(file, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let socket = link::dial_path(&[socket, SOCKET_SUFFIX].concat()).ok()?;
    set_socket_timeout(&socket, Timeout::Recv, Some(PLANNING_LIMIT)).ok()?;

    let (question, files) = (Question { version: VERSION, is_program: is_program.into() }, [file.as_fd()]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let parts = [bytemuck::bytes_of(&question), path].map(IoSlice::new);
    retry_on_intr(|| rustix::net::sendmsg(&socket, &parts, &mut control, SendFlags::NOSIGNAL)).ok()?;
    rustix::net::shutdown(&socket, Shutdown::Write).ok()?;

    let (mut answer, mut control) = (Answer { first_region: 0 }, RecvAncillaryBuffer::new(&mut space));
    let parts = &mut [IoSliceMut::new(bytemuck::bytes_of_mut(&mut answer))];
    retry_on_intr(|| rustix::net::recvmsg(&socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)).ok()?;
    let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() else { return None };
    Some(Granted { first_region: answer.first_region, image: files.next()?, counters: files.next() })
}
