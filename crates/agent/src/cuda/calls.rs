//! Runtime and driver calls: which to trace, and their entries and exits.

use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use wavetap_wire::record::{Api, CallClass, EXPECTS_WORK, Head, Kind, MAY_GIVE_WORK};
use wavetap_wire::{Kinds, calls};

use super::graphs;
use super::layouts::{CALL_ENTER, CallData, SUCCESS, domain};
use super::library::Cupti;
use crate::os::c_bytes;
use crate::thread::{self, OpenCall, Thread};
use crate::writer::Text;
use crate::{link, stacks};

/// CUPTI 13.5 has under 1,000 ids in either domain.
pub const MAX_CALLBACK_ID: u32 = 1536;

/// While a stream is being captured, a launch may become a graph's node rather than run.
static OPEN_CAPTURES: AtomicU32 = AtomicU32::new(0);
/// Callbacks outlast a window, so storing has a switch of its own.
static STORES_CALLS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    /// Always gives a kernel record, unless it is captured.
    RunsKernel,
    /// Usually gives a copy's or a memset's record, unless it is captured.
    MovesData,
    BeginsCapture,
    EndsCapture,
}

#[derive(Clone, Copy)]
struct Function {
    name: Text<'static>,
    class: CallClass,
    role: Role,
    traced: bool,
    uses_graph: bool,
}

impl Function {
    fn is_watched(&self) -> bool {
        self.uses_graph || matches!(self.role, Role::BeginsCapture | Role::EndsCapture)
    }
}

/// By callback id.
pub struct CallTable {
    driver: Vec<Option<Function>>,
    runtime: Vec<Option<Function>>,
}

impl CallTable {
    pub fn new(cupti: &Cupti, kinds: Kinds) -> CallTable {
        let list = |domain| {
            let function = |id| {
                let mut name = null();
                // SAFETY: on success CUPTI stores a static string, and it is never unloaded.
                let name = unsafe {
                    ((cupti.callback_name)(domain, id, &mut name) == SUCCESS).then(|| c_bytes(name))
                };
                Some(describe(calls::plain_cuda_name(str::from_utf8(name?).ok()?), kinds))
            };
            (0..MAX_CALLBACK_ID).map(|id| function(id).filter(|_| id != 0)).collect()
        };
        CallTable { driver: list(domain::DRIVER), runtime: list(domain::RUNTIME) }
    }

    fn select(&self, wanted: fn(&Function) -> bool) -> impl Iterator<Item = (u32, u32)> {
        [(domain::DRIVER, &self.driver), (domain::RUNTIME, &self.runtime)].into_iter().flat_map(
            move |(domain, list)| {
                (0..)
                    .zip(list)
                    .filter(move |(_, entry)| entry.as_ref().is_some_and(wanted))
                    .map(move |(id, _)| (domain, id))
            },
        )
    }

    fn function(&self, domain: u32, id: u32) -> Option<&Function> {
        let list = if domain == domain::DRIVER { &self.driver } else { &self.runtime };
        list.get(id as usize)?.as_ref()
    }

    pub fn uses_graph(&self, domain: u32, id: u32) -> bool {
        self.function(domain, id).is_some_and(|function| function.uses_graph)
    }

    pub fn is_watched(&self, domain: u32, id: u32) -> bool {
        self.function(domain, id).is_some_and(Function::is_watched)
    }

    pub fn runs_kernels(&self, domain: u32, id: u32) -> bool {
        self.function(domain, id).is_some_and(|function| function.role == Role::RunsKernel)
    }

    pub fn driver_id(&self, name: &[u8]) -> Option<u32> {
        self.driver
            .iter()
            .position(|entry| entry.is_some_and(|function| function.name.bytes == name))
            .map(|id| id as u32)
    }

    /// Those that must be seen outside the recorded window too.
    pub fn watched_calls(&self) -> impl Iterator<Item = (u32, u32)> {
        self.select(Function::is_watched)
    }

    pub fn traced_calls(&self) -> impl Iterator<Item = (u32, u32)> {
        self.select(|function| function.traced && !function.is_watched())
    }
}

