//! `wavetap rocprof-sys-run` and `wavetap rocprof-sys-sample`, and what the rest of that family shares with them.

mod attach;
mod files;
mod instrument;
mod options;
mod presets;
mod settings;
mod variables;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use serde_json::{Value, json};
use wavetap_formats::{Error, Scratch};
use wavetap_instrument::Stored;
use wavetap_model::Exit;
use wavetap_record::{Output, Recorder, Settings, become_program, exit_as};

pub use self::attach::{AttachOptions, attach};
use self::files::Files;
pub use self::instrument::{InstrumentOptions, instrument};
pub use self::options::Options;
use self::variables::{PREFIX, Variables};
use crate::cli::usage_error;
use crate::instrument::{stored_in_program, unset_variables};
use crate::recording::{Plan, record_and_report};
use crate::terminal::{say, to_stderr, to_stdout};

pub const RUN: &str = "rocprof-sys-run";
pub const ATTACH: &str = "rocprof-sys-attach";
pub const INSTRUMENT: &str = "rocprof-sys-instrument";
pub const SAMPLE: &str = "rocprof-sys-sample";

struct Job {
    settings: Settings,
    files: Arc<Files>,
    /// A rank may be filtered out of either.
    writes: bool,
    reports: bool,
}

/// Returns only if no program was started.
pub fn run(options: Options, samples: bool) -> Result<()> {
    if options.values("list-presets").is_some() {
        return to_stdout(&presets::list());
    } else if let Some([.., name]) = options.values("explain").as_deref() {
        return to_stdout(&or_refuse(presets::explain(name)));
    }
    let stored = options.program().first().map(|name| stored_in_program(name)).unwrap_or_default();
    let variables = or_refuse(gather(&options, samples, &stored));
    match options.values("export-config").as_deref() {
        Some([.., file]) => return save(file.as_ref(), &variables.to_json()),
        Some([]) => return to_stdout(&format!("{:#}\n", variables.to_json())),
        None if options.program().is_empty() => usage_error("no program is given. Put it after --"),
        None => {}
    }
    let mut job = or_refuse(Job::new(options.program(), &variables));
    job.settings.environment = unset_variables(&stored);
    let interrupts = options.values("hsa-interrupt").and_then(|values| values.last().copied());
    job.settings.environment.extend(interrupts.map(|value| ("HSA_ENABLE_INTERRUPT".into(), value.into())));
    job.launch(&variables)
}

/// The recording of a program that has no command line of rocprof-sys-run around it.
pub struct Standalone {
    job: Job,
    variables: Variables,
}

impl Standalone {
    pub fn new(command: Vec<OsString>, stored: &Stored) -> Result<Standalone> {
        let variables = gather(&Options::parse_from([RUN]), false, stored)?;
        let mut job = Job::new(command, &variables)?;
        job.settings.environment = unset_variables(stored);
        Ok(Standalone { job, variables })
    }

    /// `None` if this process is not to be recorded.
    pub fn settings(&self) -> Option<&Settings> {
        self.job.writes.then_some(&self.job.settings)
    }

    pub fn record(&self, recorder: &mut Recorder) {
        name_unsupported(&self.variables);
        self.job.record(recorder, &self.variables);
    }
}

fn name_unsupported(variables: &Variables) {
    if let names @ [_, ..] = &variables.unsupported()[..] {
        say(&format!("These settings are not supported, and have no effect: {}.", names.join(", ")));
    }
}

fn or_refuse<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| usage_error(&format!("{error:#}")))
}

fn save(file: &Path, value: &Value) -> Result<()> {
    Ok(Scratch::publish_text(file, |out| writeln!(out, "{value:#}").map_err(Error::writing(file)))?)
}

