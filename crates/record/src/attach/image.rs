//! The program that a process runs, with its libraries, as read from outside.

use std::fs::{self, File};
use std::ops::Range;

use wavetap_stack::{Loader, Module, PAGE_BYTES};

use super::{Refusal, inspection};
use crate::remote::Remote;
use crate::view::View;

pub struct Image {
    pub pid: u32,
    pub memory: File,
    pub loader: Loader,
    pub view: View,
    pub modules: Vec<Module>,
    remote: Remote,
}

impl Image {
    pub fn of(pid: u32) -> Result<Image, Refusal> {
        let memory = inspection::open_memory(pid)?;
        inspection::check_program(pid)?;
        let passed = fs::read(format!("/proc/{pid}/auxv")).unwrap_or_default();
        let entry = |wanted: u64| {
            let mut pairs =
                passed.as_chunks::<16>().0.iter().map(|pair| bytemuck::cast::<_, [u64; 2]>(*pair));
            pairs.find(|[key, _]| *key == wanted).map(|[_, value]| value).ok_or(Refusal::Changed)
        };
        let (start, program, mut remote) =
            (entry(libc::AT_BASE)?, entry(libc::AT_PHDR)? & !(PAGE_BYTES - 1), Remote::new(pid));
        let loader = Loader::of(&mut remote, start, program).ok_or(if start == 0 {
            Refusal::Static
        } else {
            Refusal::Lacks("list of libraries")
        })?;
        let mut image = Image {
            pid,
            memory,
            loader,
            view: View::of(pid).map_err(|_| Refusal::Changed)?,
            modules: Vec::new(),
            remote,
        };
        image.read_modules();
        Ok(image)
    }

    /// True if they have changed.
    pub fn read_modules(&mut self) -> bool {
        self.remote = Remote::new(self.pid);
        let listed = Vec::from_iter(self.loader.modules(&mut self.remote));
        let key = |module: &Module| (module.start, module.path);
        let is_same = listed.iter().map(key).eq(self.modules.iter().map(key));
        if !is_same {
            self.modules = listed
                .into_iter()
                .map(|module| module.with_segments(&mut self.remote).unwrap_or(module))
                .collect();
            self.view.refresh();
        }
        !is_same
    }

    /// Each module that defines the function, and where. The program's own calls reach the first.
    pub fn exports(&mut self, name: &str) -> impl Iterator<Item = (Module, Range<u64>)> {
        let Image { modules, remote, .. } = self;
        modules.iter().filter_map(move |module| {
            module
                .export(remote, name.as_bytes())
                .map(|[address, size]| (*module, address..address.saturating_add(size)))
        })
    }

    pub fn find(&mut self, name: &str) -> Option<u64> {
        self.exports(name).next().map(|(_, function)| function.start)
    }

    pub fn need(&mut self, name: &'static str) -> Result<u64, Refusal> {
        self.find(name).ok_or(Refusal::Lacks(name))
    }

    /// The ranges of a module's program headers of this kind that have all these flags.
    pub fn parts(&mut self, module: Module, kind: u32, flags: u32) -> Vec<Range<u64>> {
        let parts = module.parts(&mut self.remote).into_iter().flatten();
        parts.filter(|part| part.kind == kind && part.flags & flags == flags).map(|part| part.range).collect()
    }
}
