//! API calls: which to trace, their entries and exits, and the stream and graph of the work that they cause.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use wavetap_wire::record::{AMD, Api, CallClass, EXPECTS_WORK, Head, INSTANT, Kind};
use wavetap_wire::{Kinds, calls};

use super::layouts::{Arguments, Callback, ENTER, EXIT, HIP_RESULT_BYTES, operation, read, request};
use super::library::{Sdk, operation_name};
use super::{buffers, flusher, tracer};
use crate::openmp;
use crate::os::KeepErrno;
use crate::thread::{self, Destination, Thread};
use crate::writer::Text;
use crate::{link, stacks};

/// HIP has about 550.
const MAX_OPERATIONS: i32 = 2048;

const APIS: [(&str, Api, Kinds); 13] = [
    ("HIP_RUNTIME_API", Api::HipRuntime, Kinds::NONE),
    ("HIP_COMPILER_API", Api::HipCompiler, Kinds::HIP_COMPILER),
    ("HSA_CORE_API", Api::HsaCore, Kinds::HSA_CORE),
    ("HSA_AMD_EXT_API", Api::HsaAmd, Kinds::HSA_AMD),
    ("HSA_IMAGE_EXT_API", Api::HsaImage, Kinds::HSA_IMAGE),
    ("HSA_FINALIZE_EXT_API", Api::HsaFinalizer, Kinds::HSA_FINALIZER),
    ("RCCL_API", Api::Rccl, Kinds::RCCL),
    // OpenMP has one tool. If the program has loaded the SDK itself, that is the SDK and not our own.
    ("OMPT", Api::OpenMp, Kinds::NONE),
    ("ROCDECODE_API", Api::Library, Kinds::ROCDECODE),
    ("ROCJPEG_API", Api::Library, Kinds::ROCJPEG),
    ("ROCSHMEM_API", Api::Library, Kinds::ROCSHMEM),
    ("HIPFILE_API", Api::Library, Kinds::HIPFILE),
    ("_API", Api::Library, Kinds::OTHER_LIBRARIES),
];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Plain,
    LaunchesGraph,
    DestroysGraph,
}

#[derive(Clone, Copy)]
struct Function {
    name: Text<'static>,
    class: CallClass,
    role: Role,
    /// With none of these, it is only watched for its role.
    wanted_by: Kinds,
}

/// One API's functions that we subscribe to, by operation.
pub struct CallTable {
    api: Api,
    name: Text<'static>,
    functions: Vec<Option<Function>>,
}

impl CallTable {
    /// `None` if this kind is no API, or none of it is wanted.
    pub fn new(sdk: &Sdk, kind: u32, name: &'static str, kinds: Kinds) -> Option<CallTable> {
        let &(_, api, wanted_by) = APIS.iter().find(|known| name.ends_with(known.0))?;
        if wanted_by != Kinds::NONE && !kinds.has(wanted_by) {
            return None;
        }
        let mut functions: Vec<_> = (0..MAX_OPERATIONS)
            .map(|operation| {
                describe(api, wanted_by, operation_name(sdk.callback_operation_name, kind, operation)?, kinds)
            })
            .collect();
        functions.truncate(functions.iter().rposition(Option::is_some)? + 1);
        Some(CallTable { api, name: Text::new(name.as_bytes()), functions })
    }

    /// Those for whose kinds `is_chosen` holds. One with a role goes with the kernels.
    pub fn operations(&self, is_chosen: impl Fn(Kinds) -> bool) -> Vec<i32> {
        let kinds = |function: Function| {
            if function.role == Role::Plain { function.wanted_by } else { Kinds::KERNELS }
        };
        (0..)
            .zip(&self.functions)
            .filter_map(|(operation, function)| is_chosen(kinds((*function)?)).then_some(operation))
            .collect()
    }
}

fn describe(api: Api, wanted_by: Kinds, name: &'static str, kinds: Kinds) -> Option<Function> {
    let mut function =
        Function { name: Text::new(name.as_bytes()), class: CallClass::Other, role: Role::Plain, wanted_by };
    if api == Api::OpenMp {
        function.wanted_by = openmp::kinds_of(name);
    } else if api == Api::HipRuntime {
        // The suffix marks the variant for a stream for each thread.
        let action = name.trim_start_matches("hip").trim_end_matches("_spt");
        function.class = calls::classify(action);
        let (role, also_wanted_by) = match action {
            "GraphLaunch" => (Role::LaunchesGraph, Kinds::HIP_GRAPH_CALLS),
            "GraphExecDestroy" => (Role::DestroysGraph, Kinds::NONE),
            _ if action.contains("Event") => (Role::Plain, Kinds::HIP_EVENT_CALLS),
            _ => (Role::Plain, Kinds::NONE),
        };
        let wanted_by =
            if function.class == CallClass::Other { Kinds::HIP_TRIVIAL_CALLS } else { Kinds::HIP_CALLS };
        function.wanted_by = wanted_by | also_wanted_by;
        function.role = if kinds.has(Kinds::KERNELS | Kinds::COPIES) { role } else { Role::Plain };
    }
    (kinds.has(function.wanted_by) || function.role != Role::Plain).then_some(function)
}

/// Travels through the SDK as a piece of work's external correlation id. Each number wraps at its width.
pub struct Ticket {
    pub stream: u32,
    pub graph: u32,
    /// The place of the work among what the graph's launch enqueues.
    pub node: u32,
}

impl Ticket {
    const BITS: u32 = 21;
    const MASK: u32 = (1 << Ticket::BITS) - 1;

