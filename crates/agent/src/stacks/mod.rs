//! Walks the calling thread's stack, and stores the frames in which it differs from the last.

mod loader;
mod memory;

use std::arch::asm;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use wavetap_stack::python::Python;
use wavetap_stack::{Frame, MAX_FRAMES, PAGE_BYTES, Registers, Walk, Walker};
use wavetap_wire::record::{CallClass, Head, Kind, Sample, words_of};
use wavetap_wire::{Kinds, Trouble};

pub use self::loader::{copy_path, describe_loader, is_loaded, loader, note_unload};
use self::memory::{Checked, KnownStack};
pub use self::memory::{is_readable, own_memory};
use crate::attach::pool;
use crate::os::as_function;
use crate::writer::Writer;
use crate::{link, sampling, thread};

const TOLD_MODULES: usize = 64;
const TOLD_CODES: usize = 1 << 11;
pub const PATH_BYTES: usize = 4096;
/// Under `ulimit -v`, they take at most one part in this many.
const ADDRESS_SPACE_SHARE: usize = 64;

static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// A thread's. Of its 3 MiB, only the pages that are touched cost memory. All zeroes is its first state.
#[repr(C, align(16))]
pub struct Stacks {
    guard: [u8; PAGE_BYTES as usize],
    /// Where the kernel puts a signal's frame, unless the program has set a place. Its own handlers may run here too.
    pub signal_stack: [u8; 256 << 10],
    /// Where the sampler's handler moves at once.
    pub work_stack: [u8; 64 << 10],
    known_stack: KnownStack,
    /// What follows holds for these.
    connection: usize,
    unloads: Option<u64>,
    /// The collector has the last stack, and these modules and code objects.
    last_frames: usize,
    last_is_first: bool,
    modules_told: usize,
    modules: [[u64; 2]; TOLD_MODULES],
    codes: [u64; TOLD_CODES],
    walker: Walker,
    frames: [[u64; MAX_FRAMES]; 2],
}

