//! Reads a table's rows straight from the pages of its B-tree, as sqlite.org/fileformat2.html lays them out.
//!
//! Fetching some twenty columns of each row through SQLite takes three times as long as the rest of an analysis.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rusqlite::types::ValueRef;

use crate::import::Fault;

const INTERIOR: u8 = 5;
const LEAF: u8 = 13;
const MAX_DEPTH: usize = 32;

pub struct Pages {
    file: File,
    length: u64,
    size: usize,
    /// The size less what extensions reserve.
    usable: usize,
}

impl Pages {
    /// `None` unless its text is UTF-8.
    pub fn open(file: File) -> Option<Pages> {
        let mut header = [0; 100];
        file.read_exact_at(&mut header, 0).ok()?;
        let size = usize::from(header[16]) << 8 | usize::from(header[17]) << 16;
        let (length, usable) = (
            file.metadata().ok()?.len(),
            size.checked_sub(header[20].into()).filter(|usable| *usable >= 480)?,
        );
        (header[56..60] == [0, 0, 0, 1]).then_some(Pages { file, length, size, usable })
    }

    fn read(&self, number: u32, bytes: &mut Vec<u8>) -> Option<()> {
        bytes.resize(self.usable, 0);
        self.file.read_exact_at(bytes, u64::from(number.checked_sub(1)?) * self.size as u64).ok()
    }
}

#[inline(always)]
fn varint(bytes: &[u8], at: &mut usize) -> Option<u64> {
    if let byte @ ..0x80 = *bytes.get(*at)? {
        *at += 1;
        return Some(byte.into());
    }
    let mut number = 0;
    for index in 0..9 {
        let byte = u64::from(*bytes.get(*at)?);
        *at += 1;
        number = if index == 8 { number << 8 | byte } else { number << 7 | byte & 0x7f };
        if byte < 0x80 {
            break;
        }
    }
    Some(number)
}

fn page_number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[derive(Default)]
struct Page {
    number: u32,
    bytes: Vec<u8>,
    /// By key. In a leaf, each has its record's place and length; otherwise, the page of the rows up to its key.
    cells: Vec<(i64, usize, usize)>,
    is_leaf: bool,
}

impl Page {
    fn load(&mut self, number: u32, pages: &Pages) -> Option<()> {
        self.number = 0;
        pages.read(number, &mut self.bytes)?;
        let bytes = &self.bytes[..];
        self.is_leaf = [LEAF, INTERIOR].contains(&bytes[0]).then_some(bytes[0] == LEAF)?;
        let pointers = bytes[if self.is_leaf { 8 } else { 12 }..]
            .get(..2 * usize::from(u16::from_be_bytes([bytes[3], bytes[4]])))?;
        self.cells.clear();
        for pointer in pointers.chunks_exact(2) {
            let mut at = usize::from(u16::from_be_bytes([pointer[0], pointer[1]]));
            self.cells.push(if self.is_leaf {
                let (length, key) = (varint(bytes, &mut at)?, varint(bytes, &mut at)?);
                (key as i64, at, (length <= pages.length).then_some(length as usize)?)
            } else {
                (varint(bytes, &mut (at + 4))? as i64, page_number(bytes, at)? as usize, 0)
            });
        }
        self.cells.extend((!self.is_leaf).then_some((i64::MAX, page_number(bytes, 8)? as usize, 0)));
        self.cells.is_sorted_by(|one, next| one.0 < next.0).then(|| self.number = number)
    }
}

pub struct Cursor<'a> {
    pages: &'a Pages,
    root: u32,
    /// From the root to the current leaf.
    path: Vec<Page>,
    leaf: usize,
    cell: usize,
    /// Where a record is put together if it overflows its page.
    long_record: Vec<u8>,
    is_long: bool,
    /// Each field's serial type and place. Empty if there is no such row.
    fields: Vec<(usize, usize)>,
}

