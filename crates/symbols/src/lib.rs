//! Readable names for symbols, and for addresses.

mod binary;
mod debug_file;
mod demangle;
mod outline;
mod shorten;
mod truncate;

pub use binary::{Binary, Site};
pub use demangle::demangle;
pub use outline::outline;
pub use shorten::shorten;
pub use truncate::truncate;
