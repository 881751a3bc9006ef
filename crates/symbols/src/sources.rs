//! What DWARF says of whole functions: where they are declared, and which lines their code has.
//!
//! Each stage borrows the one before it, and only the first is free: [`DebugInfo`], [`DebugSections`], [`Sources`].

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use addr2line::Context;
use addr2line::gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use memmap2::Mmap;
use object::{Object, ObjectSection};

use crate::binary::Elf;
use crate::declaration::{Declarations, Reader};
use crate::{Declaration, Home, Signature, debug_file};

/// These are large, and say nothing of functions or lines.
const UNUSED: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacro, SectionId::DebugMacinfo];

pub struct DebugInfo<'a> {
    binary: &'a [u8],
    separate: Option<Mmap>,
}

pub struct DebugSections<'a>(DwarfSections<Cow<'a, [u8]>>);

pub struct Sources<'a> {
    lines: Context<Reader<'a>>,
    declarations: Declarations<'a>,
}

impl<'a> DebugInfo<'a> {
    /// `binary` is the content of `path`.
    pub fn find(binary: &'a [u8], path: &Path, home: Option<&Home>) -> DebugInfo<'a> {
        let stripped = Elf::parse(binary).ok().filter(|elf| !elf.has_debug_symbols());
        let separate = stripped.and_then(|elf| debug_file::map(&debug_file::find(path, home, &elf)?));
        DebugInfo { binary, separate }
    }

    pub fn separate_file(&self) -> Option<&[u8]> {
        self.separate.as_deref()
    }

    /// `None` if there is no DWARF, or its entries and lines unpack to more than `most_bytes`.
    pub fn sections(&self, most_bytes: u64) -> Option<DebugSections<'_>> {
        let elf = Elf::parse(self.separate_file().unwrap_or(self.binary)).ok()?;
        let packed = |id: SectionId| elf.section_by_name(id.name())?.compressed_data().ok();
        let [entries, lines] = [SectionId::DebugInfo, SectionId::DebugLine].map(packed);
        (entries?.uncompressed_size.saturating_add(lines?.uncompressed_size) <= most_bytes).then_some(())?;
        let unpack = |id| packed(id).filter(|_| !UNUSED.contains(&id))?.decompress().ok();
        let Ok(sections) = DwarfSections::load(|id| Ok::<_, Infallible>(unpack(id).unwrap_or_default()));
        Some(DebugSections(sections))
    }
}

impl DebugSections<'_> {
    pub fn sources(&self) -> Option<Sources<'_>> {
        let dwarf = Arc::new(self.0.borrow(|section| EndianSlice::new(section, LittleEndian)));
        let lines = Context::from_arc_dwarf(dwarf.clone()).ok()?;
        Some(Sources { lines, declarations: Declarations::new(dwarf) })
    }
}

impl Sources<'_> {
    /// Of the function that begins at `address`. Assembly has no declarations, and gets its first line.
    pub fn declaration(&self, address: u64) -> Option<Declaration> {
        let first_line = || self.line(address).map(|(file, line)| Declaration { file: file.into(), line });
        self.unit(address).and_then(|unit| self.declarations.place(unit, address)).or_else(first_line)
    }

    pub fn signature(&self, address: u64) -> Option<Signature> {
        self.declarations.signature(self.unit(address)?, address)
    }

    pub fn line(&self, address: u64) -> Option<(&str, u32)> {
        self.lines(address..address + 1).next()
    }

    /// Each file and line that has code among `addresses`, perhaps more than once.
    pub fn lines(&self, addresses: Range<u64>) -> impl Iterator<Item = (&str, u32)> {
        let rows = self.lines.find_location_range(addresses.start, addresses.end).into_iter().flatten();
        rows.filter_map(|(_, _, location)| location.file.zip(location.line))
    }

    /// The offset of the unit whose code has `address`.
    fn unit(&self, address: u64) -> Option<usize> {
        let unit = self.lines.find_dwarf_and_unit(address).skip_all_loads()?;
        Some(unit.header.offset().as_debug_info_offset()?.0)
    }
}
