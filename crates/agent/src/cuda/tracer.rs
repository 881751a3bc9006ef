//! Subscribes to CUPTI and switches tracing on and off.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_void};
use std::fs;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;

use wavetap_wire::attach::THREAD_NAME;
use wavetap_wire::record::Notice;
use wavetap_wire::{Kinds, Session};

use super::calls::{self, CallTable};
use super::inside_layouts::{CONTEXT_DESTROYED, MODULE_PROFILED, MODULE_UNLOADED};
use super::layouts::{self, ResourceData, StateData, UnifiedMemoryConfig, domain, kind, unified};
use super::library::{self, Cupti};
use super::switches::{self, Closing};
use super::{buffers, code_files, flusher, graphs, handover, measuring, modules};
use crate::flusher::{CUDA, is_near_window};
use crate::kept::Kept;
use crate::notice::tell;
use crate::os::{KeepErrno, as_function, c_bytes};
use crate::thread::{self, Holder};
use crate::{attach, link};

const HARMLESS_CALL: &CStr = c"cuCtxGetCurrent";

/// In place of a callback id: the next call of the program's is to finalise CUPTI, or one is doing so.
const ANY_CALL: u32 = u32::MAX;
const FINALIZING: u32 = u32::MAX - 1;
/// How long a detach waits for such a call, in milliseconds.
const IDLE_LIMIT: u32 = 1000;
/// How long no graph may run before a hand-over. The thread that launches them may be the one that waits for it.
const QUIET_TIME: Duration = Duration::from_millis(100);
/// CUDA 12.6. Before it, starting CUPTI again after finalising it crashed programs with graphs.
const SAFE_TO_FINALIZE: u32 = 24;

pub struct Tracer {
    pub cupti: Cupti,
    calls: Kept<Kinds, CallTable>,
    subscriber: AtomicUsize,
    is_subscribed: AtomicBool,
    /// We are the last client that CUPTI had, and it has not been finalised since.
    is_ours: AtomicBool,
    /// We unsubscribed during a call, and CUPTI has not been finalised since. See [`switches`].
    was_left_in_call: AtomicBool,
    /// Found at the start, since the thread that later waits for us may hold the loader's lock.
    harmless_call: Option<unsafe extern "C" fn(*mut usize) -> u32>,
    paging_configured: AtomicBool,
    tracing: AtomicBool,
    /// The callback id of the driver call that is to finalise CUPTI, or zero.
    finalize_in: AtomicU32,
}

static TRACER: OnceLock<Tracer> = OnceLock::new();

pub fn get() -> Option<&'static Tracer> {
    TRACER.get()
}

/// `chosen` is the one copy of CUPTI to try. On failure, gives a sentence with the cause and the remedy.
pub fn start(session: &'static Session<'static>, chosen: Option<PathBuf>) -> Result<(), String> {
    if handover::program_uses_cupti() {
        handover::announce();
        return Ok(());
    }
    let earlier_threads = session.is_attached().then(threads);
    let tracer = match get() {
        Some(tracer) if tracer.is_subscribed.load(Relaxed) => tracer,
        known => {
            switches::start_afresh();
            let (cupti, subscriber) = match known {
                Some(tracer) => subscribe([tracer.cupti].into_iter(), None)?,
                None => subscribe(library::candidates(chosen.clone()), chosen)?,
            };
            let tracer = TRACER.get_or_init(|| Tracer::new(cupti));
            tracer.subscriber.store(subscriber, Relaxed);
            tracer.is_subscribed.store(true, Relaxed);
            tracer
        }
    };
    tracer.calls.choose(session.kinds, |kinds| Some(CallTable::new(&tracer.cupti, *kinds)));
    tracer.prepare(session).map_err(|error| {
        tracer.unsubscribe();
        format!("GPU work was not recorded: {} gave {error}.", tracer.cupti.path())
    })?;
    tracer.set_tracing(is_near_window(session));
    // CUPTI cannot be asked whether another profiler has left it running, but only a fresh one starts threads.
    if !tracer.is_ours.swap(true, Relaxed)
        && earlier_threads.is_some_and(|earlier| !has_started_thread(&earlier))
    {
        graphs::assume_stale();
    }
    if tracer.was_left_in_call.load(Relaxed) {
        let remedy = if graphs::may_be_stale() { "Restart the program" } else { "Attach again" };
        let text = format!(
            "GPU work may be missing or tied to the wrong launches, since an earlier attach ended during a CUDA \
             call. {remedy} to mend that."
        );
        tell(Notice::GpuWarning, &text);
    }
    flusher::start(tracer, session)?;
    tell(Notice::GpuTracing, &format!("CUPTI API {} ({})", tracer.cupti.api_version(), tracer.cupti.path()));
    Ok(())
}

