//! Which files the variables ask for, and their names.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use regex_lite::{Captures, Regex};
use wavetap_formats::{CallTreeStyle, Destination, Format, Routing, Style, SystemsNames};
use wavetap_model::Process;
use wavetap_record::Settings;

use super::variables::{PREFIX, Variables};

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"%env\{(\w+)\}%|%(\w+)%").expect("a fixed pattern"));

pub struct Files {
    pub folder: PathBuf,
    pub formats: Vec<Format>,
    pub style: Style,
    pub names: SystemsNames,
    tells_processes_apart: bool,
    pub goes_by_rank: bool,
}

impl Files {
    pub fn new(variables: &Variables, settings: &Settings) -> Result<Files> {
        let named = |name, default| {
            expand(variables.text(name).unwrap_or(default), settings)
                .with_context(|| format!("{PREFIX}{name} cannot be used"))
        };
        let mut folder = PathBuf::from(named("OUTPUT_PATH", "rocprof-sys-%tag%-output")?);
        let (has_time, format) =
            (variables.switch("TIME_OUTPUT", true)?, variables.text("TIME_FORMAT").unwrap_or("%F_%H.%M"));
        let time = jiff::fmt::strtime::format(format, &jiff::Zoned::now())
            .with_context(|| format!("{PREFIX}TIME_FORMAT is {format:?}. Give a format of strftime"))?;
        folder.extend(has_time.then_some(time));
        let (prefix, trace) = (named("OUTPUT_PREFIX", "")?, named("PERFETTO_FILE", "perfetto-trace.proto")?);
        let (inner, prefix) = prefix.rsplit_once('/').unwrap_or(("", &prefix));
        folder.push(inner.trim_start_matches('/'));
        ensure!(
            !trace.contains('/'),
            "{PREFIX}PERFETTO_FILE is {trace:?}. Give only a name, and its folder with -o"
        );

        let traces = variables.switch("TRACE", variables.switch("USE_PERFETTO", true)?)?;
        let is_flat = variables.switch("FLAT_PROFILE", false)?;
        let profiles = variables.switch("PROFILE", variables.switch("USE_TIMEMORY", !traces || is_flat)?)?;
        variables.choices("TIMEMORY_COMPONENTS", "", |name| (name == "wall_clock").then_some(()));
        let formats = [
            (traces, Format::Perfetto),
            (variables.switch("USE_ROCPD", false)?, Format::Rocpd),
            (profiles, Format::CallTrees),
        ];
        let call_trees = CallTreeStyle {
            without_text: !variables.switch("TEXT_OUTPUT", true)?,
            json: variables.switch("JSON_OUTPUT", true)?,
            printed: variables.switch("COUT_OUTPUT", false)?,
            flat: is_flat,
            joins_threads: variables.switch("COLLAPSE_THREADS", false)?,
            without_inlined: !variables.switch("SAMPLING_INCLUDE_INLINES", false)?,
        };
        let (names, group_by_queue) =
            (SystemsNames { prefix: prefix.into(), trace }, variables.switch("ROCM_GROUP_BY_QUEUE", false)?);
        Ok(Files {
            folder: folder.components().collect(),
            formats: formats.into_iter().filter_map(|(is_on, format)| is_on.then_some(format)).collect(),
            style: Style {
                call_trees,
                group_by_queue,
                systems_names: Some(names.clone()),
                ..Style::default()
            },
            names,
            // Ranks that each have their own wavetap would replace each other's files.
            tells_processes_apart: variables.switch("USE_PID", true)? || settings.rank.is_some(),
            goes_by_rank: true,
        })
    }

    pub fn stem(&self, rank: Option<u32>, pid: u32) -> String {
        if self.tells_processes_apart {
            format!("-{}", rank.filter(|_| self.goes_by_rank).unwrap_or(pid))
        } else {
            String::new()
        }
    }

    pub fn routing(self: &Arc<Files>) -> Routing {
        let files = self.clone();
        let place = move |stem| Destination { folder: files.folder.clone(), stem };
        if !self.tells_processes_apart {
            return Routing::One(place(String::new()));
        }
        let files = self.clone();
        Routing::ByProcess(Arc::new(move |process: &Process| place(files.stem(process.rank, process.pid))))
    }
}

fn expand(text: &str, settings: &Settings) -> Result<String> {
    let variable = |name: &str| std::env::var(name).ok();
    let mut unknown = None;
    let expanded =
        PLACEHOLDER.replace_all(text, |found: &Captures| match found.get(2).map(|key| key.as_str()) {
            None => variable(&found[1]).unwrap_or_default(),
            Some("tag" | "arg0") => {
                Path::new(&settings.command[0]).file_name().unwrap_or_default().to_string_lossy().into()
            }
            Some("pid") => std::process::id().to_string(),
            Some("ppid") => std::os::unix::process::parent_id().to_string(),
            Some("rank") => settings.rank.unwrap_or(0).to_string(),
            Some("nid") => settings.rank.unwrap_or(std::process::id()).to_string(),
            Some("size") => ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS", "WORLD_SIZE"]
                .into_iter()
                .find_map(variable)
                .unwrap_or("1".into()),
            Some("job") => variable("SLURM_JOB_ID").unwrap_or("0".into()),
            Some(_) => unknown.insert(found[0].to_owned()).clone(),
        });
    let known = "%tag%, %pid%, %ppid%, %rank%, %nid%, %size%, %job% and %env{NAME}%";
    ensure!(unknown.is_none(), "it has {}, and wavetap knows {known}", unknown.unwrap_or_default());
    Ok(expanded.into())
}
