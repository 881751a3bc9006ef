//! What the collector tells every agent, through one environment variable.

use std::ffi::CStr;
use std::fmt;
use std::ops::BitOr;

use crate::VERSION;
use crate::clock::Clock;

pub const SESSION_VARIABLE: &CStr = c"WAVETAP_SESSION";

/// Without this in `ASAN_OPTIONS`, AddressSanitizer ends a program that has the agent preloaded.
pub const ASAN_OPTION: &str = "verify_asan_link_order=0";

/// The only variables that a recording keeps, since an environment holds secrets.
/// Those that name a rank come first, the most specific launcher leading.
pub const RECORDED_VARIABLES: [&CStr; 12] = [
    c"RANK",
    c"OMPI_COMM_WORLD_RANK",
    c"MV2_COMM_WORLD_RANK",
    c"PMIX_RANK",
    c"PMI_RANK",
    c"SLURM_PROCID",
    c"LOCAL_RANK",
    c"WORLD_SIZE",
    c"OMPI_COMM_WORLD_SIZE",
    c"CUDA_VISIBLE_DEVICES",
    c"HIP_VISIBLE_DEVICES",
    c"ROCR_VISIBLE_DEVICES",
];

/// A set of things to trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds(u32);

impl Kinds {
    pub const NONE: Kinds = Kinds(0);
    pub const MARKERS: Kinds = Kinds(1);
    pub const KERNELS: Kinds = Kinds(1 << 1);
    /// Copies and memsets.
    pub const COPIES: Kinds = Kinds(1 << 2);
    pub const ALLOCATIONS: Kinds = Kinds(1 << 3);
    pub const PAGING: Kinds = Kinds(1 << 4);
    /// CUDA calls that launch, copy, allocate or wait.
    pub const CUDA_CALLS: Kinds = Kinds(1 << 5);
    /// All other CUDA calls.
    pub const CUDA_TRIVIAL_CALLS: Kinds = Kinds(1 << 6);

    pub fn has(self, any_of: Kinds) -> bool {
        self.0 & any_of.0 != 0
    }

    pub fn needs_gpu(self) -> bool {
        self.0 & !Kinds::MARKERS.0 != 0
    }
}

impl BitOr for Kinds {
    type Output = Kinds;

    fn bitor(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session<'a> {
    pub kinds: Kinds,
    pub clock: Clock,
    /// Drop at once when the buffer is full, rather than wait.
    pub lossy: bool,
    /// How many full chunks of one process may await the collector.
    pub backlog_limit: u32,
    /// The recorded window, in `CLOCK_BOOTTIME` nanoseconds.
    pub window_start: u64,
    pub window_end: u64,
    pub collector_pid: u32,
    pub socket: &'a str,
}

impl<'a> Session<'a> {
    /// Gives `None` for text that another version wrote.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.splitn(9, ';');
        let mut number = || fields.next()?.parse::<u64>().ok();
        if number()? != u64::from(VERSION) {
            return None;
        }
        Some(Session {
            kinds: Kinds(number()? as u32),
            clock: if number()? == 1 { Clock::Tsc } else { Clock::BootTime },
            lossy: number()? == 1,
            backlog_limit: number()? as u32,
            window_start: number()?,
            window_end: number()?,
            collector_pid: number()? as u32,
            socket: fields.next()?,
        })
    }
}

impl fmt::Display for Session<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Session { backlog_limit, window_start, window_end, collector_pid, socket, .. } = self;
        let (kinds, tsc, lossy) = (self.kinds.0, u8::from(self.clock == Clock::Tsc), u8::from(self.lossy));
        write!(out, "{VERSION};{kinds};{tsc};{lossy};{backlog_limit};")?;
        write!(out, "{window_start};{window_end};{collector_pid};{socket}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn survives_the_environment(kinds: u32, tsc: bool, lossy: bool, numbers: (u32, u64, u64, u32), socket in ".*") {
            let (backlog_limit, window_start, window_end, collector_pid) = numbers;
            let clock = if tsc { Clock::Tsc } else { Clock::BootTime };
            let session = Session {
                kinds: Kinds(kinds), clock, lossy, backlog_limit, window_start, window_end, collector_pid, socket: &socket,
            };
            let text = session.to_string();
            prop_assert_eq!(Session::parse(&text), Some(session));
        }
    }

    #[test]
    fn another_version_is_refused() {
        assert_eq!(Session::parse("0;1;1;0;8;0;9;1;/socket"), None);
    }
}
