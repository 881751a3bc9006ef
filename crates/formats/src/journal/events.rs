//! Events as variable-length integers. Starts and call ids are differences from the previous one in the
//! block, so each block reads on its own.
//!
//! Times are noise and the other fields repeat, so they go in separate columns, which compress better and faster.

use wavetap_model::*;

const MARKER: u64 = 0;
const CALL: u64 = 1;
const KERNEL: u64 = 2;
const COPY: u64 = 3;
const FILL: u64 = 4;
const ALLOCATION: u64 = 5;
const PAGING: u64 = 6;

#[derive(Default)]
struct Previous {
    start: u64,
    call: u64,
}

/// No event's fields take more.
const MAX_EVENT_BYTES: usize = 256;

#[derive(Default)]
pub struct Encoder {
    times: Column,
    fields: Column,
    previous: Previous,
}

#[derive(Default)]
struct Column {
    bytes: Vec<u8>,
    used: usize,
}

/// The room for one event. Its length is a byte, so that writing needs no check of bounds.
struct Room<'a> {
    bytes: &'a mut [u8; MAX_EVENT_BYTES],
    used: u8,
}

impl Column {
    #[inline(always)]
    fn room(&mut self) -> Room<'_> {
        if self.bytes.len() < self.used + MAX_EVENT_BYTES {
            self.bytes.resize(2 * self.used + MAX_EVENT_BYTES, 0);
        }
        Room { bytes: self.bytes[self.used..].first_chunk_mut().expect("it was just made"), used: 0 }
    }
}

impl Encoder {
    /// Gives the block, which is the length of the times, the times and the fields, and begins another.
    pub fn finish(&mut self) -> Vec<u8> {
        let [times, fields] = [&mut self.times, &mut self.fields]
            .map(|column| &column.bytes[..std::mem::take(&mut column.used)]);
        self.previous = Previous::default();
        [&(times.len() as u32).to_le_bytes(), times, fields].concat()
    }

    #[inline(always)]
    pub fn event(&mut self, event: &Event) {
        let (span, mut room) = (event.span(), self.times.room());
        room.numbers([step(&mut self.previous.start, span.start.0), span.nanoseconds()]);
        self.times.used += usize::from(room.used);
        let mut room = self.fields.room();
        room.event(event, &mut self.previous.call);
        self.fields.used += usize::from(room.used);
    }
}

impl Room<'_> {
    #[inline(always)]
    fn event(&mut self, event: &Event, last_call: &mut u64) {
        match *event {
            Event::Marker(Marker { thread, name, domain, api, kind, unfinished, .. }) => {
                self.number(MARKER);
                self.numbers([thread.0.into(), name.0.into(), optional(domain)]);
                self.number(kind as u64 | u64::from(unfinished) << 2 | (api as u64) << 3);
            }
            Event::Call(Call { thread, name, id, api, class, failed, unfinished, .. }) => {
                self.number(CALL);
                self.numbers([thread.0.into(), name.0.into(), api as u64, class as u64]);
                self.number(u64::from(failed) | u64::from(unfinished) << 1);
                self.number(step(last_call, id.0));
            }
            Event::Kernel(Kernel { work, name, grid, block, resources }) => {
                let Resources { registers, static_shared_bytes, dynamic_shared_bytes, local_bytes } =
                    resources;
                self.work(KERNEL, work, last_call);
                self.number(name.0.into());
                self.numbers(grid.map(u64::from));
                self.numbers(block.map(u64::from));
                self.numbers(
                    [registers, static_shared_bytes, dynamic_shared_bytes, local_bytes].map(u64::from),
                );
            }
            Event::Copy(MemoryCopy {
                work,
                bytes,
                direction,
                source,
                destination,
                source_device,
                destination_device,
            }) => {
                self.work(COPY, work, last_call);
                self.numbers([bytes, direction as u64, source as u64, destination as u64]);
                self.numbers([source_device, destination_device].map(optional));
            }
            Event::Fill(Fill { work, bytes }) => {
                self.work(FILL, work, last_call);
                self.number(bytes);
            }
            Event::Allocation(Allocation { origin, device, address, bytes, memory, released, .. }) => {
                self.number(ALLOCATION);
                self.origin(origin, last_call);
                self.numbers([optional(device), address, bytes, memory as u64, released.into()]);
            }
            Event::Paging(Paging { thread, device, kind, address, amount, .. }) => {
                self.number(PAGING);
                self.numbers([thread.0.into(), optional(device), kind as u64, address, amount]);
            }
        }
    }

    #[inline(always)]
    fn work(&mut self, tag: u64, work: Work, last_call: &mut u64) {
        self.number(tag);
        self.number(work.stream.0.into());
        self.origin(work.origin, last_call);
        self.number(work.node.is_some().into());
        if let Some(GraphNode { graph, node }) = work.node {
            self.numbers([graph.into(), node.into()]);
        }
    }

    #[inline(always)]
    fn origin(&mut self, origin: Origin, last_call: &mut u64) {
        self.numbers([origin.thread.0.into(), optional(origin.scope), origin.call.is_some().into()]);
        if let Some(call) = origin.call {
            self.number(step(last_call, call.0));
        }
    }

    #[inline(always)]
    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        for number in numbers {
            self.number(number);
        }
    }

    #[inline(always)]
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.bytes[usize::from(self.used)] = byte;
        self.used += 1;
    }
}