impl<'a> Cursor<'a> {
    pub fn new(pages: &'a Pages, root: u32) -> Cursor<'a> {
        let (path, leaf, cell, long_record, is_long, fields) = Default::default();
        Cursor { pages, root, path, leaf, cell, long_record, is_long, fields }
    }

    /// Moves to the first row whose key is at least `key`, and gives that key.
    #[inline]
    pub fn seek(&mut self, key: i64) -> Result<Option<i64>, Fault> {
        let cells = self.path.get(self.leaf).filter(|page| page.is_leaf).map_or(&[][..], |leaf| &leaf.cells);
        let near = (self.cell + 1..self.cell + 3)
            .find(|cell| cells.get(*cell).is_some_and(|next| next.0 >= key && cells[cell - 1].0 < key));
        let found = near.map_or_else(|| self.descend(key), |cell| Some(Some(cell)));
        found
            .and_then(|cell| cell.map_or(Some(None), |cell| self.decode(cell).map(Some)))
            .ok_or_else(|| Fault::Broken("one of its pages is not valid".into()))
    }

    /// Leaves it on no row unless there is one with this key.
    #[inline]
    pub fn find(&mut self, key: Option<i64>) -> Result<(), Fault> {
        if key.is_none() || self.seek(key.unwrap_or(0))? != key {
            self.fields.clear();
        }
        Ok(())
    }

    /// The cell in the leaf that it has moved to.
    fn descend(&mut self, mut key: i64) -> Option<Option<usize>> {
        let (mut depth, mut number, mut bound) = (0, self.root, i64::MAX);
        loop {
            self.path.resize_with(self.path.len().max(depth + 1), Page::default);
            let page = &mut self.path[depth];
            if page.number != number || number == 0 {
                page.load(number, self.pages)?;
            }
            let cell = page.cells.partition_point(|cell| cell.0 < key);
            self.leaf = depth;
            match (page.cells.get(cell), page.is_leaf) {
                (Some(&(limit, child, _)), false) if depth < MAX_DEPTH => {
                    (depth, number, bound) = (depth + 1, child as u32, bound.min(limit))
                }
                (_, false) => return None,
                (Some(_), true) => return (page.cells.last()?.0 <= bound).then_some(Some(cell)),
                (None, true) if bound == i64::MAX => return Some(None),
                // The rows up to the bound have been deleted.
                (None, true) => (key, depth, number, bound) = (bound + 1, 0, self.root, i64::MAX),
            }
        }
    }

    #[inline]
    fn decode(&mut self, cell: usize) -> Option<i64> {
        let (key, start, length) = self.path[self.leaf].cells[cell];
        (self.cell, self.is_long) = (cell, length > self.pages.usable - 35);
        if self.is_long {
            self.gather(start, length)?;
        }
        let (bytes, start) =
            if self.is_long { (&self.long_record, 0) } else { (&self.path[self.leaf].bytes, start) };
        let (record, mut at) = (bytes.get(start..start + length)?, 0);
        let header = record.get(..varint(record, &mut at)? as usize)?;
        let mut place = header.len();
        self.fields.clear();
        while at < header.len() {
            let kind = varint(header, &mut at)? as u32 as usize;
            self.fields.push((kind, start + place));
            place += width(kind);
        }
        (place == length).then_some(key)
    }

    #[cold]
    fn gather(&mut self, start: usize, length: usize) -> Option<()> {
        let usable = self.pages.usable;
        let least = (usable - 12) * 32 / 255 - 23;
        let local = Some(least + (length - least) % (usable - 4))
            .filter(|local| *local <= usable - 35)
            .unwrap_or(least);
        let (leaf, mut page) = (&self.path[self.leaf].bytes, Vec::new());
        self.long_record = leaf.get(start..start + local)?.into();
        let mut next = page_number(leaf, start + local)?;
        while self.long_record.len() < length {
            self.pages.read(next, &mut page)?;
            next = page_number(&page, 0)?;
            self.long_record.extend(&page[4..]);
        }
        Some(())
    }

    /// The column that stands for the key is stored as null.
    #[inline(always)]
    pub fn value(&self, column: usize) -> ValueRef<'_> {
        let Some(&(kind, at)) = self.fields.get(column) else { return ValueRef::Null };
        let bytes = &if self.is_long { &self.long_record } else { &self.path[self.leaf].bytes }[at..];
        let signed = || match bytes.first_chunk() {
            Some(word) => i64::from_be_bytes(*word) >> (64 - 8 * width(kind)),
            None => bytes[1..width(kind)]
                .iter()
                .fold(i64::from(bytes[0] as i8), |number, byte| number << 8 | i64::from(*byte)),
        };
        match kind {
            1..=6 => ValueRef::Integer(signed()),
            7 => ValueRef::Real(f64::from_bits(signed() as u64)),
            8 | 9 => ValueRef::Integer(kind as i64 - 8),
            12.. if kind % 2 == 0 => ValueRef::Blob(&bytes[..width(kind)]),
            12.. => ValueRef::Text(&bytes[..width(kind)]),
            _ => ValueRef::Null,
        }
    }
}

