//! A copy of a file, as it is given a writable segment and one of code and constants, both past all else.

use object::read::elf::{Dyn as _, FileHeader as _, ProgramHeader as _, SectionHeader as _};
use object::{LittleEndian as LE, U32, U64, bytes_of, bytes_of_slice, elf};
use wavetap_wire::probes::PAGE;

use crate::module::Section;
use crate::{Error, Module};

type Segment = elf::ProgramHeader64<LE>;

/// Those that the loader reaches only through these tags and segments, and so can move.
const TABLE_TAGS: [u32; 9] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
    elf::DT_RELA,
    elf::DT_JMPREL,
];
const TABLE_SEGMENTS: [u32; 3] = [elf::PT_INTERP, elf::PT_NOTE, elf::PT_GNU_PROPERTY];

pub struct Draft<'a> {
    pub module: &'a Module<'a>,
    pub bytes: Vec<u8>,
    pub sections: Vec<Section>,
    pub dynamic: Vec<elf::Dyn64<LE>>,
    segments: Vec<Segment>,
    /// Where the writable segment begins, in memory and in the file, and where the other begins in memory.
    data_address: u64,
    data_offset: u64,
    code_address: u64,
    code: Vec<u8>,
}

impl<'a> Draft<'a> {
    /// Both addresses are of pages.
    pub fn new(module: &'a Module<'a>, data_address: u64, code_address: u64) -> Draft<'a> {
        Draft {
            module,
            bytes: module.bytes.to_vec(),
            sections: module.sections.iter().copied().collect(),
            dynamic: module.dynamic.to_vec(),
            segments: module.segments.to_vec(),
            data_address,
            data_offset: (module.bytes.len() as u64).next_multiple_of(PAGE),
            code_address,
            code: Vec::new(),
        }
    }

    pub fn end(&self) -> u64 {
        self.code_address + self.code.len() as u64
    }

    /// Gives their address.
    pub fn add_constants(&mut self, bytes: &[u8], alignment: usize) -> u64 {
        self.code.resize(self.code.len().next_multiple_of(alignment), 0);
        self.code.extend(bytes);
        self.end() - bytes.len() as u64
    }

    pub fn section_at(&self, address: u64) -> Option<usize> {
        self.module.sections.iter().position(|section| is_loaded(section) && section.sh_addr(LE) == address)
    }

    /// Copies a table to the new segment, with `more` after it.
    pub fn move_section(&mut self, place: usize, more: &[u8]) {
        let old = self.sections[place];
        let bytes = [old.data(LE, self.module.bytes).unwrap_or_default(), more].concat();
        let address = self.add_constants(&bytes, 8);
        self.place_section(place, address, bytes.len());
        let is_its = |entry: &&mut elf::Dyn64<LE>| {
            entry.tag32(LE).is_some_and(|tag| TABLE_TAGS.contains(&tag)) && entry.d_val(LE) == old.sh_addr(LE)
        };
        self.dynamic.iter_mut().filter(is_its).for_each(|entry| entry.d_val.set(LE, address));
    }

    pub fn place_section(&mut self, place: usize, address: u64, size: usize) {
        let offset = self.offset_of(address);
        self.sections[place].sh_addr.set(LE, address);
        self.sections[place].sh_offset.set(LE, offset);
        self.sections[place].sh_size.set(LE, size as u64);
    }

    fn offset_of(&self, address: u64) -> u64 {
        self.data_offset + (address - self.data_address)
    }

    /// Moves away what lies right after the program headers. They must stay where they are, since old kernels and many
    /// readers take them to follow the file's header in memory.
    pub fn make_room_for_headers(&mut self) -> Result<(), Error> {
        let start = self.module.header.e_phoff(LE) + size_of_val(self.module.segments) as u64;
        let end = start + 2 * size_of::<Segment>() as u64;
        let is_in_the_way =
            |(offset, size): (u64, u64)| size > 0 && offset < end && start < offset.saturating_add(size);
        let holds_all =
            |load: &Segment| load.p_offset(LE) <= start && end <= load.p_offset(LE) + load.p_filesz(LE);
        self.module.loads().any(holds_all).then_some(()).ok_or(Error::NoRoomForHeaders)?;

        let blocking = |segment: &&Segment| {
            TABLE_SEGMENTS.contains(&segment.p_type(LE)) && is_in_the_way(segment.file_range(LE))
        };
        let mut blocking: Vec<_> = self.module.segments.iter().filter(blocking).collect();
        blocking.sort_by_key(|segment| std::cmp::Reverse(segment.p_filesz(LE)));
        for segment in blocking {
            self.move_segment(segment);
        }
        for place in 0..self.sections.len() {
            let section = self.sections[place];
            if section.file_range(LE).is_some_and(is_in_the_way) {
                let is_table =
                    TABLE_TAGS.iter().any(|tag| self.module.tag((*tag).into()) == Some(section.sh_addr(LE)));
                (is_table || section.sh_type(LE) == elf::SHT_NOTE)
                    .then_some(())
                    .ok_or(Error::NoRoomForHeaders)?;
                self.move_section(place, &[]);
            }
        }
        Ok(())
    }

    /// With the sections and smaller segments inside it.
    fn move_segment(&mut self, old: &Segment) {
        let (start, size) = old.file_range(LE);
        let address = self.add_constants(old.data(LE, self.module.bytes).unwrap_or_default(), 8);
        let moved = |(offset, length): (u64, u64)| {
            (offset >= start && offset.saturating_add(length) <= start + size)
                .then(|| address + (offset - start))
        };
        for place in 0..self.sections.len() {
            let range = self.sections[place].file_range(LE).filter(|_| is_loaded(&self.sections[place]));
            if let Some((address, (_, length))) = range.and_then(moved).zip(range) {
                self.place_section(place, address, length as usize);
            }
        }
        for place in 0..self.segments.len() {
            let segment = self.segments[place];
            if let Some(address) =
                moved(segment.file_range(LE)).filter(|_| TABLE_SEGMENTS.contains(&segment.p_type(LE)))
            {
                self.segments[place] = self.segment(&segment, address, segment.p_filesz(LE));
            }
        }
    }

    fn segment(&self, like: &Segment, address: u64, size: u64) -> Segment {
        let [p_offset, p_vaddr, p_filesz] =
            [self.offset_of(address), address, size].map(|value| U64::new(LE, value));
        Segment { p_offset, p_vaddr, p_paddr: p_vaddr, p_filesz, p_memsz: p_filesz, ..*like }
    }

    /// The dynamic section goes first in the writable segment, and the first `code_bytes` of the other are code.
    /// `note` is a section to end it with, where no `strip` takes it out.
    pub fn finish(
        mut self,
        dynamic_bytes: u64,
        code_bytes: u64,
        (name, note): (&str, &[u8]),
    ) -> Result<Vec<u8>, Error> {
        let note_address = self.add_constants(note, 8);
        i32::try_from(self.end()).map_err(|_| Error::TooLarge)?;
        self.write_segments(dynamic_bytes);
        self.bytes.resize(self.data_offset as usize, 0);
        self.bytes.extend(bytes_of_slice(&self.dynamic));
        self.bytes.resize(self.offset_of(self.code_address) as usize, 0);
        self.bytes.append(&mut self.code);
        if let Some(place) = self.sections.iter().position(|section| section.sh_type(LE) == elf::SHT_DYNAMIC)
        {
            self.place_section(place, self.data_address, dynamic_bytes as usize);
        }

        let names_place = self.module.header.shstrndx(LE, self.module.bytes)? as usize;
        let mut names = self.sections[names_place].data(LE, self.module.bytes)?.to_vec();
        let data = self.data_address + dynamic_bytes;
        for (name, flags, address, size) in [
            (".wavetap.data", elf::SHF_ALLOC | elf::SHF_WRITE, data, self.code_address - data),
            (".wavetap.text", elf::SHF_ALLOC | elf::SHF_EXECINSTR, self.code_address, code_bytes),
            (name, elf::SHF_ALLOC, note_address, note.len() as u64),
        ] {
            let offset = self.offset_of(address);
            let [sh_flags, sh_addr, sh_offset, sh_size, sh_addralign, sh_entsize] =
                [flags.into(), address, offset, size, 8, 0].map(|value| U64::new(LE, value));
            let [sh_name, sh_type, sh_link] =
                [names.len() as u32, elf::SHT_PROGBITS, 0].map(|value| U32::new(LE, value));
            let sh_info = sh_link;
            self.sections.push(Section {
                sh_name,
                sh_type,
                sh_flags,
                sh_addr,
                sh_offset,
                sh_size,
                sh_link,
                sh_info,
                sh_addralign,
                sh_entsize,
            });
            names.extend(name.bytes().chain([0]));
        }
        let offset = self.append(&names);
        self.sections[names_place].sh_offset.set(LE, offset);
        self.sections[names_place].sh_size.set(LE, names.len() as u64);

        let (mut header, sections) = (*self.module.header, std::mem::take(&mut self.sections));
        let count = u16::try_from(sections.len()).ok().filter(|count| *count < elf::SHN_LORESERVE);
        header.e_shnum.set(LE, count.ok_or(Error::NoRoomForHeaders)?);
        header.e_shoff.set(LE, self.append(bytes_of_slice(&sections)));
        header.e_phnum.set(LE, self.segments.len() as u16);
        self.bytes[..size_of_val(&header)].copy_from_slice(bytes_of(&header));
        Ok(self.bytes)
    }

    fn write_segments(&mut self, dynamic_bytes: u64) {
        let last = self.segments.iter().rposition(|segment| segment.p_type(LE) == elf::PT_LOAD).unwrap_or(0);
        let load = |flags: u32, start: u64, end: u64| {
            let like = Segment {
                p_flags: U32::new(LE, elf::PF_R | flags),
                p_align: U64::new(LE, PAGE),
                ..self.segments[last]
            };
            self.segment(&like, start, end - start)
        };
        let loads = [
            load(elf::PF_W, self.data_address, self.code_address),
            load(elf::PF_X, self.code_address, self.end()),
        ];
        self.segments.splice(last + 1..last + 1, loads);
        let table_bytes = U64::new(LE, size_of_val(&self.segments[..]) as u64);
        for place in 0..self.segments.len() {
            let segment = self.segments[place];
            self.segments[place] = match segment.p_type(LE) {
                elf::PT_PHDR => Segment { p_filesz: table_bytes, p_memsz: table_bytes, ..segment },
                elf::PT_DYNAMIC => self.segment(&segment, self.data_address, dynamic_bytes),
                // It may promise that returns match their calls, which a moved call's does not.
                elf::PT_GNU_PROPERTY => Segment { p_type: U32::new(LE, elf::PT_NULL), ..segment },
                _ => segment,
            };
        }
        let table = bytes_of_slice(&self.segments);
        self.bytes[self.module.header.e_phoff(LE) as usize..][..table.len()].copy_from_slice(table);
    }

    /// Gives their offset.
    fn append(&mut self, bytes: &[u8]) -> u64 {
        let offset = self.bytes.len().next_multiple_of(8);
        self.bytes.resize(offset, 0);
        self.bytes.extend(bytes);
        offset as u64
    }
}

fn is_loaded(section: &Section) -> bool {
    section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0 && section.sh_size(LE) > 0
}
