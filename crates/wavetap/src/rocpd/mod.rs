//! `wavetap rocpd`.

mod csv;
mod options;
mod package;
mod summary;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use wavetap_formats::rocpd::Session;
use wavetap_formats::rocpd::package::expand;
use wavetap_formats::{AgentIndex, Destination, Format, Found, KernelNames, Scratch, Style};

pub use self::options::Command;
use self::options::{AgentNumbers, Common, Convert, FileFormat, Input, Query, Span, TableFormat};
use crate::cli::usage_error;
use crate::convert::{merge_into, print_paths};
use crate::rows::Layout;
use crate::terminal::say;
use crate::{convert, query, reading, shims};

/// AMD's commands, each with the words that it stands for.
pub const NAMES: [(&str, &[&str]); 5] = [
    ("rocpd", &[]),
    ("rocpd2csv", &["convert", "-f", "csv"]),
    ("rocpd2pftrace", &["convert", "-f", "pftrace"]),
    ("rocpd2otf2", &["convert", "-f", "otf2"]),
    ("rocpd2summary", &["summary"]),
];

pub fn parse_if_called_as() -> Option<Command> {
    let (name, words) = NAMES.into_iter().find(|(name, _)| shims::called_as(name))?;
    Some(Command::parse_from(
        [name].iter().chain(words).map(OsString::from).chain(std::env::args_os().skip(1)),
    ))
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Convert(options) => convert(options),
        Command::Query(options) => query(options),
        Command::Summary(options) => summary::summary(options),
        Command::Merge(options) => merge_into(&options.input.find()?, options.file("merged", "db")),
        Command::Package(options) => package::package(options),
    }
}

impl Input {
    fn find(&self) -> Result<Found> {
        Ok(Found::search(&Vec::from_iter(self.input.iter().flat_map(|pattern| expand(pattern))))?)
    }
}

impl Common {
    fn file(&self, default: &str, extension: &str) -> PathBuf {
        let name = self.output_file.as_deref().unwrap_or(default);
        self.output_path
            .join(format!("{}.{extension}", name.strip_suffix(&format!(".{extension}")).unwrap_or(name)))
    }
}

impl Span {
    fn open(&self, found: &Found) -> Result<Session> {
        query::open(found, None, self.bounds(), self.edges())
    }
}

impl TableFormat {
    /// With the extension of its files, unless it is printed.
    fn layout(self) -> (Layout, Option<&'static str>) {
        let instead = "Use csv, html, json or md, or `wavetap analyze --html` for a page with charts";
        match self {
            TableFormat::Console => (Layout::Table { cut: io::stdout().is_terminal() }, None),
            TableFormat::Csv => (Layout::Csv, Some("csv")),
            TableFormat::Html => (Layout::Html, Some("html")),
            TableFormat::Json => (Layout::Json, Some("json")),
            TableFormat::Md => (Layout::Markdown, Some("md")),
            TableFormat::Pdf => usage_error(&format!("wavetap leaves out rocpd's PDF output. {instead}")),
            TableFormat::Dashboard => {
                usage_error(&format!("wavetap leaves out rocpd's dashboard output. {instead}"))
            }
            TableFormat::Clipboard => usage_error(
                "wavetap leaves out rocpd's clipboard output. Pipe the console's into xclip or wl-copy",
            ),
        }
    }
}

/// As Python's `str.title`, which AMD's CSV headers go through.
fn title_case(name: &str) -> String {
    let mut in_word = false;
    let recase = |letter: char| {
        if std::mem::replace(&mut in_word, letter.is_alphabetic()) {
            letter.to_ascii_lowercase()
        } else {
            letter.to_ascii_uppercase()
        }
    };
    name.chars().map(recase).collect()
}

fn save(session: &Session, sql: &str, layout: Layout, file: &Path, inputs: &Found) -> Result<()> {
    inputs.protect_from(file)?;
    let heading = if layout == Layout::Csv { title_case } else { str::to_owned };
    Scratch::publish_text(file, |out| query::write(session, sql, out, file, layout, heading))?;
    print_paths(&[file.into()])
}

fn query(options: &Query) -> Result<()> {
    if options.mail.is_some() {
        usage_error("wavetap leaves out rocpd's mail output. Write a file with --format, and send that");
    }
    let (layout, extension) =
        if options.template_path.is_some() { TableFormat::Dashboard } else { options.format }.layout();
    let found = options.common.input.find()?;
    let session = options.span.open(&found)?;
    if let Some(script) = &options.script {
        let text =
            std::fs::read_to_string(script).with_context(|| format!("cannot read {}", script.display()))?;
        session.run(&text, |_, _| Ok(())).with_context(|| format!("in {}", script.display()))?;
    }
    match extension {
        Some(extension) => {
            save(&session, &options.query, layout, &options.common.file("out", extension), &found)
        }
        None => query::print(&session, &options.query, layout),
    }
}

fn convert(options: &Convert) -> Result<()> {
    if options.annotate_args || options.annotate_pmc {
        say("--annotate-args and --annotate-pmc have no effect. The views region_args and \
             counters_collection have those values.");
    }
    let (found, wants) = (options.common.input.find()?, |format| options.output_format.contains(&format));
    // The name may hold folders too.
    let place = Destination::beside(&options.common.file("out", "csv"));
    if wants(FileFormat::Csv) {
        let session = options.span.open(&found)?;
        for (ending, sql) in csv::queries(&session, options)? {
            if !session.is_empty(&sql)? {
                save(&session, &sql, Layout::Csv, &place.file(&format!("{ending}.csv")), &found)?;
            }
        }
    }
    let timelines = [(FileFormat::Pftrace, Format::Perfetto), (FileFormat::Otf2, Format::Otf2)];
    let formats: Vec<_> =
        timelines.into_iter().filter(|(name, _)| wants(*name)).map(|(_, format)| format).collect();
    if formats.is_empty() {
        return Ok(());
    }
    let style = Style {
        kernel_names: KernelNames::Demangled,
        rename_kernels: options.kernel_rename,
        group_by_queue: options.group_by_queue,
        agent_index: match options.agent_index_value {
            AgentNumbers::Absolute => AgentIndex::Absolute,
            AgentNumbers::Relative => AgentIndex::Relative,
            AgentNumbers::TypeRelative => AgentIndex::TypeRelative,
        },
        ..Style::default()
    };
    let inputs = reading::load(&found, options.span.bounds(), options.span.edges())?;
    print_paths(&convert::write(&inputs, &formats, &style, &place)?)
}
