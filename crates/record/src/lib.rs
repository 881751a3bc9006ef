//! Launches a program with the agent inside it, and collects what the agents store into a journal.

mod collector;
mod error;
mod installation;
mod job;
mod output;
mod processes;
mod program;
mod recorder;
mod settings;
mod signals;
mod stragglers;
mod tail;

pub use error::{Error, Result};
pub use installation::Installation;
pub use output::create_private_folder;
pub use recorder::{Observer, Recorder, choose_clock};
pub use settings::Settings;
pub use signals::{Interrupts, exit_as};
pub use tail::Tail;
pub use wavetap_wire::Kinds;
pub use wavetap_wire::clock::Clock;
