//! Patches each module after it is mapped and before any of its code runs, so no thread can be inside it.
//!
//! At start-up that is in `__gmon_start__`, which every library's `_init` calls if anything defines it. Later it is in
//! the function that the loader calls for debuggers. Hiding `dlopen` would be too late, and would change whose search
//! path it uses.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustix::mm::MprotectFlags;
use wavetap_stack::{Memory, Module, Part};
use wavetap_wire::probes::{PAGE, REWRITTEN_TAG};
use wavetap_wire::record::Notice;
use wavetap_wire::{Kinds, SESSION_VARIABLE, Session};

use super::installed::Installed;
use super::request::{self, Granted};
use super::room::Mapping;
use super::traps;
use crate::link;
use crate::notice::tell;
use crate::os::{self, KeepErrno};
use crate::stacks::{self, PATH_BYTES, loader, own_memory};

/// Fields of `_r_debug`.
const LOADER_HOOK: u64 = 16;
const LOADER_STATE: u64 = 24;
/// What the hook's first bytes may be: a return, and padding or `endbr64` to make up five.
const EMPTY_FUNCTIONS: [&[u8]; 6] = [
    b"\xf3\x0f\x1e\xfa\xc3",
    b"\xc3\x66\x66\x2e",
    b"\xc3\x66\x2e",
    b"\xc3\x0f\x1f",
    b"\xc3\xcc\xcc\xcc\xcc",
    b"\xf3\xc3\x66",
];

/// By bias and the address of the path.
type Known = BTreeMap<[u64; 2], Option<Installed>>;

static KNOWN: Mutex<Known> = Mutex::new(BTreeMap::new());

#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    // Asking for a session that is not there yet would start a collector.
    if os::variable(SESSION_VARIABLE).is_some() && link::kinds().has(Kinds::PROBES) && !link::is_attached() {
        (!IS_WATCHING.swap(true, Relaxed)).then(watch_loader);
        see_all();
    }
}

/// A rewritten library calls this as it starts. Such files rely on the name.
#[unsafe(no_mangle)]
extern "C" fn wavetap_rewritten() {
    // Its earlier self may have been unloaded unseen, and have left an entry at the same address.
    let is_stale = |installed: &Installed| installed.image.layout.base != 0 && !installed.entry.is_linked();
    if let Some(mut known) = lock().filter(|_| link::is_wanted() && !link::kinds().has(Kinds::PROBES)) {
        known.retain(|_, installed| installed.as_ref().is_some_and(|installed| !is_stale(installed)));
    }
    see_all();
}

fn watch_loader() -> Option<()> {
    let memory = &mut own_memory();
    let hook = memory.word(loader().list, LOADER_HOOK)?;
    let start: [u8; 5] = memory.value(hook, 0)?;
    EMPTY_FUNCTIONS.iter().any(|empty| start.starts_with(empty)).then_some(())?;
    let [a, b, c, d] = i32::try_from((see_all as *const () as i64) - (hook as i64 + 5)).ok()?.to_le_bytes();
    // SAFETY: the function did nothing, and no other thread exists yet to be inside it.
    while_writable(hook..hook + 5, || unsafe { (hook as *mut [u8; 5]).write([0xe9, a, b, c, d]) })
}

pub fn has_rewritten_module() -> bool {
    loader().modules(&mut own_memory()).any(is_rewritten)
}

fn is_rewritten(module: Module) -> bool {
    module.entry(&mut own_memory(), REWRITTEN_TAG).is_some()
}

/// A child may have been forked while another thread held it.
fn lock() -> Option<MutexGuard<'static, Known>> {
    (0..link::WAIT_LIMIT.as_millis())
        .find_map(|_| KNOWN.try_lock().inspect_err(|_| link::nap(Duration::from_millis(1))).ok())
}

