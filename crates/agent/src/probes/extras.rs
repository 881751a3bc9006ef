//! The libraries that the user wants loaded into the program, and their functions to call at its start and end.

use std::ffi::{CStr, CString, c_void};

use wavetap_wire::record::Notice;

use crate::notice::tell;
use crate::os::{self, as_function, c_bytes};

fn listed(variable: &CStr) -> impl Iterator<Item = CString> {
    let items = os::variable(variable).unwrap_or_default().split(|byte| *byte == b':');
    items.filter(|item| !item.is_empty()).filter_map(|item| CString::new(item).ok())
}

pub fn load() {
    // SAFETY: the user names these libraries, and functions that take nothing. None of them is unloaded.
    unsafe {
        for library in listed(c"WAVETAP_LOAD") {
            found(libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL));
        }
        let function = |name: CString| {
            as_function::<extern "C" fn()>(found(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())))
        };
        listed(c"WAVETAP_INIT_FUNCTIONS").filter_map(function).for_each(|start| start());
        let ends: Vec<_> = listed(c"WAVETAP_FINI_FUNCTIONS").filter_map(function).collect();
        ends.into_iter().rev().for_each(|end| _ = libc::atexit(end));
    }
}

fn found(handle: *mut c_void) -> *mut c_void {
    if handle.is_null() {
        // SAFETY: it gives null or a C string.
        let cause = String::from_utf8_lossy(unsafe { c_bytes(libc::dlerror()) });
        tell(Notice::Warning, &format!("An extra library or function was left out: {cause}."));
    }
    handle
}