#[inline(always)]
fn optional(id: Option<impl Id>) -> u64 {
    id.map_or(0, |id| id.index() as u64 + 1)
}

/// The difference, with its sign in the lowest bit.
#[inline(always)]
fn step(previous: &mut u64, next: u64) -> u64 {
    let difference = next.wrapping_sub(std::mem::replace(previous, next)) as i64;
    (difference << 1 ^ difference >> 63) as u64
}

#[inline(always)]
fn take_step(previous: &mut u64, step: u64) -> u64 {
    *previous = previous.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
    *previous
}

/// `None` unless `bytes` are exactly `count` events.
pub fn decode(bytes: &[u8], count: usize, events: &mut Vec<Event>) -> Option<()> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (times, fields) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let mut decoder = Decoder { times, fields, previous: Previous::default() };
    events.clear();
    for _ in 0..count {
        events.push(decoder.event()?);
    }
    (decoder.times.is_empty() && decoder.fields.is_empty()).then_some(())
}

struct Decoder<'a> {
    times: &'a [u8],
    fields: &'a [u8],
    previous: Previous,
}

// Struct fields are evaluated in the order written, which is the stored order.
impl Decoder<'_> {
    #[inline(always)]
    fn event(&mut self) -> Option<Event> {
        let (tag, step, length) =
            (self.number()?, take_number(&mut self.times)?, take_number(&mut self.times)?);
        let start = Timestamp(take_step(&mut self.previous.start, step));
        let span = Span { start, end: start.plus(length) };
        Some(match tag {
            MARKER => {
                let (thread, name, domain, flags) =
                    (self.id()?, self.id()?, self.optional()?, self.number()? as usize);
                let (kind, api) = (*MarkerKind::ALL.get(flags & 3)?, *MarkerApi::ALL.get(flags >> 3)?);
                Event::Marker(Marker { span, thread, name, domain, api, kind, unfinished: flags & 4 != 0 })
            }
            CALL => {
                let (thread, name) = (self.id()?, self.id()?);
                let (api, class, flags) =
                    (self.one_of(Api::ALL)?, self.one_of(CallClass::ALL)?, self.number()?);
                let (failed, unfinished) = (flags & 1 != 0, flags & 2 != 0);
                Event::Call(Call { span, thread, name, id: self.call()?, api, class, failed, unfinished })
            }
            KERNEL => Event::Kernel(Kernel {
                work: self.work(span)?,
                name: self.id()?,
                grid: [self.small()?, self.small()?, self.small()?],
                block: [self.small()?, self.small()?, self.small()?],
                resources: Resources {
                    registers: self.small()?,
                    static_shared_bytes: self.small()?,
                    dynamic_shared_bytes: self.small()?,
                    local_bytes: self.small()?,
                },
            }),
            COPY => Event::Copy(MemoryCopy {
                work: self.work(span)?,
                bytes: self.number()?,
                direction: self.one_of(Direction::ALL)?,
                source: self.one_of(Memory::ALL)?,
                destination: self.one_of(Memory::ALL)?,
                source_device: self.optional()?,
                destination_device: self.optional()?,
            }),
            FILL => Event::Fill(Fill { work: self.work(span)?, bytes: self.number()? }),
            ALLOCATION => Event::Allocation(Allocation {
                time: start,
                origin: self.origin()?,
                device: self.optional()?,
                address: self.number()?,
                bytes: self.number()?,
                memory: self.one_of(Memory::ALL)?,
                released: self.flag()?,
            }),
            PAGING => Event::Paging(Paging {
                span,
                thread: self.id()?,
                device: self.optional()?,
                kind: self.one_of(PagingKind::ALL)?,
                address: self.number()?,
                amount: self.number()?,
            }),
            _ => return None,
        })
    }

    #[inline(always)]
    fn work(&mut self, span: Span) -> Option<Work> {
        let (stream, origin) = (self.id()?, self.origin()?);
        let node =
            if self.flag()? { Some(GraphNode { graph: self.small()?, node: self.small()? }) } else { None };
        Some(Work { span, stream, origin, node })
    }

    #[inline(always)]
    fn origin(&mut self) -> Option<Origin> {
        let (thread, scope) = (self.id()?, self.optional()?);
        Some(Origin { thread, scope, call: if self.flag()? { Some(self.call()?) } else { None } })
    }

    #[inline(always)]
    fn call(&mut self) -> Option<CallId> {
        let step = self.number()?;
        Some(CallId(take_step(&mut self.previous.call, step)))
    }

    #[inline(always)]
    fn id<I: Id>(&mut self) -> Option<I> {
        Some(I::from_index(self.small()? as usize))
    }

    #[inline(always)]
    fn optional<I: Id>(&mut self) -> Option<Option<I>> {
        Some((self.small()? as usize).checked_sub(1).map(I::from_index))
    }

    #[inline(always)]
    fn one_of<T: Copy>(&mut self, all: &[T]) -> Option<T> {
        all.get(self.number()? as usize).copied()
    }

    #[inline(always)]
    fn flag(&mut self) -> Option<bool> {
        self.one_of(&[false, true])
    }

    #[inline(always)]
    fn small(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        take_number(&mut self.fields)
    }
}

#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}