fn threads() -> BTreeSet<PathBuf> {
    fs::read_dir("/proc/self/task")
        .into_iter()
        .flatten()
        .map_while(Result::ok)
        .map(|task| task.path())
        .collect()
}

/// A new thread has its creator's name, and none of the program's has ours.
fn has_started_thread(earlier: &BTreeSet<PathBuf>) -> bool {
    let has_our_name = |name: Vec<u8>| name.trim_ascii_end() == THREAD_NAME.to_bytes();
    threads().difference(earlier).any(|task| fs::read(task.join("comm")).is_ok_and(has_our_name))
}

fn subscribe(
    candidates: impl Iterator<Item = Cupti>,
    chosen: Option<PathBuf>,
) -> Result<(Cupti, usize), String> {
    let mut failure = match chosen {
        Some(path) => {
            format!("WAVETAP_CUPTI names {}, which is not CUPTI 12 or 13", path.display())
        }
        None => library::NOT_FOUND.into(),
    };
    for cupti in candidates {
        let mut subscriber = 0;
        // SAFETY: the callback has CUPTI's signature, and stays loaded.
        let status = unsafe { (cupti.subscribe)(&mut subscriber, on_callback, null_mut()) };
        let Err(error) = cupti.check(status) else { return Ok((cupti, subscriber)) };
        let remedy = match status {
            layouts::MULTIPLE_SUBSCRIBERS => {
                "Another profiler holds CUPTI and gets the GPU data; run without it"
            }
            _ => "Set WAVETAP_CUPTI to a libcupti no newer than the driver's CUDA version",
        };
        failure = format!("{} gave {error}. {remedy}", cupti.path());
        if status != layouts::NOT_INITIALIZED {
            break;
        }
    }
    Err(format!("GPU work was not recorded: {failure}."))
}

impl Tracer {
    fn new(cupti: Cupti) -> Tracer {
        // SAFETY: the field has the function's type in `cuda.h`.
        let harmless_call =
            unsafe { library::driver().and_then(|driver| as_function(driver.symbol(HARMLESS_CALL))) };
        let (subscriber, is_subscribed, paging_configured, tracing, finalize_in) = Default::default();
        Tracer {
            cupti,
            calls: Kept::new(),
            subscriber,
            is_subscribed,
            is_ours: AtomicBool::new(false),
            was_left_in_call: AtomicBool::new(false),
            harmless_call,
            paging_configured,
            tracing,
            finalize_in,
        }
    }

    fn prepare(&self, session: &Session) -> Result<(), String> {
        buffers::forget_lent();
        calls::forget_captures();
        calls::set_storing(self.tracing.load(Relaxed));
        // The devices of a program that is running have been announced already.
        let enable = if session.is_attached() { self.cupti.enable_and_dump } else { self.cupti.enable };
        self.promise_zeroed_buffers(true);
        // SAFETY: the callbacks have CUPTI's signatures, and stay loaded.
        unsafe {
            self.cupti.check((self.cupti.register_buffers)(buffers::on_requested, buffers::on_completed))?;
            self.cupti.check(enable(kind::DEVICE))?;
        }
        // Each thread fills buffers of its own, so work could otherwise arrive before its device.
        session.is_attached().then(|| buffers::flush(self));
        self.set_callback(domain::RESOURCE, layouts::INIT_FINISHED, true);
        self.set_callback(domain::RESOURCE, layouts::MODULE_LOADED, session.kinds.has(Kinds::KERNELS));
        self.set_callback(domain::RESOURCE, CONTEXT_DESTROYED, session.inside.is_some());
        self.set_callback(domain::RESOURCE, MODULE_UNLOADED, measuring::wants_cubins());
        self.set_callback(domain::RESOURCE, MODULE_PROFILED, measuring::wants_cubins());
        self.set_callback(domain::STATE, layouts::FATAL_ERROR, true);
        self.set_callback(domain::STATE, layouts::ERROR, true);
        if let Some(table) = self.calls.current() {
            table.watched_calls().for_each(|(domain, id)| self.set_callback(domain, id, true));
        }
        Ok(())
    }

