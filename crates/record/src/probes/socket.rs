//! One question and its answer, as `wire/src/probes.rs` has them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use wavetap_wire::VERSION;
use wavetap_wire::probes::{Answer, Question};

use super::grant::Grant;

/// The agent asks at once, unless its process is stopped.
const QUESTION_LIMIT: Duration = Duration::from_secs(600);

pub struct Request {
    pub file: File,
    pub path: PathBuf,
    pub is_program: bool,
}

pub fn receive(connection: &UnixStream) -> Option<Request> {
    connection.set_read_timeout(Some(QUESTION_LIMIT)).ok()?;
    let (mut first, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let (mut control, parts) = (RecvAncillaryBuffer::new(&mut space), &mut [IoSliceMut::new(&mut first)]);
    retry_on_intr(|| rustix::net::recvmsg(connection, parts, &mut control, RecvFlags::CMSG_CLOEXEC)).ok()?;
    let Some(RecvAncillaryMessage::ScmRights(mut files)) = control.drain().next() else { return None };
    let (file, mut bytes) = (files.next()?.into(), first.to_vec());
    connection.take((size_of::<Question>() + libc::PATH_MAX as usize) as u64).read_to_end(&mut bytes).ok()?;

    let (question, path) = bytes.split_at_checked(size_of::<Question>())?;
    let Question { version, is_program } = bytemuck::pod_read_unaligned(question);
    (version == VERSION).then(|| Request {
        file,
        path: OsStr::from_bytes(path).into(),
        is_program: is_program != 0,
    })
}

pub fn send(connection: &UnixStream, grant: &Grant) -> io::Result<()> {
    let files: Vec<_> = [&grant.image].into_iter().chain(&grant.counters).map(File::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let answer = Answer { first_region: grant.first_region };
    let parts = [IoSlice::new(bytemuck::bytes_of(&answer))];
    retry_on_intr(|| rustix::net::sendmsg(connection, &parts, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}
