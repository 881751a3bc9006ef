//! Entry points that HSA, OpenMP and Kokkos look up in a library that a variable names. Each leads to the
//! agent. They are not in the agent itself because that is preloaded, and would hide other libraries'
//! functions of these common names.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod kokkos;

use std::ffi::{c_char, c_uint, c_void};

unsafe extern "C" {
    fn wavetap_take_hsa_table(table: *mut c_void, major_version: u64);
    safe fn wavetap_start_openmp_tool() -> *mut c_void;
}

/// For `HSA_TOOLS_LIB`.
#[unsafe(no_mangle)]
unsafe extern "C" fn OnLoad(table: *mut c_void, major_version: u64) -> bool {
    // SAFETY: HSA passes its table, which lasts as long as it does.
    unsafe { wavetap_take_hsa_table(table, major_version) };
    true
}

/// For `OMP_TOOL_LIBRARIES`.
#[unsafe(no_mangle)]
extern "C" fn ompt_start_tool(_version: c_uint, _runtime: *const c_char) -> *mut c_void {
    wavetap_start_openmp_tool()
}
