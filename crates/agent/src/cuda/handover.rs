//! Steps aside for a profiler that the program starts itself, such as torch.profiler.
//!
//! CUPTI serves one client. The program's own comes first, since it would work in a bare run, so the
//! calls with which a client begins are interposed.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::record::Notice;

use super::layouts::{NOT_INITIALIZED, Status};
use super::library::loaded_cupti;
use crate::flusher::CUDA;
use crate::library::Library;
use crate::notice::tell;
use crate::os::{Hidden, KeepErrno, as_function};

static PROGRAM_USES_CUPTI: AtomicBool = AtomicBool::new(false);

pub fn program_uses_cupti() -> bool {
    PROGRAM_USES_CUPTI.load(Relaxed)
}

/// The program's profiler may have ended since, and CUPTI refuses us if it has not.
pub fn forget() {
    PROGRAM_USES_CUPTI.store(false, Relaxed);
}

pub fn announce() {
    let torch = Library::already_loaded("libtorch_cpu.so").is_some();
    tell(Notice::GpuHandedOver, if torch { "torch.profiler" } else { "the program's own profiler" });
}

/// Gives CUPTI up, and finds the function that the program meant to call.
fn step_aside(name: &'static CStr) -> *mut c_void {
    let _errno = KeepErrno::new();
    if !PROGRAM_USES_CUPTI.swap(true, Relaxed) && CUDA.leave() {
        announce();
    }
    // Python loads its extensions, and their CUPTI, out of sight of RTLD_NEXT.
    loaded_cupti().map_or_else(|| Hidden::new(name).address(), |cupti| cupti.symbol(name))
}

/// Each argument is a pointer or a number, which travel alike.
macro_rules! client_entry {
    ($name:ident = $symbol:literal ($($argument:ident),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: usize),*) -> Status {
            // SAFETY: the program's arguments go to the function that it meant them for.
            unsafe {
                let real = as_function::<unsafe extern "C" fn($($argument: usize),*) -> Status>(step_aside($symbol));
                real.map_or(NOT_INITIALIZED, |real| real($($argument),*))
            }
        }
    };
}

client_entry!(cuptiSubscribe = c"cuptiSubscribe"(subscriber, callback, data));
client_entry!(cuptiSubscribe_v2 = c"cuptiSubscribe_v2"(subscriber, callback, data, options));
client_entry!(cuptiActivityRegisterCallbacks = c"cuptiActivityRegisterCallbacks"(requested, completed));
client_entry!(cuptiActivityEnable = c"cuptiActivityEnable"(kind));

/// In the order of `attach::HOOKED`.
pub fn client_entries() -> [*const c_void; 4] {
    [
        cuptiSubscribe as _,
        cuptiSubscribe_v2 as _,
        cuptiActivityRegisterCallbacks as _,
        cuptiActivityEnable as _,
    ]
}
