use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use wavetap_wire::Kinds;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The program and its arguments; never empty.
    pub command: Vec<OsString>,
    pub kinds: Kinds,
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub lossy: bool,
    pub wait_for_children: bool,
    /// How much one process may store before it must wait for the collector.
    pub buffer_bytes: u64,
    /// `None` for a new folder under `wavetap-output`.
    pub folder: Option<PathBuf>,
}

impl Settings {
    pub const DEFAULT_BUFFER_BYTES: u64 = 24 << 20;

    /// The defaults, for `command`.
    pub fn new(command: Vec<OsString>) -> Settings {
        let kinds = Kinds::MARKERS | Kinds::KERNELS | Kinds::COPIES | Kinds::ALLOCATIONS | Kinds::PAGING;
        Settings {
            command,
            kinds: kinds | Kinds::CUDA_CALLS,
            delay: Duration::ZERO,
            duration: None,
            lossy: false,
            wait_for_children: false,
            buffer_bytes: Settings::DEFAULT_BUFFER_BYTES,
            folder: None,
        }
    }
}
