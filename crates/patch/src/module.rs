//! An ELF file that can be patched: its bytes by address, its code, and the pointers in its data.

use std::collections::BTreeMap;
use std::ops::Range;

use object::read::elf::{
    Dyn as _, FileHeader as _, ProgramHeader as _, SectionHeader as _, SectionTable, Sym as _,
};
use object::{I64, LittleEndian as LE, SymbolIndex, U64, elf};
use wavetap_wire::probes::REWRITTEN_TAG;

use crate::Error;

pub(crate) type Header = elf::FileHeader64<LE>;
pub(crate) type Section = elf::SectionHeader64<LE>;

/// A runtime, and a section or symbol that tells it. They run on small stacks of their own, or read their code.
const RUNTIME_SECTIONS: [(&str, &str); 3] =
    [("Go", ".go.buildinfo"), ("Go", ".note.go.buildid"), ("Go", ".gopclntab")];
const RUNTIME_SYMBOLS: [(&str, &str); 3] =
    [("Haskell", "stg_upd_frame_info"), ("OCaml", "caml_start_program"), ("Java", "JVM_StartThread")];

pub struct Module<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) header: &'a Header,
    pub(crate) segments: &'a [elf::ProgramHeader64<LE>],
    pub(crate) sections: SectionTable<'a, Header>,
    pub(crate) dynamic: &'a [elf::Dyn64<LE>],
}

impl<'a> Module<'a> {
    /// It reads only the headers.
    pub fn parse(bytes: &'a [u8]) -> Result<Module<'a>, Error> {
        let module = Module::parse_any(bytes)?;
        let has_section = |name: &str| module.section(name).is_some();
        let flags = module.tag(elf::DT_FLAGS.into()).unwrap_or(0);
        if module.is_rewritten() {
            Err(Error::Instrumented)
        } else if let Some((runtime, _)) = RUNTIME_SECTIONS.iter().find(|(_, name)| has_section(name)) {
            Err(Error::Runtime(runtime))
        } else if module.tag(elf::DT_TEXTREL.into()).is_some() || flags & u64::from(elf::DF_TEXTREL) != 0 {
            Err(Error::TextRelocations)
        } else if module.end() > i32::MAX as u64 {
            Err(Error::TooLarge)
        } else {
            module.runtime_by_symbol().map_or(Ok(module), |runtime| Err(Error::Runtime(runtime)))
        }
    }

    pub(crate) fn parse_any(bytes: &'a [u8]) -> Result<Module<'a>, Error> {
        if !bytes.starts_with(&elf::ELFMAG) {
            return Err(Error::NotElf);
        } else if bytes.get(4..6).is_some_and(|form| form != [elf::ELFCLASS64, elf::ELFDATA2LSB]) {
            return Err(Error::OtherCpu);
        }
        let header = Header::parse(bytes)?;
        if header.e_machine(LE) != elf::EM_X86_64 {
            return Err(Error::OtherCpu);
        } else if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LE)) {
            return Err(Error::NotLinked);
        }
        let (segments, sections) = (header.program_headers(LE, bytes)?, header.sections(LE, bytes)?);
        if sections.is_empty() {
            return Err(Error::NoSections);
        }
        let mut dynamic = &[][..];
        for segment in segments {
            segment.data(LE, bytes).map_err(|()| Error::Damaged("a segment ends past the file".into()))?;
            dynamic = segment.dynamic(LE, bytes)?.unwrap_or(dynamic);
        }
        sections.iter().try_for_each(|section| section.data(LE, bytes).map(drop))?;
        let length = dynamic.iter().take_while(|entry| entry.d_tag(LE) != 0).count();
        let module = Module { bytes, header, segments, sections, dynamic: &dynamic[..length] };
        let ends_by = |(one, next): (&elf::ProgramHeader64<LE>, &elf::ProgramHeader64<LE>)| {
            one.p_vaddr(LE).saturating_add(one.p_filesz(LE)) <= next.p_vaddr(LE)
        };
        let is_in_order = module.loads().zip(module.loads().skip(1)).all(ends_by);
        is_in_order.then_some(module).ok_or_else(|| Error::Damaged("its segments overlap".into()))
    }