/// Each source overrides those before it.
fn gather(options: &Options, samples: bool, stored: &Stored) -> Result<Variables> {
    let mut variables = Variables::default();
    let listed = env::var(format!("{PREFIX}CONFIG_FILE")).ok().filter(|list| !list.is_empty());
    let named = options.values("config").or(listed.as_ref().map(|list| list.split([';', ':']).collect()));
    let in_home = ["cfg", "json"]
        .into_iter()
        .filter_map(|ending| Some(env::home_dir()?.join(format!(".rocprof-sys.{ending}"))));
    let files: Vec<PathBuf> = match named {
        Some(files) => files.into_iter().map(Into::into).collect(),
        None => in_home.filter(|file| file.is_file()).collect(),
    };
    files.iter().try_for_each(|file| variables.load(file))?;
    options
        .values("preset")
        .into_iter()
        .flatten()
        .try_for_each(|name| presets::apply(name, &mut variables))?;
    let ours = stored.variables.iter().filter(|(name, _)| name.starts_with(PREFIX));
    ours.for_each(|(name, value)| variables.set(name, value));
    for (name, value) in
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
    {
        variables.set(&name.to_string_lossy(), &value.to_string_lossy());
    }
    if samples {
        variables.set("USE_SAMPLING", "ON");
    }
    options.apply(&mut variables)?;
    Ok(variables)
}

impl Job {
    /// Returns only if no program was started.
    fn launch(&self, variables: &Variables) -> Result<()> {
        name_unsupported(variables);
        if !self.writes {
            return Err(become_program(&self.settings.command).into());
        }
        let mut recorder = Recorder::start(&self.settings)?;
        self.record(&mut recorder, variables);
        exit_as(recorder.wait_for_exit())
    }

    fn record(&self, recorder: &mut Recorder, variables: &Variables) -> Exit {
        let Job { settings, files, reports, .. } = self;
        let command = Vec::from_iter(settings.command.iter().map(|word| word.to_string_lossy()));
        let info = json!({
            "command": command,
            "pid": recorder.pid(),
            "rank": settings.rank,
            "wavetap_version": env!("CARGO_PKG_VERSION"),
        });
        let metadata =
            files.folder.join(files.names.file(&files.stem(settings.rank, recorder.pid()), "metadata.json"));
        let saved = save(
            &metadata,
            &json!({ "rocprofiler-systems": { "metadata": { "info": info, "settings": variables.to_json() } } }),
        );
        saved.err().into_iter().for_each(|error| say(&error.to_string()));
        let mut plan = Plan::new(files.formats.clone(), files.style.clone(), files.routing());
        plan.quiet = !reports;
        let (tables, own_exit) = record_and_report(recorder, &plan);
        to_stderr(&tables);
        own_exit
    }

    fn new(command: Vec<OsString>, variables: &Variables) -> Result<Job> {
        let mut settings = settings::settings(variables, command)?;
        let own_rank =
            variables.text("RANK_FILTER_ID").and_then(|name| env::var(name).ok()?.trim().parse().ok());
        settings.rank = own_rank.or(settings.rank);
        let is_chosen = |name| -> Result<bool> {
            Ok(settings::numbers(variables, name, "all")?
                .zip(settings.rank)
                .is_none_or(|(ranks, own)| ranks.contains(&own)))
        };
        let writes = is_chosen("RANK_FILTER_OUTPUT")? && variables.switch("ENABLED", true)?;
        let is_quiet = variables.text("VERBOSE").is_some_and(|level| level.starts_with('-'))
            | variables
                .text("LOG_LEVEL")
                .is_some_and(|level| ["error", "critical", "off"].contains(&&*level.to_lowercase()));
        let reports = is_chosen("RANK_FILTER_LOGS")? && !is_quiet;
        // These are met as they are.
        ["CONFIG_FILE", "MONOCHROME", "USE_CODE_COVERAGE", "DEFAULT_MIN_INSTRUCTIONS"]
            .into_iter()
            .for_each(|name| _ = variables.text(name));
        variables.choices("MODE", "", |mode| ["trace", "sampling", "coverage"].contains(&mode).then_some(()));

        let files = Arc::new(Files::new(variables, &settings)?);
        settings.output = Output::Folder(files.folder.clone());
        Ok(Job { settings, files, writes, reports })
    }
}
