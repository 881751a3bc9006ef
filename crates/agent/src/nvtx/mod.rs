//! NVIDIA's NVTX 3. Each library that uses it loads us through `NVTX_INJECTION64_PATH` and lets us fill in
//! its own table of handlers, so CUPTI plays no part. The handlers trust their arguments as NVTX does.

mod registry;

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::wchar_t;
use wavetap_wire::Kinds;

use self::registry::{Registered, lane_of};
use crate::markers;
use crate::os::{KeepErrno, c_bytes};
use crate::writer::Text;

const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: u32 = 1;
const DOMAIN_MODULE: u32 = 5;

type Domain = Option<&'static Registered>;

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: Option<unsafe extern "C" fn(u32, *mut *const *mut *const c_void, *mut c_uint) -> c_int>,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_type: i32,
    message: *const c_void,
}

const _: () = assert!(size_of::<Attributes>() == 48);

/// One of the forms in which NVTX passes a name.
trait Message: Copy {
    /// # Safety
    /// The pointer must be null or point to what NVTX's contract says.
    unsafe fn with_text<R>(self, job: impl FnOnce(Text) -> R) -> R;
}

impl Message for *const c_char {
    unsafe fn with_text<R>(self, job: impl FnOnce(Text) -> R) -> R {
        // SAFETY: the caller's promise.
        job(Text::new(unsafe { c_bytes(self) }))
    }
}

impl Message for *const wchar_t {
    unsafe fn with_text<R>(self, job: impl FnOnce(Text) -> R) -> R {
        let _errno = KeepErrno::new();
        let wide = if self.is_null() {
            &[]
        } else {
            // SAFETY: the caller's promise.
            unsafe { std::slice::from_raw_parts(self, libc::wcslen(self)) }
        };
        let text: String = wide
            .iter()
            .map(|&unit| char::from_u32(unit as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect();
        job(Text::new(text.as_bytes()))
    }
}

impl Message for *const Attributes {
    unsafe fn with_text<R>(self, job: impl FnOnce(Text) -> R) -> R {
        // SAFETY: the caller's promise; `message_type` says what `message` points to.
        unsafe {
            let whole = !self.is_null() && usize::from((*self).size) >= size_of::<Attributes>();
            let (form, message) =
                if whole { ((*self).message_type, (*self).message) } else { (0, std::ptr::null()) };
            match form {
                1 => message.cast::<c_char>().with_text(job),
                2 => message.cast::<wchar_t>().with_text(job),
                3 if message.is_null() => job(Text::new(b"(named before the attach)")),
                3 => job((*message.cast::<Registered>()).text),
                _ => job(Text::new(b"")),
            }
        }
    }
}

unsafe extern "C" fn domain_mark<M: Message>(domain: Domain, message: M) {
    // SAFETY: NVTX's contract.
    unsafe { message.with_text(|name| markers::mark(lane_of(domain), name)) }
}

unsafe extern "C" fn domain_start<M: Message>(domain: Domain, message: M) -> u64 {
    // SAFETY: NVTX's contract.
    unsafe { message.with_text(|name| markers::start(lane_of(domain), name)) }
}

unsafe extern "C" fn domain_push<M: Message>(domain: Domain, message: M) -> c_int {
    // SAFETY: NVTX's contract.
    unsafe { message.with_text(|name| markers::push(lane_of(domain), name)) }
}

extern "C" fn domain_pop(domain: Domain) -> c_int {
    markers::pop(lane_of(domain).number)
}

extern "C" fn domain_end(_: Domain, id: u64) {
    markers::stop(id);
}

unsafe extern "C" fn mark<M: Message>(message: M) {
    // SAFETY: NVTX's contract.
    unsafe { domain_mark(None, message) }
}

unsafe extern "C" fn start<M: Message>(message: M) -> u64 {
    // SAFETY: NVTX's contract.
    unsafe { domain_start(None, message) }
}

unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: NVTX's contract.
    unsafe { domain_push(None, message) }
}

extern "C" fn pop() -> c_int {
    domain_pop(None)
}

extern "C" fn end(id: u64) {
    markers::stop(id);
}

unsafe extern "C" fn name_thread<M: Message>(tid: u32, name: M) {
    // SAFETY: NVTX's contract.
    unsafe { name.with_text(|name| markers::name_thread(tid, name.bytes)) }
}

unsafe extern "C" fn register_string<M: Message>(_: Domain, text: M) -> &'static Registered {
    // SAFETY: NVTX's contract.
    unsafe { text.with_text(registry::register) }
}

unsafe extern "C" fn create_domain<M: Message>(name: M) -> &'static Registered {
    // SAFETY: NVTX's contract.
    unsafe { name.with_text(registry::register) }
}

/// Called once by each library that uses NVTX, on any thread. Zero makes its calls do nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: unsafe extern "C" fn(u32) -> *const Callbacks,
) -> c_int {
    let is_wanted = crate::link::session().is_some_and(|session| session.kinds.has(Kinds::MARKERS));
    // SAFETY: NVTX's contract.
    (is_wanted && unsafe { fill(export_table(CALLBACKS_TABLE), |variable, handler| *variable = handler) })
        .into()
}

/// For a library that has set itself up with no tool.
///
/// # Safety
/// `globals` must point to its `nvtxGlobals_t`, whose second word begins its callbacks.
pub unsafe fn fill_late(globals: *const u64, set: impl FnMut(*mut *const c_void, *const c_void)) {
    // SAFETY: the caller's promise.
    unsafe { fill(globals.add(1).cast(), set) };
}

/// Calls `set` with each variable of the library's, and our handler for it.
unsafe fn fill(callbacks: *const Callbacks, mut set: impl FnMut(*mut *const c_void, *const c_void)) -> bool {
    type Ascii = *const c_char;
    type Wide = *const wchar_t;
    type Extended = *const Attributes;

    // The numbers are NVTX's callback ids.
    let core = [
        (1, mark::<Extended> as *const c_void),
        (2, mark::<Ascii> as _),
        (3, mark::<Wide> as _),
        (4, start::<Extended> as _),
        (5, start::<Ascii> as _),
        (6, start::<Wide> as _),
        (7, end as _),
        (8, push::<Extended> as _),
        (9, push::<Ascii> as _),
        (10, push::<Wide> as _),
        (11, pop as _),
        (14, name_thread::<Ascii> as _),
        (15, name_thread::<Wide> as _),
    ];
    let domains = [
        (1, domain_mark::<Extended> as *const c_void),
        (2, domain_start::<Extended> as _),
        (3, domain_end as _),
        (4, domain_push::<Extended> as _),
        (5, domain_pop as _),
        (10, register_string::<Ascii> as _),
        (11, register_string::<Wide> as _),
        (12, create_domain::<Ascii> as _),
        (13, create_domain::<Wide> as _),
    ];

    // SAFETY: NVTX's contract: a table has a pointer to each handler's variable, for ids up to its size.
    unsafe {
        let Some(module_table) = callbacks.as_ref().and_then(|table| table.module_table) else {
            return false;
        };
        for (module, handlers) in [(CORE_MODULE, &core[..]), (DOMAIN_MODULE, &domains[..])] {
            let (mut table, mut size) = (std::ptr::null(), 0);
            if module_table(module, &mut table, &mut size) == 0 || table.is_null() {
                continue;
            }
            for &(id, handler) in handlers.iter().filter(|(id, _)| *id <= size as usize) {
                if let Some(variable) = (*table.add(id)).as_mut() {
                    set(variable, handler);
                }
            }
        }
    }
    true
}
