//! The command line of AMD's `rocpd`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Parser, ValueEnum};
use wavetap_formats::{Bound, Edges};

use crate::cli::Window;

const NEEDLESS: &str = "Accepted, with no effect";

#[derive(Parser)]
#[command(name = "rocpd", version, about = "Work on profiles with the options and files of AMD's rocpd")]
pub enum Command {
    /// Write CSV, Perfetto or OTF2 files
    Convert(Convert),
    /// Run SQL, and print or save its result
    Query(Query),
    /// Sum up each kind of record by name
    Summary(Summary),
    /// Join the inputs in one database
    Merge(Common),
    /// List the databases in an index.yaml, or gather them in a *.rpdb folder
    Package(Package),
}

#[derive(Args)]
pub struct Input {
    /// Databases or other profiles, folders, wildcards, *.rpdb packages or their index.yaml
    #[arg(short, long, value_name = "INPUT", required = true, num_args = 1..)]
    pub input: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    pub input: Input,

    /// Start of the files' names [default: out; for merge, merged]
    #[arg(short, long, value_name = "NAME", env = "ROCPD_OUTPUT_NAME")]
    pub output_file: Option<String>,

    /// Folder for the files
    #[arg(
        short = 'd',
        long,
        value_name = "DIR",
        env = "ROCPD_OUTPUT_PATH",
        default_value = "./rocpd-output-data"
    )]
    pub output_path: PathBuf,

    #[arg(long, value_name = "N", help_heading = NEEDLESS)]
    automerge_limit: Option<u32>,
}

#[derive(Args)]
pub struct Span {
    #[command(flatten)]
    window: Window,

    /// Keep only records wholly inside the window; with false, all that overlap it
    #[arg(
        long,
        value_name = "BOOL",
        default_value = "true",
        action = ArgAction::Set,
        value_parser = BoolishValueParser::new(),
        hide_possible_values = true
    )]
    inclusive: bool,
}

impl Span {
    pub fn bounds(&self) -> [Option<&Bound>; 2] {
        self.window.bounds()
    }

    pub fn edges(&self) -> Edges {
        if self.inclusive { Edges::Drop } else { Edges::Keep }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FileFormat {
    Csv,
    Pftrace,
    Otf2,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum AgentNumbers {
    Absolute,
    Relative,
    TypeRelative,
}

#[derive(Args)]
pub struct Convert {
    #[command(flatten)]
    pub common: Common,

    /// Files to write
    #[arg(
        short = 'f',
        long,
        value_name = "FORMAT",
        required = true,
        num_args = 1..,
        value_delimiter = ',',
        ignore_case = true
    )]
    pub output_format: Vec<FileFormat>,

    /// Name each kernel after the range that launched it
    #[arg(long)]
    pub kernel_rename: bool,

    /// How agents are numbered
    #[arg(long, value_name = "WAY", default_value = "relative")]
    pub agent_index_value: AgentNumbers,

    /// In Perfetto, a track for each hardware queue rather than each stream
    #[arg(long)]
    pub group_by_queue: bool,

    /// Not available: calls' arguments are only in the database
    #[arg(long)]
    pub annotate_args: bool,

    /// Not available: counters are only in the database and its CSV files
    #[arg(long)]
    pub annotate_pmc: bool,

    #[arg(long, help_heading = NEEDLESS)]
    no_annotate_kfd: bool,
    #[arg(long, value_parser = ["inprocess", "system"], help_heading = NEEDLESS)]
    perfetto_backend: Option<String>,
    #[arg(long, value_parser = ["discard", "ring_buffer"], help_heading = NEEDLESS)]
    perfetto_buffer_fill_policy: Option<String>,
    #[arg(long, value_name = "KB", help_heading = NEEDLESS)]
    perfetto_buffer_size: Option<u64>,
    #[arg(long, value_name = "KB", help_heading = NEEDLESS)]
    perfetto_shmem_size_hint: Option<u64>,

    #[command(flatten)]
    pub span: Span,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TableFormat {
    Console,
    Csv,
    Html,
    Json,
    Md,
    #[value(hide = true)]
    Pdf,
    #[value(hide = true)]
    Dashboard,
    #[value(hide = true)]
    Clipboard,
}

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    pub common: Common,

    /// SQLite's SQL
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    pub query: String,

    /// A file of SQL to run first, which may make TEMP tables and views
    #[arg(long, value_name = "FILE")]
    pub script: Option<PathBuf>,

    /// Where the result goes
    #[arg(long, default_value = "console", ignore_case = true)]
    pub format: TableFormat,

    #[arg(long, hide = true)]
    pub template_path: Option<String>,

    /// All the options for mail are this one, which is refused.
    #[arg(
        long = "email-to", hide = true, num_args = 0.., action = ArgAction::Append,
        aliases = [
            "email-from", "email-subject", "smtp-server", "smtp-port", "smtp-user", "smtp-password",
            "zip-attachments", "inline-preview",
        ]
    )]
    pub mail: Option<Vec<String>>,

    #[command(flatten)]
    pub span: Span,
}

#[derive(Args)]
pub struct Summary {
    #[command(flatten)]
    pub common: Common,

    /// Where the tables go
    #[arg(short, long, default_value = "console", ignore_case = true)]
    pub format: TableFormat,

    /// Also a table with a row for each kind
    #[arg(long)]
    pub domain_summary: bool,

    /// Also each table for each process
    #[arg(long)]
    pub summary_by_rank: bool,

    /// Kernels by their symbols
    #[arg(long, conflicts_with = "truncate_kernels")]
    pub mangled_kernels: bool,

    /// Kernels by their bare function names
    #[arg(long)]
    pub truncate_kernels: bool,

    /// Only these kinds, such as HIP, MARKER or KERNEL; with NONE, no calls or markers
    #[arg(long, value_name = "KIND", num_args = 1..)]
    pub region_categories: Vec<String>,

    #[command(flatten)]
    pub span: Span,
}

#[derive(Args)]
pub struct Package {
    #[command(flatten)]
    pub input: Input,

    /// The folder, to which -c adds .rpdb [default: the current one, or with -c one named after the time]
    #[arg(short = 'd', long, value_name = "NAME")]
    pub output_path: Option<PathBuf>,

    /// Move the databases into the folder
    #[arg(short, long)]
    pub consolidate: bool,

    /// With -c, copy them instead
    #[arg(long)]
    pub copy: bool,
}
