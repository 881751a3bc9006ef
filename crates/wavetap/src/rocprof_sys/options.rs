//! The command line of `rocprof-sys-run` and `rocprof-sys-sample`. As there, an option only sets variables.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Parser, value_parser};

use super::variables::Variables;

/// Each has its names, its values, and the variables that it sets, or else its help. `[` starts values that may be
/// left out, and `...` ends a list.
#[rustfmt::skip]
const TABLE: &[(&str, &str, &str)] = &[
    ("config c", "FILE...", "CONFIG_FILE"),
    ("output o", "PATH...", "The folder, and perhaps a prefix for the files"),
    ("trace T", "[BOOL]", "TRACE"),
    ("profile P", "[BOOL]", "PROFILE"),
    ("flat-profile F", "[BOOL]", "PROFILE FLAT_PROFILE"),
    ("output-format", "FORMAT...", "Write only these: proto, rocpd, json, text"),
    ("profile-format", "FORMAT...", "Any of text, json, console"),
    ("profile-diff", "PATH...", "DIFF_OUTPUT"),
    ("preset", "NAME", "A bundle of variables, or a file of them"),
    ("list-presets", "", "List those"),
    ("explain", "NAME", "Show what one sets"),
    ("export-config", "[=FILE]", "Write the settings as JSON, and run nothing"),
    ("gpu", "[=METRICS]", "GPU telemetry: temp, power, busy, mem_usage"),
    ("rocm", "[=DOMAINS]", "What to trace: hip, hsa, kernel, memory, scratch, marker, rccl"),
    ("cpu", "[=HZ]", "Sample CPU stacks [default: 100]"),
    ("parallel", "[=RUNTIMES]", "Any of mpi, openmp, kokkos, rccl"),
    ("selected-regions", "NAME...", "SELECTED_REGIONS"),
    ("rank-filter-output", "RANKS", "RANK_FILTER_OUTPUT"),
    ("rank-filter-logs", "RANKS", "RANK_FILTER_LOGS"),
    ("rank-filter-id", "VARIABLE", "RANK_FILTER_ID"),
    ("ai-nics", "[NIC...]", "SAMPLING_AINICS"),
    ("sample S", "[CLOCK...]", "Sample stacks by cputime, or with realtime also waits"),
    ("sampling-freq freq f", "HZ", "SAMPLING_FREQ"),
    ("tids t", "TID...", "SAMPLING_TIDS"),
    ("inlines i", "[BOOL]", "SAMPLING_INCLUDE_INLINES"),
    ("sampling-wait", "S", "SAMPLING_DELAY"),
    ("sampling-duration", "S", "SAMPLING_DURATION"),
    ("sample-cputime cputime", "[HZ...]", "Sample by CPU time; then perhaps a frequency, a delay and threads"),
    ("sample-realtime realtime", "[HZ...]", "The same, and waits too"),
    ("sample-overflow", "[EVENT...]", "SAMPLING_OVERFLOW"),
    ("host H", "[BOOL]", "USE_PROCESS_SAMPLING CPU_FREQ_ENABLED"),
    ("device D", "[BOOL]", "USE_PROCESS_SAMPLING USE_AMD_SMI"),
    ("process-freq", "HZ", "PROCESS_SAMPLING_FREQ"),
    ("process-wait", "S", "PROCESS_SAMPLING_DELAY"),
    ("process-duration", "S", "PROCESS_SAMPLING_DURATION"),
    ("cpus", "CPU...", "SAMPLING_CPUS"),
    ("gpus", "GPU...", "SAMPLING_GPUS"),
    ("wait w", "S", "TRACE_DELAY SAMPLING_DELAY"),
    ("duration d", "S", "TRACE_DURATION SAMPLING_DURATION"),
    ("trace-wait", "S", "TRACE_DELAY"),
    ("trace-duration", "S", "TRACE_DURATION"),
    ("trace-periods periods", "DELAY:DURATION[:REPEAT]...", "TRACE_PERIODS"),
    ("trace-clock-id", "CLOCK", "TRACE_PERIOD_CLOCK_ID"),
    ("trace-file", "FILE", "PERFETTO_FILE"),
    ("trace-buffer-size", "KB", "PERFETTO_BUFFER_SIZE_KB"),
    ("trace-fill-policy", "POLICY", "PERFETTO_FILL_POLICY"),
    (
        "include I",
        "BACKEND...",
        "Any of all, mpip, kokkosp, ompt, rcclp, amd-smi, rocm, mutex-locks, rw-locks, spin-locks",
    ),
    ("exclude E", "BACKEND...", "The same"),
    ("cpu-events C", "EVENT...", "PAPI_EVENTS"),
    ("gpu-events G", "EVENT...", "ROCM_EVENTS"),
    ("verbose v", "[LEVEL]", "VERBOSE"),
    ("debug", "[BOOL]", "DEBUG"),
    ("log-level", "LEVEL", "LOG_LEVEL"),
    ("monochrome", "[BOOL]", "MONOCHROME"),
    ("hsa-interrupt", "0|1", "Sets HSA_ENABLE_INTERRUPT for the program"),
    ("trace-legacy L", "[BOOL]", "TRACE_LEGACY"),
    ("launcher l", "NAME", "Not needed, since all descendants are recorded"),
    ("fork", "[BOOL]", "Not needed, since the program is always a child"),
];