    #[inline(always)]
    fn pack(self) -> u64 {
        let numbers = [self.node, self.graph, self.stream];
        numbers.into_iter().fold(0, |word, number| word << Ticket::BITS | u64::from(number & Ticket::MASK))
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Ticket {
        let [stream, graph, node] =
            [0, 1, 2].map(|place| (word >> (place * Ticket::BITS)) as u32 & Ticket::MASK);
        Ticket { stream, graph, node }
    }
}

/// Numbers graphs from 1, since their addresses are used again. Gives zero for one that is being destroyed.
#[cold]
fn follow_graph(role: Role, address: usize) -> u32 {
    static GRAPHS: Mutex<(u32, BTreeMap<usize, u32>)> = Mutex::new((0, BTreeMap::new()));

    let _errno = KeepErrno::new();
    let Ok(mut graphs) = GRAPHS.lock() else { return 0 };
    let (latest, numbers) = &mut *graphs;
    if role == Role::DestroysGraph {
        numbers.remove(&address);
        return 0;
    }
    *numbers.entry(address).or_insert_with(|| {
        *latest = *latest % Ticket::MASK + 1;
        *latest
    })
}

pub unsafe extern "C" fn on_call(callback: Callback, stored: *mut u64, table: *const c_void) {
    // SAFETY: we subscribed with this table, and the SDK lends the word for the length of the call.
    let (table, Some(stored)) = (unsafe { (&*table.cast::<CallTable>(), stored.as_mut()) }) else { return };
    let Some(Some(function)) = table.functions.get(callback.operation as usize) else { return };
    // SAFETY: the payload begins with its size.
    let arguments = || unsafe { read::<Arguments>(callback.payload) };

    if callback.phase != EXIT {
        *stored = 0;
        let is_wanted = link::kinds().has(function.wanted_by);
        thread::with(is_wanted.into(), |Thread { destination, writer, stacks, .. }| {
            if function.role != Role::Plain {
                (destination.graph, destination.next_node) =
                    (follow_graph(function.role, arguments().first), 0);
            }
            let head = Head::call(
                table.api,
                function.class,
                if callback.phase == ENTER { AMD } else { AMD | INSTANT },
            );
            if is_wanted && writer.ready() {
                stacks::store_for_call(stacks, writer, function.class);
                if table.api == Api::Library {
                    writer.put_named(Head::new(Kind::Library, 0), table.name, &[]);
                }
                *stored = writer.named_event(head, function.name, &[callback.correlation]).into();
                destination.open_calls += u32::from(*stored != 0 && callback.phase == ENTER);
            }
        });
        return;
    }
    // Only HIP's functions have a class, and all that have one return a status.
    let result_at =
        (function.class != CallClass::Other).then(|| arguments().size.saturating_sub(HIP_RESULT_BYTES));
    // SAFETY: the result lies inside the payload, whose size that is.
    let failed =
        |at: usize| at > 0 && unsafe { callback.payload.byte_add(at).cast::<c_int>().read_unaligned() } != 0;
    thread::with(0, |Thread { destination, writer, .. }| {
        if function.role != Role::Plain {
            destination.graph = 0;
        }
        destination.open_calls = destination.open_calls.saturating_sub(*stored as u32);
        if *stored != 0 && writer.ready() {
            writer.close(
                Head::amd(Kind::CallExit, result_at.is_some_and(failed).into()),
                &[callback.correlation],
            );
        }
    });
}

/// Comes around each HIP call that takes a stream.
pub unsafe extern "C" fn on_stream(callback: Callback, outer: *mut u64, _data: *const c_void) {
    // SAFETY: the SDK lends the word for the length of the call, and the payload begins with its size.
    let (Some(outer), Arguments { first: stream, .. }) =
        (unsafe { (outer.as_mut(), read(callback.payload)) })
    else {
        return;
    };
    thread::with(0, |Thread { destination, .. }| match (callback.operation, callback.phase) {
        (operation::SET_STREAM, ENTER) => {
            *outer = std::mem::replace(&mut destination.stream, stream as u32).into()
        }
        (operation::SET_STREAM, EXIT) => destination.stream = *outer as u32,
        _ => {}
    });
}

/// Comes on the thread that asks for a piece of work. So the work is tied to its ranges with no call traced,
/// and it is known exactly how many records are to come.
pub unsafe extern "C" fn on_enqueue(
    _thread: u64,
    _context: u64,
    kind: u32,
    _operation: i32,
    correlation: u64,
    external: *mut u64,
    _data: *const c_void,
) -> c_int {
    if !flusher::has_begun() {
        tracer::get().into_iter().for_each(flusher::begin_in_this_process);
    }
    let is_work = matches!(kind, request::DISPATCH | request::COPY);
    let is_expected =
        is_work && link::kinds().has(if kind == request::COPY { Kinds::COPIES } else { Kinds::KERNELS });
    if is_expected {
        buffers::note_enqueued(correlation);
    }
    let ticket = thread::with(0, |Thread { destination, writer, .. }| {
        if writer.ready() {
            let small = if is_expected { AMD | EXPECTS_WORK } else { AMD };
            if destination.open_calls == 0 {
                writer.renew_stamp();
            }
            writer.put_with_last_stamp(Head { small, ..Head::new(Kind::Enqueue, 0) }, &[correlation]);
        }
        let Destination { stream, graph, next_node: node, .. } = *destination;
        destination.next_node = node.wrapping_add(is_work.into());
        Ticket { stream, graph, node }.pack()
    });
    // SAFETY: the SDK passes the place for our answer.
    unsafe { *external = ticket.unwrap_or(0) };
    0
}