impl Stacks {
    /// Makes them if `place` is null. The first call must be on the thread's own stack, unless the agent is attached.
    pub fn of(place: &mut *mut Stacks) -> Option<&mut Stacks> {
        let (bytes, access) = (size_of::<Stacks>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a fresh mapping, whose zeroes are valid and whose guard is never read. Only this thread has it.
        unsafe {
            if place.is_null() {
                let limit = getrlimit(Resource::As).current.map_or(usize::MAX, |limit| limit as usize);
                (MAPPED.load(Relaxed) * bytes <= limit / ADDRESS_SPACE_SHARE).then_some(())?;
                let memory = rustix::mm::mmap_anonymous(
                    null_mut(),
                    bytes,
                    access,
                    MapFlags::PRIVATE | MapFlags::NORESERVE,
                )
                .ok()?;
                let _ = rustix::mm::madvise(memory, bytes, Advice::LinuxNoHugepage);
                let _ = rustix::mm::mprotect(memory, PAGE_BYTES as usize, MprotectFlags::empty());
                *place = memory.cast();
                MAPPED.fetch_add(1, Relaxed);
                if !link::is_attached() {
                    (**place).known_stack = KnownStack::from(&raw const bytes as u64);
                }
            }
            place.as_mut()
        }
    }

    /// # Safety
    /// `stacks` must be null or from `of`, and not be used again.
    pub unsafe fn release(stacks: *mut Stacks) {
        if !stacks.is_null() {
            MAPPED.fetch_sub(1, Relaxed);
            // SAFETY: the caller's promise.
            let _ = unsafe { rustix::mm::munmap(stacks.cast(), size_of::<Stacks>()) };
        }
    }

    /// `context` is the signal's.
    pub fn store_sample(&mut self, writer: &mut Writer, context: u64, sample: Sample) -> bool {
        let mut memory = Checked::new(self.known_stack);
        let store = |writer: &mut Writer, tag, kept, frames: &[u8]| {
            writer.put_with_bytes(Head::new(Kind::Sample, tag), words_of(&Sample { kept, ..sample }), frames)
        };
        Registers::interrupted(&mut memory, context)
            .is_some_and(|registers| self.store(writer, registers, false, store))
    }

    /// `is_at_call` means that Python is not in the middle of changing its frames.
    fn store(
        &mut self,
        writer: &mut Writer,
        registers: Registers,
        is_at_call: bool,
        finish: impl FnOnce(&mut Writer, u8, u64, &[u8]) -> bool,
    ) -> bool {
        let unloads = loader::unloads();
        if unloads.is_none() || self.unloads != unloads {
            self.walker.forget();
            self.connection = 0;
        }
        if self.connection != writer.connection() {
            (self.last_frames, self.modules_told) = (0, 0);
            self.codes.iter_mut().filter(|code| **code != 0).for_each(|code| *code = 0);
        }
        (self.connection, self.unloads) = (writer.connection(), unloads);
        self.known_stack.reach(registers.stack_pointer());

        let Stacks { walker, frames: [first, second], modules, modules_told, codes, .. } = self;
        let (last, frames) = if self.last_is_first { (first, second) } else { (second, first) };
        let (mut memory, loader) = (Checked::new(self.known_stack), loader::loader());
        let python_frames = |memory: &mut Checked, python: &Python, out: &mut [u64]| {
            memory.is_trusting = is_at_call;
            let walk = python.frames(memory, own_state(python), out);
            memory.is_trusting = false;
            walk
        };
        let Walk { frames: count, is_whole } =
            walker.walk(&mut memory, &loader, registers, python_frames, frames);
        let [last, frames] =
            [last.get(..self.last_frames), frames.get(..count)].map(Option::unwrap_or_default);
        let kept = last.iter().rev().zip(frames.iter().rev()).take_while(|(old, new)| old == new).count();
        let fresh = frames.get(..count - kept).unwrap_or_default();

        let mut introduce = |word: &u64| match Frame::unpack(*word) {
            Frame::Native(address)
                if !modules
                    .iter()
                    .take(*modules_told)
                    .any(|[start, end]| (*start..*end).contains(&address)) =>
            {
                let Some(module) = walker.module(&mut memory, &loader, address) else { return true };
                let room = walker.scratch.get_mut(..PATH_BYTES).unwrap_or_default();
                let length = loader::copy_path(&mut memory, &module, room);
                let is_stored = writer.put_with_bytes(
                    Head::new(Kind::Module, 0),
                    words_of(&module),
                    room.get(..length).unwrap_or_default(),
                );
                if let Some(place) = modules.get_mut(*modules_told % TOLD_MODULES).filter(|_| is_stored) {
                    (*place, *modules_told) = ([module.start, module.end], *modules_told + 1);
                }
                is_stored
            }
            Frame::Python { code, .. } => {
                memory.is_trusting = is_at_call;
                let is_stored = introduce_code(walker, &mut memory, codes, code, writer);
                memory.is_trusting = false;
                is_stored.unwrap_or(true)
            }
            _ => true,
        };
        let is_stored = fresh.iter().all(&mut introduce)
            && finish(writer, is_whole.into(), kept as u64, bytemuck::cast_slice(fresh));
        if is_stored {
            (self.last_frames, self.last_is_first) = (count, !self.last_is_first);
        }
        is_stored
    }
}

/// `None` if there is nothing to tell.
fn introduce_code(
    walker: &mut Walker,
    memory: &mut Checked,
    told: &mut [u64],
    code: u64,
    writer: &mut Writer,
) -> Option<bool> {
    let python = walker.python()?;
    let identity = python.identity(memory, code)?;
    let place = (code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % TOLD_CODES;
    let known = told.get_mut(place).filter(|known| **known != identity)?;
    let (description, bytes) = python.describe(memory, code, &mut walker.scratch)?;
    let is_stored = writer.put_with_bytes(Head::new(Kind::Code, 0), words_of(&description), bytes);
    *known = if is_stored { identity } else { 0 };
    Some(is_stored)
}

fn own_state(python: &Python) -> Option<u64> {
    if python.minor == 0 {
        sampling::report(Trouble::UnknownPython);
        return None;
    }
    // SAFETY: these are the types of the two functions, which only read a flag and a thread-specific value. Python
    // clears the flag before it frees other threads' states.
    unsafe {
        let is_initialized = as_function::<unsafe extern "C" fn() -> c_int>(python.is_initialized as _)?;
        let own_state = as_function::<unsafe extern "C" fn() -> u64>(python.own_state as _)?;
        thread::muted(|| (is_initialized() != 0).then(|| own_state())).filter(|state| *state != 0)
    }
}

/// Stores the stack of the call that is about to be stored, if its kind has one.
#[inline(always)]
pub fn store_for_call(stacks: &mut *mut Stacks, writer: &mut Writer, class: CallClass) {
    let is_wanted = |session: &wavetap_wire::Session| match class {
        CallClass::Other => false,
        _ if session.kinds.has(Kinds::LAUNCH_STACKS) => true,
        CallClass::Launch | CallClass::Copy => false,
        CallClass::Wait | CallClass::BlockingCopy | CallClass::Allocate => session.sample_period_ns > 0,
    };
    if link::session().is_some_and(is_wanted) {
        store_own(stacks, writer);
    }
}

#[inline(never)]
fn store_own(stacks: &mut *mut Stacks, writer: &mut Writer) {
    let (address, rsp, rbp, rbx): (u64, u64, u64, u64);
    // SAFETY: it only reads registers.
    unsafe {
        asm!(
            "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", "mov rsi, rbx",
            out("rax") address, out("rcx") rsp, out("rdx") rbp, out("rsi") rbx,
        );
    }
    if let Some(_walk) = pool::Walk::begin()
        && let Some(stacks) = Stacks::of(stacks)
    {
        let store = |writer: &mut Writer, tag, kept, frames: &[u8]| {
            writer.put_with_bytes(Head::new(Kind::CallStack, tag), &[kept], frames)
        };
        stacks.store(writer, Registers::at_call(address, rsp, rbp, rbx), true, store);
    }
    // A tail call would give up the frame that the walk starts from.
    std::hint::black_box(());
}
