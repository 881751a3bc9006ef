//! Readers and writers. A [`Recording`] reads journals as one stream of events, and an [`Export`] writes
//! that stream in another format. Neither holds more than a block of events in memory.

mod amd;
mod config;
mod csv;
mod error;
mod export;
mod inputs;
pub mod journal;
mod json;
mod otf2;
mod output;
mod perfetto;
mod recording;
mod renumber;
mod rocpd;
mod style;
mod summary;

pub use error::{Error, Result};
pub use export::{Export, Routing, Written};
pub use inputs::{PREVIOUS_FOLDER, find_journals};
pub use output::{Destination, Format, create_private_folder};
pub use recording::Recording;
pub use style::{AgentIndex, KernelNames, Style, SummaryStyle};
