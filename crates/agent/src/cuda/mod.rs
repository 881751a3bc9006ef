//! The NVIDIA back end, on CUPTI 12 and 13.
//!
//! API calls come from CUPTI's callbacks, on the calling thread, so they are stored in order with that
//! thread's markers and survive `kill -9`. Work on the GPU comes from its activity buffers.

mod activity;
mod buffers;
mod calls;
mod catalog;
mod code_files;
mod counters;
mod flusher;
mod gate;
mod graphs;
mod handover;
mod inside_layouts;
mod late;
mod layouts;
mod library;
mod measuring;
mod modules;
mod offer;
mod over_time;
mod pc_sampling;
mod replays;
mod switches;
mod thread_trace;
mod tracer;

use std::ffi::c_int;

use wavetap_wire::record::Notice;

pub use self::handover::client_entries;
pub use self::late::{Late, detach};
pub use self::offer::offer;
use crate::link;
use crate::notice::tell;
use crate::os::KeepErrno;

/// The driver calls this from `cuInit`, having found us in `CUDA_INJECTION64_PATH`.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    let _errno = KeepErrno::new();
    if let Some(session) =
        link::session().filter(|session| session.kinds.needs_cuda() && !session.is_attached())
        && tracer::get().is_none()
        && link::segment().is_some()
        && let Err(reason) = tracer::start(session, library::chosen_by_program())
    {
        tell(Notice::GpuUnavailable, &reason);
    }
    1
}
