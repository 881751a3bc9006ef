//! One process's GPU records: puts them on our clock and ties each to the call that caused it.

use foldhash::HashMap;
use wavetap_model::*;
use wavetap_wire::record::{self, Kind, payload_of};

use super::launches::Launches;
use super::merge::Record;
use super::sink::Sink;

/// The GPU's clock is only matched to the host's this well, so smaller corrections go without saying.
const NOTABLE_SHIFT_NS: u64 = 50_000;

struct StreamState {
    id: StreamId,
    /// The last work that had to be moved, as it was and as it is. Work behind it must stay behind it.
    moved: (Span, Span),
}

pub struct Gpu {
    pub launches: Launches,
    process: ProcessId,
    unknown_origin: Origin,
    clock: ClockMap,
    devices: HashMap<u32, DeviceId>,
    streams: HashMap<(u32, u32), StreamState>,
    dropped_by_vendor: u64,
    unfinished: u64,
    largest_shift: u64,
}

fn memory(byte: u8) -> Option<Memory> {
    Some(match record::Memory::from_byte(byte)? {
        record::Memory::Unknown => Memory::Unknown,
        record::Memory::Pageable => Memory::Pageable,
        record::Memory::Pinned => Memory::Pinned,
        record::Memory::Device => Memory::Device,
        record::Memory::Managed => Memory::Managed,
    })
}

impl Gpu {
    pub fn new(process: ProcessId, main_thread: ThreadId) -> Gpu {
        Gpu {
            launches: Launches::default(),
            process,
            unknown_origin: Origin { thread: main_thread, call: None, scope: None },
            clock: ClockMap::default(),
            devices: HashMap::default(),
            streams: HashMap::default(),
            dropped_by_vendor: 0,
            unfinished: 0,
            largest_shift: 0,
        }
    }

    /// `None` for a record that the agent cannot have written.
    pub fn decode(
        &mut self,
        record: &Record,
        name: Option<NameId>,
        paused: bool,
        sink: &mut Sink,
    ) -> Option<()> {
        let (tag, payload) = (record.head.tag, record.payload);
        match record.head.kind {
            Kind::VendorClock => self.clock.add(payload_of(payload)?, sink.clock.convert(record.stamp.0)),
            Kind::VendorLoss => {
                self.dropped_by_vendor = self.dropped_by_vendor.saturating_add(payload_of(payload)?)
            }
            Kind::Flushed => self.launches.note_reported(sink.clock.convert(payload_of(payload)?)),
            Kind::Device => self.define_device(payload_of(payload)?, name?, sink),
            Kind::Kernel => self.kernel(payload_of(payload)?, name?, paused, sink),
            Kind::Copy => self.copy(payload_of(payload)?, paused, sink)?,
            Kind::Fill => {
                let record::Transfer { work, bytes, .. } = payload_of(payload)?;
                self.work(work, paused, sink)
                    .into_iter()
                    .for_each(|work| sink.event(Event::Fill(Fill { work, bytes })));
            }
            Kind::Allocation => self.allocation(payload_of(payload)?, tag == 1, paused, sink)?,
            Kind::Paging => {
                self.paging(payload_of(payload)?, record::PagingKind::from_byte(tag)?, paused, sink)
            }
            _ => return None,
        }
        Some(())
    }

    pub fn finish(&mut self, dropped_kernels: u64, sink: &mut Sink) {
        let (missing, since) = self.launches.finish();
        let unexplained = missing.saturating_sub(self.dropped_by_vendor).saturating_sub(dropped_kernels);
        sink.loss(self.process, LossCause::DroppedByVendor, self.dropped_by_vendor, since);
        sink.loss(self.process, LossCause::UnfinishedWork, self.unfinished, None);
        sink.loss(self.process, LossCause::MissingWork, unexplained, since);
        if self.largest_shift > NOTABLE_SHIFT_NS {
            let text = format!(
                "The GPU's clock ran up to {} behind the host's. Work that seemed to start before its launch was moved.",
                units::duration(self.largest_shift)
            );
            sink.note(Some(self.process), NoteKind::Remark, text);
        }
    }

    fn define_device(&mut self, device: record::Device, name: NameId, sink: &mut Sink) {
        let uuid = device
            .uuid
            .iter()
            .flat_map(|half| half.to_le_bytes())
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let id = sink.device(Device {
            vendor: "NVIDIA".into(),
            name: sink.text(name).into(),
            architecture: format!("sm_{}{}", device.major, device.minor),
            uuid,
            memory_bytes: device.memory_bytes,
            compute_units: device.compute_units,
        });
        self.devices.insert(device.index, id);
    }

    fn device(&mut self, index: u32, sink: &mut Sink) -> DeviceId {
        let undescribed = || sink.device(Device { name: format!("device {index}"), ..Device::default() });
        *self.devices.entry(index).or_insert_with(undescribed)
    }

