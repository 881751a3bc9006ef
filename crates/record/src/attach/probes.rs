//! Puts probes into a process that is running, and takes them out again.
//!
//! The agent only gives each image its memory. The code is changed from here, with every thread stopped, and a thread
//! that stands at an instruction that moves is moved with it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use foldhash::HashSet;
use wavetap_stack::{Loader, Module};
use wavetap_wire::attach::Order;
use wavetap_wire::probes::Patched;

use super::Refusal;
use super::freeze::{Frozen, OwnCode};
use super::image::Image;
use super::placed::{Pages, Placed};
use crate::probes::{Ledger, Request};
use crate::remote::Remote;

pub struct Probes<'a> {
    image: Image,
    ledger: &'a Ledger,
    own: OwnCode,
    /// The process's list of what has been given memory, now or at an earlier attach.
    list: Loader,
    /// By where they begin, and where their path is.
    known: HashSet<[u64; 2]>,
}

impl<'a> Probes<'a> {
    pub fn new(pid: u32, ledger: &'a Ledger, list: u64) -> Result<Probes<'a>, Refusal> {
        let mut image = Image::of(pid)?;
        let own = OwnCode::of(&mut image).ok_or(Refusal::Changed)?;
        Ok(Probes {
            list: Loader { patched: list, ..image.loader },
            image,
            ledger,
            own,
            known: HashSet::default(),
        })
    }

    /// Patches the modules that are new. `ask` gives the agent an order, and then its answer.
    pub fn follow(&mut self, ask: impl Fn(Order) -> Option<u64>) {
        self.image.read_modules();
        let (modules, key) = (self.image.modules.clone(), |module: &Module| [module.start, module.path]);
        let known = std::mem::replace(&mut self.known, modules.iter().map(key).collect());
        let new = modules.iter().filter(|module| !known.contains(&key(module)) && **module != self.own.agent);
        let bases: Vec<_> = new.filter_map(|module| self.install(module, &ask)).collect();
        if !bases.is_empty() {
            self.explain(self.change(&bases), "could not be patched");
        }
    }

    pub fn restore(&self) {
        self.explain(self.change(&[]), "keeps its probes, which now do nothing");
    }

    fn explain(&self, outcome: Result<(), Refusal>, what: &str) {
        if let Some(cause) = outcome.err().filter(|cause| !matches!(cause, Refusal::Ended | Refusal::Changed))
        {
            self.ledger.warn(format!("Process {} {what}: {cause}.", self.image.pid));
        }
    }

    /// Gives the address of the image's memory.
    fn install(&self, module: &Module, ask: impl Fn(Order) -> Option<u64>) -> Option<u64> {
        let (found, home) = self.image.view.file(self.image.view.mapped_at(module.start)?)?;
        let is_program = module.start == self.image.loader.program;
        let request = Request { file: File::open(found.path()).ok()?, path: home.path, is_program };
        let grant = self.ledger.grant(&request)?;
        let mut bytes = vec![0; grant.image.metadata().ok()?.len() as usize];
        grant.image.read_exact_at(&mut bytes, 0).ok()?;

        let nonzero = |address: &u64| *address != 0;
        let room = ask(Order::MakeRoom { bytes: bytes.len() as u64 }).filter(nonzero)?;
        self.image.memory.write_all_at(&bytes, room).ok()?;
        ask(Order::NumberRegions { first: grant.first_region })?;
        let base = ask(Order::Install { module: module.start })?;
        if base == 0 {
            self.ledger.warn(format!(
                "{} was not instrumented: no memory near it could hold code.",
                request.path.display()
            ));
        }
        Some(base).filter(nonzero)
    }

    /// Applies the images at `bases`, in place of whatever their modules have. With none, it undoes all.
    fn change(&self, bases: &[u64]) -> Result<(), Refusal> {
        let entries: Vec<_> = self.list.patched(&mut Remote::new(self.image.pid)).collect();
        let shares_module = |entry: &Patched| {
            entries.iter().any(|new| bases.contains(&new.base) && new.module == entry.module)
        };
        let all = entries.iter().filter(|entry| bases.is_empty() || shares_module(entry));
        let all: Vec<_> = all.filter_map(|entry| Placed::read(*entry, &self.image.memory)).collect();
        let (new, old): (Vec<_>, Vec<_>) = all.iter().partition(|placed| bases.contains(&placed.entry.base));
        for placed in &old {
            self.image.memory.write_all_at(&[0; 8], placed.entry.base)?;
        }
        // What a child inherited, or a wavetap that was killed left, is in place already.
        let mut pages = Pages::of(&self.image.memory);
        let new: Vec<_> = new.into_iter().filter(|placed| !pages.hold(placed, true)).collect();
        let applied: Vec<_> = old.iter().filter(|placed| pages.hold(placed, true)).collect();
        if new.is_empty() && applied.is_empty() {
            return Ok(());
        }

        let goes_on_at = |address: u64| {
            let on_island = applied.iter().find_map(|placed| placed.island_at(address));
            let address = match old.iter().find(|placed| placed.runs(address)) {
                // Its way back may lead into a new patch.
                Some(placed) => placed.origin_of(address).or(Some(address).filter(|_| new.is_empty()))?,
                None => on_island.unwrap_or(address),
            };
            Some(new.iter().find_map(|placed| placed.detour_of(address)).unwrap_or(address))
        };
        let is_doomed = |address| {
            applied.iter().any(|placed| placed.island_at(address).is_some())
                || new.iter().any(|placed| placed.detour_of(address).is_some())
        };
        // The change is made ready first, to be sure of it and to keep the pause short.
        let undone = applied.iter().all(|placed| pages.switch(placed, false));
        (undone && new.iter().all(|placed| pages.switch(placed, true)))
            .then_some(())
            .ok_or(Refusal::OtherCode)?;
        let frozen = Frozen::seek(&self.image, &self.own, goes_on_at, is_doomed)?;
        pages.are_unchanged().then_some(()).ok_or(Refusal::OtherCode)?;
        frozen.move_threads()?;
        Ok(pages.write()?)
    }
}
