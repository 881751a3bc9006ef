//! The contract between the agent, which runs inside the user's process, and the collector.
//!
//! The collector puts a [`Session`] in the program's environment. Each process then makes a [`Segment`] of
//! shared memory, sends it to the session's socket, and from there on only stores [`record`]s in it.
//! Both sides come from one build, so this contract carries a version and no compatibility code.

pub mod clock;
mod obstacle;
pub mod record;
mod segment;
mod session;

pub use obstacle::Obstacle;
pub use segment::{CHUNK_BYTES, CHUNK_WORDS, Chunk, Header, IDENTITY_BYTES, MAX_CHUNKS, Segment};
pub use session::{ASAN_OPTION, Kinds, RECORDED_VARIABLES, SESSION_VARIABLE, Session};

/// Changes with every change to a layout in this crate.
pub const VERSION: u32 = 1;