pub extern "C" fn see_all() {
    let _errno = KeepErrno::new();
    let is_settled = own_memory().value::<u32>(loader().list, LOADER_STATE) == Some(0);
    let Some(session) = link::session().filter(|session| is_settled && !session.is_attached()) else {
        return;
    };
    let Some(mut known) = lock() else { return };
    let modules: BTreeMap<_, _> =
        loader().modules(&mut own_memory()).map(|module| ([module.bias, module.path], module)).collect();
    known.retain(|key, _| modules.contains_key(key));
    for (key, module) in modules {
        known.entry(key).or_insert_with(|| patch(session, module));
    }
}

fn patch(session: &Session, module: Module) -> Option<Installed> {
    (link::is_wanted() && (session.kinds.has(Kinds::PROBES) || is_rewritten(module))).then_some(())?;
    let (memory, mut room) = (&mut own_memory(), vec![0; PATH_BYTES + 1]);
    let module = module.with_segments(memory).filter(|module| !module.holds(see_all as *const () as u64))?;
    stacks::copy_path(memory, &module, room.get_mut(..PATH_BYTES)?);
    let (path, is_program) = (CStr::from_bytes_until_nul(&room).ok()?, module.start == loader().program);
    let granted = request::ask(
        session.socket,
        if is_program { c"/proc/self/exe" } else { path },
        path.to_bytes(),
        is_program,
    )?;
    let explain = |cause: &&str| {
        tell(Notice::Warning, &format!("{} was not instrumented: {cause}.", path.to_string_lossy()))
    };
    apply(&module, granted).inspect_err(explain).ok()
}

fn apply(
    module: &Module,
    Granted { first_region, image, counters }: Granted,
) -> Result<Installed, &'static str> {
    let installed = Installed::new(module, Mapping::of(image).ok_or("there was no memory")?, counters)?;
    let (memory, edits) = (&mut own_memory(), installed.image.edits);
    let parts = module.parts(memory).into_iter().flatten();
    let code: Vec<_> = parts.filter(Part::is_code).map(|part| part.range).collect();
    let changes: Option<Vec<_>> = (edits.iter())
        .map(|edit| {
            let (start, length) = (module.bias + u64::from(edit.address), usize::from(edit.length));
            code.iter().find(|range| range.start <= start && start + length as u64 <= range.end)?;
            // SAFETY: that is inside the module's code.
            let is_as_planned =
                unsafe { std::slice::from_raw_parts(start as *const u8, length) } == edit.old_bytes();
            Some((start, length, edit.new_bytes(installed.shift).filter(|_| is_as_planned)?))
        })
        .collect();
    let changes = changes.ok_or("its code differs from its file, as under a debugger's breakpoint")?;
    if !installed.image.traps.is_empty() {
        traps::take().ok_or("SIGTRAP could not be handled")?;
    }
    // SAFETY: each is inside the module's code, which no thread has begun to run.
    let write =
        || changes.iter().for_each(|(start, length, bytes)| unsafe { copy_bytes(*start, bytes, *length) });
    if !changes.is_empty() {
        all_writable(&code, &write).ok_or("the system forbids changing code")?;
    }
    installed.switch_on(first_region);
    stacks::note_unload();
    Ok(installed)
}

/// The C library's own `memcpy` may be half patched.
unsafe fn copy_bytes(start: u64, bytes: &[u8], length: usize) {
    // SAFETY: the caller's promise.
    (start..)
        .zip(bytes.iter().take(length))
        .for_each(|(place, byte)| unsafe { (place as *mut u8).write_volatile(*byte) });
}

fn all_writable(code: &[Range<u64>], job: &dyn Fn()) -> Option<()> {
    match code.split_first() {
        Some((first, rest)) => while_writable(first.clone(), || all_writable(rest, job))?,
        None => Some(()).inspect(|()| job()),
    }
}

fn while_writable<R>(code: Range<u64>, job: impl FnOnce() -> R) -> Option<R> {
    let (start, flags) = (code.start & !(PAGE - 1), MprotectFlags::READ | MprotectFlags::EXEC);
    // SAFETY: the pages stay readable and runnable.
    let protect = |flags| unsafe { rustix::mm::mprotect(start as _, (code.end - start) as usize, flags) };
    protect(flags | MprotectFlags::WRITE).ok()?;
    Some(job()).inspect(|_| _ = protect(flags))
}
