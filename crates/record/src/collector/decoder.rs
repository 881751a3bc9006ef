//! Turns one process's records, taken in order of time, into events.

use foldhash::HashMap;
use wavetap_model::*;
use wavetap_wire::Kinds;
use wavetap_wire::record::{self, DRIVER_CALL, EXPECTS_WORK, Head, Kind, MAY_GIVE_WORK, Notice, payload_of};

use super::gpu::Gpu;
use super::launches::Launch;
use super::merge::{Record, Records};
use super::sink::Sink;
use super::threads::{OpenCall, OpenRange, ThreadState};

/// Ranges that were started and not stopped, in one process.
const MAX_STARTED: usize = 100_000;
const MAX_OPEN_CALLS: usize = 16;
const MAIN: usize = 0;

pub struct Decoder {
    process: ProcessId,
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
    gpu: Gpu,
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
            pid: process.pid,
            main_thread,
            threads: vec![ThreadState::new(main_thread)],
            places: HashMap::from_iter([(own_pid, MAIN)]),
            free_places: Vec::new(),
            starters: HashMap::default(),
            paused: false,
            gpu: Gpu::new(id, main_thread),
            lost_ranges: 0,
            malformed: 0,
        }
    }

    pub fn awaits_gpu_work(&self) -> bool {
        self.gpu.launches.awaits_work()
    }

    pub fn decode(&mut self, tid: u32, records: &mut Records, sink: &mut Sink) {
        let (place, markers_wanted) = (self.place_of(tid, sink), sink.kinds.has(Kinds::MARKERS));
        for record in records {
            let (Head { kind, tag, name, small }, thread) = (record.head, &mut self.threads[place]);
            let time = thread.advance(sink.clock.convert(record.stamp.0));
            let wanted = markers_wanted && !self.paused && !thread.paused;
            // The two commonest records are handled here, where they stay free of calls.
            match (kind, thread.name(name)) {
                (Kind::Push, Some(name)) => {
                    thread.push(OpenRange { start: time, name, lane: tag, depth: small, wanted })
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

    /// `dropped_kernels` were counted as lost by the agent already.
    pub fn finish(&mut self, end: Timestamp, dropped_kernels: u64, sink: &mut Sink) {
        let mut started: Vec<_> = self.starters.drain().collect();
        started.sort_unstable();
        started.into_iter().for_each(|(id, place)| self.threads[place].stop(id, end, true, sink));
        self.threads.iter_mut().for_each(|thread| thread.end(end, sink));
        let lost_ranges: u64 = self.threads.iter().map(|thread| thread.lost_ranges).sum();
        sink.loss(self.process, LossCause::TooManyOpenRanges, lost_ranges + self.lost_ranges, None);
        sink.loss(self.process, LossCause::DamagedMemory, self.malformed, None);
        self.gpu.finish(dropped_kernels, sink);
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
        let range = |name| OpenRange { start: time, name, lane: tag, depth: 0, wanted };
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
            Kind::ThreadName => self.name_thread(number()? as u32, name?, tag == 1, sink),
            Kind::Pause => self.set_paused(number()? as u32, tag == 1, sink),
            Kind::CallEnter => self.enter_call(place, record.head, name?, number()?, time, sink)?,
            Kind::CallExit => self.exit_call(place, number()?, tag == 1, time, sink),
            Kind::Notice => self.notice(Notice::from_byte(tag)?, name?, time, sink),
            _ => self.gpu.decode(record, name, self.paused, sink)?,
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

    fn name_thread(&mut self, tid: u32, name: NameId, by_program: bool, sink: &mut Sink) {
        let place = self.place_of(tid, sink);
        let (thread, name) = (&mut self.threads[place], sink.text(name).to_owned());
        thread.runs_backward_pass |= name.starts_with("pt_autograd");
        if by_program || !thread.named_by_program {
            thread.named_by_program = by_program;
            let tid = if place == MAIN { self.pid } else { tid };
            sink.journal.define(&Definition::Thread(thread.id, Thread { process: self.process, tid, name }));
        }
    }

    fn set_paused(&mut self, tid: u32, paused: bool, sink: &mut Sink) {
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
        let class = match record::CallClass::from_byte(head.tag)? {
            record::CallClass::Other => CallClass::Other,
            record::CallClass::Launch => CallClass::Launch,
            record::CallClass::Copy => CallClass::Copy,
            record::CallClass::BlockingCopy => CallClass::BlockingCopy,
            record::CallClass::Allocate => CallClass::Allocate,
            record::CallClass::Wait => CallClass::Wait,
        };
        let api = if head.small & DRIVER_CALL != 0 { Api::CudaDriver } else { Api::CudaRuntime };
        let (id, thread) = (sink.next_call(), &mut self.threads[place]);
        let (running, calls_wanted) = (!self.paused && !thread.paused, sink.kinds.has(Kinds::CUDA_CALLS));
        let call = Call {
            span: Span::instant(time),
            thread: thread.id,
            name,
            id,
            api,
            class,
            failed: false,
            unfinished: false,
        };
        if thread.calls.len() == MAX_OPEN_CALLS {
            thread.calls.remove(0);
        }
        thread.calls.push(OpenCall { correlation, call, wanted: running && calls_wanted });

        if !matches!(class, CallClass::Wait | CallClass::Other) {
            let mut scope = thread.scope(sink);
            if scope.is_none() && thread.runs_backward_pass {
                scope = self.threads[MAIN].scope(sink);
            }
            let wanted = running && sink.window.contains(time);
            let origin = Origin { thread: call.thread, call: calls_wanted.then_some(id), scope };
            let [awaited, likely] =
                [EXPECTS_WORK, MAY_GIVE_WORK].map(|flag| wanted && head.small & flag != 0);
            self.gpu.launches.add(correlation, Launch { origin, time, wanted, awaited, likely });
        }
        Some(())
    }

    fn exit_call(&mut self, place: usize, correlation: u64, failed: bool, time: Timestamp, sink: &mut Sink) {
        let thread = &mut self.threads[place];
        if let Some(open) = thread.calls.iter().rposition(|open| open.correlation == correlation) {
            let mut open = thread.calls.remove(open);
            open.call.failed = failed;
            thread.end_call(open, time, sink);
        }
        if failed {
            self.gpu.launches.claim(correlation);
        }
    }

    fn notice(&self, notice: Notice, text: NameId, time: Timestamp, sink: &mut Sink) {
        let text = sink.text(text).to_owned();
        let (kind, text) = match notice {
            Notice::GpuTracing => (NoteKind::GpuBackend, text),
            Notice::GpuWarning => (NoteKind::Warning, text),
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
