//! Which launch this wavetap belongs to, and its rank there.

use std::ffi::OsStr;
use std::hash::{BuildHasher, Hasher, RandomState};

use wavetap_wire::RECORDED_VARIABLES;
use xxhash_rust::xxh3::xxh3_64;

const RANK_VARIABLES: usize = 6;

pub fn rank(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    RECORDED_VARIABLES[..RANK_VARIABLES].iter().find_map(|name| variable(name.to_str().ok()?)?.parse().ok())
}

pub fn rank_in_environment() -> Option<u32> {
    rank(|name| std::env::var(name).ok())
}

/// The same for all ranks of a launch, and new for anything else. It is a hash, as launchers' ids can be secrets.
pub fn id(is_rank: bool, parent_pid: u32, program: &OsStr) -> String {
    const LAUNCHERS: [&[&str]; 6] = [
        &["WAVETAP_JOB_ID"],
        &["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"],
        &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        &["PMIX_NAMESPACE"],
        &["OMPI_MCA_ess_base_jobid"],
        &["MASTER_ADDR", "MASTER_PORT"],
    ];
    let values =
        |names: &&[&str]| names.iter().map(|name| std::env::var(name).ok()).collect::<Option<Vec<_>>>();
    let hash = match LAUNCHERS.iter().find_map(values) {
        Some(values) if is_rank => xxh3_64(values.join("\n").as_bytes()),
        // Other launchers start all ranks of a host from one parent, and with one program.
        None if is_rank => xxh3_64(format!("{parent_pid} {program:?}").as_bytes()),
        _ => RandomState::new().build_hasher().finish(),
    };
    format!("{hash:016x}")
}
