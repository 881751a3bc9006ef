//! Readable names for symbols, and for addresses.

mod binary;
mod debug_file;
mod demangle;
mod hook_sites;
mod outline;
mod shorten;
mod truncate;

pub use binary::{Binary, Site};
pub use debug_file::Home;
pub use demangle::demangle;
pub use hook_sites::HookSites;
pub use outline::outline;
pub use shorten::shorten;
pub use truncate::truncate;
