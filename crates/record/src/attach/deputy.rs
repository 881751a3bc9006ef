//! A thread inside the process that makes calls for wavetap.

use std::fs::File;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::io::IoSlice;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;
use wavetap_stack::PAGE_BYTES;

use super::image::Image;
use super::stub::{self, AREA_BYTES, CALL, END, Errand, MAILBOX_BYTES, place};
use super::{Refusal, borrow};

const START_LIMIT: Duration = Duration::from_secs(3);
/// The program may hold the loader's lock for as long as it takes to import a framework.
const CALL_LIMIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_micros(100);
const USER_SPACE_END: u64 = 1 << 47;

/// Its thread ends when this is dropped, or a few seconds after wavetap has died.
pub struct Deputy<'a> {
    pid: Pid,
    memory: File,
    mailbox: u64,
    nonce: u64,
    /// The next free place in the mailbox.
    free: u64,
    system_call: u64,
    errno_location: u64,
    gives_up: &'a AtomicBool,
}

impl<'a> Deputy<'a> {
    /// With `holds`, the thread that starts it waits for `release`.
    pub fn start(
        image: &mut Image,
        holds: bool,
        despite_seccomp: bool,
        gives_up: &'a AtomicBool,
    ) -> Result<Deputy<'a>, Refusal> {
        let nonce = RandomState::new().build_hasher().finish();
        let errand = Errand {
            create_thread: image.need("pthread_create")?,
            detach_thread: image.need("pthread_detach")?,
            errno_location: image.need("__errno_location")?,
            code: room_for_code(image).ok_or(Refusal::Lacks("room for wavetap's code"))?,
            area: room_for_area(image, nonce).ok_or(Refusal::NoThread)?,
            nonce,
            holds,
        };
        let (memory, system_call) = (image.memory.try_clone()?, image.need("syscall")?);
        borrow::send(image, &errand, despite_seccomp)?;
        let Errand { area: mailbox, errno_location, .. } = errand;
        let deputy = Deputy {
            pid: Pid::from_raw(image.pid as i32),
            memory,
            mailbox,
            nonce,
            free: place::FREE,
            system_call,
            errno_location,
            gives_up,
        };
        let has_started = || match deputy.read::<u8>(errand.code) {
            Ok(_) => Ok(deputy.is_there().then_some(())),
            Err(refusal) => Err(refusal),
        };
        match deputy.wait(START_LIMIT, has_started) {
            Err(Refusal::Silent) => Err(Refusal::NoThread),
            outcome => outcome.map(|()| deputy),
        }
    }

    /// False once its thread or its program has ended.
    pub fn is_there(&self) -> bool {
        self.read(self.mailbox + place::NONCE).is_ok_and(|nonce: u64| nonce == self.nonce)
    }

    pub fn release(&self) {
        let _ = self.is_there().then(|| self.write(self.mailbox + place::RELEASE, &[1]));
    }

    pub fn read<T: Pod>(&self, address: u64) -> Result<T, Refusal> {
        let mut value = T::zeroed();
        self.memory
            .read_exact_at(bytemuck::bytes_of_mut(&mut value), address)
            .map_err(|_| Refusal::Changed)?;
        Ok(value)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Refusal> {
        let is_written = match self.memory.write_all_at(bytes, address) {
            // The file would stay with this program across an `exec`, but gVisor's cannot be written.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                let to = RemoteIoVec { base: address as usize, len: bytes.len() };
                process_vm_writev(self.pid, &[IoSlice::new(bytes)], &[to]) == Ok(bytes.len())
            }
            outcome => outcome.is_ok(),
        };
        is_written.then_some(()).ok_or(Refusal::Changed)
    }

    /// Gives the address of a copy, which has a NUL after it.
    pub fn keep(&mut self, bytes: &[u8]) -> Result<u64, Refusal> {
        let (address, end) =
            (self.mailbox + self.free, (self.free + bytes.len() as u64 + 1).next_multiple_of(8));
        if end > MAILBOX_BYTES {
            return Err(Refusal::NotLoaded("a path is too long".into()));
        }
        self.free = end;
        self.is_there().then_some(()).ok_or(Refusal::Changed)?;
        self.write(address, bytes).map(|()| address)
    }

    fn begin_call(&self, function: u64, arguments: &[u64]) -> Result<(), Refusal> {
        self.is_there().then_some(()).ok_or(Refusal::Changed)?;
        self.write(self.mailbox + place::FUNCTION, bytemuck::cast_slice(&[&[function], arguments].concat()))?;
        self.write(self.mailbox + place::STATE, &[CALL])
    }

    /// If wavetap dies, the thread ends soon after this call.
    pub fn begin_last_call(&self, function: u64, arguments: &[u64]) -> Result<(), Refusal> {
        self.begin_call(function, arguments)?;
        self.write(self.mailbox + place::HASTE, &(stub::PATIENCE / 10 * 9).to_le_bytes())
    }

    /// `None` while the call is under way.
    pub fn result(&self) -> Result<Option<u64>, Refusal> {
        let has_returned = self.read::<u8>(self.mailbox + place::STATE)? == 0;
        has_returned.then(|| self.read(self.mailbox + place::RESULT)).transpose()
    }

    pub fn call(&self, function: u64, arguments: &[u64]) -> Result<u64, Refusal> {
        self.begin_call(function, arguments)?;
        self.wait(CALL_LIMIT, || self.result())
    }

    /// With up to five arguments. The inner error is the call's own.
    pub fn system_call(&self, number: i64, arguments: &[u64]) -> Result<std::io::Result<u64>, Refusal> {
        Ok(match self.call(self.system_call, &[&[number as u64], arguments].concat())? {
            u64::MAX => {
                Err(std::io::Error::from_raw_os_error(self.read(self.call(self.errno_location, &[])?)?))
            }
            result => Ok(result),
        })
    }

    pub fn wait<T>(
        &self,
        limit: Duration,
        mut poll: impl FnMut() -> Result<Option<T>, Refusal>,
    ) -> Result<T, Refusal> {
        let began = Instant::now();
        loop {
            match poll()? {
                Some(value) => return Ok(value),
                None if began.elapsed() > limit => return Err(Refusal::Silent),
                // A call that is about to return may have something to clean up after it.
                None if began.elapsed() > START_LIMIT / 10 && self.gives_up.load(Relaxed) => {
                    return Err(Refusal::Interrupted);
                }
                None => std::thread::sleep(POLL.max(began.elapsed() / 50)),
            }
        }
    }
}

