//! OpenMP's tool interface, OMPT. It needs no vendor's library, so it also serves programs that use no GPU.
//! The events have the names that rocprofv3 gives them.

use std::ffi::{CStr, c_char, c_int, c_void};

use wavetap_wire::Kinds;
use wavetap_wire::record::{Api, CallClass, Head, INSTANT, Kind};

use crate::os::as_function;
use crate::writer::Text;
use crate::{link, thread};

const BEGIN: u32 = 1;
const END: u32 = 2;

/// Every callback takes at least as many arguments as its handler reads, and only integers and pointers.
type Callback = extern "C" fn(u32, u32);
type Lookup = unsafe extern "C" fn(*const c_char) -> *mut c_void;

/// Which argument says whether a region begins or ends.
#[derive(Clone, Copy)]
enum Endpoint {
    None,
    First,
    Second,
}

macro_rules! events {
    ($($kinds:ident: $($name:ident = $number:literal $endpoint:ident),*;)*) => {
        /// With the numbers of OpenMP 5.1.
        const EVENTS: &[(Kinds, &str, c_int, Callback)] = &[$($({
            const NAME: &str = concat!("omp_", stringify!($name));
            extern "C" fn callback(first: u32, second: u32) {
                store(NAME, $number, Endpoint::$endpoint, first, second);
            }
            (Kinds::$kinds, NAME, $number, callback)
        },)*)*];
    };
}

events! {
    OPENMP_THREAD: thread_begin = 1 None, thread_end = 2 None;
    OPENMP_PARALLEL: parallel_begin = 3 None, parallel_end = 4 None, implicit_task = 7 First, work = 20 Second,
        masked = 21 First, reduction = 31 Second, dispatch = 32 None;
    OPENMP_TASK: task_create = 5 None, task_schedule = 6 None, dependences = 18 None, task_dependence = 19 None;
    OPENMP_SYNC: sync_region_wait = 16 Second, sync_region = 23 Second, flush = 29 None, cancel = 30 None;
    OPENMP_MUTEX: mutex_released = 17 None, lock_init = 24 None, lock_destroy = 25 None, mutex_acquire = 26 None,
        mutex_acquired = 27 None, nest_lock = 28 None;
    OPENMP_TARGET: target_emi = 33 Second, target_data_op_emi = 34 First, target_submit_emi = 35 First;
    OPENMP_DEVICE: device_initialize = 12 None, device_finalize = 13 None, device_load = 14 None;
    OPENMP_ERROR: error = 37 None;
}

/// The category of the event with this name.
pub fn kinds_of(name: &str) -> Kinds {
    EVENTS.iter().filter(|event| event.1 == name).map(|event| event.0).collect()
}

fn store(name: &str, number: u64, endpoint: Endpoint, first: u32, second: u32) {
    let endpoint = match endpoint {
        Endpoint::None => 0,
        Endpoint::First => first,
        Endpoint::Second => second,
    };
    // Regions nest, so one id for each kind of them is enough to find the one that ends.
    let id = [u64::MAX - number];
    thread::write((endpoint != END).into(), |writer| {
        if endpoint == END {
            writer.close(Head::new(Kind::CallExit, 0), &id);
        } else {
            let head = Head::call(Api::OpenMp, CallClass::Other, if endpoint == BEGIN { 0 } else { INSTANT });
            writer.named_event(head, Text::new(name.as_bytes()), &id);
        }
    });
}

/// `ompt_start_tool_result_t`.
#[repr(C)]
struct Tool {
    initialize: unsafe extern "C" fn(Lookup, c_int, *mut u64) -> c_int,
    finalize: extern "C" fn(*mut u64),
    data: u64,
}

/// The plug-in's `ompt_start_tool`.
#[unsafe(no_mangle)]
extern "C" fn wavetap_start_openmp_tool() -> Option<Box<Tool>> {
    extern "C" fn finalize(_: *mut u64) {}

    let wanted = link::session()?.kinds.has(Kinds::OPENMP) && link::segment().is_some();
    wanted.then(|| Box::new(Tool { initialize, finalize, data: 0 }))
}

unsafe extern "C" fn initialize(lookup: Lookup, _device: c_int, _data: *mut u64) -> c_int {
    const SET_CALLBACK: &CStr = c"ompt_set_callback";

    let kinds = link::kinds();
    // SAFETY: the type is OpenMP's for that function, and the callbacks stay loaded.
    unsafe {
        let set: Option<unsafe extern "C" fn(c_int, Callback) -> c_int> =
            as_function(lookup(SET_CALLBACK.as_ptr()));
        let Some(set) = set else { return 0 };
        for &(_, _, number, callback) in EVENTS.iter().filter(|event| kinds.has(event.0)) {
            set(number, callback);
        }
    }
    1
}
