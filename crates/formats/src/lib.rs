//! Readers and writers. A [`Recording`] reads journals as one stream of events, and an [`Export`] writes
//! that stream in another format. Neither holds more than a block of events in memory.

mod error;
mod export;
mod inputs;
pub mod journal;
mod perfetto;
mod recording;
mod renumber;
mod rocpd;

pub use error::{Error, Result};
pub use export::{Export, Format};
pub use inputs::{PREVIOUS_FOLDER, find_journals};
pub use recording::Recording;