impl Drop for Deputy<'_> {
    fn drop(&mut self) {
        self.release();
        if self.is_there() && self.result().is_ok_and(|result| result.is_some()) {
            let _ = self.write(self.mailbox + place::STATE, &[END]);
            let _ = self.wait(START_LIMIT, || Ok((!self.is_there()).then_some(())));
        }
    }
}

/// After the code of a module. The program, its loader and its C library come first, since they are never unloaded.
pub fn room_for_code(image: &mut Image) -> Option<u64> {
    let mut modules = Vec::from_iter(image.modules.first().copied());
    for name in ["_dl_allocate_tls", "gnu_get_libc_version"] {
        modules.extend(image.exports(name).map(|(module, _)| module));
    }
    modules.extend(
        image.modules.iter().filter(|module| {
            image.view.mapped_at(module.start).is_some_and(|mapped| mapped.path.is_absolute())
        }),
    );
    let mut ends = modules
        .into_iter()
        .flat_map(|module| image.parts(module, libc::PT_LOAD, libc::PF_X))
        .map(|code| code.end);
    ends.find_map(|end| {
        let start = end.checked_next_multiple_of(PAGE_BYTES)?.checked_sub(size_of_val(stub::code()) as u64)?;
        (start >= end).then_some(start)
    })
}

/// Somewhere in the middle of the widest gap, which the kernel would come to last.
fn room_for_area(image: &Image, random: u64) -> Option<u64> {
    let maps = image.view.maps.iter().map(|mapped| &mapped.range).filter(|range| range.end <= USER_SPACE_END);
    let gaps =
        std::iter::once(0).chain(maps.clone().map(|range| range.end)).zip(maps.map(|range| range.start));
    let (width, start) = gaps.map(|(start, end)| (end.saturating_sub(start), start)).max()?;
    (width > 16 * AREA_BYTES).then(|| (start + width / 4 + random % (width / 2)) & !(PAGE_BYTES - 1))
}
