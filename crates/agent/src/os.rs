//! Small things from the C library and the loader.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{MapFlags, ProtFlags};

use crate::probes::traps;
use crate::sampling::set_mask;

// Dropping a descriptor calls `close`, and a thread that is due to be cancelled would end in the C library's.
std::arch::global_asm!(
    ".globl __wrap_close",
    ".hidden __wrap_close",
    "__wrap_close:",
    ".cfi_startproc",
    "mov eax, {CLOSE}; syscall; ret",
    ".cfi_endproc",
    CLOSE = const libc::SYS_close,
);

/// Puts `errno` back when dropped.
pub struct KeepErrno(i32);

impl KeepErrno {
    pub fn new() -> Self {
        // SAFETY: the location of `errno` is valid for as long as its thread lives.
        KeepErrno(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeepErrno {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { *libc::__errno_location() = self.0 }
    }
}

pub fn own_pid() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

pub fn own_tid() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

pub fn thread_name() -> [u8; 16] {
    let mut name = [0u8; 16];
    // SAFETY: PR_GET_NAME writes at most 16 bytes, and cannot fail on a valid buffer.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

pub fn identity(file: BorrowedFd) -> Option<(u64, u64)> {
    rustix::fs::fstat(file).ok().map(|file| (file.st_dev, file.st_ino))
}

/// Room for a `T`, or null. It is safe in a signal handler.
pub fn map_zeroes<T>() -> *mut T {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a fresh mapping.
    unsafe { rustix::mm::mmap_anonymous(null_mut(), size_of::<T>(), access, MapFlags::PRIVATE) }
        .map_or(null_mut(), |memory| memory.cast())
}

/// The bytes of a C string; none for a null pointer.
///
/// # Safety
/// `text` must be null, or a NUL-ended string that outlives `'a`.
#[inline(always)]
pub unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// The entries of an array of C strings such as `argv`.
///
/// # Safety
/// `array` must be null, or a null-ended array that outlives the iterator.
pub unsafe fn c_strings(array: *const *const c_char) -> impl Iterator<Item = *const c_char> + Clone {
    (0..).map_while(move |i| {
        // SAFETY: the caller's promise; nothing past the null entry is read.
        (!array.is_null()).then(|| unsafe { *array.add(i) }).filter(|entry| !entry.is_null())
    })
}

/// The value of an environment variable, good until the program next changes that variable.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: `getenv` gives null or a C string, and glibc never frees those.
    unsafe { NonNull::new(libc::getenv(name.as_ptr())).map(|value| c_bytes(value.as_ptr())) }
}

pub fn variable_path(name: &CStr) -> Option<PathBuf> {
    variable(name).filter(|value| !value.is_empty()).map(|value| OsStr::from_bytes(value).into())
}

/// Threads that `job` starts inherit the full mask, so they never take one of the program's signals. They are
/// not sampled.
pub fn with_signals_blocked<R>(job: impl FnOnce() -> R) -> R {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: both masks are filled before they are read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        set_mask(libc::SIG_SETMASK, &traps::left_open(all.assume_init()), before.as_mut_ptr());
        let result = job();
        set_mask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
        result
    }
}

/// A function that one of our exports hides.
pub struct Hidden {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Hidden {
    pub const fn new(name: &'static CStr) -> Self {
        Hidden { name, address: AtomicPtr::new(null_mut()) }
    }

    pub fn address(&self) -> *mut c_void {
        let mut address = self.address.load(Relaxed);
        if address.is_null() {
            // SAFETY: the name is a C string.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
            self.address.store(address, Relaxed);
        }
        address
    }

    /// # Safety
    /// `F` must be the type of a pointer to this function.
    pub unsafe fn get<F: Copy>(&self) -> Option<F> {
        // SAFETY: the caller's promise.
        unsafe { as_function(self.address()) }
    }
}

/// # Safety
/// `F` must be the type of a pointer to the function at `address`, unless that is null.
pub unsafe fn as_function<F: Copy>(address: *mut c_void) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    // SAFETY: the sizes are equal, and the caller vouches for the type.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

/// The file of the loaded object that holds `address`.
pub fn file_holding(address: *const c_void) -> Option<&'static [u8]> {
    // SAFETY: `Dl_info` is plain data that `dladdr` fills in. We only ask about objects that stay loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| c_bytes(info.dli_fname))
    }
}

pub fn agent_file() -> Option<&'static Path> {
    file_holding(agent_file as *const _).map(|file| Path::new(OsStr::from_bytes(file)))
}
