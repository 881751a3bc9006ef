//! Starts and ends CUPTI in a program that is running.

use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_wire::Session;
use wavetap_wire::record::Notice;

use super::layouts::SUCCESS;
use super::{handover, library, tracer};
use crate::flusher::CUDA;
use crate::notice::tell;
use crate::os::{as_function, own_pid};

/// The process in which we last started CUPTI.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
pub struct Late {
    /// It fails until the program has started CUDA, and in a forked child.
    count_devices: Option<unsafe extern "C" fn(*mut c_int) -> u32>,
    was_tried: bool,
}

impl Late {
    pub fn is_due(&mut self, session: &Session, look_again: bool) -> bool {
        // A child may have inherited CUPTI's locks, and cannot use CUDA.
        if self.was_tried
            || !session.kinds.needs_cuda()
            || ![0, own_pid()].contains(&STARTED_IN.load(Relaxed))
        {
            return false;
        }
        // SAFETY: the field has the function's type in `cuda.h`, and it only stores the number.
        unsafe {
            if look_again && self.count_devices.is_none() {
                self.count_devices =
                    library::driver().and_then(|driver| as_function(driver.symbol(c"cuDeviceGetCount")));
            }
            self.count_devices.is_some_and(|count| count(&mut 0) == SUCCESS)
        }
    }

    pub fn start(&mut self, session: &'static Session<'static>, cupti: &CStr) {
        self.was_tried = true;
        STARTED_IN.store(own_pid(), Relaxed);
        handover::forget();
        // A recording that the program was started with may have left its thread.
        CUDA.finish();
        let chosen = (!cupti.is_empty()).then(|| OsStr::from_bytes(cupti.to_bytes()).into());
        let outcome = match CUDA.is_running() {
            true => {
                Err("GPU work was not recorded: CUPTI is still waiting for the GPU, from the last detach."
                    .into())
            }
            false => tracer::start(session, chosen.or_else(library::chosen_by_program)),
        };
        outcome.err().into_iter().for_each(|reason| tell(Notice::GpuUnavailable, &reason));
    }
}

pub fn detach() {
    CUDA.leave();
}
