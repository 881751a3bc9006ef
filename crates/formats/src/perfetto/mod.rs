//! Writes Perfetto's own protobuf: a track for each process, thread and stream, and an arrow from each
//! call to the work that it caused.

mod packets;
mod proto;
mod tracks;

use std::fs::File;
use std::io;

use wavetap_model::*;

use self::packets::{Packets, Slice, Text, Value};
use self::tracks::{Place, Tracks};
use crate::export::Writer;

type Details = Vec<(&'static str, Value)>;

pub struct Trace {
    packets: Packets,
    tracks: Tracks,
}

fn word(label: &'static str) -> Value {
    Value::Text(Text::Fixed(label))
}

fn flags<const N: usize>(flags: [(&'static str, bool); N]) -> Details {
    flags.into_iter().filter(|(_, set)| *set).map(|(name, _)| (name, Value::Number(1))).collect()
}

impl Trace {
    pub fn new(file: File) -> Trace {
        Trace { packets: Packets::new(file), tracks: Tracks::default() }
    }

    fn slice(&mut self, event: &Event, catalog: &Catalog) -> Slice {
        let span = event.span();
        let plain = |track, category, name, details| Slice {
            track,
            span,
            instant: false,
            category,
            name,
            flow: None,
            details,
        };
        match *event {
            Event::Marker(Marker { thread, name, domain, api, kind, unfinished, .. }) => {
                let place = Place::Markers { thread, api, domain, free: kind == MarkerKind::Free };
                let track = match kind {
                    MarkerKind::Free => self.tracks.lane(place, span, catalog, &mut self.packets),
                    _ => self.tracks.nested(place, catalog, &mut self.packets),
                };
                let slice = plain(track, "marker", Text::Name(name), flags([("unfinished", unfinished)]));
                Slice { instant: kind == MarkerKind::Instant, ..slice }
            }
            Event::Call(Call { thread, name, id, api, class, failed, unfinished, .. }) => {
                let track = self.tracks.nested(Place::Thread(thread), catalog, &mut self.packets);
                let causes_work =
                    matches!(class, CallClass::Launch | CallClass::Copy | CallClass::BlockingCopy);
                let details = flags([("failed", failed), ("unfinished", unfinished)]);
                Slice {
                    flow: causes_work.then_some(id.0),
                    ..plain(track, api.label(), Text::Name(name), details)
                }
            }
            Event::Kernel(Kernel { work, name, grid, block, resources }) => {
                let shared = resources.shared_bytes();
                let details = vec![
                    ("name", Value::Text(Text::Demangled(name))),
                    ("grid", Value::Text(Text::Size(grid))),
                    ("block", Value::Text(Text::Size(block))),
                    ("registers", Value::Number(resources.registers.into())),
                    ("shared_bytes", Value::Number(shared)),
                    ("local_bytes", Value::Number(resources.local_bytes.into())),
                ];
                self.work(&work, "kernel", Text::Short(name), details, catalog)
            }
            Event::Copy(MemoryCopy { work, bytes, direction, source, destination, .. }) => {
                let details = vec![
                    ("bytes", Value::Number(bytes)),
                    ("from", word(source.label())),
                    ("to", word(destination.label())),
                ];
                self.work(&work, "copy", Text::Fixed(direction.label()), details, catalog)
            }
            Event::Fill(Fill { work, bytes }) => self.work(
                &work,
                "memset",
                Text::Fixed("memset"),
                vec![("bytes", Value::Number(bytes))],
                catalog,
            ),
            Event::Allocation(Allocation { origin, address, bytes, memory, released, .. }) => {
                let track = self.tracks.nested(Place::Thread(origin.thread), catalog, &mut self.packets);
                let details = vec![
                    ("bytes", Value::Number(bytes)),
                    ("address", Value::Number(address)),
                    ("memory", word(memory.label())),
                ];
                let name = Text::Fixed(if released { "free" } else { "allocate" });
                Slice { instant: true, ..plain(track, "allocation", name, details) }
            }
            Event::Paging(Paging { thread, kind, address, amount, .. }) => {
                let place = Place::Paging(catalog.threads[thread].process);
                let track = self.tracks.lane(place, span, catalog, &mut self.packets);
                let unit = if matches!(kind, PagingKind::CpuFault | PagingKind::GpuFault) {
                    "faults"
                } else {
                    "bytes"
                };
                let details = vec![(unit, Value::Number(amount)), ("address", Value::Number(address))];
                plain(track, "unified_memory", Text::Fixed(kind.label()), details)
            }
        }
    }

    fn work(
        &mut self,
        work: &Work,
        category: &'static str,
        name: Text,
        mut details: Details,
        catalog: &Catalog,
    ) -> Slice {
        details.extend(catalog.range_of(&work.origin).map(|range| ("range", Value::Text(Text::Name(range)))));
        if let Some(GraphNode { graph, node }) = work.node {
            details
                .extend([("graph", Value::Number(graph.into())), ("graph_node", Value::Number(node.into()))]);
        }
        let track = self.tracks.lane(Place::Stream(work.stream), work.span, catalog, &mut self.packets);
        Slice {
            track,
            span: work.span,
            instant: false,
            category,
            name,
            flow: work.origin.call.map(|call| call.0),
            details,
        }
    }
}

impl Writer for Trace {
    fn write(&mut self, catalog: &Catalog, events: &[Event]) -> io::Result<()> {
        self.tracks.follow(catalog);
        for event in events {
            let slice = self.slice(event, catalog);
            self.packets.slice(slice, catalog);
        }
        self.packets.save(false)
    }

    fn finish(mut self: Box<Self>, catalog: &Catalog) -> io::Result<()> {
        self.tracks.follow(catalog);
        self.tracks.describe_owners(catalog, &mut self.packets);
        self.packets.save(true)
    }
}
