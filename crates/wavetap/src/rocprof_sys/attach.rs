//! `wavetap rocprof-sys-attach`.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use wavetap_record::{Attach, Output};

use super::variables::PREFIX;
use super::{ATTACH, Job, Options, gather, or_refuse};
use crate::{attach, cli};

/// Record a process that is running, with the variables and files of AMD's rocprof-sys-attach, until Enter or Ctrl-C
#[derive(Parser)]
#[command(name = ATTACH, version)]
pub struct AttachOptions {
    /// The process to record
    #[arg(short, long, value_parser = cli::process_id())]
    pid: u32,

    /// Each attach gets a folder in this one [default: ROCPROFSYS_OUTPUT_PATH, or rocprof-sys-output]
    #[arg(short, long, value_name = "PATH")]
    output: Option<String>,

    /// Files to write [default: by ROCPROFSYS_TRACE and ROCPROFSYS_USE_ROCPD, or perfetto]
    #[arg(short = 'F', long, value_delimiter = ',', num_args = 1.., ignore_case = true)]
    format: Vec<Format>,

    /// Attach even if the process has a filter of system calls that wavetap cannot read
    #[arg(long)]
    despite_seccomp: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    #[value(alias = "pftrace")]
    Perfetto,
    Rocpd,
}

pub fn attach(options: AttachOptions) -> Result<()> {
    let mut variables = or_refuse(gather(&Options::parse_from([ATTACH]), false, &Default::default()));
    options.output.iter().for_each(|folder| variables.set("OUTPUT_PATH", folder));
    for (format, name) in [(Format::Perfetto, "TRACE"), (Format::Rocpd, "USE_ROCPD")] {
        if !options.format.is_empty() {
            variables.set(name, &options.format.contains(&format).to_string());
        }
    }
    // With a GPU or without, the CPU's side is recorded from the start. The switches that are on by default
    // elsewhere would only be refused.
    let defaults = [
        ("OUTPUT_PATH", "rocprof-sys-output"),
        ("PERFETTO_FILE", "perfetto-trace.pftrace"),
        ("TIME_FORMAT", "%F_%H.%M.%S"),
        ("USE_SAMPLING", "ON"),
        ("SAMPLING_DELAY", "0"),
        ("USE_MPIP", "OFF"),
        ("TRACE_THREAD_BARRIERS", "OFF"),
        ("TRACE_THREAD_JOIN", "OFF"),
    ];
    defaults.into_iter().for_each(|(name, value)| variables.set_default(name, value));

    let mut target = Attach::to(options.pid)?;
    target.despite_seccomp = options.despite_seccomp;
    let check = |job: Job| {
        ensure!(
            job.settings.periods.len() == 1 && job.settings.periods[0].count == 1,
            "an attach has one period. Unset {PREFIX}TRACE_PERIODS"
        );
        Ok(job)
    };
    let mut job = or_refuse(Job::new(target.command(), &variables).and_then(check));
    super::name_unsupported(&variables);
    attach::name_what_is_out_of_reach(job.settings.kinds);
    if let Some(files) = Arc::get_mut(&mut job.files) {
        (files.folder, files.goes_by_rank) = (unused(files.folder.clone()), false);
        job.settings.output = Output::Folder(files.folder.clone());
    }
    let mut recorder = attach::begin(&job.settings, target, !job.reports)
        .inspect_err(|_| _ = fs::remove_dir(&job.files.folder))?;
    let exit = job.record(&mut recorder, &variables);
    drop(recorder);
    wavetap_record::exit_as(exit)
}

/// Two attaches may fall in one second.
fn unused(folder: PathBuf) -> PathBuf {
    let numbered = (2..).map(|number| PathBuf::from(format!("{}_{number}", folder.display())));
    let is_free = |folder: &PathBuf| !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    std::iter::once(folder.clone()).chain(numbered).find(is_free).unwrap_or(folder)
}
