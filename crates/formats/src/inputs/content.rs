//! Opens a file, compressed or not, and tells what it is by its first bytes.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Error, Result, journal};

const HEAD_BYTES: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Journal,
    Sqlite,
    Json,
    /// Or anything else.
    Csv,
}

pub struct Content {
    pub syntax: Syntax,
    /// Text comes as UTF-8.
    pub bytes: Box<dyn Read + Send>,
    /// It can be opened again by its path, and needs no decompressing.
    pub is_plain: bool,
}

struct Counted(File, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| _ = self.1.fetch_add(*count as u64, Relaxed))
    }
}

/// The first bytes, and a reader that gives them again.
fn peek(mut input: Box<dyn Read + Send>) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

impl Content {
    /// `progress` counts the bytes that are read from the file.
    pub fn open(path: &Path, progress: &Arc<AtomicU64>) -> Result<Content> {
        let (head, input) = File::open(path)
            .and_then(|file| peek(Box::new(Counted(file, progress.clone()))))
            .map_err(Error::reading(path))?;
        let (input, is_plain): (Box<dyn Read + Send>, _) = match head[..] {
            [0x1f, 0x8b, ..] => (Box::new(flate2::read::MultiGzDecoder::new(input)), false),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                (Box::new(liblzma::read::XzDecoder::new_multi_decoder(input)), false)
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                (Box::new(zstd::Decoder::new(input).map_err(Error::reading(path))?), false)
            }
            _ => (input, path.is_file()),
        };
        let broken =
            |cause| Error::refusing(path, format!("is cut or damaged at its start ({cause}). Copy it again"));
        let (head, bytes) = peek(input).map_err(broken)?;
        if head.is_empty() {
            return Err(Error::refusing(path, "is empty. Copy it again, or record again"));
        } else if head.starts_with(b"NVIDIA Tegra Profiler Report") {
            return Err(Error::refusing(
                path,
                "is in Nsight Systems' closed format. Run `nsys export --type sqlite` on it, and give the \
                 result",
            ));
        } else if journal::MAGIC.starts_with(&head[..head.len().min(journal::MAGIC.len())]) {
            return Ok(Content { syntax: Syntax::Journal, bytes, is_plain });
        } else if head.starts_with(b"SQLite format 3\0") {
            return Ok(Content { syntax: Syntax::Sqlite, bytes, is_plain });
        }
        let text =
            encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let (head, bytes) = peek(Box::new(text)).map_err(broken)?;
        let syntax =
            if matches!(head.trim_ascii_start(), [b'{' | b'[', ..]) { Syntax::Json } else { Syntax::Csv };
        Ok(Content { syntax, bytes, is_plain })
    }

    /// Copies it to a temporary file. The inner error is that of reading, and what came before it has been copied.
    pub fn unpack(&mut self, mut file: &File) -> Result<io::Result<()>> {
        let mut buffer = vec![0; 1 << 18];
        loop {
            match self.bytes.read(&mut buffer) {
                Ok(0) => return Ok(Ok(())),
                Ok(count) => io::Write::write_all(&mut file, &buffer[..count]).map_err(Error::Temporary)?,
                Err(cause) => return Ok(Err(cause)),
            }
        }
    }
}
