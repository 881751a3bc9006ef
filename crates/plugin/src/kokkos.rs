//! Kokkos's kernels, regions and fences as ROCTx ranges, for `KOKKOS_TOOLS_LIBS`. Each `name` is a C string.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Mutex;

unsafe extern "C" {
    fn roctxRangePushA(name: *const c_char) -> c_int;
    safe fn roctxRangePop() -> c_int;
    fn roctxRangeStartA(name: *const c_char) -> u64;
    safe fn roctxRangeStop(id: u64);
    fn roctxMarkA(name: *const c_char);
}

/// By id: the name, and the range while one is open.
static SECTIONS: Mutex<Vec<Option<(CString, u64)>>> = Mutex::new(Vec::new());

macro_rules! nested {
    ($($begin:ident $end:ident,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $begin(name: *const c_char) {
            // SAFETY: Kokkos's contract.
            unsafe { roctxRangePushA(name) };
        }

        #[unsafe(no_mangle)]
        extern "C" fn $end() {
            roctxRangePop();
        }
    )*};
}

nested! {
    kokkosp_begin_parallel_for kokkosp_end_parallel_for,
    kokkosp_begin_parallel_scan kokkosp_end_parallel_scan,
    kokkosp_begin_parallel_reduce kokkosp_end_parallel_reduce,
    kokkosp_begin_fence kokkosp_end_fence,
    kokkosp_push_profile_region kokkosp_pop_profile_region,
}

/// Unless told otherwise, Kokkos waits for the GPU around every kernel while a tool is loaded.
#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_request_tool_settings(_count: u32, needs_fences: *mut bool) {
    // SAFETY: Kokkos passes its settings, which begin with this flag.
    unsafe { *needs_fences = false };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_profile_event(name: *const c_char) {
    // SAFETY: Kokkos's contract.
    unsafe { roctxMarkA(name) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_create_profile_section(name: *const c_char, id: *mut u32) {
    let Ok(mut sections) = SECTIONS.lock() else { return };
    while sections.pop_if(|section| section.is_none()).is_some() {}
    // SAFETY: Kokkos's contract, and it passes the place for the id.
    unsafe {
        *id = sections.len() as u32;
        sections.push(Some((CStr::from_ptr(name).into(), 0)));
    }
}

fn with_section(id: u32, job: impl FnOnce(&mut Option<(CString, u64)>)) {
    if let Ok(mut sections) = SECTIONS.lock() {
        sections.get_mut(id as usize).map(job);
    }
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_start_profile_section(id: u32) {
    // SAFETY: the name is a C string.
    let start = |(name, range): &mut (CString, u64)| *range = unsafe { roctxRangeStartA(name.as_ptr()) };
    with_section(id, |section| section.iter_mut().for_each(start));
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_stop_profile_section(id: u32) {
    with_section(id, |section| section.iter().for_each(|(_, range)| roctxRangeStop(*range)));
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_destroy_profile_section(id: u32) {
    with_section(id, |section| *section = None);
}