    fn promise_zeroed_buffers(&self, zeroed: bool) {
        let (mut value, mut size) = (u8::from(zeroed), 1);
        // SAFETY: this attribute is one byte.
        unsafe { (self.cupti.set_attribute)(layouts::ZEROED_BUFFERS, &mut size, (&raw mut value).cast()) };
    }

    fn set_callback(&self, domain: u32, id: u32, on: bool) {
        // SAFETY: the subscriber is ours. An id that this CUPTI lacks gives an error and nothing else.
        unsafe { (self.cupti.enable_callback)(on.into(), self.subscriber.load(Relaxed), domain, id) };
    }

    fn set_activity(&self, kind: u32, what: &str, on: bool) {
        // SAFETY: these take a plain number.
        let status = unsafe { if on { (self.cupti.enable)(kind) } else { (self.cupti.disable)(kind) } };
        if let (true, Err(error)) = (on, self.cupti.check(status)) {
            tell(Notice::GpuWarning, &format!("{what} were not recorded: CUPTI gave {error}."));
        }
    }

    fn set_traced_calls(&self, on: bool) {
        if on {
            let calls = self.calls.current().into_iter().flat_map(CallTable::traced_calls);
            switches::open(|| calls.for_each(|(domain, id)| self.set_callback(domain, id, true)));
        } else {
            switches::close(Closing::Unwatched);
        }
    }

    /// Calls are traced only while their work is, so that a launch with no record is a true loss.
    pub fn set_tracing(&self, on: bool) {
        if self.tracing.swap(on, Relaxed) == on {
            return;
        }
        if !on {
            measuring::switch(false);
            graphs::note_switch_off();
        }
        let set_calls = || {
            calls::set_storing(on);
            self.set_traced_calls(on);
        };
        // A detach needs one more call, to finalise in.
        if !on && (!link::is_attached() || link::is_periodic()) {
            set_calls();
        }
        let activities = [
            (Kinds::KERNELS, measuring::kernel_activity(), "Kernels"),
            (Kinds::COPIES, kind::MEMCPY, "Copies"),
            (Kinds::COPIES, kind::PEER_MEMCPY, "Copies between GPUs"),
            (Kinds::COPIES, kind::MEMSET, "Memsets"),
            (Kinds::ALLOCATIONS, kind::MEMORY, "Allocations"),
        ];
        for (_, kind, what) in activities.into_iter().filter(|(wanted, ..)| link::kinds().has(*wanted)) {
            self.set_activity(kind, what, on);
        }
        if on {
            set_calls();
            measuring::switch(true);
        } else if super::activity::HAS_DEVICES.load(Relaxed) {
            // So that CUPTI rests with nothing at all enabled.
            self.set_activity(kind::DEVICE, "Devices", false);
        }
    }

    /// CUPTI only accepts this between `cuInit` and the first context, so it ignores the window.
    fn start_paging(&self) {
        let migrations = [unified::TO_DEVICE, unified::TO_HOST, unified::TO_PEER]
            .map(|kind| (Kinds::PAGE_MIGRATIONS, kind));
        let faults = [unified::CPU_FAULT, unified::GPU_FAULT].map(|kind| (Kinds::PAGE_FAULTS, kind));
        let config: Vec<_> = (migrations.into_iter().chain(faults))
            .filter(|(wanted, _)| link::kinds().has(*wanted))
            .map(|(_, kind)| UnifiedMemoryConfig { scope: unified::ALL_DEVICES, kind, device: 0, enable: 1 })
            .collect();
        if config.is_empty() {
            return;
        }
        // SAFETY: the count is the array's.
        let configured = unsafe {
            self.cupti
                .check((self.cupti.configure_unified_memory)(config.as_ptr(), config.len() as u32))
                .and_then(|()| self.cupti.check((self.cupti.enable)(kind::UNIFIED_MEMORY)))
        };
        self.paging_configured.store(configured.is_ok(), Relaxed);
        if let Err(error) = configured {
            super::activity::explain_missing_paging(error);
        }
    }

    pub fn disable(&self) {
        self.set_tracing(false);
        self.set_activity(kind::DEVICE, "Devices", false);
        if self.paging_configured.swap(false, Relaxed) {
            self.set_activity(kind::UNIFIED_MEMORY, "Page faults", false);
        }
    }

