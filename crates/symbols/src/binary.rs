//! The functions and lines at an ELF file's addresses.

use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::{Home, debug_file, demangle};

pub(crate) type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Longer names are cut.
const MAX_NAME_BYTES: usize = 2048;

#[derive(Debug, Default, PartialEq)]
pub struct Site {
    pub function: Option<String>,
    /// Empty and zero if unknown.
    pub file: String,
    pub line: u32,
}

struct Symbol {
    start: u64,
    size: u32,
    /// In one of the files.
    name: (usize, Range<usize>),
}

pub struct Binary {
    /// The binary, and its debug file if it has one.
    files: Vec<Mmap>,
    symbols: Vec<Symbol>,
    /// The address of `.eh_frame_hdr`, and its table of functions in the file.
    unwind_index: (u64, Range<usize>),
    lines: Option<addr2line::Loader>,
}

impl Binary {
    pub fn open(path: &Path, home: Option<&Home>) -> Option<Binary> {
        let file = debug_file::map(path)?;
        let elf = Elf::parse(&file[..]).ok()?;
        let has_lines = elf.has_debug_symbols();
        let debug = (!has_lines).then(|| debug_file::find(path, home, &elf)).flatten();
        let lines =
            has_lines.then_some(path).or(debug.as_deref()).and_then(|path| addr2line::Loader::new(path).ok());
        let index = elf
            .section_by_name(".eh_frame_hdr")
            .and_then(|section| Some((section.address(), section.file_range()?)));
        let unwind_index = index.map_or((0, 0..0), |(address, (at, size))| {
            (address, at as usize + 12..at.saturating_add(size) as usize)
        });

        let files: Vec<_> = [file].into_iter().chain(debug.as_deref().and_then(debug_file::map)).collect();
        let mut symbols: Vec<_> =
            files.iter().enumerate().flat_map(|(place, file)| functions(place, file)).collect();
        symbols.sort_unstable_by_key(|symbol| symbol.start);
        Some(Binary { files, symbols, unwind_index, lines })
    }

    /// The function at `address`, and then those inlined into it. Never empty.
    pub fn sites(&self, address: u64) -> Vec<Site> {
        let mut sites = Vec::new();
        if let Some(mut frames) = self.lines.as_ref().and_then(|lines| lines.find_frames(address).ok()) {
            while let Ok(Some(frame)) = frames.next() {
                let function = frame.function.and_then(|function| Some(readable(&function.raw_name().ok()?)));
                let (file, line) =
                    frame.location.map(|location| (location.file, location.line)).unwrap_or_default();
                sites.push(Site { function, file: file.unwrap_or_default().into(), line: line.unwrap_or(0) });
            }
        }
        sites.extend(sites.is_empty().then(Site::default));
        sites.reverse();
        sites[0].function = self
            .symbol(address)
            .map(|name| readable(&String::from_utf8_lossy(name)))
            .or(sites[0].function.take());
        sites
    }

    /// Of its aliases, the one that a programmer would write.
    fn symbol(&self, address: u64) -> Option<&[u8]> {
        let before = &self.symbols[..self.symbols.partition_point(|symbol| symbol.start <= address)];
        let start = before.last()?.start;
        let aliases = before.iter().rev().take_while(|symbol| symbol.start == start);
        let holds = |symbol: &&Symbol| {
            address - start < symbol.size.into()
                || (symbol.size == 0 && self.function_start(address) == start)
        };
        let names =
            aliases.filter(holds).map(|Symbol { name: (file, bytes), .. }| &self.files[*file][bytes.clone()]);
        names.min_by_key(|name| preference(name))
    }

    /// Going by the unwind tables, which a stripped file still has.
    pub fn function_start(&self, address: u64) -> u64 {
        let (base, bytes) = &self.unwind_index;
        let (entries, _) = self.files[0].get(bytes.clone()).unwrap_or_default().as_chunks::<8>();
        let start =
            |&[a, b, c, d, ..]: &[u8; 8]| base.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        entries[..entries.partition_point(|entry| start(entry) <= address)].last().map_or(address, start)
    }

    pub fn defines(&self, name: &str) -> bool {
        let is_it = |Symbol { name: (file, bytes), .. }: &Symbol| {
            bytes.len() == name.len() && self.files[*file][bytes.clone()] == *name.as_bytes()
        };
        self.symbols.iter().any(is_it)
    }
}

fn functions(place: usize, file: &[u8]) -> Vec<Symbol> {
    let Ok(elf) = Elf::parse(file) else { return Vec::new() };
    let all = elf.symbols().chain(elf.dynamic_symbols());
    all.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
        .filter_map(|symbol| {
            let name = symbol.name_bytes().ok().filter(|name| !name.is_empty())?;
            let at = name.as_ptr() as usize - file.as_ptr() as usize;
            Some(Symbol {
                start: symbol.address(),
                size: symbol.size() as u32,
                name: (place, at..at + name.len()),
            })
        })
        .collect()
}

/// Of a function's aliases, the one with the least of this is shown.
pub fn preference(symbol: &[u8]) -> (usize, usize, &[u8]) {
    (symbol.iter().take_while(|byte| **byte == b'_').count(), symbol.len(), symbol)
}

/// Without a version, glibc's mark of an inner alias, or the ending of a part or copy that the compiler made,
/// such as `.cold`.
pub fn readable(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol).trim_start_matches("__GI_");
    let is_rust = symbol.starts_with("_R") || symbol.contains("17h");
    let mut name = match rustc_demangle::try_demangle(symbol).ok().filter(|_| is_rust) {
        Some(rust) => format!("{:#}", rustc_demangle::demangle(rust.as_str())),
        None => {
            let endings = [".cold", ".isra.", ".constprop.", ".part.", ".lto_priv.", ".llvm.", ".localalias"];
            demangle(
                &symbol
                    [..endings.iter().filter_map(|ending| symbol.find(ending)).min().unwrap_or(symbol.len())],
            )
            .into()
        }
    };
    if let Some((end, _)) = name.char_indices().nth(MAX_NAME_BYTES) {
        name.replace_range(end.., "…");
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_their_source_has_them() {
        for (symbol, name) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("_ZN2ns4workEi.cold", "ns::work(int)"),
            ("spin.constprop.0.isra.0", "spin"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
        ] {
            assert_eq!(readable(symbol), name);
        }
    }
}
