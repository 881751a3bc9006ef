//! Keeps a child recorded when its parent starts it with an environment of its own making.

use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

use wavetap_wire::{ASAN_OPTION, SDK_VARIABLE, SESSION_VARIABLE};

use crate::os::{self, c_bytes, c_strings};
use crate::{link, next_program};

pub type Environment = *const *const c_char;

unsafe extern "C" {
    pub static mut environ: Environment;
}

const LISTS: usize = 3;
/// What wavetap may have set, besides the session and the lists.
const SETTINGS: [&CStr; 7] = [
    c"CUDA_INJECTION64_PATH",
    c"NVTX_INJECTION64_PATH",
    c"WAVETAP_CUPTI",
    c"HSA_TOOLS_LIB",
    c"OMP_TOOL_LIBRARIES",
    c"KOKKOS_TOOLS_LIBS",
    SDK_VARIABLE,
];

struct Needed {
    agent: CString,
    /// `NAME=value` entries that are added where `NAME` is missing.
    settings: Vec<CString>,
    /// Colon-separated lists, each as `NAME=` and the item that it must have.
    lists: [(&'static [u8], Vec<u8>); LISTS],
}

static NEEDED: OnceLock<Needed> = OnceLock::new();

/// Runs once, as the library is loaded.
pub fn remember() {
    let (Some(session), Some(agent)) = (link::session_text(), os::file_holding(remember as *const _)) else {
        return;
    };
    let entry = |name: &[u8], value: &[u8]| CString::new([name, b"=", value].concat()).ok();
    let mut settings: Vec<_> =
        SETTINGS.iter().filter_map(|name| entry(name.to_bytes(), os::variable(name)?)).collect();
    settings.extend(entry(SESSION_VARIABLE.to_bytes(), session.as_bytes()));

    // The `roctx` module is unpacked beside the agent.
    let folder =
        agent.iter().rposition(|&byte| byte == b'/').and_then(|slash| agent.get(..slash)).unwrap_or(b".");
    let lists = [
        (&b"LD_PRELOAD="[..], agent.to_vec()),
        (b"PYTHONPATH=", [folder, b"/python"].concat()),
        (b"ASAN_OPTIONS=", ASAN_OPTION.into()),
    ];
    let _ = NEEDED.set(Needed { agent: CString::new(agent).unwrap_or_default(), settings, lists });
}

/// This process's `NAME=value` entries, good until the program next changes its environment.
pub fn entries() -> impl Iterator<Item = &'static [u8]> + Clone {
    // SAFETY: `environ` is null or a null-ended array of C strings.
    unsafe { entries_of(environ) }
}

pub fn entry(name: &[u8]) -> Option<&'static [u8]> {
    entries().find(|entry| entry.strip_prefix(name).is_some_and(|rest| rest.starts_with(b"=")))
}

/// Puts these `NAME=value` entries into this process's environment. It does without `setenv`, which a shell
/// replaces with its own that must not be called before `main`.
pub fn adopt(entries: Vec<CString>) {
    // A leak checker must still reach both after the program has replaced its environment.
    static ENTRIES: OnceLock<Vec<CString>> = OnceLock::new();
    static ARRAY: OnceLock<Vec<usize>> = OnceLock::new();
    let entries = ENTRIES.get_or_init(|| entries);
    let ours = entries.iter().map(|entry| entry.to_bytes());
    // SAFETY: `environ` is a null-ended array of C strings, as is its replacement, which is never freed.
    unsafe {
        let kept = entries_of(environ).filter(|entry| !sets(ours.clone(), entry));
        let all = kept.chain(ours.clone()).map(|entry| entry.as_ptr() as usize).chain([0]);
        environ = ARRAY.get_or_init(|| all.collect()).as_ptr().cast();
    }
}