#[inline(always)]
fn width(kind: usize) -> usize {
    const FIXED: [u8; 12] = [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0];
    if kind < FIXED.len() { FIXED[kind].into() } else { (kind - FIXED.len()) / 2 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rusqlite::Connection;
    use rusqlite::types::Value;

    use super::*;

    type Table = Vec<(i64, [Value; 2])>;

    fn value() -> impl Strategy<Value = Value> {
        prop_oneof![
            Just(Value::Null),
            (any::<i64>(), 0..64).prop_map(|(number, shift)| Value::Integer(number >> shift)),
            (-1e9..1e9).prop_map(Value::Real),
            (0usize..1500).prop_map(|length| Value::Text("é".repeat(length))),
            prop::collection::vec(any::<u8>(), 0..9).prop_map(Value::Blob),
        ]
    }

    fn scan(file: File) -> Option<Table> {
        let pages = Pages::open(file)?;
        let (mut cursor, mut rows, mut next) = (Cursor::new(&pages, 2), Table::new(), Some(i64::MIN));
        while let Some(key) = next.map_or(Ok(None), |key| cursor.seek(key)).ok()? {
            let own = |column| match cursor.value(column) {
                ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
                value => value.into(),
            };
            rows.push((key, [0, 1].map(own)));
            next = key.checked_add(1);
        }
        Some(rows)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..Default::default() })]

        #[test]
        fn gives_what_sqlite_does_and_survives_damage(
            rows in prop::collection::btree_map(-300i64..100_000, [value(), value()], 0..400),
            harm in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 40),
        ) {
            let file = tempfile::NamedTempFile::new().unwrap();
            let database = Connection::open(file.path()).unwrap();
            let setup = "PRAGMA page_size = 512; PRAGMA synchronous = OFF; CREATE TABLE t (a, b); BEGIN";
            database.execute_batch(setup).unwrap();
            for (key, [a, b]) in &rows {
                database.execute("INSERT INTO t (rowid, a, b) VALUES (?, ?, ?)", (key, a, b)).unwrap();
            }
            database.execute_batch("DELETE FROM t WHERE rowid % 3 = 0; COMMIT").unwrap();
            let kept: Table = rows.into_iter().filter(|(key, _)| key % 3 != 0).collect();
            prop_assert_eq!(scan(file.reopen().unwrap()), Some(kept));

            let length = file.as_file().metadata().unwrap().len() as usize;
            for (place, byte) in harm {
                let page = place.index(length / 512) * 512;
                let offset = [place.index(24), place.index(length) % 512][usize::from(byte & 1)];
                file.as_file().write_all_at(&[byte], (page + offset) as u64).unwrap();
                prop_assert!(scan(file.reopen().unwrap()).is_none_or(|rows| rows.is_sorted_by_key(|(key, _)| *key)));
            }
        }
    }
}
