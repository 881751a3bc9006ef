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