    /// Whether a detach is to switch tracing off only in the call that finalises. See [`graphs`].
    pub fn traces_until_finalized(&self) -> bool {
        link::is_attached()
            && !handover::program_uses_cupti()
            && graphs::are_used()
            && graphs::hazard().is_none()
            && self.cupti.api_version() >= SAFE_TO_FINALIZE
    }

    /// Gives CUPTI up, finalised if that is safe. Otherwise it slows the program, and its next client may get
    /// no records.
    pub fn reset(&self) {
        self.promise_zeroed_buffers(false);
        if handover::program_uses_cupti() {
            self.hand_over();
        } else if self.cupti.api_version() >= SAFE_TO_FINALIZE
            && let Err(cause) = self.leave_in_program()
        {
            let cost = "The program may stay a few percent slower.";
            tell(Notice::Remark, &format!("CUPTI was switched off and not finalised, since {cause}. {cost}"));
        }
        if self.is_subscribed.load(Relaxed) {
            self.wind_up();
            self.unsubscribe();
        }
    }

    /// Ends the tracing that was kept on for graphs.
    fn wind_up(&self) {
        if self.tracing.load(Relaxed) {
            self.disable();
            buffers::flush_forced(self);
        }
    }

    fn unsubscribe(&self) {
        self.is_subscribed.store(false, Relaxed);
        let table = self.calls.current().into_iter();
        let functions = table.flat_map(|table| table.watched_calls().chain(table.traced_calls()));
        let set = |domain, id, on| self.set_callback(domain, id, on);
        let is_clean = switches::leave(functions, set, || {
            // SAFETY: the subscriber is ours, and is not used again.
            unsafe { (self.cupti.unsubscribe)(self.subscriber.load(Relaxed)) };
        });
        self.was_left_in_call.fetch_or(!is_clean, Relaxed);
        if graphs::are_used() {
            graphs::assume_stale();
        }
        graphs::start_afresh();
    }

    fn hand_over(&self) {
        self.is_ours.store(false, Relaxed);
        self.wind_up();
        if graphs::are_used() {
            link::nap(QUIET_TIME);
        }
        if graphs::may_be_stale() {
            tell(
                Notice::GpuWarning,
                "The program's own profiler may get no GPU records: resetting CUPTI for it could have broken \
                 CUDA graphs that ran after tracing ended.",
            );
        } else if !calls::is_capturing() {
            // Finalising synchronises every context, which would spoil a capture.
            self.finalize_in_own_call();
        }
    }

