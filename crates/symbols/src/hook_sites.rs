//! The words through which a file calls marker libraries. Changing them reaches its markers while it runs.

use std::ffi::CStr;
use std::path::Path;

use object::elf::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};
use object::{Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget};

use crate::binary::Elf;
use crate::debug_file;

/// A larger `.data` is some vendor's table, and would take long to read.
const MAX_DATA_BYTES: usize = 32 << 20;

/// Addresses are the file's own.
#[derive(Debug, Default)]
pub struct HookSites {
    /// With the place of each one's function among those asked for.
    pub imports: Vec<(usize, u64)>,
    /// NVTX 3 is all in its header, so each file has its own `nvtxGlobals_t`.
    pub nvtx_tables: Vec<u64>,
}

impl HookSites {
    pub fn of(path: &Path, functions: &[&CStr]) -> Option<HookSites> {
        let file = debug_file::map(path)?;
        let elf = Elf::parse(&file[..]).ok()?;
        Some(HookSites {
            imports: imports(&elf, functions),
            nvtx_tables: nvtx_tables(&elf).unwrap_or_default(),
        })
    }
}

fn imports(elf: &Elf, functions: &[&CStr]) -> Vec<(usize, u64)> {
    let wanted =
        Vec::from_iter(elf.dynamic_symbols().filter(|symbol| symbol.is_undefined()).filter_map(|symbol| {
            let name = symbol.name_bytes().ok()?;
            Some((
                RelocationTarget::Symbol(symbol.index()),
                functions.iter().position(|function| function.to_bytes() == name)?,
            ))
        }));
    let relocations = elf.dynamic_relocations().filter(|_| !wanted.is_empty()).into_iter().flatten();
    let sites = relocations.filter_map(|(address, relocation)| {
        let is_pointer = matches!(
            relocation.flags(),
            RelocationFlags::Elf { r_type: R_X86_64_JUMP_SLOT | R_X86_64_GLOB_DAT }
        );
        wanted
            .iter()
            .find(|(symbol, _)| is_pointer && *symbol == relocation.target())
            .map(|(_, place)| (*place, address))
    });
    sites.collect()
}

/// The table has no symbol. It begins with its state, and two structures that state their sizes and NVTX's version.
fn nvtx_tables(elf: &Elf) -> Option<Vec<u64>> {
    let section = elf.section_by_name(".data").filter(|section| section.address() % 8 == 0)?;
    let (words, _) = section.data().ok().filter(|data| data.len() <= MAX_DATA_BYTES)?.as_chunks::<8>();
    let is_table =
        |words: &[[u8; 8]]| [0, 1, 3, 4].map(|place| u64::from_le_bytes(words[place])) == [0, 16, 24, 3];
    let places = (section.address()..).step_by(8).zip(words.windows(5));
    Some(places.filter_map(|(address, words)| is_table(words).then_some(address)).collect())
}
