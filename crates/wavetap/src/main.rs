//! The command line.

mod analyze;
mod check;
mod cli;
mod convert;
mod followers;
mod recording;
mod rocprofv3;
mod run;
mod shims;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::Command;

fn main() -> ExitCode {
    let command = if shims::called_as(rocprofv3::NAME) {
        Command::Rocprofv3(Box::new(rocprofv3::Options::parse()))
    } else {
        Command::parse()
    };
    let outcome = match command {
        Command::Check(options) => check::check(&options),
        Command::Run(options) => run::run(options),
        Command::Analyze(options) => analyze::analyze(&options),
        Command::Convert(options) => convert::convert(&options),
        Command::Rocprofv3(options) => rocprofv3::run(*options),
        Command::Shims(options) => shims::make(&options.folder),
        Command::Adopt => rocprofv3::adopt(),
        Command::ProbeCuda => check::cuda::probe(),
        Command::ProbeRocm => check::rocm::probe(),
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
