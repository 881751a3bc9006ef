//! Readable names for symbols.

mod demangle;
mod shorten;

pub use demangle::demangle;
pub use shorten::shorten;
