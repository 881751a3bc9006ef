//! Makes the next few items on another thread, while this one uses the last.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread;

const CHUNK_BYTES: u64 = 1 << 19;

/// `make` is called until it gives nothing, or the receiver is dropped.
pub fn ahead<T: Send + 'static>(make: impl FnMut() -> Option<T> + Send + 'static) -> Receiver<T> {
    let (sender, receiver) = mpsc::sync_channel(3);
    thread::spawn(move || std::iter::from_fn(make).try_for_each(|item| sender.send(item)));
    receiver
}

/// Takes reading and decompressing off the parser's thread.
pub struct ReadAhead {
    chunks: Receiver<(Vec<u8>, io::Result<usize>)>,
    chunk: Cursor<Vec<u8>>,
    /// It came after the bytes of the chunk.
    failure: Option<io::Error>,
}

impl ReadAhead {
    pub fn new(input: Box<dyn Read + Send>) -> ReadAhead {
        let mut input = Some(input);
        let chunks = ahead(move || {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
            let outcome = input.as_mut()?.take(CHUNK_BYTES).read_to_end(&mut chunk);
            input.take_if(|_| outcome.is_err() || chunk.is_empty());
            Some((chunk, outcome))
        });
        ReadAhead { chunks, chunk: Cursor::default(), failure: None }
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.failure.take().map_or(Ok(()), Err)?;
            let Ok((chunk, outcome)) = self.chunks.recv() else { break };
            (self.chunk, self.failure) = (Cursor::new(chunk), outcome.err());
        }
        self.chunk.read(buffer)
    }
}
