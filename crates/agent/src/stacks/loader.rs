//! Where the loaded libraries are listed, and when one goes.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use wavetap_stack::{Loader, Memory, Module, PAGE_BYTES};
use wavetap_wire::Header;

use super::memory::own_memory;
use crate::os::Hidden;
use crate::{link, probes};

static UNLOADS: AtomicU64 = AtomicU64::new(0);
static UNLOADING: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe static _r_debug: u8;
}

pub fn loader() -> Loader {
    // SAFETY: it only reads what the kernel passed, and this entry is always there.
    let headers = unsafe { libc::getauxval(libc::AT_PHDR) };
    Loader {
        list: &raw const _r_debug as u64,
        program: headers & !(PAGE_BYTES - 1),
        patched: probes::list_address(),
    }
}

pub fn describe_loader(header: &Header) {
    let Loader { list, program, patched } = loader();
    header
        .loader
        .iter()
        .zip([list, program, patched])
        .for_each(|(place, address)| place.store(address, Relaxed));
}

/// Whether a loaded library has this file name or soname.
pub fn is_loaded(name: &str) -> bool {
    let mut room = [0; super::PATH_BYTES];
    let memory = &mut own_memory();
    loader().modules(&mut own_memory()).any(|module| {
        let soname = module.with_segments(memory).and_then(|module| module.soname(memory));
        soname.into_iter().chain([module.path]).any(|text| {
            let length = memory.text(text, &mut room);
            room.get(..length).and_then(|path| path.rsplit(|byte| *byte == b'/').next())
                == Some(name.as_bytes())
        })
    })
}

/// What was learnt of the libraries holds while this stays the same. `None` while it holds for no time.
pub fn unloads() -> Option<u64> {
    (UNLOADING.load(Acquire) == 0).then(|| UNLOADS.load(Acquire))
}

/// Gives the length of its path in `room`. The process may be gone before the collector could ask.
pub fn copy_path(memory: &mut impl Memory, module: &Module, room: &mut [u8]) -> usize {
    let start = |link, room: &mut [u8]| rustix::fs::readlinkat_raw(rustix::fs::CWD, link, room).unwrap_or(0);
    let folder = match memory.value::<u8>(module.path, 0) {
        None | Some(0) => return start(c"/proc/self/exe", room),
        Some(b'/') => 0,
        Some(_) => {
            let length = start(c"/proc/self/cwd", room);
            room.get_mut(length).into_iter().for_each(|byte| *byte = b'/');
            length + 1
        }
    };
    folder + room.get_mut(folder..).map_or(0, |rest| memory.text(module.path, rest))
}

pub fn note_unload() {
    UNLOADS.fetch_add(1, SeqCst);
    link::nearest_header().into_iter().for_each(|header| _ = header.unloads.fetch_add(1, Relaxed));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    static CLOSE: Hidden = Hidden::new(c"dlclose");
    UNLOADING.fetch_add(1, SeqCst);
    // SAFETY: the type and contract of `dlclose`.
    let outcome = unsafe {
        CLOSE.get::<unsafe extern "C" fn(*mut c_void) -> c_int>().map_or(-1, |close| close(handle))
    };
    note_unload();
    UNLOADING.fetch_sub(1, SeqCst);
    outcome
}
