//! `wavetap rocprof-sys-instrument`.

mod choice;
mod defaults;
mod log;
mod options;
mod reports;
mod saved_lists;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use self::log::Log;
pub use self::options::InstrumentOptions;
use super::{Standalone, or_refuse};
use crate::instrument::{Preview, Rewriting, Subject};
use crate::run::split_if_quoted;
use crate::terminal::to_stdout;

/// Returns only if no program was started.
pub fn instrument(options: &InstrumentOptions) -> Result<()> {
    let mut log = Log::new(&options.logging);
    let outcome = prepare(options, &mut log);
    log.close(outcome)?.map_or(Ok(()), |Standalone { job, variables }| job.launch(&variables))
}

/// Gives the recording, if there is a program to run.
fn prepare(options: &InstrumentOptions, log: &mut Log) -> Result<Option<Standalone>> {
    let InstrumentOptions { reports, selection, .. } = options;
    let command = split_if_quoted(options.command.clone().map_or(options.program.clone(), |line| vec![line]));
    let (mut choice, stored) = (or_refuse(choice::choice(options)), or_refuse(defaults::stored(options)));
    let mut recording = or_refuse(Standalone::new(command.clone(), &stored));
    if let names @ [_, ..] = &options.needless.given()[..] {
        log.tell(
            0,
            format!("wavetap has its own patcher and probes, so these have no effect: {}.", names.join(", ")),
        );
    }

    let (name, is_asked_to_rewrite) = (&command[0], options.output.is_some());
    let is_named_as_library = Path::new(name).file_name().is_some_and(|file| {
        let file = file.to_string_lossy();
        file.ends_with(".so") || file.contains(".so.")
    });
    let only_reads = is_asked_to_rewrite || reports.simulate || is_named_as_library && !options.force;
    let mut subject =
        if only_reads { Subject::to_read(name, is_asked_to_rewrite) } else { Subject::to_run(name) }?;
    subject.is_program = options.force || subject.is_program && !is_named_as_library;
    let output = match &options.output {
        Some(Some(named)) => Some(named.clone()),
        _ => (is_asked_to_rewrite || !subject.is_program).then(|| default_output(&subject)),
    };
    if !is_asked_to_rewrite && output.is_some() && !reports.simulate {
        log.tell(0, format!("{} is a library, so it is rewritten. -f runs it as a program.", name.display()));
    }
    if selection.internal_library_deps {
        choice::add_dependencies(&mut choice.internal_libraries, &subject);
    }

    if reports.wants_any() || log.needs_preview() {
        let preview = Preview::of(&subject, &choice, output.is_none(), reports.print_instructions)?;
        log.tell_of(&preview);
        log.warn(&preview.warnings)?;
        to_stdout(&reports.text(&preview))?;
        if reports.wants_files() {
            let folder = reports.save(&preview, &recording.job.files.folder)?;
            let (probed, all) = (preview.tally.probed, preview.entries().count());
            log.tell(
                0,
                format!("wrote the reports in {}: {probed} of {all} functions are chosen.", folder.display()),
            );
        }
    }
    if reports.simulate {
        Ok(None)
    } else if let Some(output) = &output {
        let rewriting = Rewriting::of(&subject, &choice, stored, output)?;
        log.warn(&rewriting.warnings)?;
        rewriting.save()?.into_iter().for_each(|warning| log.tell(i32::MIN, warning));
        log.tell(0, rewriting.describe());
        super::name_unsupported(&recording.variables);
        Ok(None)
    } else {
        recording.job.reports &= options.logging.verbose >= 0;
        recording.job.settings.probes = Some(Arc::new(choice));
        Ok(Some(recording))
    }
}

/// Its own name in this folder, unless that is the original.
fn default_output(subject: &Subject) -> PathBuf {
    let name = PathBuf::from(subject.path.file_name().unwrap_or_default());
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match (identity(&name) == identity(&subject.path), subject.is_program) {
        (false, _) => name,
        (true, true) => [name.as_os_str(), ".inst".as_ref()].join(std::ffi::OsStr::new("")).into(),
        (true, false) => Path::new("instrumented").join(name),
    }
}
