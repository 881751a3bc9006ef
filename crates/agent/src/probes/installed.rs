//! Gives a module's image its memory and its link, and lists it for walks of the stack and for the trap handler.

use std::os::fd::OwnedFd;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};
use wavetap_stack::{Memory, Module};
use wavetap_wire::probes::{Image, Link, PAGE, Patched};
use wavetap_wire::record::Kind;

use super::handler;
use super::room::{self, Mapping};
use crate::stacks::own_memory;

/// A [`Patched`] that other threads may be reading. They are never freed, and an empty one is used again.
#[repr(C)]
pub struct Entry {
    words: [AtomicU64; size_of::<Patched>() / 8],
    link: [AtomicU64; size_of::<Link>() / 8],
}

static FIRST: AtomicPtr<Entry> = AtomicPtr::new(null_mut());

pub fn list_address() -> u64 {
    from_ref(&FIRST) as u64
}

pub fn entries() -> impl Iterator<Item = &'static Entry> {
    // SAFETY: each is null or an entry, which is never freed.
    let entry = |address: *const Entry| unsafe { address.as_ref() };
    std::iter::successors(entry(FIRST.load(Acquire)), move |last| entry(last.read().next as _))
}

/// The probes stay, and call nothing.
pub fn switch_off() {
    // SAFETY: only an image's memory points to our link.
    entries().filter(|entry| entry.is_linked()).for_each(|entry| unsafe { entry.set_link_word(0) });
}

/// A module's image, ready to be led to.
pub struct Installed {
    pub entry: &'static Entry,
    pub image: Image<'static>,
    /// How far past the image's `base` its memory is.
    pub shift: i64,
    /// The image's bytes, and its memory unless that is the module's own.
    _mappings: (Mapping, Option<Mapping>),
}

impl Installed {
    /// On failure, gives the cause.
    pub fn new(
        module: &Module,
        bytes: Mapping,
        counters: Option<OwnedFd>,
    ) -> Result<Installed, &'static str> {
        // SAFETY: the mapping lasts as long as this value, and nobody changes it.
        let image = Image::parse(unsafe { bytes.bytes() }).ok_or("its patches were damaged")?;
        let (layout, no_room) = (image.layout, "there is no free memory within 2 GiB of it");
        let memory =
            (layout.base == 0).then(|| room::near(module, layout.bytes()).ok_or(no_room)).transpose()?;
        let base = memory.as_ref().map_or(module.bias + u64::from(layout.base), Mapping::address);
        let (shift, code) = (
            base.wrapping_sub(module.bias + u64::from(layout.base)) as i64,
            base + PAGE + u64::from(layout.counter_bytes),
        );
        // SAFETY: the memory is fresh, or is the part of a rewritten file that was made for this.
        unsafe {
            if memory.is_some() {
                image
                    .place_code(std::slice::from_raw_parts_mut(code as _, image.code.len()), shift)
                    .ok_or(no_room)?;
                rustix::mm::mprotect(code as _, image.code.len(), MprotectFlags::READ | MprotectFlags::EXEC)
                    .map_err(|_| "the system forbids making code")?;
            }
            if let Some(counters) = counters {
                let (access, flags) =
                    (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
                rustix::mm::mmap(
                    (base + PAGE) as _,
                    layout.counter_bytes as usize,
                    access,
                    flags,
                    counters,
                    0,
                )
                .map_err(|_| "its counters could not be mapped")?;
            }
        }
        let list = |address: *const u8, length: usize| [address as u64, length as u64];
        let entry = Entry::free();
        entry.write(Patched {
            next: entry.read().next,
            bias: module.bias,
            base,
            image: list(bytes.address() as _, bytes.length()),
            rows: list(image.rows.as_ptr().cast(), image.rows.len()),
            islands: list(image.islands.as_ptr().cast(), image.islands.len()),
            code: [code, code + u64::from(layout.code_bytes)],
            module: [module.start, module.end],
        });
        Ok(Installed { entry, image, shift, _mappings: (bytes, memory) })
    }

    pub fn switch_on(&self, first_region: u32) {
        let link = [handler::address() as u64, u64::from(first_region << 8 | Kind::Enter as u32)];
        self.entry.link.iter().zip(link).for_each(|(place, word)| place.store(word, Relaxed));
        // SAFETY: the memory is this value's, or that of a module that has just been seen.
        unsafe { self.entry.set_link_word(from_ref(&self.entry.link) as u64) };
    }
}

/// Only once its module is gone, or if nothing leads to it.
impl Drop for Installed {
    fn drop(&mut self) {
        self.entry.write(Patched { next: self.entry.read().next, ..Patched::default() });
    }
}

impl Entry {
    /// Only one thread at a time adds entries.
    fn free() -> &'static Entry {
        entries().find(|entry| entry.read().base == 0).unwrap_or_else(|| {
            let entry = Box::leak(Box::new(Entry { words: Default::default(), link: Default::default() }));
            entry.write(Patched { next: FIRST.load(Relaxed) as u64, ..Patched::default() });
            FIRST.store(entry, Release);
            entry
        })
    }

    pub fn read(&self) -> Patched {
        bytemuck::must_cast(self.words.each_ref().map(|word| word.load(Acquire)))
    }

    fn write(&self, patched: Patched) {
        let words = bytemuck::must_cast_slice(std::slice::from_ref(&patched));
        self.words.iter().zip(words).for_each(|(place, word)| place.store(*word, Release));
    }

    /// A rewritten library may have been unloaded unseen, and something else mapped in its place.
    pub fn is_linked(&self) -> bool {
        own_memory().word(self.read().base, 0) == Some(from_ref(&self.link) as u64)
    }

    /// # Safety
    /// The image's memory must be there.
    unsafe fn set_link_word(&self, value: u64) {
        // SAFETY: the caller's promise. It begins a page that can be written.
        unsafe { AtomicU64::from_ptr(self.read().base as _) }.store(value, Release);
    }
}
