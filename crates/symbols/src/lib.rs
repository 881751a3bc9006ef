//! Readable names for symbols.

mod demangle;
mod shorten;
mod truncate;

pub use demangle::demangle;
pub use shorten::shorten;
pub use truncate::truncate;
