//! Several recordings, one after another. Each has its own wavetap, since a recorder gives its descriptors away.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use wavetap_model::Exit;

use crate::signals::{Signals, sleep_until_readable};
use crate::target::Target;
use crate::{Error, Result};

/// Stops after the first that fails or is asked to end. The caller must not have started any thread yet.
pub fn run_in_turn(commands: impl Iterator<Item = Command>) -> Result<Exit> {
    let mut signals = Signals::take_over()?;
    let (inherited, mut asked_to_end) = (signals.inherited, false);
    for mut command in commands {
        // SAFETY: `restore` makes only calls that are safe after a fork.
        unsafe { command.pre_exec(move || inherited.restore()) };
        let mut child = Target::Child(command.spawn().map_err(Error::trying_to("start wavetap for a job"))?);
        let exit = loop {
            asked_to_end |= signals.relay(Some(child.pid()));
            match child.exit() {
                Some(exit) => break exit,
                None => sleep_until_readable([signals.descriptor()], Duration::from_millis(20)),
            }
        };
        if asked_to_end || exit != Exit::Code(0) {
            return Ok(exit);
        }
    }
    Ok(Exit::Code(0))
}
