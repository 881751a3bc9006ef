//! Leads a running program's calls through the agent, by changing the words that it calls them through.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::from_ref;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use libc::sigset_t;
use rustix::mm::MprotectFlags;
use wavetap_stack::PAGE_BYTES;
use wavetap_wire::attach::{HOOKED, Order};
use wavetap_wire::record::ROCTX_LANE;

use crate::lifecycle::unsupported;
use crate::os::{self, as_function, c_bytes};
use crate::roctx::LANE;
use crate::writer::Text;
use crate::{cuda, markers, nvtx, sampling, stacks};

/// Keeps the ids of the program's library apart from those that we give NVTX's ranges.
const FOREIGN_ID: u64 = 1 << 63;

struct Hook {
    place: usize,
    is_read_only: bool,
    before: usize,
    ours: usize,
}

static HOOKS: Mutex<Vec<Hook>> = Mutex::new(Vec::new());
/// The program's own library still gets each call, since it has ranges open from before.
static FORWARDS: [AtomicUsize; HOOKED.len()] = [const { AtomicUsize::new(0) }; HOOKED.len()];

pub fn obey(order: Order) {
    // Asking for the file also waits for a loader that is still relocating it.
    let is_loaded = |address| os::file_holding(address as *const _).is_some();
    match order {
        Order::Forward { function, address } => FORWARDS
            .get(usize::from(function))
            .into_iter()
            .for_each(|place| place.store(address as usize, Release)),
        Order::Hook { function, address, is_read_only } if is_loaded(address) => {
            let markers = [push as *const c_void, pop as _, start as _, stop as _, mark as _];
            let masks = [set_mask::<5> as *const c_void, set_mask::<6> as _];
            let takers = [take_signal::<7> as *const c_void, take_signal::<8> as _, take_signal::<9> as _];
            let waits = [
                wait_under_mask::<10, 0> as *const c_void,
                wait_under_mask::<11, 3> as _,
                wait_under_mask::<12, 3> as _,
                wait_under_mask::<13, 5> as _,
                wait_under_mask::<14, 4> as _,
                wait_under_mask::<15, 4> as _,
            ];
            let signals = masks.into_iter().chain(takers).chain(waits);
            let mut all = markers.into_iter().chain(signals).chain(cuda::client_entries());
            if let Some(ours) = all.nth(function.into()) {
                add(address as usize, is_read_only, ours, |before| before != 0);
            }
        }
        // SAFETY: wavetap has found such a table there. A handler that is set already is another tool's.
        Order::HookNvtx { address } if is_loaded(address) => unsafe {
            nvtx::fill_late(address as *const _, |place, ours| {
                add(place as usize, false, ours, |before| before == 0)
            })
        },
        _ => {}
    }
}

fn add(place: usize, is_read_only: bool, ours: *const c_void, admits: impl FnOnce(usize) -> bool) {
    let (ours, Ok(mut hooks)) = (ours as usize, HOOKS.try_lock()) else { return };
    let before = swap(place, is_read_only, |before| (before != ours && admits(before)).then_some(ours));
    hooks.extend(before.map(|before| Hook { place, is_read_only, before, ours }));
}

/// It frees nothing, since it also runs in a forked child.
pub fn undo() {
    let Ok(mut hooks) = HOOKS.try_lock() else { return };
    for Hook { place, is_read_only, before, ours } in hooks.drain(..) {
        swap(place, is_read_only, |now| (now == ours).then_some(before));
    }
}

