//! Events in, a plain [`Report`] out. Memory grows with the number of names, never with the number of events.

mod analyzer;
mod caveats;
mod coverage;
mod findings;
mod gpu;
mod host;
mod report;

pub use analyzer::Analyzer;
pub use caveats::warnings;
pub use report::*;
