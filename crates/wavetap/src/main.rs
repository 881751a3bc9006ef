//! The command line.

mod analyze;
mod check;
mod cli;
mod convert;
mod followers;
mod run;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::Command;

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Check(options) => check::check(&options),
        Command::Run(options) => run::run(options),
        Command::Analyze(options) => analyze::analyze(&options),
        Command::Convert(options) => convert::convert(&options),
        Command::ProbeCuda => check::probe_cuda(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    terminal::say(&format!("{error:#}"));
    // A command that cannot start ends as it would in a shell.
    match error.downcast_ref() {
        Some(wavetap_record::Error::NoSuchProgram(_)) => 127.into(),
        Some(wavetap_record::Error::CannotRun { .. }) => 126.into(),
        _ => ExitCode::FAILURE,
    }
}
