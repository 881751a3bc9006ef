//! Turns one process's records, taken in order of time, into events.

use foldhash::HashMap;
use wavetap_model::*;
use wavetap_wire::Kinds;
use wavetap_wire::probes::SPARE_LANE;
use wavetap_wire::record::{AMD, EXPECTS_WORK, Head, INSTANT, Kind, MAY_GIVE_WORK, Notice, payload_of};

use super::cpu::Code;
use super::gpu::Gpu;
use super::launches::Launch;
use super::merge::{Record, Records};
use super::names::InUse;
use super::selection::Selection;
use super::sink::Sink;
use super::threads::{OpenCall, OpenRange, ThreadState};
use super::vocabulary;

/// Ranges that were started and not stopped, in one process.
const MAX_STARTED: usize = 100_000;
/// On one thread. Recursive OpenMP tasks nest deeply.
const MAX_OPEN_CALLS: usize = 4096;
const MAIN: usize = 0;

pub struct Decoder {
    pub process: ProcessId,
    pub code: Code,
    pid: u32,
    pub main_thread: ThreadId,
    /// The main thread comes first. Places are used again once a thread has ended.
    threads: Vec<ThreadState>,
    /// By the thread id that the process itself sees.
    places: HashMap<u32, usize>,
    free_places: Vec<usize>,
    /// The place of the thread that started each open range.
    starters: HashMap<u64, usize>,
    pub paused: bool,
    selection: Selection,
    /// NVIDIA's and AMD's.
    gpus: [Gpu; 2],
    lost_ranges: u64,
    malformed: u64,
}

impl Decoder {
    /// `main_thread` is given when the process has run another program before.
    pub fn new(
        id: ProcessId,
        process: &Process,
        own_pid: u32,
        main_thread: Option<ThreadId>,
        sink: &mut Sink,
    ) -> Decoder {
        let main_thread = main_thread.unwrap_or_else(|| sink.next_thread());
        let name =
            process.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default().into();
        sink.journal.define(&Definition::Thread(main_thread, Thread { process: id, tid: process.pid, name }));
        Decoder {
            process: id,
            code: Code::default(),
            pid: process.pid,
            main_thread,
            threads: vec![ThreadState::new(main_thread)],
            places: HashMap::from_iter([(own_pid, MAIN)]),
            free_places: Vec::new(),
            starters: HashMap::default(),
            paused: false,
            selection: Selection::default(),
            gpus: [false, true].map(|is_amd| Gpu::new(id, main_thread, is_amd)),
            lost_ranges: 0,
            malformed: 0,
        }
    }