    /// Who asked, and when; `None` if that was outside the window or while paused.
    fn origin(
        &mut self,
        correlation: u64,
        time: Timestamp,
        paused: bool,
        sink: &Sink,
    ) -> Option<(Origin, Timestamp)> {
        match self.launches.claim(correlation) {
            Some(launch) => launch.wanted.then_some((launch.origin, launch.time)),
            None => (!paused && sink.window.contains(time)).then_some((self.unknown_origin, Timestamp(0))),
        }
    }

    fn work(&mut self, raw: record::Work, paused: bool, sink: &mut Sink) -> Option<Work> {
        let finished = raw.start != 0 && raw.end >= raw.start;
        let start = if raw.start == 0 { Timestamp::MAX } else { self.clock.convert(raw.start) };
        let (origin, launched) = self.origin(raw.correlation, start, paused, sink)?;
        self.launches.note_reported(launched);
        if !finished {
            self.unfinished += 1;
            return None;
        }
        let reported = Span { start, end: self.clock.convert(raw.end).max(start) };

        let (process, device) = (self.process, self.device(raw.device, sink));
        let stream = self.streams.entry((raw.device, raw.stream)).or_insert_with(|| StreamState {
            id: sink.stream(Stream { process, device, number: raw.stream }),
            moved: Default::default(),
        });
        let (was, is) = stream.moved;
        let earliest = launched.plus(1).max(if start >= was.end { is.end } else { Timestamp(0) });
        let shift = earliest.since(start);
        let span = Span { start: start.plus(shift), end: reported.end.plus(shift) };
        if shift > 0 {
            stream.moved = (reported, span);
            self.largest_shift = self.largest_shift.max(shift);
        }
        sink.saw_gpu_work = true;
        let node = (raw.graph != 0).then_some(GraphNode { graph: raw.graph, node: raw.node });
        Some(Work { span, stream: stream.id, origin, node })
    }

    fn kernel(&mut self, kernel: record::Kernel, name: NameId, paused: bool, sink: &mut Sink) {
        let record::Kernel {
            work,
            grid,
            block,
            registers,
            static_shared_bytes,
            dynamic_shared_bytes,
            local_bytes,
        } = kernel;
        if let Some(work) = self.work(work, paused, sink) {
            let resources = Resources { registers, static_shared_bytes, dynamic_shared_bytes, local_bytes };
            sink.event(Event::Kernel(Kernel { work, name, grid, block, resources }));
        }
    }

    fn copy(&mut self, copy: record::Transfer, paused: bool, sink: &mut Sink) -> Option<()> {
        let (direction, from_device, to_device) = match record::Direction::from_byte(copy.direction)? {
            record::Direction::HostToDevice => (Direction::HostToDevice, false, true),
            record::Direction::DeviceToHost => (Direction::DeviceToHost, true, false),
            record::Direction::DeviceToDevice => (Direction::DeviceToDevice, true, true),
            record::Direction::HostToHost => (Direction::HostToHost, false, false),
            record::Direction::PeerToPeer => (Direction::PeerToPeer, true, true),
        };
        let (source, destination, bytes) = (memory(copy.source)?, memory(copy.destination)?, copy.bytes);
        if let Some(work) = self.work(copy.work, paused, sink) {
            let source_device = from_device.then(|| self.device(copy.source_device.into(), sink));
            let destination_device = to_device.then(|| self.device(copy.destination_device.into(), sink));
            sink.event(Event::Copy(MemoryCopy {
                work,
                bytes,
                direction,
                source,
                destination,
                source_device,
                destination_device,
            }));
        }
        Some(())
    }

    fn allocation(
        &mut self,
        raw: record::Allocation,
        released: bool,
        paused: bool,
        sink: &mut Sink,
    ) -> Option<()> {
        let (time, memory) = (self.clock.convert(raw.time), memory(raw.memory as u8)?);
        if let Some((origin, called)) = self.origin(raw.correlation, time, paused, sink) {
            let device = (memory == Memory::Device).then(|| self.device(raw.device, sink));
            let (time, address, bytes) = (time.max(called), raw.address, raw.bytes);
            sink.event(Event::Allocation(Allocation {
                time,
                origin,
                device,
                address,
                bytes,
                memory,
                released,
            }));
        }
        Some(())
    }

    fn paging(&mut self, raw: record::Paging, kind: record::PagingKind, paused: bool, sink: &mut Sink) {
        let kind = match kind {
            record::PagingKind::CpuFault => PagingKind::CpuFault,
            record::PagingKind::GpuFault => PagingKind::GpuFault,
            record::PagingKind::MigrateToDevice => PagingKind::MigrateToDevice,
            record::PagingKind::MigrateToHost => PagingKind::MigrateToHost,
            record::PagingKind::MigrateToPeer => PagingKind::MigrateToPeer,
        };
        let start = self.clock.convert(raw.start);
        if !paused && sink.window.contains(start) {
            let span = Span { start, end: self.clock.convert(raw.end).max(start) };
            let device = (kind != PagingKind::CpuFault).then(|| self.device(raw.device as u32, sink));
            let (thread, address, amount) = (self.unknown_origin.thread, raw.address, raw.amount);
            sink.event(Event::Paging(Paging { span, thread, device, kind, address, amount }));
        }
    }
}