    fn runtime_by_symbol(&self) -> Option<&'static str> {
        let tables =
            [elf::SHT_DYNSYM, elf::SHT_SYMTAB].map(|kind| self.sections.symbols(LE, self.bytes, kind));
        tables.into_iter().flatten().find_map(|table| {
            let texts = self.sections.section(table.string_section()).ok()?.data(LE, self.bytes).ok()?;
            table.iter().filter(|symbol| symbol.st_bind() == elf::STB_GLOBAL).find_map(|symbol| {
                let text = texts.get(symbol.st_name(LE) as usize..)?;
                let is_named = |name: &str| {
                    text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
                };
                let (runtime, _) = RUNTIME_SYMBOLS.iter().find(|(_, name)| is_named(name))?;
                // Java's libraries import from the virtual machine, and are plain C.
                (!symbol.is_undefined(LE) || *runtime == "Haskell").then_some(*runtime)
            })
        })
    }

    pub(crate) fn is_rewritten(&self) -> bool {
        self.tag(REWRITTEN_TAG).is_some()
    }

    /// A program, and not a shared library.
    pub fn is_program(&self) -> bool {
        let is_pie =
            self.tag(elf::DT_FLAGS_1.into()).is_some_and(|flags| flags & u64::from(elf::DF_1_PIE) != 0);
        self.is_fixed() || is_pie || self.has_interpreter() && self.tag(elf::DT_SONAME.into()).is_none()
    }

    pub fn is_static(&self) -> bool {
        self.is_program() && !self.has_interpreter()
    }

    fn has_interpreter(&self) -> bool {
        self.segments.iter().any(|segment| segment.p_type(LE) == elf::PT_INTERP)
    }

    /// Its addresses are final, so any number in it may be one.
    pub(crate) fn is_fixed(&self) -> bool {
        self.header.e_type(LE) == elf::ET_EXEC
    }

    /// About how many functions it has, going by the index of its unwind tables. Cold parts count too.
    pub fn rough_function_count(&self) -> usize {
        self.section(".eh_frame_hdr").map_or(0, |index| index.sh_size(LE).saturating_sub(12) as usize / 8)
    }

    /// The tables that hold its symbols' names, each ended by a NUL.
    pub fn name_tables(&self) -> impl Iterator<Item = &'a [u8]> {
        let tables = self.sections.iter().filter(|section| section.sh_type(LE) == elf::SHT_STRTAB);
        tables.filter_map(|table| table.data(LE, self.bytes).ok())
    }

    pub(crate) fn tag(&self, tag: u64) -> Option<u64> {
        self.dynamic.iter().find(|entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE))
    }

    pub(crate) fn section(&self, name: &str) -> Option<&'a Section> {
        self.sections.section_by_name(LE, name.as_bytes()).map(|(_, section)| section)
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &'a elf::ProgramHeader64<LE>> + use<'a> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
    }

    /// The address past all that is loaded.
    pub(crate) fn end(&self) -> u64 {
        self.loads().map(|load| load.p_vaddr(LE).saturating_add(load.p_memsz(LE))).max().unwrap_or(0)
    }

    /// Where the file has `address`, and where its segment ends there.
    pub(crate) fn place_of(&self, address: u64) -> Option<Range<usize>> {
        self.loads().find_map(|load| {
            let (start, size) = load.file_range(LE);
            let offset = address.checked_sub(load.p_vaddr(LE)).filter(|offset| *offset < size)?;
            Some((start + offset) as usize..(start + size) as usize)
        })
    }

    /// The bytes from `address` to the end of its segment; none if the file does not have it.
    pub(crate) fn at(&self, address: u64) -> &'a [u8] {
        self.place_of(address).map_or(&[], |place| &self.bytes[place])
    }

    /// The sections of code but the PLT's, in order.
    pub(crate) fn code(&self) -> Vec<Range<u32>> {
        let mut ranges: Vec<_> = (self.sections.iter())
            .filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0)
            .filter(|section| {
                let name = self.sections.section_name(LE, section).unwrap_or_default();
                !name.starts_with(b".plt") && name != b".iplt"
            })
            .map(|section| (section.sh_addr(LE), section.sh_size(LE)))
            .filter(|&(start, size)| size > 0 && self.at(start).len() as u64 >= size)
            .filter_map(|(start, size)| {
                Some(start.try_into().ok()?..i32::try_from(start + size).ok()? as u32)
            })
            .collect();
        ranges.sort_by_key(|range: &Range<u32>| range.start);
        ranges.dedup_by(|next, last| next.start < last.end);
        ranges
    }

    /// Each relocation that the loader makes, with the address and name of its symbol.
    fn relocations(&self) -> impl Iterator<Item = (&'a elf::Rela64<LE>, u64, &'a [u8])> {
        let symbols = self.sections.symbols(LE, self.bytes, elf::SHT_DYNSYM).unwrap_or_default();
        let loaded =
            self.sections.iter().filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0);
        let lists = loaded.filter_map(|section| section.rela(LE, self.bytes).ok()?);
        lists.flat_map(|(list, _)| list).map(move |relocation| {
            let symbol = symbols.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok();
            let name = symbol.and_then(|symbol| symbols.symbol_name(LE, symbol).ok());
            (relocation, symbol.map_or(0, |symbol| symbol.st_value(LE)), name.unwrap_or_default())
        })
    }

    /// The symbol of each word that calls go through, by the word's address.
    pub(crate) fn call_slots(&self) -> BTreeMap<u64, &'a [u8]> {
        let kinds = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT];
        let slots =
            self.relocations().filter(|(relocation, ..)| kinds.contains(&relocation.r_type(LE, false)));
        slots.map(|(relocation, _, name)| (relocation.r_offset.get(LE), name)).collect()
    }

    /// A relocation that gives what the word at `place` holds once it is loaded.
    pub(crate) fn relocation_at(&self, place: u64) -> Option<elf::Rela64<LE>> {
        let stated = self.relocations().find(|(relocation, ..)| relocation.r_offset.get(LE) == place);
        let in_place = || {
            Some(relocation(
                place,
                0,
                elf::R_X86_64_RELATIVE,
                u64::from_le_bytes(*self.at(place).first_chunk()?),
            ))
        };
        stated.map(|(relocation, ..)| *relocation).or_else(in_place)
    }

    /// Gives `found` every address that the loader puts into the data.
    pub(crate) fn pointers(&self, mut found: impl FnMut(u64)) {
        for (relocation, symbol, _) in self.relocations() {
            found(symbol.wrapping_add_signed(relocation.r_addend.get(LE)));
        }
        let packed = self.sections.iter().filter_map(|section| section.relr(LE, self.bytes).ok()?).flatten();
        packed
            .filter_map(|place| self.at(place).first_chunk())
            .map(|word| u64::from_le_bytes(*word))
            .for_each(found);
    }

    /// Gives `found` every word of the data, if addresses need no relocation.
    pub(crate) fn possible_pointers(&self, mut found: impl FnMut(u64)) {
        for section in self.sections.iter().filter(|_| self.is_fixed()) {
            let flags = section.sh_flags(LE) as u32 & (elf::SHF_ALLOC | elf::SHF_EXECINSTR);
            if flags == elf::SHF_ALLOC && section.sh_type(LE) == elf::SHT_PROGBITS {
                let skipped = section.sh_addr(LE).wrapping_neg() as usize % 8;
                let data =
                    section.data(LE, self.bytes).unwrap_or_default().get(skipped..).unwrap_or_default();
                data.as_chunks().0.iter().for_each(|word| found(u64::from_le_bytes(*word)));
            }
        }
    }
}

pub(crate) fn relocation(place: u64, symbol: u64, kind: u32, addend: u64) -> elf::Rela64<LE> {
    let (r_offset, r_info) = (U64::new(LE, place), U64::new(LE, symbol << 32 | u64::from(kind)));
    elf::Rela64 { r_offset, r_info, r_addend: I64::new(LE, addend as i64) }
}
