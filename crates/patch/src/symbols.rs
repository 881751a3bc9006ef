//! The names of a module's functions.

use object::read::elf::{FileHeader as _, SectionTable, Sym as _};
use object::{LittleEndian as LE, elf};

use crate::Module;
use crate::module::Header;

/// In the order in which one of several names for a function is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Global,
    Unique,
    Weak,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Default,
    Internal,
    Hidden,
    Protected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub address: u32,
    /// Zero if unknown.
    pub size: u32,
    /// Mangled, and without a version.
    pub name: &'a [u8],
    pub linkage: Linkage,
    pub visibility: Visibility,
}

impl Symbol<'_> {
    /// GCC's `f.cold`, and LLVM's `f.cold.1`.
    pub fn is_cold(&self) -> bool {
        self.name.split(|byte| *byte == b'.').skip(1).any(|suffix| suffix == b"cold")
    }
}

impl<'a> Module<'a> {
    /// By address, with the best name of each first. `debug_file` has those that were stripped.
    pub fn symbols(&self, debug_file: Option<&'a [u8]>) -> Vec<Symbol<'a>> {
        let mut symbols = Vec::new();
        add_functions(&self.sections, self.bytes, &mut symbols);
        if let Some(bytes) = debug_file
            && let Ok(sections) = Header::parse(bytes).and_then(|header| header.sections(LE, bytes))
        {
            add_functions(&sections, bytes, &mut symbols);
        }
        let order = |symbol: &Symbol<'a>| (symbol.address, symbol.linkage, symbol.name.len(), symbol.name);
        symbols.sort_unstable_by(|one, other| order(one).cmp(&order(other)));
        symbols.dedup_by_key(|symbol| (symbol.address, symbol.name));
        symbols
    }
}

fn add_functions<'a>(sections: &SectionTable<'a, Header>, bytes: &'a [u8], symbols: &mut Vec<Symbol<'a>>) {
    for table in
        [elf::SHT_SYMTAB, elf::SHT_DYNSYM].into_iter().flat_map(|kind| sections.symbols(LE, bytes, kind))
    {
        let is_function = |symbol: &&elf::Sym64<LE>| {
            [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type()) && !symbol.is_undefined(LE)
        };
        symbols.extend(table.iter().filter(is_function).filter_map(|symbol| {
            let name = table.symbol_name(LE, symbol).ok()?;
            Some(Symbol {
                address: symbol.st_value(LE).try_into().ok()?,
                size: symbol.st_size(LE).try_into().ok()?,
                name: if name.contains(&b'@') { name.split(|byte| *byte == b'@').next()? } else { name },
                linkage: match symbol.st_bind() {
                    elf::STB_GLOBAL => Linkage::Global,
                    elf::STB_GNU_UNIQUE => Linkage::Unique,
                    elf::STB_WEAK => Linkage::Weak,
                    _ => Linkage::Local,
                },
                visibility: match symbol.st_visibility() {
                    elf::STV_INTERNAL => Visibility::Internal,
                    elf::STV_HIDDEN => Visibility::Hidden,
                    elf::STV_PROTECTED => Visibility::Protected,
                    _ => Visibility::Default,
                },
            })
        }));
    }
}