    /// At a detach the program is running, so it is safest for one of its own threads to do it, between two calls.
    fn leave_in_program(&self) -> Result<(), &'static str> {
        link::is_periodic().then(|| self.set_traced_calls(true));
        self.finalize_in.store(ANY_CALL, SeqCst);
        for waited in 0.. {
            if waited >= IDLE_LIMIT || attach::is_exiting() || graphs::hazard().is_some() {
                let _ = self.finalize_in.compare_exchange(ANY_CALL, 0, SeqCst, SeqCst);
            }
            if self.finalize_in.load(SeqCst) == 0 {
                break;
            }
            link::nap(Duration::from_millis(1));
        }
        match graphs::hazard() {
            _ if !self.is_subscribed.load(Relaxed) => Ok(()),
            Some(hazard) => Err(hazard),
            None if graphs::are_used() => Err("no launch of a CUDA graph came in time"),
            None => Err("no CUDA call came in time"),
        }
    }

    fn finalize_in_own_call(&self) -> Option<()> {
        let (id, harmless_call) =
            (self.calls.current()?.driver_id(HARMLESS_CALL.to_bytes())?, self.harmless_call?);
        self.finalize_in.store(id, Relaxed);
        switches::hold();
        self.set_callback(domain::DRIVER, id, true);
        // SAFETY: it only stores a handle.
        unsafe { harmless_call(&mut 0) };
        self.finalize_in.store(0, Relaxed);
        Some(())
    }

    /// # Safety
    /// Only in the exit callback of a CUDA call, after `wind_up`.
    unsafe fn finalize(&self) {
        switches::hold();
        // SAFETY: the caller's promise.
        unsafe { (self.cupti.finalize)() };
        self.was_left_in_call.store(false, Relaxed);
        self.is_ours.store(false, Relaxed);
        self.is_subscribed.store(false, Relaxed);
        graphs::start_afresh();
    }

    fn on_call(&self, domain: u32, id: u32, call: &layouts::CallData) {
        let is_watched = self.calls.current().is_some_and(|table| table.is_watched(domain, id));
        switches::follow(domain, id, call.site, is_watched, |on| {
            let _errno = KeepErrno::new();
            self.set_callback(domain, id, on);
        });
        let finalize_in = self.finalize_in.load(Relaxed);
        if domain != domain::DRIVER || finalize_in != id {
            let is_programs = !matches!(thread::holder(), Holder::Muted);
            let Some(table) = self.calls.current().filter(|_| is_programs) else { return };
            measuring::after_launch(&self.cupti, call);
            let has_ended = calls::on_call(table, domain, id, call);
            if measuring::is_on()
                && domain == domain::DRIVER
                && call.site == layouts::CALL_ENTER
                && table.runs_kernels(domain, id)
            {
                measuring::before_launch(&self.cupti, call, table.uses_graph(domain, id));
            }
            // Inside a graph's launch, this thread still holds whatever keeps others from launching it.
            if has_ended
                && finalize_in == ANY_CALL
                && !calls::is_capturing()
                && (table.uses_graph(domain, id) || !graphs::are_used())
                && graphs::hazard().is_none()
                && self.finalize_in.compare_exchange(ANY_CALL, FINALIZING, SeqCst, SeqCst).is_ok()
            {
                let _errno = KeepErrno::new();
                self.wind_up();
                // Another thread may have launched a graph meanwhile.
                if graphs::hazard().is_none() {
                    // SAFETY: `calls::on_call` is only true at an exit.
                    unsafe { self.finalize() };
                }
                self.finalize_in.store(0, SeqCst);
            }
        } else if call.site != layouts::CALL_ENTER && CUDA.is_this_thread() {
            self.finalize_in.store(0, Relaxed);
            // SAFETY: this is an exit callback, and `hand_over` has wound up.
            unsafe { self.finalize() };
        }
    }
}

unsafe extern "C" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(tracer) = get() else { return };
    match domain {
        domain::DRIVER | domain::RUNTIME => {
            // SAFETY: CUPTI passes a `CUpti_CallbackData` in these domains.
            if let Some(call) = unsafe { data.cast::<layouts::CallData>().as_ref() } {
                tracer.on_call(domain, id, call);
            }
        }
        domain::RESOURCE if id == layouts::INIT_FINISHED => {
            let _errno = KeepErrno::new();
            tracer.start_paging();
        }
        domain::RESOURCE if id == CONTEXT_DESTROYED => {
            let _errno = KeepErrno::new();
            // SAFETY: CUPTI passes this struct in this domain.
            if let Some(resource) = unsafe { data.cast::<ResourceData>().as_ref() } {
                measuring::forget_context(&tracer.cupti, resource.context);
            }
        }
        domain::RESOURCE if id == MODULE_UNLOADED => {
            // Another module may come to have its addresses.
            let _errno = KeepErrno::new();
            measuring::drain(&tracer.cupti, false);
        }
        domain::RESOURCE if id == layouts::MODULE_LOADED || id == MODULE_PROFILED => {
            let _errno = KeepErrno::new();
            // SAFETY: CUPTI passes these two structs for this id, and the cubin lasts through the callback.
            unsafe {
                let module =
                    data.cast::<ResourceData>().as_ref().and_then(|resource| resource.module.as_ref());
                if let Some(module) = module.filter(|module| !module.cubin.is_null()) {
                    let cubin = std::slice::from_raw_parts(module.cubin, module.cubin_bytes);
                    modules::note_module(cubin);
                    measuring::wants_cubins().then(|| code_files::keep(&tracer.cupti, cubin));
                }
            }
        }
        domain::STATE => {
            let _errno = KeepErrno::new();
            // SAFETY: CUPTI passes a `CUpti_StateData` in this domain, whose message is null or a C string.
            let message = unsafe { data.cast::<StateData>().as_ref().map(|state| c_bytes(state.message)) };
            let message = String::from_utf8_lossy(message.unwrap_or_default());
            tell(
                Notice::GpuWarning,
                &format!("CUPTI reported an error, so GPU records may be missing: {message}"),
            );
        }
        _ => {}
    }
}
