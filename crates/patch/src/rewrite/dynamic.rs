//! Gives the loader longer copies of a module's tables, with the boot code's imports and its place as an initialiser.

use object::read::elf::{Dyn as _, SectionHeader as _};
use object::{LittleEndian as LE, U64, bytes_of, bytes_of_slice, elf};
use wavetap_wire::probes::REWRITTEN_TAG;

use super::boot::IMPORTS;
use super::draft::Draft;
use crate::Error;
use crate::module::relocation;

/// The entries that may be added to the dynamic section, and its end.
pub const MORE_ENTRIES: usize = 8;

/// Where things are in the new writable segment.
pub struct Places {
    pub imports: u64,
    pub early_initialisers: u64,
    pub boot: u64,
}

/// `early` are the initialisers that a program runs before its libraries'.
pub fn extend(draft: &mut Draft, places: &Places, early: Option<&[elf::Rela64<LE>]>) -> Result<(), Error> {
    let module = draft.module;
    let table = |tag: u32| module.tag(tag.into()).and_then(|address| draft.section_at(address));
    let missing = || Error::Damaged("it has no table of dynamic symbols".into());
    let (symbols, texts) =
        (table(elf::DT_SYMTAB).ok_or_else(missing)?, table(elf::DT_STRTAB).ok_or_else(missing)?);
    let (versions, old_relocations) = (table(elf::DT_VERSYM), table(elf::DT_RELA));
    let first_symbol = draft.sections[symbols].sh_size(LE) / size_of::<elf::Sym64<LE>>() as u64;

    let (mut more_symbols, mut more_texts, mut relocations) = (Vec::new(), Vec::new(), Vec::new());
    for (number, name) in (0..).zip(IMPORTS) {
        let mut symbol = elf::Sym64::<LE>::default();
        symbol.st_name.set(LE, (draft.sections[texts].sh_size(LE) as usize + more_texts.len()) as u32);
        symbol.set_st_info(elf::STB_WEAK, elf::STT_NOTYPE);
        more_symbols.extend(bytes_of(&symbol));
        more_texts.extend(name.bytes().chain([0]));
        relocations.push(relocation(
            places.imports + 8 * number,
            first_symbol + number,
            elf::R_X86_64_GLOB_DAT,
            0,
        ));
    }
    let boot = early.map(|_| relocation(0, 0, elf::R_X86_64_RELATIVE, places.boot));
    let initialisers = boot.iter().chain(early.unwrap_or_default());
    for (place, old) in (places.early_initialisers..).step_by(8).zip(initialisers) {
        relocations.push(elf::Rela64 { r_offset: U64::new(LE, place), ..*old });
    }

    draft.move_section(symbols, &more_symbols);
    draft.move_section(texts, &more_texts);
    if let Some(versions) = versions {
        draft.move_section(versions, &elf::VER_NDX_GLOBAL.to_le_bytes().repeat(IMPORTS.len()));
    }
    // The loader's range may go past one section, and may take in the PLT's relocations, which are found by address.
    let (start, size) =
        (module.tag(elf::DT_RELA.into()).unwrap_or(0), module.tag(elf::DT_RELASZ.into()).unwrap_or(0));
    let lazy = module.tag(elf::DT_JMPREL.into()).and_then(|lazy| lazy.checked_sub(start));
    let old = module.at(start).get(..lazy.unwrap_or(size).min(size) as usize).ok_or_else(missing)?;
    let all = [old, bytes_of_slice(&relocations)].concat();
    let address = draft.add_constants(&all, 8);
    old_relocations
        .filter(|_| !old.is_empty())
        .into_iter()
        .for_each(|section| draft.place_section(section, address, all.len()));

    let mut tags = vec![
        (elf::DT_STRSZ, draft.sections[texts].sh_size(LE)),
        (elf::DT_RELA, address),
        (elf::DT_RELASZ, all.len() as u64),
        (elf::DT_RELAENT, size_of::<elf::Rela64<LE>>() as u64),
        (REWRITTEN_TAG as u32, 0),
    ];
    match early {
        Some(early) => tags.extend([
            (elf::DT_PREINIT_ARRAY, places.early_initialisers),
            (elf::DT_PREINIT_ARRAYSZ, 8 * (early.len() as u64 + 1)),
        ]),
        None => tags.push((elf::DT_INIT, places.boot)),
    }
    for (tag, value) in tags {
        draft.dynamic.retain(|entry| entry.d_tag(LE) != u64::from(tag));
        draft.dynamic.push(elf::Dyn64 { d_tag: U64::new(LE, tag.into()), d_val: U64::new(LE, value) });
    }
    Ok(())
}
