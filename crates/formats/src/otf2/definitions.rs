//! The global definitions. Each kind's ids count from zero, and each is written before its first use.

use std::io;
use std::path::PathBuf;

use foldhash::HashMap;
use wavetap_model::Span;

use super::encoding::{ChunkedFile, DEFINITION_CHUNK_BYTES, Fields, UNDEFINED};

pub const STRING_TYPE: u8 = 11;
const MAX_STRING_CHARS: usize = 500_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tag {
    Clock = 5,
    String = 10,
    Attribute = 11,
    SystemNode = 12,
    LocationGroup = 13,
    Location = 14,
    Region = 15,
}

/// Of a location, and of a group of them.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Host = 1,
    Accelerator = 2,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Function = 1,
    DataTransfer = 30,
    Allocate = 35,
    Deallocate = 36,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Paradigm {
    User = 1,
    Compiler = 2,
    OpenMp = 3,
    Cuda = 5,
    Hip = 23,
}

pub struct Definitions {
    file: ChunkedFile,
    counts: HashMap<Tag, u64>,
    strings: HashMap<String, u64>,
}

impl Definitions {
    /// Attribute 0 is an event's category.
    pub fn start(path: PathBuf, span: Span, unix_ns: u64) -> io::Result<Definitions> {
        let (file, counts) =
            (ChunkedFile::new(path, DEFINITION_CHUNK_BYTES), HashMap::from_iter([(Tag::Clock, 1)]));
        let mut this = Definitions { file, counts, strings: HashMap::default() };
        let mut clock = Fields::default();
        clock.numbers([1_000_000_000, span.start.0, span.nanoseconds(), unix_ns]);
        this.file.push(Fields::default().sized(Tag::Clock as u8, &clock), false)?;
        this.string("")?;
        let (name, description) = (this.string("category")?, this.string("tracing category")?);
        this.define(Tag::Attribute, |fields| {
            fields.numbers([name]).bytes(&[STRING_TYPE]).numbers([description])
        })?;
        Ok(this)
    }

    fn define(&mut self, tag: Tag, fill: impl FnOnce(&mut Fields) -> &mut Fields) -> io::Result<u64> {
        let count = self.counts.entry(tag).or_default();
        let id = std::mem::replace(count, *count + 1);
        let mut fields = Fields::default();
        self.file.push(Fields::default().sized(tag as u8, fill(fields.numbers([id]))), false).map(|()| id)
    }

    pub fn string(&mut self, text: &str) -> io::Result<u64> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let fitting: String = text.chars().filter(|letter| *letter != '\0').take(MAX_STRING_CHARS).collect();
        let id = self.define(Tag::String, |fields| fields.bytes(fitting.as_bytes()).bytes(&[0]))?;
        self.strings.insert(text.into(), id);
        Ok(id)
    }

    pub fn region(&mut self, name: &str, role: Role, paradigm: Paradigm) -> io::Result<u64> {
        let name = self.string(name)?;
        self.define(Tag::Region, |fields| {
            // No description, no type of the older kind, and no file or lines; at the end, no flags.
            fields.numbers([name, 0]).bytes(&[0]).numbers([UNDEFINED, 0, 0, name]).bytes(&[
                role as u8,
                paradigm as u8,
                0,
            ])
        })
    }

    pub fn system_node(&mut self, name: &str, class: &str, parent: u64) -> io::Result<u64> {
        let (name, class) = (self.string(name)?, self.string(class)?);
        self.define(Tag::SystemNode, |fields| fields.numbers([name, class, parent]))
    }

    pub fn group(&mut self, name: &str, side: Side, node: u64, creator: u64) -> io::Result<u64> {
        let name = self.string(name)?;
        self.define(Tag::LocationGroup, |fields| {
            fields.numbers([name]).bytes(&[side as u8]).numbers([node, creator])
        })
    }

    pub fn location(&mut self, name: &str, side: Side, events: u64, group: u64) -> io::Result<u64> {
        let name = self.string(name)?;
        self.define(Tag::Location, |fields| {
            fields.numbers([name]).bytes(&[side as u8]).numbers([events, group])
        })
    }

    pub fn locations(&self) -> u64 {
        self.counts.get(&Tag::Location).copied().unwrap_or(0)
    }

    /// Gives their number.
    pub fn finish(self) -> io::Result<u64> {
        self.file.finish().map(|_| self.counts.values().sum())
    }
}
