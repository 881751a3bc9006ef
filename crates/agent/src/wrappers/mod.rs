//! Times calls of other libraries by hiding their functions. Each wrapper has the contract of its function.

mod mpi;
mod pthread;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::Kinds;
use wavetap_wire::record::{Api, CallClass, Head, Kind};

use crate::writer::Text;
use crate::{link, thread};

/// An allocator takes locks while the agent is still being set up.
static IS_LOADED: AtomicBool = AtomicBool::new(false);

pub fn start() {
    pthread::look_up_functions();
    IS_LOADED.store(true, Relaxed);
}

/// It holds nothing across `call`, so a cancelled thread may unwind through it.
#[inline(always)]
fn timed(kind: Kinds, library: &str, name: &str, call: impl FnOnce() -> i32) -> i32 {
    if !(IS_LOADED.load(Relaxed) && link::session().is_some_and(|session| session.kinds.has(kind))) {
        return call();
    }
    // No vendor's id is as high as an address on the stack.
    let mut is_stored = false;
    let id = &raw const is_stored as u64 | 1 << 63;
    thread::write(0, |writer| {
        writer.put_named(Head::new(Kind::Library, 0), Text::new(library.as_bytes()), &[]);
        is_stored = writer.named_event(
            Head::call(Api::Library, CallClass::Other, 0),
            Text::new(name.as_bytes()),
            &[id],
        );
    });
    let status = call();
    if is_stored {
        thread::write(0, |writer| writer.close(Head::new(Kind::CallExit, (status > 0).into()), &[id]));
    }
    status
}

const fn c_name(name: &'static str) -> &'static std::ffi::CStr {
    match std::ffi::CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => c"",
    }
}
