//! What events point to, and what is known of the recording itself.
//!
//! Journals store these as JSON, so a field may be added with a default but never renamed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DeviceId, NameId, ProcessId, RunId, ScopeId, Span, StreamId, ThreadId, Timestamp};

/// A run, process, thread or device may be defined again, and the later definition stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Run(RunId, Box<Run>),
    Name(NameId, String),
    Process(ProcessId, Process),
    Thread(ThreadId, Thread),
    Device(DeviceId, Device),
    Stream(StreamId, Stream),
    Scope(ScopeId, Scope),
    Loss(Loss),
    Note(Note),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// Shared by the ranks of one launch.
    pub job: String,
    pub rank: Option<u32>,
    pub command: Vec<String>,
    pub host: Host,
    pub wavetap_version: String,
    pub started: Timestamp,
    pub started_unix_ns: u64,
    /// The part of the run that was to be recorded.
    pub window: Span,
    /// `None` until the recording is over, and so in a journal that was cut.
    pub ended: Option<Timestamp>,
    /// `None` if the recording ended before the command did.
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub system: String,
    pub release: String,
    pub version: String,
    pub machine: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub run: RunId,
    pub pid: u32,
    pub parent_pid: u32,
    /// The last program that it ran.
    pub command: Vec<String>,
    pub rank: Option<u32>,
    /// Rank and device variables only.
    pub variables: BTreeMap<String, String>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub vendor: String,
    pub name: String,
    /// Such as `sm_90`.
    pub architecture: String,
    /// Empty if unknown.
    pub uuid: String,
    pub memory_bytes: u64,
    pub compute_units: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub process: ProcessId,
    pub device: DeviceId,
    /// The vendor's own number.
    pub number: u32,
}

/// A range, inside the ranges of its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    /// Always a lower id than the scope's own.
    pub parent: Option<ScopeId>,
    pub name: NameId,
    pub domain: Option<NameId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub process: Option<ProcessId>,
    pub cause: LossCause,
    pub events: u64,
    /// Records of this kind are whole up to this time, where that is known.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    BufferFull,
    /// Emitted by a signal handler while its thread was storing another event.
    Interrupted,
    TooManyOpenRanges,
    DroppedByVendor,
    /// Still on the GPU when its process ended.
    UnfinishedWork,
    /// A launch for which no GPU record came.
    MissingWork,
    /// The program wrote over the shared memory.
    DamagedMemory,
    DamagedJournal,
}

/// Something that the user should know, as a whole sentence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub process: Option<ProcessId>,
    pub kind: NoteKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    /// Something is missing from the recording.
    Warning,
    /// GPU work could not be traced, or went to another tool.
    GpuUnavailable,
    /// Names the library that traced the GPU.
    GpuBackend,
    Remark,
}

impl NoteKind {
    pub fn is_warning(self) -> bool {
        matches!(self, NoteKind::Warning | NoteKind::GpuUnavailable)
    }
}
