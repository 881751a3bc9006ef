//! This process's tie to the collector: the session's settings and the shared segment.

mod identity;
mod socket;
mod stderr;

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::{Pid, Resource, getppid, getrlimit};
use wavetap_wire::attach::{Control, MEMORY_NAME, Outcome};
use wavetap_wire::ranks::{self, Placement};
use wavetap_wire::{CHUNK_BYTES, Header, Kinds, SESSION_VARIABLE, Segment, Session};

pub use self::identity::describe_again;
use self::identity::{CONNECTED_EARLY, describe_process, write_identity};
use self::socket::greet;
pub use self::socket::{dial, dial_path};
pub use self::stderr::say;
use crate::kept::Kept;
use crate::os::{self, KeepErrno, own_pid};
use crate::{attach, environment, sampling, standalone};

/// The longest that the program is ever held up by a collector that does not answer.
pub const WAIT_LIMIT: Duration = Duration::from_secs(2);

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

// Any other state is the address of the segment. Segments are never unmapped, so a child's differs. Each attach
// uses the same address, and counts itself above it.
const UNCONNECTED: usize = 0;
const CONNECTING: usize = 1;
const OFF: usize = 2;
const ADDRESS_BITS: u32 = 48;

/// Alone in its page, which the kernel zeroes in a child however that was forked.
#[repr(align(4096))]
pub struct ForkLocal(AtomicUsize);

pub static STATE: ForkLocal = ForkLocal(AtomicUsize::new(UNCONNECTED));
static SEGMENT_BYTES: AtomicUsize = AtomicUsize::new(0);
/// In a child that has not connected yet, this is still its parent's.
static LATEST_HEADER: AtomicPtr<Header> = AtomicPtr::new(null_mut());
/// Whether the whole process is paused, which its forked children inherit.
pub static PAUSED: AtomicBool = AtomicBool::new(false);
static STARTED_BY_COLLECTOR: AtomicBool = AtomicBool::new(false);

static ATTACHED: Kept<CString, Session<'static>> = Kept::new();
/// The state of the latest attach.
static LATEST_ATTACH: AtomicUsize = AtomicUsize::new(0);

/// That of the latest attach, or else the one that the program started with.
#[inline]
pub fn session() -> Option<&'static Session<'static>> {
    ATTACHED.current().or_else(first_session)
}

#[inline(always)]
pub fn is_attached() -> bool {
    ATTACHED.current().is_some()
}

/// Whether recording comes in several windows.
pub fn is_periodic() -> bool {
    session().is_some_and(|session| session.schedule.has_gaps())
}

#[inline]
pub fn kinds() -> Kinds {
    session().map_or(Kinds::NONE, |session| session.kinds)
}

/// Read once, since the program may later clear its environment.
fn first_session() -> Option<&'static Session<'static>> {
    static SESSION: OnceLock<Option<Session<'static>>> = OnceLock::new();
    let read = || Session::parse(session_text()?).filter(|session| !is_unchosen_rank(session));
    SESSION.get_or_init(|| read().inspect(|session| PAUSED.store(session.starts_paused, Relaxed))).as_ref()
}

/// wavetap has judged the process that it started itself.
fn is_unchosen_rank(session: &Session) -> bool {
    let variable =
        |name: &str| str::from_utf8(environment::entry(name.as_bytes())?.get(name.len() + 1..)?).ok();
    let Some(list) = variable(ranks::CHOICE_VARIABLE) else { return false };
    Placement::find(variable).is_some_and(|own| !own.is_batch_script && !ranks::is_listed(list, own.rank))
        && Pid::as_raw(getppid()) as u32 != session.collector_pid
        && own_pid() != session.adopted_pid
}

pub fn session_text() -> Option<&'static str> {
    static TEXT: OnceLock<Option<String>> = OnceLock::new();
    let find = || os::variable(SESSION_VARIABLE).or_else(standalone::start_collector);
    TEXT.get_or_init(|| String::from_utf8((!attach::is_this_thread()).then(find)??.to_vec()).ok()).as_deref()
}

/// Runs once, as the library is loaded.
pub fn start() {
    let Some(session) = session() else { return };
    stderr::remember();
    STARTED_BY_COLLECTOR.store(Pid::as_raw(getppid()) as u32 == session.collector_pid, Relaxed);
    watch_forks();
    segment();
}

