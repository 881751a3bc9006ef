//! Puts probes into x86-64 ELF files. It is given bytes, and knows no process.
//!
//! A [`Module`] is surveyed for its functions and for every place at which control can arrive. A [`Plan`] then moves
//! a few instructions of each chosen function to trampolines, and leaves a jump wherever control still arrives. The
//! same plan is applied at start-up, written into a new file by [`rewrite`], or applied to a running process.
//!
//! No return address changes, so the program's unwind tables stay true. What is in doubt is skipped, with its reason.

mod error;
mod module;
mod plan;
mod rewrite;
mod survey;
mod symbols;
#[cfg(test)]
mod tests;
mod unwind;

pub use error::{Error, Obstacle};
pub use module::Module;
pub use plan::{Counter, Patches, Plan, Region, Wish};
pub use rewrite::{Rewritten, rewrite};
pub use survey::{Function, Survey};
pub use symbols::{Linkage, Symbol, Visibility};
