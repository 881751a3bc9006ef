//! Walks a thread's native and Python frames, given its registers and a way to read its process's memory.
//!
//! The agent runs this in a signal handler, and the collector runs it on threads that are blocked. So nothing here
//! locks, allocates or panics, and nothing that it reads is trusted.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)
)]

mod frame;
mod guess;
mod memory;
mod modules;
mod patched;
pub mod python;
mod rules;
#[cfg(test)]
mod tests;
mod walker;

pub use frame::{Frame, MAX_FRAMES};
pub use memory::{Memory, PAGE_BYTES};
pub use modules::{Loader, Module, Part};
pub use walker::{Registers, Walk, Walker};