/// Calls `start` with `given`, to which our variables have been added if it lacks them. For a program that
/// would reject the agent, that is taken out instead. With `search`, `file` is looked for on `PATH`.
///
/// # Safety
/// `file` must be null or a C string, and `given` null or a null-ended array of them.
pub unsafe fn with_ours<R>(
    file: *const c_char,
    search: bool,
    given: Environment,
    start: impl FnOnce(Environment) -> R,
) -> R {
    // SAFETY: the caller's promise.
    let entries = unsafe { entries_of(given) };
    let Some(needed) = NEEDED.get().filter(|_| link::is_wanted()) else { return start(given) };
    let session =
        entries.clone().find_map(|entry| entry.strip_prefix(SESSION_VARIABLE.to_bytes())?.strip_prefix(b"="));
    // Another session means a wavetap run inside this one, which has made its own arrangements.
    let foreign = session.is_some_and(|session| Some(session) != link::session_text().map(str::as_bytes));
    let lacks_setting = needed.settings.iter().any(|setting| !sets(entries.clone(), setting.to_bytes()));
    let lacks_item = needed.lists.iter().any(|(name, item)| !lists(entries.clone(), name, item));
    // SAFETY: the caller's promise.
    let preload = foreign || unsafe { next_program::admits_agent(file, search, &needed.agent) };
    if foreign || (preload && !lacks_setting && !lacks_item) {
        return start(given);
    }
    // The work is done on the stack, as a `vfork` child may not allocate. A signal handler's stack is small.
    let room = |(name, item): &(&[u8], Vec<u8>)| {
        item.len() + entries.clone().find(|entry| entry.starts_with(name)).unwrap_or(name).len() + 2
    };
    let small = entries.clone().count() < 100 && needed.lists.iter().all(|list| room(list) < 384);
    // SAFETY: the caller's promise.
    unsafe {
        if small {
            rewrite::<112, 384, R>(given, needed, preload, start)
        } else {
            rewrite::<2048, 4096, R>(given, needed, preload, start)
        }
    }
}

/// # Safety
/// As for `with_ours`.
unsafe fn entries_of<'a>(given: Environment) -> impl Iterator<Item = &'a [u8]> + Clone {
    // SAFETY: the caller's promise.
    unsafe { c_strings(given).map(|entry| c_bytes(entry)) }
}

fn sets<'a>(mut entries: impl Iterator<Item = &'a [u8]>, setting: &[u8]) -> bool {
    let name = setting.split_inclusive(|&byte| byte == b'=').next().unwrap_or_default();
    entries.any(|entry| entry.starts_with(name))
}

fn lists<'a>(mut entries: impl Iterator<Item = &'a [u8]>, name: &[u8], item: &[u8]) -> bool {
    let list = entries.find_map(|entry| entry.strip_prefix(name)).unwrap_or_default();
    list.split(|&byte| byte == b':' || byte == b' ').any(|listed| listed == item)
}

/// What does not fit goes unchanged.
///
/// # Safety
/// As for `with_ours`.
#[inline(never)]
unsafe fn rewrite<const MAX_ENTRIES: usize, const MAX_LIST_BYTES: usize, R>(
    given: Environment,
    needed: &Needed,
    preload: bool,
    start: impl FnOnce(Environment) -> R,
) -> R {
    let mut joined = [[0u8; MAX_LIST_BYTES]; LISTS];
    // SAFETY: the caller's promise.
    let entries = unsafe { entries_of(given) };
    for ((name, item), buffer) in needed.lists.iter().zip(&mut joined) {
        let old = entries.clone().find_map(|entry| entry.strip_prefix(*name)).unwrap_or_default();
        let wanted = preload || *item != needed.agent.as_bytes();
        if wanted == lists(entries.clone(), name, item) {
            continue;
        }
        let others = old.split(|&byte| byte == b':').filter(|other| other != item && !old.is_empty());
        let items = others.chain(wanted.then_some(&item[..])).flat_map(|item| [b":", item]).skip(1);
        let bytes = [*name].into_iter().chain(items).flatten();
        if bytes.clone().count() < MAX_LIST_BYTES {
            buffer.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        }
    }
    let new_lists = joined.iter().filter(|buffer| buffer.first() != Some(&0)).map(|buffer| &buffer[..]);
    let kept = entries.clone().filter(|entry| !sets(new_lists.clone(), entry) || !entry.contains(&b'='));
    let new_settings = needed.settings.iter().map(|setting| setting.to_bytes());
    let mut all =
        kept.chain(new_lists.clone()).chain(new_settings.filter(|setting| !sets(entries.clone(), setting)));

    // Each entry, whichever of the three kinds it is, has a NUL after it.
    let mut pointers = [std::ptr::null::<c_char>(); MAX_ENTRIES];
    pointers
        .iter_mut()
        .take(MAX_ENTRIES - 1)
        .zip(&mut all)
        .for_each(|(to, entry)| *to = entry.as_ptr().cast());
    if all.next().is_some() { start(given) } else { start(pointers.as_ptr()) }
}
