//! An overview of a recording, small enough for a page: its longest events, and how dense the others are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use foldhash::HashMap;
use serde::Serialize;
use wavetap_model::*;
use wavetap_symbols::{demangle, shorten};

use crate::WorkClass;
use crate::cpu::short_form;
use crate::kernels::class_of;

const KEPT_SLICES: usize = 60_000;
const BINS: usize = 2_000;
const MAX_LANES: usize = 48;
/// Deeper ranges are left out.
const MAX_DEPTH: usize = 4;

/// Times count from `start_ns`, which counts from the recording's start.
#[derive(Serialize)]
pub struct Timeline {
    pub start_ns: u64,
    pub duration_ns: u64,
    /// How many events are only in a lane's density, and how many in no lane.
    pub blurred: u64,
    pub hidden: u64,
    pub names: Vec<String>,
    pub lanes: Vec<Lane>,
}

#[derive(Serialize)]
pub struct Lane {
    pub group: String,
    pub kind: Kind,
    /// Start, duration, name and depth, by start.
    pub slices: Vec<[u64; 4]>,
    /// For equal parts of the time, the percentage that the other events cover. Empty if there are none.
    pub density: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Compute,
    Communication,
    Copies,
    Functions,
    Ranges,
    Operators,
    Calls,
    Waits,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Owner {
    Device(DeviceId),
    Thread(ProcessId, ThreadId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    Kernel(NameId),
    Plain(NameId),
    Function(FunctionId),
    Fixed(&'static str),
}

/// Its length comes first, to order it by.
type Slice = (u64, Timestamp, Owner, Kind, Label);

pub struct TimelineBuilder {
    span: Span,
    /// The time that the blurred events cover in each bin.
    lanes: HashMap<(Owner, Kind), Vec<u64>>,
    slices: BinaryHeap<Reverse<Slice>>,
    kinds: HashMap<(Label, Option<NameId>), Option<Kind>>,
    blurred: u64,
    hidden: u64,
}

impl TimelineBuilder {
    pub fn new(span: Span) -> TimelineBuilder {
        let (lanes, slices, kinds, blurred, hidden) = Default::default();
        TimelineBuilder { span, lanes, slices, kinds, blurred, hidden }
    }

    fn place(&mut self, event: &Event, catalog: &Catalog) -> Option<(Kind, Label)> {
        Some(match event {
            Event::Kernel(Kernel { name, .. }) => {
                let kind = self.kinds.entry((Label::Kernel(*name), None)).or_insert_with(|| {
                    match class_of(catalog.name(*name)) {
                        WorkClass::Compute => Some(Kind::Compute),
                        WorkClass::Communication => Some(Kind::Communication),
                        WorkClass::Copy => Some(Kind::Copies),
                    }
                });
                ((*kind)?, Label::Kernel(*name))
            }
            Event::Marker(Marker { name, domain, .. }) => {
                let kind = self.kinds.entry((Label::Plain(*name), *domain)).or_insert_with(|| match catalog
                    .role(*name, *domain)
                {
                    Role::User => Some(Kind::Ranges),
                    Role::Operator(_) => Some(Kind::Operators),
                    Role::PythonFrame => None,
                });
                ((*kind)?, Label::Plain(*name))
            }
            Event::Function(call) if call.depth as usize >= MAX_DEPTH => {
                self.hidden += 1;
                return None;
            }
            Event::Function(call) => (Kind::Functions, Label::Function(catalog.stacks[call.stack].function)),
            Event::Copy(copy) => (Kind::Copies, Label::Fixed(copy.direction.label())),
            Event::Fill(_) => (Kind::Copies, Label::Fixed("memset")),
            Event::Call(Call {
                name,
                class: CallClass::Wait | CallClass::BlockingCopy,
                parent: None,
                ..
            }) => (Kind::Waits, Label::Plain(*name)),
            Event::Call(Call { name, parent: None, .. }) => (Kind::Calls, Label::Plain(*name)),
            _ => return None,
        })
    }

    pub fn add(&mut self, catalog: &Catalog, events: &[Event]) {
        for event in events {
            let Some(((kind, label), span)) = self.place(event, catalog).zip(event.span().overlap(self.span))
            else {
                continue;
            };
            let thread = event.thread_and_call().0;
            let owner = event.work().map_or(Owner::Thread(catalog.threads[thread].process, thread), |work| {
                Owner::Device(catalog.streams[work.stream].device)
            });
            // GPUs get their lanes however many threads came before them.
            let room = if event.work().is_some() { 2 * MAX_LANES } else { MAX_LANES };
            if self.lanes.len() >= room && !self.lanes.contains_key(&(owner, kind)) {
                self.hidden += 1;
                continue;
            }
            self.lanes.entry((owner, kind)).or_default();
            let mut slice = Reverse((span.nanoseconds(), span.start, owner, kind, label));
            if self.slices.len() < KEPT_SLICES {
                self.slices.push(slice);
                continue;
            }
            if let Some(mut shortest) = self.slices.peek_mut().filter(|shortest| shortest.0.0 < slice.0.0) {
                std::mem::swap(&mut *shortest, &mut slice);
            }
            let (length, start, owner, kind, _) = slice.0;
            self.blur((owner, kind), Span { start, end: start.plus(length) });
        }
    }

    fn bin_ns(&self) -> u64 {
        self.span.nanoseconds().div_ceil(BINS as u64).max(1)
    }

    fn blur(&mut self, lane: (Owner, Kind), span: Span) {
        let (width, [start, end]) =
            (self.bin_ns(), [span.start, span.end].map(|time| time.since(self.span.start)));
        let bins = self.lanes.entry(lane).or_default();
        bins.resize((self.span.nanoseconds() / width) as usize + 1, 0);
        for bin in start / width..=end / width {
            let covered = end.min((bin + 1).saturating_mul(width)) - start.max(bin * width);
            bins[bin as usize] = bins[bin as usize].saturating_add(covered).min(width);
        }
        self.blurred += 1;
    }

    pub fn finish(mut self, catalog: &Catalog) -> Timeline {
        let (mut names, mut numbers, width) = (Vec::new(), HashMap::default(), self.bin_ns());
        let mut lanes: BTreeMap<_, (Lane, Vec<Timestamp>)> = BTreeMap::new();
        for ((owner, kind), bins) in self.lanes {
            let density =
                bins.iter().map(|time| (u128::from(*time) * 100).div_ceil(width.into()) as u8).collect();
            lanes.insert(
                (owner, kind),
                (Lane { group: group(owner, catalog), kind, slices: Vec::new(), density }, Vec::new()),
            );
        }
        let mut slices: Vec<_> = self.slices.into_iter().map(|slice| slice.0).collect();
        slices.sort_by_key(|(length, start, ..)| (*start, Reverse(*length)));
        for (length, start, owner, kind, label) in slices {
            let Some((lane, ends)) = lanes.get_mut(&(owner, kind)) else { continue };
            let depth = ends.iter().position(|end| *end <= start).unwrap_or(ends.len());
            if depth == MAX_DEPTH {
                self.hidden += 1;
                continue;
            }
            ends.resize(ends.len().max(depth + 1), start);
            ends[depth] = start.plus(length);
            let name = *numbers.entry(label).or_insert_with(|| {
                names.push(match label {
                    Label::Kernel(name) => units::abridged(&shorten(&demangle(catalog.name(name))), 120),
                    Label::Plain(name) => units::abridged(catalog.name(name), 120),
                    Label::Function(id) => units::abridged(&short_form(&catalog.functions[id].name), 120),
                    Label::Fixed(text) => text.replace('_', " "),
                });
                names.len() as u64 - 1
            });
            lane.slices.push([start.since(self.span.start), length, name, depth as u64]);
        }
        let mut lanes = Vec::from_iter(lanes);
        lanes.sort_by_key(|((owner, _), _)| match *owner {
            Owner::Device(device) => (false, None, catalog.gpu_index(device)),
            Owner::Thread(process, _) => {
                (true, catalog.processes[process].rank, catalog.processes[process].pid)
            }
        });
        let (start_ns, lanes) =
            (self.span.start.since(catalog.origin()), lanes.into_iter().map(|(_, (lane, _))| lane).collect());
        Timeline {
            start_ns,
            duration_ns: self.span.nanoseconds(),
            blurred: self.blurred,
            hidden: self.hidden,
            names,
            lanes,
        }
    }
}

fn group(owner: Owner, catalog: &Catalog) -> String {
    match owner {
        Owner::Device(device) if catalog.devices[device].is_cpu() => "CPU".into(),
        Owner::Device(device) => format!("GPU {}", catalog.gpu_index(device)),
        Owner::Thread(process, thread) => {
            let (process, tid) = (&catalog.processes[process], catalog.threads[thread].tid);
            let rank = process
                .rank
                .filter(|_| catalog.processes.values().len() > 1)
                .map(|rank| format!("Rank {rank}, "));
            format!(
                "{}{} {tid}",
                rank.unwrap_or_default(),
                if tid == process.pid { "Main thread" } else { "Thread" }
            )
        }
    }
}