/// Begins a recording in a process that is running. Gives its memory, for wavetap to open.
pub fn attach(
    text: &CStr,
) -> std::result::Result<(&'static Session<'static>, &'static Control, OwnedFd), Outcome> {
    if is_connected() && check_collector() {
        return Err(Outcome::AlreadyRecorded);
    }
    let parse = |text: &CString| Session::parse(text.to_str().ok()?).map(|session| session.for_attaching());
    let session = ATTACHED.choose(text.into(), parse).ok_or(Outcome::BadSession)?;
    watch_forks();
    let latest = LATEST_ATTACH.load(Relaxed);
    let (file, Segment { header, .. }) = map_segment(segment_at(latest)).map_err(|_| Outcome::NoMemory)?;
    PAUSED.store(session.starts_paused, Relaxed);
    STARTED_BY_COLLECTOR.store(false, Relaxed);
    sampling::detach();
    describe_process(session, header);
    let state = std::ptr::from_ref(header) as usize | ((latest >> ADDRESS_BITS) + 1) << ADDRESS_BITS;
    LATEST_HEADER.store(std::ptr::from_ref(header).cast_mut(), Relaxed);
    LATEST_ATTACH.store(state, Relaxed);
    STATE.0.store(state, SeqCst);
    Ok((session, &header.control, file))
}

/// Gives the memory back. Empty pages take its place, since a thread may be in the middle of a record.
pub fn detach() {
    let _ = STATE.0.fetch_update(SeqCst, SeqCst, |state| (state != UNCONNECTED).then_some(OFF));
    LATEST_HEADER.store(null_mut(), Relaxed);
    if let Some(segment) = segment_at(LATEST_ATTACH.load(Relaxed)) {
        let (base, flags) =
            (std::ptr::from_ref(segment.header), MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE);
        // SAFETY: the range is ours and stays mapped, and zeroes are valid in it.
        unsafe {
            let _ = rustix::mm::mmap_anonymous(base as _, SEGMENT_BYTES.load(Relaxed), READ_WRITE, flags);
            // Under `mlockall` they would all be resident.
            let _ = rustix::mm::munlock(base as _, SEGMENT_BYTES.load(Relaxed));
            for advice in [Advice::LinuxNoHugepage, Advice::LinuxDontNeed] {
                let _ = rustix::mm::madvise(base as _, SEGMENT_BYTES.load(Relaxed), advice);
            }
        }
    }
}

fn watch_forks() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);

    extern "C" fn forget_parent() {
        let _errno = KeepErrno::new();
        STATE.0.store(UNCONNECTED, Relaxed);
        STARTED_BY_COLLECTOR.store(false, Relaxed);
        if is_attached() {
            attach::forget_in_child();
        } else if sampling::is_on() {
            CONNECTED_EARLY.store(segment().is_some(), Relaxed);
            sampling::resume_in_child();
        }
    }

    if IS_WATCHING.swap(true, Relaxed) {
        return;
    }
    // SAFETY: the page holds only `STATE`, for which zero is a valid value. The handler, which also serves
    // kernels without this advice, takes no lock and allocates nothing.
    unsafe {
        let _ = rustix::mm::madvise((&raw const STATE).cast_mut().cast(), 4096, Advice::LinuxWipeOnFork);
        libc::pthread_atfork(None, None, Some(forget_parent));
    }
}

/// Differs from an earlier reading after a fork, and once recording has ended.
#[inline(always)]
pub fn state() -> usize {
    STATE.0.load(Relaxed)
}

/// The segment of this very process, without connecting. A `vfork` child, which shares our memory, has none.
pub fn own_segment() -> Option<Segment<'static>> {
    segment_at(STATE.0.load(Acquire)).filter(|segment| segment.header.own_pid.load(Relaxed) == own_pid())
}

pub fn is_connected() -> bool {
    state() > OFF && is_wanted()
}

/// This process's header or, in a child that has not connected, its parent's.
pub fn nearest_header() -> Option<&'static Header> {
    // SAFETY: null, or the header of a segment that is never unmapped.
    unsafe { LATEST_HEADER.load(Relaxed).as_ref() }
}

/// The segment, connecting first if need be; `None` when nothing is being recorded.
pub fn segment() -> Option<Segment<'static>> {
    if state() == UNCONNECTED && STATE.0.compare_exchange(UNCONNECTED, CONNECTING, Acquire, Relaxed).is_ok() {
        let _errno = KeepErrno::new();
        STATE.0.store(session().filter(|session| !session.is_attached()).map_or(OFF, connect), Release);
    }
    for _ in 0..2 * WAIT_LIMIT.as_millis() {
        if state() != CONNECTING {
            break;
        }
        nap(Duration::from_millis(1));
    }
    let state = STATE.0.load(Acquire);
    let segment = segment_at(state)?;
    if segment.header.closed.load(Relaxed) != 0 {
        let _ = STATE.0.compare_exchange(state, OFF, Relaxed, Relaxed);
        return None;
    }
    Some(segment)
}

