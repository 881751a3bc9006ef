//! The result of an analysis. Its fields are the keys of `analyze --json`, so they may be added to but
//! never renamed. Times are nanoseconds, and lists have the largest total first.

use std::collections::BTreeMap;

use serde::Serialize;
use wavetap_model::{Exit, LossCause, NoteKind};

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub schema: u32,
    pub recording: RecordingInfo,
    pub processes: Vec<ProcessInfo>,
    pub devices: Vec<DeviceUse>,
    pub kernels: Kernels,
    pub graphs: Vec<Graph>,
    pub copies: Copies,
    pub memsets: Transfers,
    pub allocations: Allocations,
    pub unified_memory: UnifiedMemory,
    pub api: Calls,
    pub markers: Markers,
    pub functions: Functions,
    pub samples: Samples,
    pub counters: Counters,
    pub instructions: Instructions,
    pub lost: Lost,
    pub findings: Vec<Finding>,
    pub notes: Vec<Caveat>,
}

impl Report {
    /// Cuts each list by name to its first `count` entries.
    pub fn keep_top(&mut self, count: usize) {
        self.kernels.by_name.truncate(count);
        self.api.by_name.truncate(count);
        self.markers.by_name.truncate(count);
    }
}

#[derive(Debug, Default, Serialize)]
pub struct RecordingInfo {
    pub command: String,
    /// Of the recorded window.
    pub duration_ns: u64,
    /// From the start of the command to that of the window.
    pub delay_ns: u64,
    /// Recording was off for parts of the window.
    pub intermittent: bool,
    pub exit: Option<Exit>,
    /// False if a journal was cut short.
    pub complete: bool,
}

#[derive(Debug, Serialize)]
pub struct ProcessInfo {
    pub pid: u32,
    pub command: String,
    pub rank: Option<u32>,
    pub kernels: u64,
    pub markers: u64,
}

/// From a device's first work to its last. Kernels, copies and memsets all make it busy.
#[derive(Debug, Serialize)]
pub struct DeviceUse {
    pub index: u32,
    pub vendor: String,
    pub name: String,
    pub span_ns: u64,
    pub busy_ns: u64,
    pub idle_ns: u64,
    /// The part of the idle time that is in gaps under a millisecond.
    pub short_gaps_ns: u64,
    /// The part that is in longer gaps while the program was still warming up.
    pub startup_ns: u64,
}

impl DeviceUse {
    /// The span without the pauses of start-up.
    pub fn steady_ns(&self) -> u64 {
        self.span_ns - self.startup_ns
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Timing {
    pub calls: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
}

impl Timing {
    #[inline]
    pub(crate) fn add(&mut self, nanoseconds: u64) {
        self.merge(Timing { calls: 1, total_ns: nanoseconds, min_ns: nanoseconds, max_ns: nanoseconds });
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: Timing) {
        self.min_ns = if self.calls == 0 { other.min_ns } else { self.min_ns.min(other.min_ns) };
        self.max_ns = self.max_ns.max(other.max_ns);
        self.calls += other.calls;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
    }

    pub fn mean_ns(&self) -> u64 {
        self.total_ns / self.calls.max(1)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Kernels {
    pub count: u64,
    pub total_ns: u64,
    pub union_ns: u64,
    pub span_ns: u64,
    pub by_name: Vec<KernelTotal>,
}

#[derive(Debug, Serialize)]
pub struct KernelTotal {
    pub name: String,
    pub short_name: String,
    #[serde(flatten)]
    pub timing: Timing,
    /// These and all that follow are of its longest run.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// On AMD, vector registers.
    pub registers: u32,
    /// These two are zero on NVIDIA.
    pub scalar_registers: u32,
    pub accumulation_registers: u32,
    pub shared_bytes: u64,
    pub local_bytes: u32,
}

#[derive(Debug, Serialize)]
pub struct Graph {
    pub pid: u32,
    pub id: u32,
    pub launches: u64,
    pub total_ns: u64,
    /// Its kernels.
    pub nodes: Vec<GraphNodeTotal>,
}

#[derive(Debug, Serialize)]
pub struct GraphNodeTotal {
    pub node: u32,
    pub short_name: String,
    pub grid: [u32; 3],
    #[serde(flatten)]
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Transfers {
    pub count: u64,
    pub total_ns: u64,
    pub bytes: u64,
}

impl Transfers {
    pub(crate) fn add(&mut self, nanoseconds: u64, bytes: u64) {
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(nanoseconds);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Copies {
    #[serde(flatten)]
    pub all: Transfers,
    pub by_kind: Vec<CopyTotal>,
}

#[derive(Debug, Serialize)]
pub struct CopyTotal {
    pub direction: &'static str,
    /// At the host's end, or at the source if there is no such end.
    pub memory: &'static str,
    #[serde(flatten)]
    pub transfers: Transfers,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Allocations {
    pub count: u64,
    pub bytes: u64,
    pub frees: u64,
    /// What AMD's runtime allocated for kernels' scratch memory; not among the above.
    pub scratch: Transfers,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct UnifiedMemory {
    pub cpu_faults: u64,
    pub gpu_faults: u64,
    pub gpu_fault_ns: u64,
    pub migrations: Transfers,
    /// How often and how long AMD's driver stopped the queues.
    pub queue_evictions: u64,
    pub queue_eviction_ns: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Calls {
    pub count: u64,
    /// Calls that other recorded calls made count twice.
    pub total_ns: u64,
    /// In calls that wait for the GPU, summed over threads.
    pub waiting_ns: u64,
    pub by_name: Vec<CallTotal>,
}

#[derive(Debug, Serialize)]
pub struct CallTotal {
    pub name: String,
    pub api: &'static str,
    pub class: &'static str,
    pub waits: bool,
    #[serde(flatten)]
    pub timing: Timing,
}

#[derive(Debug, Default, Serialize)]
pub struct Markers {
    /// Ranges and marks.
    pub count: u64,
    pub marks: u64,
    /// Ranges that were still open at the end.
    pub unfinished: u64,
    pub by_name: Vec<MarkerTotal>,
}

#[derive(Debug, Serialize)]
pub struct MarkerTotal {
    pub name: String,
    pub domain: Option<String>,
    #[serde(flatten)]
    pub timing: Timing,
    /// Launched inside it, at any depth.
    pub kernels: u64,
    pub gpu_ns: u64,
}

/// No source in this release fills this section or the next three, but their keys are fixed.
#[derive(Debug, Default, Serialize)]
pub struct Functions {
    pub count: u64,
    pub by_name: [(); 0],
}

#[derive(Debug, Default, Serialize)]
pub struct Samples {
    pub count: u64,
    pub truncated: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Counters {
    pub totals: BTreeMap<String, f64>,
    pub by_kernel: [(); 0],
}

#[derive(Debug, Default, Serialize)]
pub struct Instructions {
    pub latency_cycles: u64,
    pub stall_cycles: u64,
    pub pc_samples: u64,
    pub top: [(); 0],
}

#[derive(Debug, Default, Serialize)]
pub struct Lost {
    pub events: u64,
    pub by_cause: Vec<LossTotal>,
}

#[derive(Debug, Serialize)]
pub struct LossTotal {
    pub cause: LossCause,
    pub events: u64,
    /// From the start of the command.
    pub whole_until_ns: Option<u64>,
    pub explanation: String,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub headline: String,
    pub evidence: String,
    pub cause: String,
    pub change: String,
    /// The most that the change could save.
    pub saving_ns: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Caveat {
    pub kind: NoteKind,
    pub text: String,
}
