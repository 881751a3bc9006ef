//! Stands between ROCm's runtimes and the SDK, to which each hands its table of functions.
//!
//! Once any library exports `rocprofiler_configure`, rocprofiler-register aborts the program if it cannot
//! load the SDK. But it first looks for the SDK's entry among the loaded libraries, and finds ours. So the
//! SDK is loaded only by programs that use ROCm, and its absence is only a sentence in the report.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use wavetap_wire::Kinds;
use wavetap_wire::record::Notice;

use super::library::{self, SET_TABLE};
use super::tracer;
use crate::library::Library;
use crate::link;
use crate::notice::tell;
use crate::os::{KeepErrno, as_function, c_bytes};

type SetTable = unsafe extern "C" fn(*const c_char, u64, u64, *mut *mut c_void, u64) -> c_int;

static HIP_REPORTS: AtomicBool = AtomicBool::new(false);
static HSA_REPORTS: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_set_api_table(
    runtime: *const c_char,
    version: u64,
    instance: u64,
    tables: *mut *mut c_void,
    count: u64,
) -> c_int {
    // SAFETY: the SDK's contract: the name is a C string, and the rest is passed on as it came.
    unsafe {
        HIP_REPORTS.fetch_or(c_bytes(runtime).starts_with(b"hip"), Relaxed);
        HSA_REPORTS.fetch_or(c_bytes(runtime) == b"hsa", Relaxed);
        pass_on(runtime, version, instance, tables, count)
    }
}

/// The plug-in's `OnLoad`, which is how we hear of an HSA runtime built without rocprofiler-register.
#[unsafe(no_mangle)]
unsafe extern "C" fn wavetap_take_hsa_table(mut table: *mut c_void, major_version: u64) {
    static INSTANCES: AtomicU64 = AtomicU64::new(0);

    if !HSA_REPORTS.load(Relaxed) && link::segment().is_some() {
        // SAFETY: the runtime's table, given as the runtime would give it.
        unsafe {
            pass_on(c"hsa".as_ptr(), major_version * 1_00_00, INSTANCES.fetch_add(1, Relaxed), &mut table, 1)
        };
    }
}

/// For `wavetap check`: the SDK's file, or null.
#[unsafe(no_mangle)]
extern "C" fn wavetap_find_rocprofiler_sdk() -> *const c_char {
    let found = library::find().inspect_err(|reason| tell(Notice::GpuUnavailable, &format!("{reason}.")));
    let file = found.ok().and_then(|sdk| CString::new(sdk.file_with(SET_TABLE)?.as_os_str().as_bytes()).ok());
    file.map_or(null(), |file| file.into_raw())
}

unsafe fn pass_on(
    runtime: *const c_char,
    version: u64,
    instance: u64,
    tables: *mut *mut c_void,
    count: u64,
) -> c_int {
    let _errno = KeepErrno::new();
    let kinds = link::kinds();
    // SAFETY: the caller's promise, and the type is that of the SDK's function.
    unsafe {
        match (library::find(), c_bytes(runtime)) {
            (Ok(sdk), name) => {
                let set_table = as_function::<SetTable>(sdk.symbol(SET_TABLE));
                let status =
                    set_table.map_or(0, |set_table| set_table(runtime, version, instance, tables, count));
                if name == b"hsa" {
                    explain_silent_hip(kinds);
                }
                status
            }
            (Err(reason), b"roctx") => {
                let text = format!("ROCTx calls found with dlsym were not recorded: {reason}.");
                tell(Notice::GpuWarning, &text);
                0
            }
            (Err(reason), name) => {
                // Merely loading a library that has kernels in it brings this table.
                if name != b"hip_compiler" && kinds.needs_rocm() {
                    tell(Notice::GpuUnavailable, &format!("AMD GPU work was not recorded: {reason}."));
                }
                // After a failure HSA goes on to start older tools, as it does in a bare run.
                (name == b"hsa").into()
            }
        }
    }
}

/// HIP hands its table over before it starts HSA, if it ever does.
fn explain_silent_hip(kinds: Kinds) {
    let names = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];
    let silent = !HIP_REPORTS.load(Relaxed) && tracer::get().is_some() && kinds.needs_rocm();
    if silent && let Some(hip) = names.into_iter().find_map(Library::already_loaded) {
        let file = hip.file_with(c"hipInit").unwrap_or("libamdhip64".as_ref()).display();
        let text = format!(
            "HIP calls, streams and graphs were not recorded: {file} cannot report to a tool, being built without \
            rocprofiler-register, as Debian's and conda-forge's are. GPU work is recorded. AMD's own build of HIP \
            gives the rest."
        );
        tell(Notice::GpuWarning, &text);
    }
}