pub fn nap(time: Duration) {
    let _ = rustix::thread::nanosleep(&time.try_into().unwrap_or_default());
}

/// Stops recording, and says so once, if the collector has died.
pub fn check_collector() -> bool {
    if is_attached() {
        return attach::hears_collector();
    }
    let refused =
        session().is_some_and(|session| dial(session).is_err_and(|error| error == Errno::CONNREFUSED));
    if refused && STATE.0.swap(OFF, Relaxed) > OFF {
        let message = b"wavetap: the collector died; the program runs on unprofiled. \
            `wavetap analyze` opens what was recorded until then.\n";
        say(message);
    }
    !refused
}

/// Whether the collector started this process and is no longer its parent.
pub fn orphaned() -> bool {
    STARTED_BY_COLLECTOR.load(Relaxed)
        && session().is_some_and(|session| Pid::as_raw(getppid()) as u32 != session.collector_pid)
}

fn segment_at(state: usize) -> Option<Segment<'static>> {
    let address = state & ((1 << ADDRESS_BITS) - 1);
    // SAFETY: such a state has the address of a mapping of this size, which is never unmapped.
    (state > OFF).then(|| unsafe { Segment::from_raw(address as *const u8, SEGMENT_BYTES.load(Relaxed)) })
}

/// Gives the new state. It waits for no answer: the memory lives on in the socket until it is received.
fn connect(session: &Session) -> usize {
    let connected = dial(session).and_then(|socket| {
        let memory = map_segment(None);
        if let Ok((_, segment)) = &memory {
            describe_process(session, segment.header);
            write_identity(session, segment.header);
        }
        // Without memory the greeting still goes, so that the report can name this process.
        greet(&socket, memory.as_ref().ok().map(|(file, _)| file))?;
        Ok(memory.ok().map(|(_, segment)| std::ptr::from_ref(segment.header)))
    });
    match connected {
        Ok(Some(header)) => {
            LATEST_HEADER.store(header.cast_mut(), Relaxed);
            header as usize
        }
        Ok(None) => OFF,
        Err(_) => {
            if let Some(parent) = nearest_header() {
                parent.unreachable_children.fetch_add(1, Relaxed);
            }
            OFF
        }
    }
}

/// With `old`, in that one's place and of its size.
fn map_segment(old: Option<Segment>) -> Result<(OwnedFd, Segment<'static>)> {
    // Growing a file past this limit would end the program with SIGXFSZ.
    let limit = getrlimit(Resource::Fsize).current.map_or(usize::MAX, |limit| limit as usize);
    // The addresses stay taken after a detach.
    let share =
        getrlimit(Resource::As).current.filter(|_| is_attached()).map_or(usize::MAX, |all| all as usize / 16);
    let most = limit.min(share.max(Segment::MIN_BYTES.next_multiple_of(CHUNK_BYTES)));
    let (place, bytes, flags) = match old {
        Some(old) => (std::ptr::from_ref(old.header) as _, SEGMENT_BYTES.load(Relaxed), MapFlags::FIXED),
        None => (null_mut(), Segment::MAX_BYTES.min(most / CHUNK_BYTES * CHUNK_BYTES), MapFlags::empty()),
    };
    if !(Segment::MIN_BYTES..=limit).contains(&bytes) {
        return Err(Errno::FBIG);
    }
    let file = rustix::fs::memfd_create(MEMORY_NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::ftruncate(&file, bytes as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    // SAFETY: a mapping of a file whose size is sealed, in a fresh place or one of ours. It is never unmapped.
    let segment = unsafe {
        let base = rustix::mm::mmap(place, bytes, READ_WRITE, MapFlags::SHARED | flags, &file, 0)?;
        let _ = rustix::mm::madvise(base, bytes, Advice::LinuxDontDump);
        Segment::from_raw(base.cast(), bytes)
    };
    SEGMENT_BYTES.store(bytes, Relaxed);
    Ok((file, segment))
}

/// False once this process has learnt that the recording is over.
pub fn is_wanted() -> bool {
    let state = STATE.0.load(Acquire);
    state != OFF && segment_at(state).is_none_or(|segment| segment.header.closed.load(Relaxed) == 0)
}
