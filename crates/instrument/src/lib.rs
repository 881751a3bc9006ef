//! Chooses the functions of a module to probe, and names them. It is given files, and knows no process.
//!
//! A [`Choice`] and a [`ModuleFile`] give [`probe`] for a module in memory, [`rewrite`] for a new file, or [`list`] to
//! see what either would do. All three decide alike, and every function that is left out has its [`Reason`].

mod choice;
mod contents;
mod file;
mod internals;
mod libraries;
mod listing;
mod naming;
mod pattern;
mod rewriting;
mod rules;
mod study;
mod tally;
mod unmatched;

pub use choice::{Choice, Granularity, InternalLibraries, Labels, Limits, Listed};
pub use contents::{Contents, Probes, fill_coverage, probe};
pub use file::ModuleFile;
pub use internals::Internals;
pub use libraries::LeftAlone;
pub use listing::{Entry, list};
pub use pattern::{BadPattern, Pattern, Patterns};
pub use rewriting::{Stored, read_rewritten, read_stored, rewrite};
pub use rules::Reason;
pub use study::Skip;
pub use tally::Tally;
pub use unmatched::unmatched;
pub use wavetap_patch::{Error, Linkage, Module, Visibility};
