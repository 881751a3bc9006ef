//! `wavetap run`.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use wavetap_formats::{Format, Recording};
use wavetap_record::{Observer, Recorder, Settings, exit_as};
use wavetap_report::TextOptions;

use crate::cli::{self, Trace, usage_error};
use crate::followers::{self, Draft, Exported};
use crate::terminal::{say, to_stderr};

struct Drafts(Vec<Draft>);

impl Observer for Drafts {
    fn tell(&mut self, sentence: &str) {
        say(sentence);
    }

    fn free_space(&mut self) {
        self.0.iter().for_each(Draft::discard);
    }
}

/// Returns only if the program could not be started.
pub fn run(options: cli::Run) -> Result<()> {
    let formats = cli::formats(&options.format);
    if options.trace.iter().any(|trace| matches!(trace, Trace::Hip | Trace::Hsa)) {
        say("This release does not trace AMD GPUs, so --trace hip and hsa record nothing.");
    }
    let mut recorder = Recorder::start(&settings(options))?;
    record_and_report(&mut recorder, &formats);
    exit_as(recorder.wait_for_exit())
}

fn settings(options: cli::Run) -> Settings {
    if options.duration == Some(Duration::ZERO) {
        usage_error("--duration must be above zero");
    }
    let defaults = Settings::new(split_if_quoted(options.command));
    Settings {
        kinds: if options.trace.is_empty() { defaults.kinds } else { Trace::union(&options.trace) },
        delay: options.delay.unwrap_or(defaults.delay),
        duration: options.duration,
        lossy: options.lossy,
        wait_for_children: options.wait_children,
        buffer_bytes: options.buffer_size.map_or(defaults.buffer_bytes, |kibibytes| kibibytes << 10),
        folder: options.output,
        ..defaults
    }
}

/// A lone word is split, unless it is the path of a file that has spaces in its name.
fn split_if_quoted(command: Vec<OsString>) -> Vec<OsString> {
    let [line] = &command[..] else { return command };
    let Some(line) = line.to_str().filter(|line| !Path::new(line).is_file()) else { return command };
    let is_operator = |word: &String| {
        ["|", "||", "&&", "&", ";", "<", ">", ">>", "2>&1"].contains(&word.as_str())
            && line.split(' ').any(|bare| bare == word)
    };
    match shlex::split(line) {
        Some(words) if words.iter().any(is_operator) => usage_error("CMD needs a shell: use -- sh -c '...'"),
        Some(words) if !words.is_empty() => {
            let sets_variable = words[0].split_once('=').is_some_and(|(name, _)| !name.contains('/'));
            sets_variable.then(|| "env".into()).into_iter().chain(words).map(OsString::from).collect()
        }
        Some(_) => usage_error("CMD is empty"),
        None => usage_error("CMD has a quote that is not closed"),
    }
}

/// Failures are told and no more, since the exit status belongs to the program.
fn record_and_report(recorder: &mut Recorder, formats: &[Format]) {
    let journal = recorder.journal().to_owned();
    let (folder, stem) =
        (journal.parent().unwrap_or(".".as_ref()), journal.file_stem().unwrap_or_default().to_string_lossy());
    let opener = || {
        let (journal, tail) = (journal.clone(), recorder.tail());
        move || Recording::from_reader(&journal, Box::new(tail))
    };
    let analysis = followers::analyze(opener());
    let (exports, drafts): (Vec<_>, _) =
        formats.iter().map(|format| followers::export(opener(), *format, folder, &stem)).unzip();
    let mut drafts = Drafts(drafts);

    if let Err(error) = recorder.record(&mut drafts) {
        say(&format!("{error}. The recording stops here, and the program runs on unprofiled."));
    }

    let (total, mut interrupted) = (recorder.tail().length(), false);
    let mut give_up = || {
        interrupted |= recorder.idle(Duration::ZERO);
        interrupted
    };
    match analysis.wait("Analysing", total, &mut give_up) {
        Some(Ok(report)) => {
            to_stderr(&format!("\n{}\n", wavetap_report::text(&report, TextOptions::default())))
        }
        Some(Err(error)) => say(&error.to_string()),
        None => {}
    }
    let mut files = vec![journal.display().to_string()];
    for export in exports {
        match export.wait("Writing (Ctrl-C skips this)", total, &mut give_up) {
            Some(Ok(Exported { path: Some(path), .. })) => files.push(path.display().to_string()),
            Some(Err(error)) => say(&error.to_string()),
            _ => {}
        }
    }
    drafts.free_space();
    if !journal.exists() {
        return say(&format!("{} was moved or deleted during the run.", journal.display()));
    }
    say(&format!("wrote {}", files.join(", ")));
    if files.len() <= formats.len() {
        say("Not all files were written. `wavetap convert` makes them from the journal.");
    }
}