    pub fn awaits_gpu_work(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.launches.awaits_work())
    }

    pub fn decode(&mut self, tid: u32, records: &mut Records, sink: &mut Sink) {
        let tid = tid & !SPARE_LANE;
        let (place, markers_wanted) = (self.place_of(tid, sink), sink.kinds.has(Kinds::MARKERS));
        let selects = !sink.selected_ranges.is_empty();
        loop {
            if records.starts_with_probe() {
                self.malformed += self.threads[place].follow_probes(records, self.paused, sink);
            }
            let Some(record) = records.next() else { return };
            let (Head { kind, tag, name, small }, thread) = (record.head, &mut self.threads[place]);
            let time = thread.advance(sink.clock.convert(record.stamp.0));
            if selects && let Some(is_inside) = self.selection.follow(place, &record, thread.name(name), sink)
            {
                self.paused = !is_inside;
            }
            let wanted = markers_wanted && !self.paused && !thread.paused;
            // The two commonest records are handled here, where they stay free of calls.
            match (kind, thread.name(name)) {
                (Kind::Push, Some(name)) => {
                    thread.push(OpenRange { start: time, name, lane: tag, depth: small, wanted, id: 0 })
                }
                (Kind::Pop, _) => thread.pop(tag, small, time, sink),
                (Kind::ThreadEnd, _) => return self.end_thread(tid, place, time, sink),
                _ => {
                    self.malformed +=
                        u64::from(self.decode_other(place, &record, time, wanted, sink).is_none())
                }
            }
        }
    }

    /// So that a call that outlasts its window does not count the time between windows.
    pub fn end_cuda_calls(&mut self, end: Timestamp, sink: &mut Sink) {
        let is_cuda = |open: &OpenCall| matches!(open.call.api, Api::CudaRuntime | Api::CudaDriver);
        for thread in &mut self.threads {
            while let Some(place) = thread.calls.iter().rposition(is_cuda) {
                thread.end_call(place, end, sink);
            }
        }
    }

    /// `dropped_kernels` were counted as lost by the agent already.
    pub fn finish(&mut self, end: Timestamp, dropped_kernels: u64, sink: &mut Sink) {
        let mut started: Vec<_> = self.starters.drain().collect();
        started.sort_unstable();
        started.into_iter().for_each(|(id, place)| self.threads[place].stop(id, end, true, sink));
        self.threads.iter_mut().for_each(|thread| thread.end(end, sink));
        self.gpus.iter_mut().for_each(|gpu| gpu.finish(dropped_kernels, sink));
        self.tell_losses(sink);
    }

    /// Those since the last call.
    pub fn tell_losses(&mut self, sink: &mut Sink) {
        let counts =
            self.threads.iter_mut().map(|thread| &mut thread.lost_ranges).chain([&mut self.lost_ranges]);
        sink.loss(self.process, LossCause::TooManyOpenRanges, counts.map(std::mem::take).sum(), None);
        sink.loss(self.process, LossCause::DamagedMemory, std::mem::take(&mut self.malformed), None);
        self.gpus.iter_mut().for_each(|gpu| gpu.tell_losses(None, sink));
    }

    /// The ranges and calls as they would be if the recording ended `now`.
    pub fn open_events(&self, now: Timestamp, sink: &Sink) -> impl Iterator<Item = Event> {
        self.threads.iter().flat_map(move |thread| thread.open_events(now, sink))
    }

    pub fn list_names(&self, in_use: &mut InUse) {
        self.threads.iter().for_each(|thread| thread.list_names(in_use));
        in_use.scopes.extend(self.gpus.iter().flat_map(|gpu| gpu.launches.scopes()));
    }

    /// `None` for a record that the agent cannot have written.
    #[inline(never)]
    fn decode_other(
        &mut self,
        place: usize,
        record: &Record,
        time: Timestamp,
        wanted: bool,
        sink: &mut Sink,
    ) -> Option<()> {
        let (Head { kind, tag, name, .. }, thread) = (record.head, &mut self.threads[place]);
        let (name, number) = (thread.name(name), || payload_of::<u64>(record.payload));
        let range = |name| OpenRange { start: time, name, lane: tag, depth: 0, wanted, id: 0 };
        match kind {
            Kind::Name => thread.take_name_part(record, sink)?,
            Kind::Domain => thread.set_domain(tag, name?),
            Kind::Mark => thread.emit(range(name?), MarkerKind::Instant, time, false, sink),
            Kind::Start if self.starters.len() >= MAX_STARTED => self.lost_ranges += u64::from(wanted),
            Kind::Start => {
                thread.start(number()?, range(name?));
                self.starters.insert(number()?, place);
            }
            Kind::Stop => {
                if let Some(starter) = self.starters.remove(&number()?) {
                    self.threads[starter].stop(number()?, time, false, sink);
                }
            }
            Kind::ThreadName => {
                let name = sink.text(name?).to_owned();
                self.name_thread(number()? as u32, name, tag == 1, sink);
            }
            Kind::Pause => self.set_paused(number()? as u32, tag == 1, sink),
            Kind::CallEnter => self.enter_call(place, record.head, name?, number()?, time, sink)?,
            Kind::CallExit => self.exit_call(place, record.head, number()?, time, sink),
            Kind::Library => thread.library = Some(name?),
            Kind::Enqueue => self.enqueue(place, record.head, number()?, time, sink),
            Kind::Bytes | Kind::Module | Kind::Code | Kind::Sample | Kind::CallStack => {
                let wanted_of = (!self.paused && !thread.paused).then_some(thread.id);
                thread.stack.decode(record, time, wanted_of, &mut self.code, sink)?
            }
            Kind::Notice => self.notice(Notice::from_byte(tag)?, name?, time, sink),
            _ => {
                let paused = self.paused;
                self.gpu(record.head).decode(record, name, paused, sink)?
            }
        }
        Some(())
    }

    fn place_of(&mut self, tid: u32, sink: &mut Sink) -> usize {
        *self.places.entry(tid).or_insert_with(|| {
            let state = ThreadState::new(sink.next_thread());
            sink.journal.define(&Definition::Thread(
                state.id,
                Thread { process: self.process, tid, name: String::new() },
            ));
            match self.free_places.pop() {
                Some(place) => {
                    self.lost_ranges += std::mem::replace(&mut self.threads[place], state).lost_ranges;
                    place
                }
                None => {
                    self.threads.push(state);
                    self.threads.len() - 1
                }
            }
        })
    }

    fn end_thread(&mut self, tid: u32, place: usize, time: Timestamp, sink: &mut Sink) {
        self.threads[place].end(time, sink);
        if place != MAIN {
            self.places.remove(&tid);
            // Another thread may yet stop what this one started.
            self.free_places.extend((!self.threads[place].has_started_ranges()).then_some(place));
        }
    }

    fn name_thread(&mut self, tid: u32, name: String, by_program: bool, sink: &mut Sink) -> ThreadId {
        let place = self.place_of(tid, sink);
        let thread = &mut self.threads[place];
        thread.runs_backward_pass |= name.starts_with("pt_autograd");
        if by_program || !thread.named_by_program {
            thread.named_by_program = by_program;
            let tid = if place == MAIN { self.pid } else { tid };
            sink.journal.define(&Definition::Thread(thread.id, Thread { process: self.process, tid, name }));
        }
        thread.id
    }

    /// For a thread that was seen from outside, with the system's name for it.
    pub fn see_thread(&mut self, tid: u32, name: &str, sink: &mut Sink) -> ThreadId {
        self.name_thread(tid, name.into(), false, sink)
    }

    pub fn is_paused(&self, tid: u32) -> bool {
        self.paused || self.places.get(&tid).is_some_and(|place| self.threads[*place].paused)
    }

    pub fn samples_of(&self, tid: u32) -> u64 {
        self.places.get(&tid).map_or(0, |place| self.threads[*place].stack.samples)
    }

    fn set_paused(&mut self, tid: u32, paused: bool, sink: &mut Sink) {
        sink.saw_resume |= sink.saw_pause && !paused;
        sink.saw_pause |= paused;
        if tid == 0 {
            self.paused = paused;
        } else {
            let place = self.place_of(tid, sink);
            self.threads[place].paused = paused;
        }
    }

    fn enter_call(
        &mut self,
        place: usize,
        head: Head,
        name: NameId,
        correlation: u64,
        time: Timestamp,
        sink: &mut Sink,
    ) -> Option<()> {
        let (api, class) = (vocabulary::api((head.small >> 8) as u8)?, vocabulary::call_class(head.tag)?);
        let thread = &mut self.threads[place];
        // CUDA's launches are traced for the sake of their work even when calls are not asked for.
        let asked = !matches!(api, Api::CudaRuntime | Api::CudaDriver) || sink.kinds.has(Kinds::CUDA_CALLS);
        let walked_stack = thread.stack.next_call.take();
        let call = Call {
            span: Span::instant(time),
            thread: thread.id,
            name,
            id: sink.next_call(),
            parent: thread.calls.iter().rfind(|open| open.wanted).map(|open| open.call.id),
            api,
            library: thread.library.take().filter(|_| api == Api::Library),
            class,
            stack: walked_stack.or(thread.functions.innermost()),
            failed: false,
            unfinished: false,
        };
        if thread.calls.len() == MAX_OPEN_CALLS {
            self.lost_ranges += u64::from(thread.calls.remove(0).wanted);
        }
        thread.calls.push(OpenCall {
            correlation,
            call,
            walked_stack,
            wanted: asked && !self.paused && !thread.paused,
        });
        if head.small & INSTANT != 0 {
            thread.end_call(thread.calls.len() - 1, time, sink);
        } else if !matches!(class, CallClass::Wait | CallClass::Other) {
            self.launch(place, head, correlation, call.id, time, sink);
        }
        Some(())
    }

    fn exit_call(&mut self, place: usize, head: Head, correlation: u64, time: Timestamp, sink: &mut Sink) {
        let (thread, failed) = (&mut self.threads[place], head.tag == 1);
        if let Some(place) = thread.calls.iter().rposition(|open| open.correlation == correlation) {
            thread.calls[place].call.failed = failed;
            thread.end_call(place, time, sink);
        }
        if failed {
            self.gpu(head).launches.claim(correlation);
        }
    }

    /// The vendor ties work to the innermost call, but HIP's tells the user more than the HSA call inside it.
    fn enqueue(&mut self, place: usize, head: Head, correlation: u64, time: Timestamp, sink: &mut Sink) {
        if let Some(known) = self.gpu(head).launches.get(correlation) {
            known.awaited =
                known.awaited.saturating_add((known.wanted && head.small & EXPECTS_WORK != 0).into());
            return;
        }
        let calls = &self.threads[place].calls;
        let caller =
            calls.iter().rfind(|open| !open.call.api.is_hsa()).or(calls.last()).map(|open| open.call);
        let (id, time) = match caller {
            Some(call) => (call.id, call.span.start),
            None => (self.threads[place].range_as_call(sink).unwrap_or_else(|| sink.next_call()), time),
        };
        self.launch(place, head, correlation, id, time, sink);
    }

    /// Remembers who may be causing work.
    fn launch(
        &mut self,
        place: usize,
        head: Head,
        correlation: u64,
        id: CallId,
        time: Timestamp,
        sink: &mut Sink,
    ) {
        let thread = &mut self.threads[place];
        let wanted = !self.paused && !thread.paused && sink.is_recording_at(time);
        let stack =
            thread.calls.iter().rev().find_map(|open| open.walked_stack).or(thread.functions.innermost());
        let mut origin = Origin { thread: thread.id, call: Some(id), scope: thread.scope(sink), stack };
        if origin.scope.is_none() && thread.runs_backward_pass {
            origin.scope = self.threads[MAIN].scope(sink);
        }
        let [sure, likely] = [EXPECTS_WORK, MAY_GIVE_WORK].map(|flag| wanted && head.small & flag != 0);
        self.gpu(head)
            .launches
            .add(correlation, Launch { origin, time, wanted, awaited: sure.into(), likely });
    }

    fn gpu(&mut self, head: Head) -> &mut Gpu {
        &mut self.gpus[usize::from(head.small & AMD != 0)]
    }

    fn notice(&self, notice: Notice, text: NameId, time: Timestamp, sink: &mut Sink) {
        let text = sink.text(text).to_owned();
        let (kind, text) = match notice {
            Notice::GpuTracing => (NoteKind::GpuBackend, text),
            Notice::Remark => (NoteKind::Remark, text),
            Notice::GpuWarning | Notice::Warning => (NoteKind::Warning, text),
            Notice::GpuUnavailable => (NoteKind::GpuUnavailable, text),
            Notice::GpuHandedOver => {
                let (pid, when) = (self.pid, units::duration(time.since(sink.started)));
                let text = format!(
                    "From {when} on, {text} got the GPU data of process {pid}, since CUPTI serves one profiler at a \
                    time. Earlier GPU work and all markers are here. Switch it off to record the rest."
                );
                (NoteKind::GpuUnavailable, text)
            }
        };
        sink.note(Some(self.process), kind, text);
    }
}