const BACKENDS: [(&str, &str); 10] = [
    ("mpip mpi", "USE_MPIP"),
    ("kokkosp kokkos", "USE_KOKKOSP"),
    ("ompt openmp", "USE_OMPT"),
    ("rcclp rccl", "USE_RCCLP"),
    ("amd-smi rocm-smi", "USE_AMD_SMI"),
    ("rocm", "USE_ROCM"),
    ("mutex-locks", "TRACE_THREAD_LOCKS"),
    ("rw-locks", "TRACE_THREAD_RW_LOCKS"),
    ("spin-locks", "TRACE_THREAD_SPIN_LOCKS"),
    ("ucx", "USE_UCX"),
];
const RUNTIMES: usize = 4;

pub struct Options(ArgMatches);

fn long(names: &'static str) -> &'static str {
    names.split(' ').next().unwrap_or(names)
}

fn sets_variables(text: &str) -> bool {
    !text.contains(char::is_lowercase)
}

/// In `-PTDH`, clap takes the other letters for the first's value.
fn switches_in(letters: &str) -> Option<Vec<&'static str>> {
    let switch = |letter| {
        TABLE.iter().find(|(names, shape, _)| *shape == "[BOOL]" && names.ends_with(&format!(" {letter}")))
    };
    letters.chars().map(|letter| Some(switch(letter)?.2)).collect()
}

