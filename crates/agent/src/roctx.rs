//! AMD's ROCTx API. Being preloaded, these hide the same functions in `libroctx64` and
//! `librocprofiler-sdk-roctx`. Each `name` must be null or a C string.

// The names are AMD's.
#![allow(non_snake_case)]

use std::ffi::{c_char, c_int};

use wavetap_wire::record::ROCTX_LANE;

use crate::markers::{self, Lane};
use crate::os::{c_bytes, own_tid};
use crate::writer::Text;

pub const LANE: Lane = Lane { number: ROCTX_LANE, domain: None };

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangePushA(name: *const c_char) -> c_int {
    // SAFETY: the API's contract.
    markers::push(LANE, Text::new(unsafe { c_bytes(name) }))
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    markers::pop(ROCTX_LANE)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(name: *const c_char) -> u64 {
    // SAFETY: the API's contract.
    markers::start(LANE, Text::new(unsafe { c_bytes(name) }))
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    markers::stop(id);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxMarkA(name: *const c_char) {
    // SAFETY: the API's contract.
    markers::mark(LANE, Text::new(unsafe { c_bytes(name) }));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxNameOsThread(name: *const c_char) -> c_int {
    // SAFETY: the API's contract.
    markers::name_thread(own_tid(), unsafe { c_bytes(name) });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxGetThreadId(tid: *mut u64) -> c_int {
    // SAFETY: the API's contract: null, or a place for the answer.
    unsafe { tid.as_mut() }.map_or(-1, |tid| {
        *tid = own_tid().into();
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn roctxProfilerPause(tid: u64) -> c_int {
    markers::set_paused(tid, true);
    0
}

#[unsafe(no_mangle)]
extern "C" fn roctxProfilerResume(tid: u64) -> c_int {
    markers::set_paused(tid, false);
    0
}
