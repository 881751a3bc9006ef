//! What rocprofv3's options mean for the files.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use regex_lite::Regex;
use wavetap_formats::{AgentIndex, Format, KernelNames, Style, SummaryStyle};
use wavetap_record::Kinds;

use super::{Options, layers, settings};
use crate::cli::{self, OutputFormat};

pub fn formats(options: &Options, kinds: Kinds) -> Vec<Format> {
    let named =
        options.output_format.iter().flatten().filter_map(|name| OutputFormat::from_str(name, true).ok());
    let mut asked: Vec<_> = named.collect();
    // rocprofv3 has OpenMP's events only in its database, so that is where scripts look for them.
    if asked.is_empty() || kinds.has(Kinds::OPENMP) {
        asked.push(OutputFormat::Rocpd);
    }
    let mut formats = cli::formats(&asked);
    formats.extend(wants_summary(options).then_some(Format::Summary));
    formats.extend((options.output_config == Some(true)).then_some(Format::Config));
    formats
}

pub fn wants_summary(options: &Options) -> bool {
    options.summary == Some(true)
        || options.summary_per_domain == Some(true)
        || options.summary_groups.is_some()
}

pub fn prints_to_stdout(options: &Options) -> bool {
    options.summary_output_file.as_ref().is_some_and(|file| file.eq_ignore_ascii_case("stdout"))
}

pub fn style(options: &Options) -> Result<Style> {
    let is_on = |switch: Option<bool>| switch == Some(true);
    Ok(Style {
        // rocprofv3 demangles in order to truncate, so that wins.
        kernel_names: match (is_on(options.truncate_kernels), is_on(options.mangled_kernels)) {
            (true, _) => KernelNames::Truncated,
            (false, true) => KernelNames::Mangled,
            (false, false) => KernelNames::Demangled,
        },
        rename_kernels: is_on(options.kernel_rename.or(options.traces.kokkos_trace)),
        agent_index: match options.agent_index.as_deref() {
            Some("absolute") => AgentIndex::Absolute,
            Some("type-relative") => AgentIndex::TypeRelative,
            _ => AgentIndex::Relative,
        },
        group_by_queue: is_on(options.group_by_queue),
        without_stats: !is_on(options.stats),
        minimum_bytes: options.minimum_output_data.unwrap_or(0).saturating_mul(1024),
        config: layers::given(options),
        summary: summary(options)?,
        ..Style::default()
    })
}

fn summary(options: &Options) -> Result<SummaryStyle> {
    let group = |text: &String| {
        let whole = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
        whole.with_context(|| format!("--summary-groups has {text:?}, which is no regular expression"))
    };
    let is_stream =
        |file: &&String| ["stdout", "stderr", ""].iter().any(|name| file.eq_ignore_ascii_case(name));
    let file = options.summary_output_file.as_ref().filter(|file| !is_stream(file));
    ensure!(
        !file.is_some_and(|file| file.contains('/')),
        "--summary-output-file takes the end of a name, with no folder. Give the folder with -d"
    );
    Ok(SummaryStyle {
        whole: options.summary == Some(true),
        per_domain: options.summary_per_domain == Some(true),
        groups: options.summary_groups.iter().flatten().map(group).collect::<Result<_>>()?,
        unit: settings::unit(options.summary_units.as_deref().unwrap_or("nsec")),
        file: file.map(|file| format!("{}.txt", file.strip_suffix(".txt").unwrap_or(file))),
    })
}