/// Gives the old value, if `change` gave a new one. The word's library may have been unloaded.
fn swap(place: usize, is_read_only: bool, change: impl FnOnce(usize) -> Option<usize>) -> Option<usize> {
    let page = (place & !(PAGE_BYTES as usize - 1)) as *mut c_void;
    (place.is_multiple_of(8) && stacks::is_readable(place as u64)).then_some(())?;
    // SAFETY: the word is mapped and aligned. The loader has left its page writable, or only readable.
    unsafe {
        let protect = |more| {
            !is_read_only
                || rustix::mm::mprotect(page, PAGE_BYTES as usize, MprotectFlags::READ | more).is_ok()
        };
        let word = AtomicUsize::from_ptr(place as *mut usize);
        let new = change(word.load(SeqCst)).filter(|_| protect(MprotectFlags::WRITE))?;
        let before = word.swap(new, SeqCst);
        protect(MprotectFlags::empty());
        Some(before)
    }
}

/// # Safety
/// The function must take that one argument, or none.
unsafe fn forward(function: usize, argument: usize) -> u64 {
    // SAFETY: the caller's promise. Whatever comes back is passed on or ignored.
    unsafe { real::<unsafe extern "C" fn(usize) -> u64>(function).map_or(0, |real| real(argument)) }
}

/// # Safety
/// It must be possible to call the function through an `F`.
unsafe fn real<F: Copy>(function: usize) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe { as_function(FORWARDS.get(function)?.load(Acquire) as _) }
}

unsafe extern "C" fn push(name: *const c_char) -> c_int {
    // SAFETY: ROCTx's contract.
    unsafe {
        markers::push(LANE, Text::new(c_bytes(name)));
        forward(0, name as usize) as c_int
    }
}

extern "C" fn pop() -> c_int {
    markers::pop(ROCTX_LANE);
    // SAFETY: it takes nothing.
    unsafe { forward(1, 0) as c_int }
}

unsafe extern "C" fn start(name: *const c_char) -> u64 {
    // SAFETY: ROCTx's contract.
    unsafe {
        let id = forward(2, name as usize);
        markers::start_as(id | FOREIGN_ID, LANE, Text::new(c_bytes(name)));
        id
    }
}

extern "C" fn stop(id: u64) {
    markers::stop(id | FOREIGN_ID);
    // SAFETY: it takes an id.
    unsafe { forward(3, id as usize) };
}

unsafe extern "C" fn mark(name: *const c_char) {
    // SAFETY: ROCTx's contract.
    unsafe {
        markers::mark(LANE, Text::new(c_bytes(name)));
        forward(4, name as usize);
    }
}

unsafe extern "C" fn set_mask<const FUNCTION: usize>(
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    // SAFETY: both functions have this type and contract.
    unsafe { sampling::mask_all_but_ours(real(FUNCTION), how, new, old) }
}

// A thread that had our signal blocked before the attach cannot be told from others while it waits with the signal
// open. It may so get a clock, and these two keep the signal from ending its waits. A cancelled thread unwinds
// through them, so they hold nothing that needs a drop.

unsafe extern "C" fn take_signal<const FUNCTION: usize>(set: *const sigset_t, b: usize, c: usize) -> c_int {
    // SAFETY: each of the three takes a set, and at most two more words.
    unsafe {
        let changed = sampling::without_ours(set);
        let set = changed.as_ref().map_or(set, from_ref);
        real::<unsafe extern "C" fn(*const sigset_t, usize, usize) -> c_int>(FUNCTION)
            .map_or_else(unsupported, |real| real(set, b, c))
    }
}

unsafe extern "C" fn wait_under_mask<const FUNCTION: usize, const MASK: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_int {
    let mut arguments = [a, b, c, d, e, f];
    // SAFETY: each takes at most six words, which come in registers, and has a mask or null at that place.
    unsafe {
        let changed =
            arguments.get(MASK).and_then(|&mask| sampling::with_ours_still_blocked(mask as *const sigset_t));
        if let (Some(mask), Some(argument)) = (&changed, arguments.get_mut(MASK)) {
            *argument = from_ref(mask) as usize;
        }
        let [a, b, c, d, e, f] = arguments;
        real::<unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int>(FUNCTION)
            .map_or_else(unsupported, |real| real(a, b, c, d, e, f))
    }
}
