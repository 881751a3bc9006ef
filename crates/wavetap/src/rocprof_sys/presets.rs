//! Bundles of variables, under the names of AMD's.

use std::path::Path;

use anyhow::{Result, ensure};

use super::variables::Variables;

#[rustfmt::skip]
const PRESETS: [(&str, &str, &str); 11] = [
    ("balanced", "A trace, call trees and light sampling", "TRACE=ON PROFILE=ON USE_SAMPLING=ON SAMPLING_FREQ=50"),
    (
        "profile-only",
        "Flat call trees, and no trace",
        "TRACE=OFF PROFILE=ON FLAT_PROFILE=ON USE_SAMPLING=ON SAMPLING_FREQ=100 USE_PROCESS_SAMPLING=OFF",
    ),
    (
        "detailed",
        "A trace, call trees, sampling and all telemetry",
        "TRACE=ON PROFILE=ON USE_SAMPLING=ON CPU_FREQ_ENABLED=ON SAMPLING_CPUS=all",
    ),
    (
        "trace-hpc",
        "MPI, OpenMP, Kokkos and RCCL",
        "TRACE=ON PROFILE=ON USE_MPIP=ON USE_OMPT=ON USE_KOKKOSP=ON USE_RCCLP=ON",
    ),
    (
        "workload-trace",
        "For ML jobs: collectives, and a database too",
        "TRACE=ON PROFILE=ON USE_ROCPD=ON USE_MPIP=ON USE_RCCLP=ON",
    ),
    (
        "sys-trace",
        "Every GPU API",
        "TRACE=ON PROFILE=ON USE_RCCLP=ON ROCM_DOMAINS=hip_api,hsa_api,marker_api,kernel_dispatch,\
         memory_copy,memory_allocation,scratch_memory",
    ),
    (
        "runtime-trace",
        "The GPU's runtime, without HSA",
        "TRACE=ON PROFILE=ON USE_RCCLP=ON ROCM_DOMAINS=hip_runtime_api,marker_api,kernel_dispatch,\
         memory_copy,memory_allocation,scratch_memory",
    ),
    ("trace-gpu", "GPU work and its telemetry", "TRACE=ON PROFILE=OFF USE_AMD_SMI=ON"),
    ("trace-openmp", "OpenMP and its offloaded work", "TRACE=ON USE_OMPT=ON"),
    (
        "profile-mpi",
        "Flat call trees of MPI's calls",
        "TRACE=OFF PROFILE=ON FLAT_PROFILE=ON USE_MPIP=ON USE_AMD_SMI=OFF",
    ),
    (
        "trace-hw-counters",
        "The CPU's cycles and instructions",
        "TRACE=ON PROFILE=ON PAPI_EVENTS=PAPI_TOT_CYC,PAPI_TOT_INS",
    ),
];

pub fn list() -> String {
    PRESETS.iter().map(|(name, purpose, _)| format!("{name:20}{purpose}\n")).collect()
}

pub fn apply(name: &str, variables: &mut Variables) -> Result<()> {
    let Some((.., settings)) = PRESETS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) else {
        ensure!(
            Path::new(name).is_file(),
            "{name} is no preset and no file. --list-presets names the presets"
        );
        return variables.load(name.as_ref());
    };
    settings
        .split(' ')
        .filter_map(|pair| pair.split_once('='))
        .for_each(|(name, value)| variables.set(name, value));
    Ok(())
}

pub fn explain(name: &str) -> Result<String> {
    let mut variables = Variables::default();
    apply(name, &mut variables)?;
    let pairs = variables.to_json().as_object().cloned().unwrap_or_default();
    let lines =
        pairs.iter().map(|(name, value)| format!("{name} = {}\n", value.as_str().unwrap_or_default()));
    Ok([format!("# {name}\n")].into_iter().chain(lines).collect())
}
