//! The loaded files, from the list that the dynamic loader keeps for debuggers. Reading it takes no lock.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::Memory;

/// The list may be changing, and so seem to have no end.
const MAX_MODULES: usize = 1 << 14;
const MAX_CHAIN: u64 = 1 << 10;
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
const PT_LOAD: u32 = 1;
const PF_X: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_SONAME: u64 = 14;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

/// Where a process's modules are listed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loader {
    /// The address of `_r_debug`.
    pub list: u64,
    /// That of the program's ELF header, which the list does not give.
    pub program: u64,
    /// That of the word that points to the first `Patched` module, or zero.
    pub patched: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Module {
    pub start: u64,
    pub end: u64,
    /// What was added to the file's addresses.
    pub bias: u64,
    /// The address of its path, which is empty for the program.
    pub path: u64,
    pub(crate) dynamic: u64,
    /// Of `.eh_frame_hdr`, or zero.
    pub(crate) unwind_index: u64,
}

/// One of a module's program headers.
#[derive(Clone, Debug)]
pub struct Part {
    pub kind: u32,
    pub flags: u32,
    pub range: Range<u64>,
}

impl Part {
    pub fn is_code(&self) -> bool {
        self.kind == PT_LOAD && self.flags & PF_X != 0
    }
}

impl Loader {
    /// For another process, from where its dynamic loader and its program begin.
    pub fn of(memory: &mut impl Memory, loader: u64, program: u64) -> Option<Loader> {
        let module = Module { start: loader, bias: loader, ..Module::default() }.with_segments(memory)?;
        Some(Loader { list: module.export(memory, b"_r_debug")?[0], program, patched: 0 })
    }

    /// In the order in which symbols are looked up. They still need [`Module::with_segments`].
    pub fn modules(self, memory: &mut impl Memory) -> impl Iterator<Item = Module> {
        let mut link = memory.word(self.list, 8).unwrap_or(0);
        (0..MAX_MODULES).map_while(move |place| {
            let [bias, path, dynamic, next] = memory.value::<[u64; 4]>(link, 0)?;
            link = next;
            Some(Module {
                start: if place == 0 { self.program } else { bias },
                bias,
                path,
                dynamic,
                ..Module::default()
            })
        })
    }

    pub(crate) fn find(&self, memory: &mut impl Memory, address: u64) -> Option<Module> {
        let below = self.modules(memory).filter(|module| module.start <= address);
        let nearest =
            below.reduce(|nearest, module| if module.start > nearest.start { module } else { nearest })?;
        nearest.with_segments(memory).filter(|module| module.holds(address))
    }
}

impl Module {
    #[inline(always)]
    pub fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub fn with_segments(mut self, memory: &mut impl Memory) -> Option<Module> {
        for Part { kind, range, .. } in self.parts(memory)? {
            match kind {
                PT_LOAD => self.end = self.end.max(range.end),
                PT_DYNAMIC => self.dynamic = range.start,
                PT_GNU_EH_FRAME => self.unwind_index = range.start,
                _ => {}
            }
        }
        Some(self)
    }

    pub fn parts(self, memory: &mut impl Memory) -> Option<impl Iterator<Item = Part>> {
        memory.value::<[u8; 4]>(self.start, 0).filter(|magic| ELF_MAGIC == *magic)?;
        let table = self.start.wrapping_add(memory.word(self.start, 32)?);
        Some((0..u64::from(memory.value::<u16>(self.start, 56)?)).map_while(move |place| {
            let [kind, _, address, _, _, size, _] = memory.value::<[u64; 7]>(table, 56 * place)?;
            let start = self.bias.wrapping_add(address);
            Some(Part {
                kind: kind as u32,
                flags: (kind >> 32) as u32,
                range: start..start.saturating_add(size),
            })
        }))
    }

    /// The value of a tag in its dynamic section.
    pub fn entry(&self, memory: &mut impl Memory, wanted: u64) -> Option<u64> {
        let entries = (0..MAX_CHAIN).map_while(|place| memory.value::<[u64; 2]>(self.dynamic, 16 * place));
        entries.take_while(|[tag, _]| *tag != 0).find(|[tag, _]| *tag == wanted).map(|[_, value]| value)
    }

    fn table(&self, memory: &mut impl Memory, wanted: u64) -> Option<u64> {
        let address = self.entry(memory, wanted)?;
        // The loader relocates these where it can write them.
        Some(if self.holds(address) { address } else { address.wrapping_add(self.bias) })
    }

    /// The address of the name that other libraries ask for it by.
    pub fn soname(&self, memory: &mut impl Memory) -> Option<u64> {
        Some(self.table(memory, DT_STRTAB)?.wrapping_add(self.entry(memory, DT_SONAME)?))
    }

    /// The address and size of an export. `dlsym` would take the loader's lock.
    pub fn export(&self, memory: &mut impl Memory, name: &[u8]) -> Option<[u64; 2]> {
        let [hashes, symbols, texts] = [DT_GNU_HASH, DT_SYMTAB, DT_STRTAB].map(|tag| self.table(memory, tag));
        let [buckets, first, filter, _] = memory.value::<[u32; 4]>(hashes?, 0)?.map(u64::from);
        let hash = name.iter().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add((*byte).into()));
        let table = hashes?.wrapping_add(16 + 8 * filter);
        let start = u64::from(memory.value::<u32>(table, 4 * u64::from(hash).checked_rem(buckets)?)?);
        for index in start..start + MAX_CHAIN {
            let link: u32 = memory.value(table, 4 * (buckets + index.checked_sub(first)?))?;
            if link | 1 == hash | 1 {
                let ([text, address, size], mut found) =
                    (memory.value::<[u64; 3]>(symbols?, 24 * index)?, [0; 64]);
                let length = memory.text(texts?.wrapping_add(u64::from(text as u32)), &mut found);
                if found.get(..length) == Some(name) && text >> 48 != 0 {
                    return Some([self.bias.wrapping_add(address), size]);
                }
            }
            (link & 1 == 0).then_some(())?;
        }
        None
    }
}
