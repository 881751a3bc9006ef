//! Writes packets, and sends each text once.

use std::fs::File;
use std::io::{self, Write};

use foldhash::HashMap;
use wavetap_model::{Catalog, FunctionId, NameId, Span, StackId, Timestamp};
use wavetap_symbols::{demangle, outline, shorten, truncate};

use super::proto::*;
use super::stacks::Stacks;

const SHOWN_FRAMES: usize = 64;
const WRITE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Text {
    Fixed(&'static str),
    Name(NameId),
    Demangled(NameId),
    Short(NameId),
    Truncated(NameId),
    Function(FunctionId),
    Size([u32; 3]),
    Core(u32),
    /// A line for each frame, the innermost first.
    Stack(StackId),
}

impl Text {
    fn spell(self, catalog: &Catalog) -> String {
        match self {
            Text::Fixed(text) => text.into(),
            Text::Name(name) => catalog.name(name).into(),
            Text::Demangled(name) => demangle(catalog.name(name)).into(),
            Text::Short(name) => shorten(&demangle(catalog.name(name))),
            Text::Truncated(name) => truncate(&demangle(catalog.name(name))).into(),
            Text::Function(id) => catalog.functions[id].name.clone(),
            Text::Core(core) => format!("CPU {core}"),
            Text::Stack(stack) => {
                let line = |(function, line): (&wavetap_model::Function, u32)| {
                    outline(&function.name)
                        + &function.location(line).map(|place| format!(" ({place})")).unwrap_or_default()
                };
                Vec::from_iter(catalog.frames(stack).take(SHOWN_FRAMES).map(line)).join("\n")
            }
            Text::Size([x, y, z]) => format!("{x} x {y} x {z}"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Value {
    Number(u64),
    Text(Text),
}

pub struct Slice {
    pub track: u64,
    pub span: Span,
    pub instant: bool,
    pub category: &'static str,
    pub name: Text,
    /// Slices with the same number are joined by arrows, in order of time.
    pub flow: Option<u64>,
    pub details: Vec<(&'static str, Value)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Table {
    Categories,
    Names,
    DetailNames,
    DetailValues,
}

pub struct Packets {
    file: File,
    buffer: Vec<u8>,
    interned: HashMap<(Table, Text), u64>,
    stacks: Stacks,
    fresh: Option<InternedData>,
}

impl Packets {
    pub fn new(file: File) -> Packets {
        let mut packets = Packets {
            file,
            buffer: Vec::new(),
            interned: HashMap::default(),
            stacks: Stacks::default(),
            fresh: None,
        };
        packets.add(TracePacket { sequence_flags: STATE_CLEARED, ..Default::default() });
        packets
    }

    pub fn track(&mut self, track: TrackDescriptor) {
        self.add(TracePacket { track_descriptor: Some(track), ..Default::default() });
    }

    pub fn slice(&mut self, slice: Slice, catalog: &Catalog) {
        let mut intern = |table, text| self.intern(table, text, catalog);
        let annotation = |(name, value)| {
            let name_iid = intern(Table::DetailNames, Text::Fixed(name));
            match value {
                Value::Number(number) => {
                    DebugAnnotation { name_iid, uint_value: Some(number), string_value_iid: None }
                }
                Value::Text(text) => DebugAnnotation {
                    name_iid,
                    uint_value: None,
                    string_value_iid: Some(intern(Table::DetailValues, text)),
                },
            }
        };
        let begin = TrackEvent {
            debug_annotations: slice.details.into_iter().map(annotation).collect(),
            category_iid: Some(intern(Table::Categories, Text::Fixed(slice.category))),
            name_iid: Some(intern(Table::Names, slice.name)),
            kind: if slice.instant { INSTANT } else { SLICE_BEGIN },
            track_uuid: slice.track,
            flow_id: slice.flow,
            counter_value: None,
        };
        self.event(slice.span.start.0, begin);
        if !slice.instant {
            self.event(
                slice.span.end.0,
                TrackEvent { kind: SLICE_END, track_uuid: slice.track, ..Default::default() },
            );
        }
    }

    pub fn reading(&mut self, track_uuid: u64, time: Timestamp, value: f64) {
        self.event(
            time.0,
            TrackEvent { kind: COUNTER, track_uuid, counter_value: Some(value), ..Default::default() },
        );
    }

    pub fn sample(
        &mut self,
        time: Timestamp,
        [pid, tid]: [u32; 2],
        stack: StackId,
        is_in_kernel: bool,
        catalog: &Catalog,
    ) {
        let callstack_iid = self.stacks.intern(stack, catalog, &mut self.fresh);
        let perf_sample = Some(PerfSample {
            pid: Some(pid),
            tid: Some(tid),
            callstack_iid,
            cpu_mode: if is_in_kernel { 1 } else { 2 },
        });
        let (timestamp, interned_data) = (Some(time.0), self.fresh.take());
        self.add(TracePacket {
            timestamp,
            perf_sample,
            interned_data,
            sequence_flags: NEEDS_STATE,
            ..Default::default()
        });
    }

    pub fn save(&mut self, last: bool) -> io::Result<()> {
        if last || self.buffer.len() >= WRITE_BYTES {
            self.file.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    fn event(&mut self, time: u64, event: TrackEvent) {
        let interned_data = self.fresh.take();
        let (timestamp, track_event) = (Some(time), Some(event));
        self.add(TracePacket {
            timestamp,
            track_event,
            interned_data,
            sequence_flags: NEEDS_STATE,
            ..Default::default()
        });
    }

    /// A trace is the repeated field 1 of one message.
    fn add(&mut self, mut packet: TracePacket) {
        packet.trusted_packet_sequence_id = 1;
        prost::encoding::message::encode(1, &packet, &mut self.buffer);
    }

    fn intern(&mut self, table: Table, text: Text, catalog: &Catalog) -> u64 {
        let iid = self.interned.len() as u64 + 1;
        *self.interned.entry((table, text)).or_insert_with(|| {
            let fresh = self.fresh.get_or_insert_default();
            let list = match table {
                Table::Categories => &mut fresh.event_categories,
                Table::Names => &mut fresh.event_names,
                Table::DetailNames => &mut fresh.debug_annotation_names,
                Table::DetailValues => &mut fresh.debug_annotation_string_values,
            };
            list.push(InternedText { iid, text: text.spell(catalog) });
            iid
        })
    }
}
