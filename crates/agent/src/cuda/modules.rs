//! Each kernel's local memory, read from its module as that is loaded.
//!
//! CUPTI's kernel records leave out the stack frame, where arrays and spilled registers live, and a
//! callback may not ask the driver. The compiler notes the figure in the cubin's `.nv.info` section.

use std::collections::BTreeMap;
use std::sync::Mutex;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, SymbolIndex};

use crate::writer::Text;

const SIZED_VALUE: u8 = 4;
const STACK_BYTES: u8 = 0x12;
const REGISTERS: u8 = 0x2f;

/// By the hash of the kernel's name and its registers, which tell apart most variants that a JIT makes.
/// Only kernels that have local memory are here.
static LOCAL_BYTES: Mutex<BTreeMap<(u64, u32), u32>> = Mutex::new(BTreeMap::new());

pub fn local_bytes(name: Text, registers: u32) -> u32 {
    LOCAL_BYTES.lock().ok().and_then(|known| known.get(&(name.hash, registers)).copied()).unwrap_or(0)
}

pub fn note_module(cubin: &[u8]) -> Option<()> {
    let sections = FileHeader64::<LittleEndian>::parse(cubin).ok()?.sections(LittleEndian, cubin).ok()?;
    let info = sections.section_by_name(LittleEndian, b".nv.info")?.1.data(LittleEndian, cubin).ok()?;
    // A recursive kernel's stack has no bound, and is given as all ones.
    let stacks: BTreeMap<_, _> =
        attributes(info, STACK_BYTES).filter(|(_, bytes)| (1..u32::MAX).contains(bytes)).collect();
    if stacks.is_empty() {
        return None;
    }
    let symbols = sections.symbols(LittleEndian, cubin, object::elf::SHT_SYMTAB).ok()?;
    for (symbol, registers) in attributes(info, REGISTERS) {
        if let Some(&bytes) = stacks.get(&symbol) {
            let name =
                symbols.symbol_name(LittleEndian, symbols.symbol(SymbolIndex(symbol as usize)).ok()?).ok()?;
            LOCAL_BYTES.lock().ok()?.insert((Text::new(name).hash, registers), bytes);
        }
    }
    Some(())
}

/// The symbol and value of each such attribute. An entry is a format, an attribute and a 16-bit number,
/// which in the sized format counts the bytes that follow.
fn attributes(mut info: &[u8], wanted: u8) -> impl Iterator<Item = (u32, u32)> {
    std::iter::from_fn(move || {
        loop {
            let (&[format, attribute, low, high], rest) = info.split_first_chunk()?;
            let size = if format == SIZED_VALUE { u16::from_le_bytes([low, high]) } else { 0 };
            let (value, rest) = rest.split_at_checked(size.into())?;
            info = rest;
            if let (true, &[symbol, number]) = (attribute == wanted, value.as_chunks().0) {
                return Some((u32::from_le_bytes(symbol), u32::from_le_bytes(number)));
            }
        }
    })
}
