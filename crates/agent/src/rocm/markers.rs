//! ROCTx calls of programs that look AMD's library up by hand, and so pass ours by.

use std::ffi::c_void;

use wavetap_wire::record::ROCTX_LANE;

use super::layouts::{Arguments, Callback, ENTER, EXIT, operation, read};
use crate::markers;
use crate::os::{c_bytes, own_tid};
use crate::roctx::LANE;
use crate::writer::Text;

/// # Safety
/// The call's first argument must be null or a C string.
unsafe fn text<'a>(callback: &Callback) -> &'a [u8] {
    // SAFETY: the caller's promise, and the payload begins with its size.
    unsafe { c_bytes(read::<Arguments>(callback.payload).first as *const _) }
}

pub unsafe extern "C" fn on_range(callback: Callback, scratch: *mut u64, _data: *const c_void) {
    // SAFETY: these operations take a name, and the SDK keeps the word for us until the range ends.
    unsafe {
        match (callback.operation, callback.phase) {
            (operation::MARK, ENTER) => markers::mark(LANE, Text::new(text(&callback))),
            (operation::THREAD_RANGE, ENTER) => _ = markers::push(LANE, Text::new(text(&callback))),
            (operation::THREAD_RANGE, EXIT) => _ = markers::pop(ROCTX_LANE),
            (operation::PROCESS_RANGE, ENTER) => *scratch = markers::start(LANE, Text::new(text(&callback))),
            (operation::PROCESS_RANGE, EXIT) => markers::stop(*scratch),
            _ => {}
        }
    }
}

pub unsafe extern "C" fn on_control(callback: Callback, _scratch: *mut u64, _data: *const c_void) {
    if callback.phase == ENTER && matches!(callback.operation, operation::PAUSE | operation::RESUME) {
        // SAFETY: the payload begins with its size.
        let tid = unsafe { read::<Arguments>(callback.payload) }.first;
        markers::set_paused(tid as u64, callback.operation == operation::PAUSE);
    }
}

pub unsafe extern "C" fn on_name(callback: Callback, _scratch: *mut u64, _data: *const c_void) {
    if (callback.operation, callback.phase) == (operation::NAME_THREAD, ENTER) {
        // SAFETY: this operation takes a name.
        markers::name_thread(own_tid(), unsafe { text(&callback) });
    }
}
