//! Holds the items of many JSON arrays, which come mixed, in one nameless file until each can be written whole.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const PIECE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Array {
    /// Offsets and lengths in the file.
    pieces: Vec<(u64, usize)>,
    rest: Vec<u8>,
}

pub struct Spool {
    file: File,
    length: u64,
}

impl Spool {
    pub fn create(folder: &Path) -> io::Result<Spool> {
        Ok(Spool { file: tempfile::tempfile_in(folder)?, length: 0 })
    }

    pub fn push(
        &mut self,
        array: &mut Array,
        item: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        if array.rest.len() >= PIECE_BYTES {
            self.file.write_all(&array.rest)?;
            array.pieces.push((self.length, array.rest.len()));
            self.length += array.rest.len() as u64;
            array.rest.clear();
            array.rest.push(b',');
        } else if !array.rest.is_empty() {
            array.rest.push(b',');
        }
        item(&mut array.rest)
    }

    pub fn copy(&self, array: &Array, out: &mut impl Write) -> io::Result<()> {
        let mut piece = Vec::new();
        out.write_all(b"[")?;
        for &(offset, length) in &array.pieces {
            piece.resize(length, 0);
            self.file.read_exact_at(&mut piece, offset)?;
            out.write_all(&piece)?;
        }
        out.write_all(&array.rest)?;
        out.write_all(b"]")
    }
}
