//! Memory for images, and for trampolines within a jump's reach of their module.

use std::os::fd::OwnedFd;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use wavetap_stack::Module;
use wavetap_wire::probes::PAGE;

const REACH: u64 = (1 << 31) - PAGE;
const STEP: usize = 8 << 20;
/// Null pointers with an offset must go on faulting.
const LOWEST: u64 = 16 << 20;
const LEAST_STACK: u64 = 256 << 20;

pub struct Mapping {
    address: u64,
    length: usize,
}

impl Mapping {
    /// At `hint` if that is free, and anywhere else if not.
    pub fn fresh(hint: u64, length: usize) -> Option<Mapping> {
        // SAFETY: it replaces nothing.
        let address = unsafe {
            rustix::mm::mmap_anonymous(
                hint as _,
                length,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )
        };
        Some(Mapping { address: address.ok()? as u64, length })
    }

    pub fn of(file: OwnedFd) -> Option<Mapping> {
        let length = rustix::fs::fstat(&file).ok()?.st_size as usize;
        // SAFETY: it replaces nothing.
        let address =
            unsafe { rustix::mm::mmap(null_mut(), length, ProtFlags::READ, MapFlags::PRIVATE, file, 0) };
        Some(Mapping { address: address.ok()? as u64, length })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// # Safety
    /// They must not be used once this is dropped, or while they change.
    pub unsafe fn bytes(&self) -> &'static [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.address as _, self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        let _ = unsafe { rustix::mm::munmap(self.address as _, self.length) };
    }
}

/// Below the module if it can be. Otherwise as far above as can be, which leaves a program's heap room to grow.
pub fn near(module: &Module, bytes: u64) -> Option<Mapping> {
    // SAFETY: it only reads what the kernel passed.
    let first_stack = unsafe { libc::getauxval(libc::AT_RANDOM) };
    let stack_room = getrlimit(Resource::Stack).current.unwrap_or(0).saturating_add(LEAST_STACK);
    let lowest = module.end.saturating_sub(REACH).max(LOWEST);
    let highest = (module.start + REACH)
        .min(first_stack.saturating_sub(stack_room).max(module.start))
        .checked_sub(bytes)?;
    let below = (lowest..module.start.saturating_sub(bytes) + 1).rev().step_by(STEP);
    let hints = below.chain((module.end..highest).rev().step_by(STEP)).map(|hint| hint & !(PAGE - 1));
    hints
        .filter_map(|hint| Mapping::fresh(hint, bytes as usize))
        .find(|room| (lowest..=highest).contains(&room.address))
}
