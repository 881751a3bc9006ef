//! A function's place and types, from its DWARF entries. A unit is read when it is first asked about.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use addr2line::gimli::{
    self, AttributeValue, DwAt, Dwarf, EndianSlice, LittleEndian, Unit, UnitHeader, UnitOffset, UnitRef,
};

pub(crate) type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Damaged entries may refer to each other in a ring.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    pub file: String,
    pub line: u32,
}

#[derive(Debug, PartialEq)]
pub struct Signature {
    pub result: String,
    pub parameters: Vec<String>,
}

struct LazyUnit<'a> {
    offset: usize,
    header: UnitHeader<Reader<'a>>,
    parsed: OnceCell<Option<Unit<Reader<'a>>>>,
    /// By the address of each of their parts.
    functions: OnceCell<HashMap<u64, UnitOffset>>,
}

/// A unit's place in the list, and an entry's in the unit.
#[derive(Clone, Copy)]
struct Entry(usize, UnitOffset);

pub(crate) struct Declarations<'a> {
    dwarf: Arc<Dwarf<Reader<'a>>>,
    units: Vec<LazyUnit<'a>>,
}

impl<'a> Declarations<'a> {
    pub fn new(dwarf: Arc<Dwarf<Reader<'a>>>) -> Declarations<'a> {
        let mut headers = dwarf.units();
        let next = || {
            let header = headers.next().ok()??;
            let offset = header.offset().as_debug_info_offset()?.0;
            Some(LazyUnit { offset, header, parsed: OnceCell::new(), functions: OnceCell::new() })
        };
        Declarations { units: std::iter::from_fn(next).collect(), dwarf }
    }

    pub fn place(&self, unit_offset: usize, address: u64) -> Option<Declaration> {
        let function = self.function(unit_offset, address)?;
        let (holder, AttributeValue::FileIndex(index)) = self.inherited(function, gimli::DW_AT_decl_file)?
        else {
            return None;
        };
        let unit = self.unit(holder.0)?;
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let rest =
            folder.into_iter().chain([file.path_name()]).filter_map(|part| unit.attr_string(part).ok());
        let path: PathBuf = unit.comp_dir.into_iter().chain(rest).map(text).collect();
        let line = self.inherited(function, gimli::DW_AT_decl_line).and_then(|(_, line)| line.udata_value());
        Some(Declaration { file: path.to_string_lossy().into(), line: line.unwrap_or(0) as u32 })
    }

    pub fn signature(&self, unit_offset: usize, address: u64) -> Option<Signature> {
        let function = self.function(unit_offset, address)?;
        // A copy that the compiler made may have lost parameters, or put them in another order.
        let origins = std::iter::successors(Some(function), |copy| {
            self.follow(*copy, self.own(*copy, gimli::DW_AT_abstract_origin)?)
        });
        self.signature_of(origins.take(MAX_DEPTH).last()?, 0)
    }

    fn signature_of(&self, function: Entry, depth: usize) -> Option<Signature> {
        let unit = self.unit(function.0)?.unit;
        let mut tree = unit.entries_tree(Some(function.1)).ok()?;
        let (mut children, mut parameters) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            let parameter = Entry(function.0, child.entry().offset());
            match child.entry().tag() {
                gimli::DW_TAG_formal_parameter => parameters.push(self.type_of(parameter, depth)),
                gimli::DW_TAG_unspecified_parameters => parameters.push("...".into()),
                _ => {}
            }
        }
        Some(Signature { result: self.type_of(function, depth), parameters })
    }

    fn type_of(&self, entry: Entry, depth: usize) -> String {
        let Some((holder, reference)) = self.inherited(entry, gimli::DW_AT_type) else {
            return "void".into();
        };
        let found = self.follow(holder, reference).filter(|_| depth < MAX_DEPTH);
        found.and_then(|found| self.spell(found, depth + 1)).unwrap_or("?".into())
    }

    fn spell(&self, of_type: Entry, depth: usize) -> Option<String> {
        let unit = self.unit(of_type.0)?;
        if let Some(name) = self.own(of_type, gimli::DW_AT_name) {
            return unit.attr_string(name).ok().map(text);
        }
        let inner = || self.type_of(of_type, depth);
        Some(match unit.entry(of_type.1).ok()?.tag() {
            gimli::DW_TAG_pointer_type => inner() + "*",
            gimli::DW_TAG_reference_type => inner() + "&",
            gimli::DW_TAG_rvalue_reference_type => inner() + "&&",
            gimli::DW_TAG_array_type => inner() + "[]",
            gimli::DW_TAG_const_type => inner() + " const",
            gimli::DW_TAG_volatile_type => inner() + " volatile",
            gimli::DW_TAG_restrict_type | gimli::DW_TAG_atomic_type => inner(),
            gimli::DW_TAG_subroutine_type => {
                let Signature { result, parameters } = self.signature_of(of_type, depth)?;
                format!("{result}({})", parameters.join(", "))
            }
            _ => return None,
        })
    }

    fn unit(&self, place: usize) -> Option<UnitRef<'_, Reader<'a>>> {
        let LazyUnit { header, parsed, .. } = &self.units[place];
        Some(parsed.get_or_init(|| self.dwarf.unit(*header).ok()).as_ref()?.unit_ref(&self.dwarf))
    }

    fn unit_holding(&self, offset: usize) -> Option<usize> {
        self.units.partition_point(|unit| unit.offset <= offset).checked_sub(1)
    }

    fn function(&self, unit_offset: usize, address: u64) -> Option<Entry> {
        let place = self.unit_holding(unit_offset)?;
        let unit = self.unit(place)?;
        let functions = self.units[place].functions.get_or_init(|| {
            let (mut functions, mut entries) = (HashMap::new(), unit.entries());
            while let Ok(Some((_, entry))) = entries.next_dfs() {
                if entry.tag() == gimli::DW_TAG_subprogram
                    && let Ok(mut ranges) = unit.die_ranges(entry)
                {
                    while let Ok(Some(range)) = ranges.next() {
                        functions.entry(range.begin).or_insert(entry.offset());
                    }
                }
            }
            functions
        });
        Some(Entry(place, *functions.get(&address)?))
    }

    fn own(&self, entry: Entry, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.unit(entry.0)?.entry(entry.1).ok()?.attr_value(name).ok()?
    }

    /// From the entry or one that it completes, with the entry that has it.
    fn inherited(&self, entry: Entry, name: DwAt) -> Option<(Entry, AttributeValue<Reader<'a>>)> {
        let origin = |entry: &Entry| {
            let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
            self.follow(*entry, links.into_iter().find_map(|link| self.own(*entry, link))?)
        };
        let mut chain = std::iter::successors(Some(entry), origin).take(MAX_DEPTH);
        chain.find_map(|entry| Some((entry, self.own(entry, name)?)))
    }

    fn follow(&self, from: Entry, reference: AttributeValue<Reader<'a>>) -> Option<Entry> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(Entry(from.0, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                let place = self.unit_holding(offset.0)?;
                Some(Entry(place, offset.to_unit_offset(&self.units[place].header)?))
            }
            _ => None,
        }
    }
}

fn text(bytes: Reader) -> String {
    bytes.to_string_lossy().into()
}
