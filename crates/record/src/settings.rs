use std::ffi::OsString;
use std::time::Duration;

use wavetap_wire::{Kinds, Pausing, Schedule, Windows};

use crate::{Output, rank_in_environment};

/// A wait and then a stretch of recording, repeated.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub delay: Duration,
    pub length: Duration,
    pub count: u64,
}

impl Period {
    pub const ALWAYS: Period = Period { delay: Duration::ZERO, length: Duration::MAX, count: 1 };
}

#[derive(Clone)]
pub struct Settings {
    /// The program and its arguments; never empty.
    pub command: Vec<OsString>,
    pub kinds: Kinds,
    /// One after another; never empty.
    pub periods: Vec<Period>,
    pub pausing: Pausing,
    pub starts_paused: bool,
    pub lossy: bool,
    pub wait_for_children: bool,
    /// How much one process may store before it must wait for the collector.
    pub buffer_bytes: u64,
    pub output: Output,
    pub rank: Option<u32>,
    /// More variables to record of each process.
    pub recorded_variables: Vec<String>,
    /// Libraries to load ahead of the agent.
    pub preload: Vec<OsString>,
    /// More variables to give the program.
    pub environment: Vec<(OsString, OsString)>,
}

impl Settings {
    pub const DEFAULT_BUFFER_BYTES: u64 = 24 << 20;

    /// The defaults, for `command`.
    pub fn new(command: Vec<OsString>) -> Settings {
        let work = Kinds::KERNELS | Kinds::COPIES | Kinds::ALLOCATIONS | Kinds::SCRATCH | Kinds::PAGING;
        Settings {
            command,
            kinds: Kinds::MARKERS | work | Kinds::CUDA_CALLS | Kinds::HIP_CALLS | Kinds::RCCL,
            periods: vec![Period::ALWAYS],
            pausing: Pausing::ByThread,
            starts_paused: false,
            lossy: false,
            wait_for_children: false,
            buffer_bytes: Settings::DEFAULT_BUFFER_BYTES,
            output: Output::NewFolder,
            rank: rank_in_environment(),
            recorded_variables: Vec::new(),
            preload: Vec::new(),
            environment: Vec::new(),
        }
    }

    pub(crate) fn schedule(&self, mut now: u64) -> Schedule {
        let windows = |&Period { delay, length, count }: &Period| {
            let [delay, length] = [delay, length].map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX));
            let (start, stride) = (now.saturating_add(delay), delay.saturating_add(length));
            now = now.saturating_add(stride.saturating_mul(count));
            Windows { start, length, stride, count }
        };
        Schedule(self.periods.iter().map(windows).collect())
    }
}
