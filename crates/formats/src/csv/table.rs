//! One CSV file as rocprofv3 writes them: all text quoted, and numbers bare.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

const WRITE_BYTES: usize = 256 << 10;

/// A spreadsheet would run text that starts with these as a formula.
pub const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Appends `text` as one cell.
pub fn quoted(text: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(if text.starts_with(FORMULA_STARTS) { b"\"'" } else { b"\"" });
    for (index, part) in text.split('"').enumerate() {
        out.extend_from_slice(if index > 0 { b"\"\"" } else { b"" });
        out.extend_from_slice(part.as_bytes());
    }
    out.push(b'"');
}

pub struct Table {
    file: File,
    /// Each cell is followed by a comma, which the end of its row replaces.
    buffer: Vec<u8>,
}

impl Table {
    /// `columns` are separated by spaces.
    pub fn create(path: &Path, columns: &str) -> io::Result<Table> {
        let mut table = Table { file: File::create_new(path)?, buffer: Vec::new() };
        columns.split_whitespace().fold(&mut table, Table::text).end_row()?;
        Ok(table)
    }

    pub fn text(&mut self, text: &str) -> &mut Table {
        quoted(text, &mut self.buffer);
        self.buffer.push(b',');
        self
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = impl Display>) -> &mut Table {
        numbers.into_iter().for_each(|number| _ = write!(self.buffer, "{number},"));
        self
    }

    pub fn end_row(&mut self) -> io::Result<()> {
        self.buffer.pop();
        self.buffer.push(b'\n');
        if self.buffer.len() >= WRITE_BYTES { self.save() } else { Ok(()) }
    }

    pub fn save(&mut self) -> io::Result<()> {
        self.file.write_all(&self.buffer).map(|()| self.buffer.clear())
    }
}