fn describe(name: &'static str, kinds: Kinds) -> Function {
    let action = name.strip_prefix("cuda").or(name.strip_prefix("cu")).unwrap_or(name);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| action.starts_with(prefix));
    let class = calls::classify(action);
    let role =
        if starts(&["LaunchKernel", "LaunchCooperativeKernel", "GraphLaunch"]) && kinds.has(Kinds::KERNELS) {
            Role::RunsKernel
        } else if starts(&["Memcpy", "Memset"]) && kinds.has(Kinds::COPIES) {
            Role::MovesData
        } else if starts(&["StreamBeginCapture"]) {
            Role::BeginsCapture
        } else if starts(&["StreamEndCapture"]) {
            Role::EndsCapture
        } else {
            Role::Plain
        };
    // Work is tied to its thread and range through its call, even when calls are not asked for.
    let wanted_by = match class {
        CallClass::Other => Kinds::CUDA_TRIVIAL_CALLS,
        CallClass::Launch => Kinds::CUDA_CALLS | Kinds::KERNELS | Kinds::COPIES,
        CallClass::Copy | CallClass::BlockingCopy => Kinds::CUDA_CALLS | Kinds::COPIES,
        CallClass::Allocate => Kinds::CUDA_CALLS | Kinds::ALLOCATIONS,
        CallClass::Wait => Kinds::CUDA_CALLS,
    };
    let uses_graph = starts(&["GraphLaunch", "GraphInstantiate", "GraphUpload"]);
    Function { name: Text::new(name.as_bytes()), class, role, traced: kinds.has(wanted_by), uses_graph }
}

pub fn set_storing(on: bool) {
    STORES_CALLS.store(on, Relaxed);
}

pub fn is_capturing() -> bool {
    OPEN_CAPTURES.load(Relaxed) != 0
}

pub fn forget_captures() {
    OPEN_CAPTURES.store(0, Relaxed);
}

/// True at the end of the thread's outermost call.
pub fn on_call(table: &CallTable, domain: u32, id: u32, call: &CallData) -> bool {
    const STORED: u64 = 1;
    const OUTERMOST: u64 = 2;

    let Some(function) = table.function(domain, id) else { return false };
    if function.uses_graph {
        graphs::note_use();
    }
    // SAFETY: CUPTI lends this word to its subscriber for the length of the call.
    let Some(state) = (unsafe { call.scratch.as_mut() }) else { return false };
    let correlation = u64::from(call.correlation);

    if call.site == CALL_ENTER {
        *state = 0;
        let traced = function.traced && STORES_CALLS.load(Relaxed);
        thread::with(1, |Thread { open_call, writer, stacks, .. }| {
            let connection = link::state();
            if open_call.connection != connection {
                open_call.correlation = 0;
            }
            // The driver call inside a runtime call is the same call again, unless only it is known to do work.
            let trivial = function.class == CallClass::Other;
            if open_call.correlation == correlation && (trivial || !open_call.trivial) {
                return;
            }
            if open_call.correlation == 0 {
                (*open_call, *state) = (OpenCall { correlation, trivial, connection }, OUTERMOST);
            }
            let work = match function.role {
                Role::RunsKernel if !is_capturing() => EXPECTS_WORK,
                Role::MovesData if !is_capturing() => MAY_GIVE_WORK,
                _ => 0,
            };
            let api = if domain == domain::DRIVER { Api::CudaDriver } else { Api::CudaRuntime };
            let head = Head::call(api, function.class, work);
            if traced && writer.ready() {
                stacks::store_for_call(stacks, writer, function.class);
                *state |= if writer.named_event(head, function.name, &[correlation]) { STORED } else { 0 };
            }
        });
    } else if *state != 0 {
        // SAFETY: at exit this is null or points to the result; every call of these classes returns a status.
        let failed = || unsafe { call.return_value.as_ref() }.is_some_and(|&status| status != 0);
        match function.role {
            Role::BeginsCapture if !failed() => _ = OPEN_CAPTURES.fetch_add(1, Relaxed),
            Role::EndsCapture => _ = OPEN_CAPTURES.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1)),
            _ => {}
        }
        let failed = function.class != CallClass::Other && failed();
        thread::with(0, |Thread { open_call, writer, .. }| {
            if *state & OUTERMOST != 0 {
                open_call.correlation = 0;
            }
            if *state & STORED != 0 && writer.ready() {
                writer.close(Head::new(Kind::CallExit, failed.into()), &[correlation]);
            }
        });
    }
    call.site != CALL_ENTER && *state & OUTERMOST != 0
}