fn argument(&(names, values, text): &(&'static str, &'static str, &'static str)) -> Arg {
    let help = if sets_variables(text) {
        format!("Sets ROCPROFSYS_{}", text.replace(' ', " and ROCPROFSYS_"))
    } else {
        text.into()
    };
    let (least, most) = match values {
        "" => (0, 0),
        _ => (usize::from(!values.starts_with('[')), if values.contains("...") { usize::MAX } else { 1 }),
    };
    let plain =
        Arg::new(long(names)).long(long(names)).help(help).action(ArgAction::Append).num_args(least..=most);
    let plain = match values {
        "" => plain.action(ArgAction::Set),
        _ => plain
            .value_name(values.trim_start_matches(['[', '=']).trim_end_matches([']', '.']))
            .allow_negative_numbers(true),
    };
    names.split(' ').skip(1).fold(plain.require_equals(values.starts_with("[=")), |argument, name| match name
        .as_bytes()
    {
        [letter] => argument.short(char::from(*letter)),
        _ => argument.visible_alias(name),
    })
}

impl Args for Options {
    fn augment_args(command: Command) -> Command {
        let program = Arg::new("command").value_name("CMD").help("The program and its arguments, after --");
        command
            .args(TABLE.iter().map(argument))
            .arg(program.num_args(1..).trailing_var_arg(true).value_parser(value_parser!(OsString)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Options::augment_args(command)
    }
}

impl FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Options, clap::Error> {
        Ok(Options(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Options::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl clap::CommandFactory for Options {
    fn command() -> Command {
        Options::augment_args(Command::new("rocprof-sys (wavetap)").version(env!("CARGO_PKG_VERSION")))
    }

    fn command_for_update() -> Command {
        <Options as clap::CommandFactory>::command()
    }
}

impl Parser for Options {}

impl Options {
    pub fn program(&self) -> Vec<OsString> {
        self.0.get_many("command").into_iter().flatten().cloned().collect()
    }

    /// `None` if the option was not given.
    pub fn values(&self, name: &str) -> Option<Vec<&str>> {
        self.0
            .contains_id(name)
            .then(|| self.0.get_many::<String>(name).into_iter().flatten().map(String::as_str).collect())
    }

    fn words(&self, name: &str) -> Option<Vec<String>> {
        Some(
            self.values(name)?
                .iter()
                .flat_map(|value| value.split([',', ' ']))
                .filter(|word| !word.is_empty())
                .map(str::to_lowercase)
                .collect(),
        )
    }

    pub fn apply(&self, variables: &mut Variables) -> Result<()> {
        for &(names, shape, text) in TABLE {
            let (name, Some(values)) = (long(names), self.values(long(names))) else { continue };
            if let Some(cluster) =
                values.last().filter(|_| shape == "[BOOL]").and_then(|value| switches_in(value))
            {
                cluster
                    .into_iter()
                    .chain([text])
                    .flat_map(|text| text.split(' '))
                    .for_each(|variable| variables.set(variable, "ON"));
            } else if sets_variables(text) {
                let value = if shape.contains("...") && !values.is_empty() {
                    values.join(",")
                } else {
                    values.last().unwrap_or(&"ON").to_string()
                };
                text.split(' ').for_each(|variable| variables.set(variable, &value));
            } else {
                self.apply_special(name, &values, &self.words(name).unwrap_or_default(), variables)?;
            }
        }
        Ok(())
    }

    fn apply_special(
        &self,
        name: &str,
        values: &[&str],
        words: &[String],
        variables: &mut Variables,
    ) -> Result<()> {
        let has = |names: &str| words.iter().any(|word| names.split(' ').any(|name| name == word));
        let ensure_among =
            |known: &str| match words.iter().find(|word| !known.split(' ').any(|name| name == *word)) {
                Some(word) => bail!("--{name} has {word:?}. Give any of: {known}"),
                None => Ok(()),
            };
        let mut switch = |variable, is_on| variables.set(variable, if is_on { "ON" } else { "OFF" });
        match name {
            "output" => {
                ensure!(values.len() <= 2, "-o takes a folder and a prefix. Put -- before the program");
                ["OUTPUT_PATH", "OUTPUT_PREFIX"]
                    .iter()
                    .zip(values)
                    .for_each(|(variable, value)| variables.set(variable, value));
            }
            "output-format" => {
                ensure_among("proto perfetto pftrace rocpd json text txt")?;
                let rivals = ["trace", "profile", "flat-profile", "profile-format"];
                ensure!(
                    rivals.iter().all(|rival| self.values(rival).is_none()),
                    "--output-format cannot go with -T, -P, -F or --profile-format"
                );
                for (variable, names) in [
                    ("TRACE", "proto perfetto pftrace"),
                    ("USE_ROCPD", "rocpd"),
                    ("PROFILE", "json text txt"),
                    ("JSON_OUTPUT", "json"),
                    ("TEXT_OUTPUT", "text txt"),
                ] {
                    switch(variable, has(names));
                }
            }
            "profile-format" => {
                ensure_among("text json console")?;
                switch("PROFILE", true);
                [("TEXT_OUTPUT", "text"), ("JSON_OUTPUT", "json"), ("COUT_OUTPUT", "console")]
                    .into_iter()
                    .for_each(|(variable, name)| switch(variable, has(name)));
            }
            "gpu" | "rocm" | "cpu" => {
                let (switches, list): (&[_], _) = match name {
                    "gpu" => (&["USE_PROCESS_SAMPLING", "USE_AMD_SMI"], "AMD_SMI_METRICS"),
                    "rocm" => (&["USE_ROCM"], "ROCM_DOMAINS"),
                    _ => (&["USE_SAMPLING"], "SAMPLING_FREQ"),
                };
                switches.iter().for_each(|variable| switch(variable, true));
                values
                    .last()
                    .copied()
                    .or((name == "cpu").then_some("100"))
                    .into_iter()
                    .for_each(|value| variables.set(list, value));
            }
            "parallel" | "include" | "exclude" => {
                let known = &BACKENDS[..if name == "parallel" { RUNTIMES } else { BACKENDS.len() }];
                ensure_among(
                    &Vec::from_iter(known.iter().map(|(names, _)| *names).chain(["all"])).join(" "),
                )?;
                let is_all = words.is_empty() || has("all");
                let chosen =
                    known.iter().filter(|(names, variable)| has(names) || (is_all && *variable != "USE_UCX"));
                chosen.for_each(|(_, variable)| switch(variable, name != "exclude"));
            }
            "sample" => {
                ensure_among("cputime realtime")?;
                switch("USE_SAMPLING", true);
                [("SAMPLING_CPUTIME", "cputime"), ("SAMPLING_REALTIME", "realtime")]
                    .into_iter()
                    .filter(|(_, name)| has(name))
                    .for_each(|(variable, _)| switch(variable, true));
            }
            "sample-cputime" | "sample-realtime" => {
                let clock = name.replace("sample-", "SAMPLING_").to_uppercase();
                ["USE_SAMPLING", &clock].into_iter().for_each(|variable| variables.set(variable, "ON"));
                ["FREQ", "DELAY", "TIDS"]
                    .iter()
                    .zip(values)
                    .for_each(|(part, value)| variables.set(&format!("{clock}_{part}"), value));
            }
            _ => {}
        }
        Ok(())
    }
}
