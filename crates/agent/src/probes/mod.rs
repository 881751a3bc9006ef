//! Probes in the program's own functions. wavetap plans them, and the agent only puts them in and stores their records.

mod extras;
mod handler;
mod installed;
pub mod live;
mod modules;
mod request;
mod room;
pub mod traps;

pub use self::handler::Probing;
pub use self::installed::{list_address, switch_off};
pub use self::modules::has_rewritten_module;

/// Runs once, as the library is loaded.
pub fn start() {
    if crate::link::session().is_some() {
        modules::see_all();
        extras::load();
    }
}
