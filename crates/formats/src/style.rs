//! The choices that rocprofv3's options make about the files.

use regex_lite::Regex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KernelNames {
    /// Short in a timeline, and demangled elsewhere.
    #[default]
    Readable,
    Demangled,
    Mangled,
    Truncated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AgentIndex {
    /// The driver's node number.
    Absolute,
    /// Skips the nodes that the process may not use.
    #[default]
    Relative,
    /// Counts CPUs and GPUs apart.
    TypeRelative,
}

#[derive(Clone, Debug, Default)]
pub struct Style {
    pub kernel_names: KernelNames,
    /// A kernel takes the name of the range that was open at its launch.
    pub rename_kernels: bool,
    pub agent_index: AgentIndex,
    pub group_by_queue: bool,
    pub without_stats: bool,
    /// Files are not written for records that rocprofv3 would hold in fewer bytes.
    pub minimum_bytes: u64,
    /// The options, for the formats that keep them.
    pub config: serde_json::Map<String, serde_json::Value>,
    pub summary: SummaryStyle,
    pub call_trees: CallTreeStyle,
    pub systems_names: Option<SystemsNames>,
}

#[derive(Clone, Debug, Default)]
pub struct CallTreeStyle {
    pub without_text: bool,
    pub json: bool,
    /// Also handed back, to be printed.
    pub printed: bool,
    /// Each name has one row, wherever it was called.
    pub flat: bool,
    pub joins_threads: bool,
    pub without_inlined: bool,
}

/// rocprof-sys names a file `<prefix><kind><stem>.<extension>`.
#[derive(Clone, Debug, Default)]
pub struct SystemsNames {
    pub prefix: String,
    /// Such as `perfetto-trace.proto`.
    pub trace: String,
}

impl SystemsNames {
    /// For what we would name `<stem>_<ending>`.
    pub fn file(&self, stem: &str, ending: &str) -> String {
        let name = match ending {
            crate::perfetto::ENDING => &self.trace,
            crate::rocpd::ENDING => "rocpd.db",
            _ => ending,
        };
        let (kind, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
        format!("{}{kind}{stem}{extension}", self.prefix)
    }
}

/// Which tables the summary has.
#[derive(Clone, Debug, Default)]
pub struct SummaryStyle {
    pub whole: bool,
    pub per_domain: bool,
    /// Each makes a table of the domains that it matches.
    pub groups: Vec<Regex>,
    /// Its name, and its length in nanoseconds.
    pub unit: (&'static str, u64),
    /// What follows the stem in the file's name. With `None`, the text is handed back.
    pub file: Option<String>,
}
