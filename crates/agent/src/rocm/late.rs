//! Becomes the SDK's tool in a program that is running, by the route that AMD's own attach takes.
//!
//! The SDK sets a tool up only once. So it is never told of a detach, and later attaches only switch our contexts.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::thread::set_name;
use wavetap_wire::Session;
use wavetap_wire::attach::THREAD_NAME;
use wavetap_wire::record::Notice;

use super::layouts::AttachedTool;
use super::library::{self, SET_TABLE};
use super::{flusher, tracer};
use crate::flusher::ROCM;
use crate::library::Library;
use crate::notice::tell;
use crate::os::{self, as_function, own_pid};

const OWN_NAME: &CStr = c"libwavetap-agent.so";
const SDK_VARIABLE: &CStr = c"ROCPROFILER_REGISTER_LIBRARY";
/// Unless this is 0, SDK 1.3 reports no kernel of a queue that is made after the attach.
const QUEUE_VARIABLE: &CStr = c"ROCPROFILER_QUEUE_INTERPOSITION";
/// The route sets these. A program started with them would abort, for want of the agent.
const VARIABLES: [&CStr; 4] =
    [SDK_VARIABLE, QUEUE_VARIABLE, c"ROCP_TOOL_LIBRARIES", c"ROCPROFILER_REGISTER_TOOL_ATTACHED"];

/// The process in which the SDK took us.
static TAKEN_IN: AtomicU32 = AtomicU32::new(0);
static ATTACHING_IN: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
pub struct Late {
    was_tried: bool,
    was_explained: bool,
    /// HSA may yet start.
    is_waiting: bool,
}

impl Late {
    pub fn is_due(&mut self, session: &Session, look_again: bool) -> bool {
        if self.was_tried || !look_again || !session.kinds.needs_rocm() || library::hsa().is_none() {
            return false;
        }
        // HSA loads this as it starts, if it was asked to.
        let is_ready = ["librocprofiler-sdk-attach.so.1", "librocprofiler-sdk-attach.so"]
            .into_iter()
            .any(|name| Library::already_loaded(name).is_some());
        let was_asked = !matches!(os::variable(c"ROCP_TOOL_ATTACH"), None | Some(b"" | b"0"));
        self.is_waiting = was_asked && !is_ready;
        if !is_ready && !was_asked && !std::mem::replace(&mut self.was_explained, true) {
            explain("the process was started without ROCP_TOOL_ATTACH=1. Set that when you next start it");
        }
        is_ready
    }

    pub fn start(&mut self) {
        self.was_tried = true;
        let outcome = match (tracer::get(), TAKEN_IN.load(Relaxed)) {
            (None, 0) => become_tool(),
            (_, 0) => Err("rocprofiler-sdk takes a tool only once, and the process was started under \
                           wavetap"
                .into()),
            _ => Ok(()),
        };
        if let Some(tracer) = tracer::get().filter(|_| is_tool()) {
            flusher::begin_in_this_process(tracer);
        }
        outcome.err().into_iter().for_each(|cause| {
            tell(Notice::GpuUnavailable, &format!("AMD GPU work was not recorded: {cause}."))
        });
    }
}

impl Drop for Late {
    fn drop(&mut self) {
        if self.is_waiting {
            explain(
                "the process has ROCP_TOOL_ATTACH, but HSA had not loaded librocprofiler-sdk-attach. That \
                 needs ROCm 7.1 or later, built with rocprofiler-register, and a process that has used the \
                 GPU",
            );
        }
    }
}

fn explain(cause: &str) {
    tell(Notice::GpuUnavailable, &format!("AMD's kernels, copies and calls were not recorded: {cause}."));
}

/// Whether the SDK's callbacks come here between attaches too.
pub fn is_tool() -> bool {
    TAKEN_IN.load(Relaxed) == own_pid() || is_attaching()
}

/// The SDK takes HIP's calls some time before it takes the queues. Tracing then would show a GPU that is idle.
pub fn is_attaching() -> bool {
    ATTACHING_IN.load(Relaxed) == own_pid()
}

fn become_tool() -> Result<(), String> {
    type Attach = unsafe extern "C" fn(*const u8, *const c_char) -> c_int;

    // SAFETY: this is the function's type.
    let attach = unsafe {
        library::register()
            .and_then(|register| as_function::<Attach>(register.symbol(c"rocprofiler_register_attach")))
    };
    let attach = attach.ok_or("its rocprofiler-register cannot attach. That needs ROCm 7.1 or later")?;
    // The call aborts the program if it finds no SDK.
    let sdk = library::find()?.file_with(SET_TABLE).unwrap_or("".as_ref()).as_os_str().as_bytes();
    let [sdk_name, queue_name] = [SDK_VARIABLE, QUEUE_VARIABLE].map(CStr::to_bytes_with_nul);
    let setting = [&2u32.to_le_bytes(), sdk_name, sdk, b"\0", queue_name, b"0\0"].concat();
    let before = VARIABLES.map(|name| os::variable(name).and_then(|value| CString::new(value).ok()));
    // The SDK's threads take our name, and outlive us.
    let _ = set_name(c"rocprofiler-sdk");
    // SAFETY: the block is a count and that many pairs of C strings. The call changes the environment under the
    // program's threads itself, and we only put it back.
    let status = unsafe {
        ATTACHING_IN.store(own_pid(), Relaxed);
        let status = attach(setting.as_ptr(), OWN_NAME.as_ptr());
        for (name, value) in VARIABLES.into_iter().zip(before) {
            value.map_or_else(
                || libc::unsetenv(name.as_ptr()),
                |value| libc::setenv(name.as_ptr(), value.as_ptr(), 1),
            );
        }
        status
    };
    let _ = set_name(THREAD_NAME);
    let taken = tracer::get().map(|_| TAKEN_IN.store(own_pid(), Relaxed));
    ATTACHING_IN.store(0, Relaxed);
    taken.ok_or(format!(
        "rocprofiler-sdk did not take wavetap (status {status}). It takes tools only once, so restart a \
         process that another has profiled"
    ))
}

pub fn detach() {
    ROCM.leave();
}

/// The SDK attaches only a tool that has this.
#[unsafe(no_mangle)]
extern "C" fn rocprofiler_configure_attach(
    _: u32,
    _: *const c_char,
    _: u32,
    _: *mut c_void,
) -> Option<&'static AttachedTool> {
    extern "C" fn attach(_: *const c_void, _: *const u64, _: u64, _: usize) -> c_int {
        0
    }
    extern "C" fn detach(_: usize) {}

    static TOOL: AttachedTool = AttachedTool { size: size_of::<AttachedTool>(), attach, detach, data: 0 };
    crate::link::is_attached().then_some(&TOOL)
}
