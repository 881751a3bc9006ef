//! Takes an image from a wavetap that is attached. That changes the module's code itself, with the threads stopped.

use std::sync::Mutex;

use super::installed::Installed;
use super::room::Mapping;
use crate::stacks::{self, loader, own_memory};

/// A thread may be inside a trampoline at any time, so none is freed. The same image is given the same again.
static KEPT: Mutex<Vec<Installed>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Arrival {
    image: Option<Mapping>,
    pub first_region: u32,
}

impl Arrival {
    /// Gives the address at which to write the image.
    pub fn make_room(&mut self, bytes: u64) -> Option<u64> {
        self.image = Mapping::fresh(0, bytes as usize);
        self.image.as_ref().map(Mapping::address)
    }

    /// Gives the address of the image's memory.
    pub fn install(&mut self, module_start: u64) -> Option<u64> {
        let (image, mut kept) = (self.image.take()?, KEPT.try_lock().ok()?);
        let module = loader().modules(&mut own_memory()).find(|module| module.start == module_start)?;
        let module = module.with_segments(&mut own_memory())?;
        // SAFETY: wavetap has finished writing it, and it is dropped after this is used.
        let wanted = wavetap_wire::probes::Image::parse(unsafe { image.bytes() })?;
        let is_same =
            |old: &Installed| old.entry.read().module == [module.start, module.end] && old.image == wanted;
        let place = kept.iter().position(is_same).unwrap_or(kept.len());
        if place == kept.len() {
            kept.push(Installed::new(&module, image, None).ok()?);
        }
        let installed = kept.get(place)?;
        stacks::note_unload();
        installed.switch_on(self.first_region);
        Some(installed.entry.read().base)
    }
}
