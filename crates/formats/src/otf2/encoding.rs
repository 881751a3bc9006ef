//! OTF2's files at the level of bytes. Each is a run of chunks of one size, which no record may cross.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

pub const EVENT_CHUNK_BYTES: usize = 256 << 10;
pub const DEFINITION_CHUNK_BYTES: usize = 4 << 20;
pub const UNDEFINED: u64 = u64::MAX;

/// The mark of a chunk, then that of little-endian numbers.
const CHUNK_START: [u8; 2] = [3, 0x42];
const HEADER_BYTES: usize = 18;
const FILE_END: [u8; 2] = [2, 1];

/// The fields of a record.
#[derive(Default)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Fields {
        self.0.extend_from_slice(bytes);
        self
    }

    /// Each as a count of bytes, then that many.
    pub fn numbers<const N: usize>(&mut self, numbers: [u64; N]) -> &mut Fields {
        for number in numbers {
            let count = (u64::BITS - number.leading_zeros()).div_ceil(8) as usize;
            match number {
                UNDEFINED => self.bytes(&[0xff]),
                _ => self.bytes(&[count as u8]).bytes(&number.to_le_bytes()[..count]),
            };
        }
        self
    }

    /// A record whose length comes before its fields.
    pub fn sized(&mut self, tag: u8, fields: &Fields) -> &mut Fields {
        match fields.0.len() {
            length @ ..0xff => self.bytes(&[tag, length as u8]),
            length => self.bytes(&[tag, 0xff]).bytes(&(length as u64).to_le_bytes()),
        };
        self.bytes(&fields.0)
    }
}

/// It is open only while a chunk is saved, since a trace may have more files than a process may open.
pub struct ChunkedFile {
    path: PathBuf,
    chunk_bytes: usize,
    records: Vec<u8>,
    saved_events: u64,
    events: u64,
}

impl ChunkedFile {
    pub fn new(path: PathBuf, chunk_bytes: usize) -> ChunkedFile {
        ChunkedFile { path, chunk_bytes, records: Vec::new(), saved_events: 0, events: 0 }
    }

    /// Keeps `records` in one chunk.
    pub fn push(&mut self, records: &Fields, is_event: bool) -> io::Result<()> {
        if HEADER_BYTES + self.records.len() + records.0.len() + FILE_END.len() > self.chunk_bytes {
            self.records.resize(self.chunk_bytes - HEADER_BYTES, 0);
            self.save()?;
        }
        self.records.extend_from_slice(&records.0);
        self.events += u64::from(is_event);
        Ok(())
    }

    /// Gives the number of events.
    pub fn finish(mut self) -> io::Result<u64> {
        self.records.extend(FILE_END);
        self.save().map(|()| self.events)
    }

    fn save(&mut self) -> io::Result<()> {
        let (first, last) = ((self.saved_events + 1).to_le_bytes(), self.events.to_le_bytes());
        let mut file = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
        file.write_all(&[&CHUNK_START[..], &first, &last, &self.records].concat())?;
        self.records.clear();
        self.saved_events = self.events;
        Ok(())
    }
}

/// The file that names an archive.
pub fn anchor(locations: u64, definitions: u64, trace_id: u64) -> Vec<u8> {
    const VERSIONS: [u8; 5] = [3, 2, 3, 0, 0]; // Of this file, of the records, and of OTF2.
    const PLAIN_FILES: [u8; 2] = [1, 1];

    let mut anchor = Fields::default();
    anchor.bytes(&CHUNK_START).bytes(b"OTF2\0").bytes(&VERSIONS);
    anchor
        .bytes(&(EVENT_CHUNK_BYTES as u64).to_le_bytes())
        .bytes(&(DEFINITION_CHUNK_BYTES as u64).to_le_bytes());
    anchor.bytes(&PLAIN_FILES).bytes(&locations.to_le_bytes()).bytes(&definitions.to_le_bytes());
    // The machine, the creator, the description and the number of properties; later those of snapshots and thumbnails.
    anchor.bytes(b"\0wavetap\0\0").bytes(&[0; 4]).bytes(&trace_id.to_le_bytes()).bytes(&[0; 8]);
    anchor.bytes(&FILE_END).bytes(&[0]);
    anchor.0
}
