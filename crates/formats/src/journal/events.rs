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
const SAMPLE: u64 = 7;
const TURN: u64 = 8;
const READING: u64 = 9;
/// Added to a tag when the fields that came with version 2 follow the others.
const EXTENDED: u64 = 16;
/// A function's call that differs from the previous one only in its times.
const SAME_FUNCTION: u64 = 32;
/// Any other has this tag, plus those of the four flags that hold.
const FUNCTION: u64 = 48;
const UNFINISHED: u64 = 1;
const RECURSIVE: u64 = 2;
const HAS_CALLER: u64 = 4;
const OTHER_THREAD: u64 = 8;

#[derive(Default)]
struct Previous {
    start: u64,
    call: u64,
    dispatch: u64,
    /// Its span is not used.
    function: FunctionCall,
}

/// No event's fields take more.
const MAX_EVENT_BYTES: usize = 256;
const MAX_TIME_BYTES: usize = 20;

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
        room.event(event, &mut self.previous);
        self.fields.used += usize::from(room.used);
    }

    /// Adds `call` with each of `spans`.
    #[inline(always)]
    pub fn function_calls(&mut self, call: FunctionCall, spans: &[Span]) {
        let mut start = self.previous.start;
        for spans in spans.chunks(MAX_EVENT_BYTES / MAX_TIME_BYTES) {
            let mut room = self.times.room();
            spans.iter().for_each(|span| room.numbers([step(&mut start, span.start.0), span.nanoseconds()]));
            self.times.used += usize::from(room.used);
            let mut room = self.fields.room();
            room.function(call, &mut self.previous.function);
            spans[1..].iter().for_each(|_| room.number(SAME_FUNCTION));
            self.fields.used += usize::from(room.used);
        }
        self.previous.start = start;
    }
}

impl Room<'_> {
    #[inline(always)]
    fn event(
        &mut self,
        event: &Event,
        Previous { call: last_call, dispatch: last_dispatch, function: last_function, .. }: &mut Previous,
    ) {
        match *event {
            Event::Function(call) => self.function(call, last_function),
            Event::Marker(Marker { thread, name, domain, api, kind, unfinished, id, .. }) => {
                self.tag(MARKER, id.is_some());
                self.numbers([thread.0.into(), name.0.into(), optional(domain)]);
                self.number(kind as u64 | u64::from(unfinished) << 2 | (api as u64) << 3);
                if let Some(id) = id {
                    self.number(id.0);
                }
            }
            Event::Call(Call {
                thread,
                name,
                id,
                parent,
                api,
                library,
                class,
                stack,
                failed,
                unfinished,
                ..
            }) => {
                let extended = self.tag(CALL, parent.is_some() || library.is_some());
                self.numbers([thread.0.into(), name.0.into(), api as u64, class as u64]);
                self.number(u64::from(failed) | u64::from(unfinished) << 1 | optional(stack) << 2);
                self.number(step(last_call, id.0));
                if extended {
                    self.number(optional(library));
                    self.optional_call(parent, last_call);
                }
            }
            Event::Kernel(Kernel { work, name, grid, block, resources, dispatch }) => {
                let Resources { registers, static_shared_bytes, dynamic_shared_bytes, local_bytes } =
                    resources;
                self.tag(KERNEL, dispatch.is_some());
                self.work(work, last_call);
                self.number(name.0.into());
                self.numbers(grid.map(u64::from));
                self.numbers(block.map(u64::from));
                self.numbers(
                    [registers, static_shared_bytes, dynamic_shared_bytes, local_bytes].map(u64::from),
                );
                if let Some(Dispatch { number, symbol, missing_threads }) = dispatch {
                    self.numbers([step(last_dispatch, number), symbol.0.into()]);
                    self.numbers(missing_threads.map(u64::from));
                }
            }
            Event::Copy(copy @ MemoryCopy { work, bytes, direction, source, destination, addresses, .. }) => {
                let extended = self.tag(COPY, addresses != [0; 2]);
                self.work(work, last_call);
                self.numbers([bytes, direction as u64, source as u64, destination as u64]);
                self.numbers([copy.source_device, copy.destination_device].map(optional));
                if extended {
                    self.numbers(addresses);
                }
            }
            Event::Fill(Fill { work, bytes }) => {
                self.number(FILL);
                self.work(work, last_call);
                self.number(bytes);
            }
            Event::Allocation(Allocation {
                origin,
                device,
                address,
                bytes,
                memory,
                action,
                level,
                queue,
                flags,
                ..
            }) => {
                self.tag(ALLOCATION, true);
                self.origin(origin, last_call);
                self.numbers([optional(device), address, bytes, memory as u64, action as u64]);
                self.numbers([level as u64, queue, flags.into()]);
            }
            Event::Paging(Paging { thread, device, peer, kind, operation, address, amount, .. }) => {
                self.tag(PAGING, true);
                self.numbers([thread.0.into(), optional(device), kind as u64, address, amount]);
                self.numbers([optional(peer), optional(operation)]);
            }
            Event::Cpu(Cpu { thread, kind, .. }) => match kind {
                CpuKind::Sample(Sample { stack, state, count, weight_ns }) => self.numbers([
                    SAMPLE,
                    thread.0.into(),
                    stack.0.into(),
                    state as u64,
                    count.into(),
                    weight_ns,
                ]),
                CpuKind::Turn { core, preempted } => {
                    self.numbers([TURN, thread.0.into(), core.into(), preempted.into()])
                }
                // Round values end in zeroes, which then take no room.
                CpuKind::Reading { track, value } => {
                    self.numbers([READING, thread.0.into(), track.0.into(), value.to_bits().swap_bytes()])
                }
            },
        }
    }

    #[inline(always)]
    fn function(&mut self, call: FunctionCall, last: &mut FunctionCall) {
        let call = FunctionCall { span: last.span, ..call };
        if call == *last {
            return self.number(SAME_FUNCTION);
        }
        let FunctionCall { thread, stack, caller, depth, recursive, unfinished, .. } = call;
        let flag = |holds: bool, flag: u64| u64::from(holds) * flag;
        self.number(
            FUNCTION
                | flag(unfinished, UNFINISHED)
                | flag(recursive, RECURSIVE)
                | flag(caller.is_some(), HAS_CALLER)
                | flag(thread != last.thread, OTHER_THREAD),
        );
        if thread != last.thread {
            self.number(thread.0.into());
        }
        let difference = |from: u32, to: u32| step(&mut from.into(), to.into());
        self.numbers([difference(last.stack.0, stack.0), difference(last.depth, depth)]);
        if let Some(caller) = caller {
            self.number(difference(stack.0, caller.0));
        }
        *last = call;
    }

    #[inline(always)]
    fn tag(&mut self, tag: u64, extended: bool) -> bool {
        self.number(if extended { tag + EXTENDED } else { tag });
        extended
    }

    #[inline(always)]
    fn work(&mut self, work: Work, last_call: &mut u64) {
        self.number(work.stream.0.into());
        self.origin(work.origin, last_call);
        self.number(work.node.is_some().into());
        if let Some(GraphNode { graph, node }) = work.node {
            self.numbers([graph.into(), node.into()]);
        }
    }

    #[inline(always)]
    fn origin(&mut self, origin: Origin, last_call: &mut u64) {
        self.numbers([origin.thread.0.into(), optional(origin.scope)]);
        self.number(u64::from(origin.call.is_some()) | optional(origin.stack) << 1);
        if let Some(call) = origin.call {
            self.number(step(last_call, call.0));
        }
    }

    #[inline(always)]
    fn optional_call(&mut self, call: Option<CallId>, last_call: &mut u64) {
        self.number(call.is_some().into());
        if let Some(call) = call {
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

/// The reverse of `optional`.
#[inline(always)]
fn id_in<I: Id>(number: u64) -> Option<Option<I>> {
    Some((u32::try_from(number).ok()? as usize).checked_sub(1).map(I::from_index))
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
        let (tag, span) = (decoder.number()?, decoder.span()?);
        // Apart, so that only its own few fields are stored.
        if tag >= SAME_FUNCTION {
            events.push(Event::Function(FunctionCall { span, ..decoder.function(tag)? }));
        } else {
            events.push(decoder.event(tag, span)?);
        }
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
    fn span(&mut self) -> Option<Span> {
        let (step, length) = (take_number(&mut self.times)?, take_number(&mut self.times)?);
        let start = Timestamp(take_step(&mut self.previous.start, step));
        Some(Span { start, end: start.plus(length) })
    }

    /// With an empty span.
    #[inline(always)]
    fn function(&mut self, tag: u64) -> Option<FunctionCall> {
        if tag != SAME_FUNCTION {
            let (flags @ ..16, last) = (tag ^ FUNCTION, self.previous.function) else { return None };
            let thread = if flags & OTHER_THREAD != 0 { self.id()? } else { last.thread };
            let (stack, depth) = (self.near(last.stack.0)?, self.near(last.depth)?);
            self.previous.function = FunctionCall {
                span: Span::default(),
                thread,
                stack: StackId(stack),
                caller: if flags & HAS_CALLER != 0 { Some(StackId(self.near(stack)?)) } else { None },
                depth,
                recursive: flags & RECURSIVE != 0,
                unfinished: flags & UNFINISHED != 0,
            };
        }
        Some(self.previous.function)
    }

    /// A number that is stored as its difference from `other`.
    #[inline(always)]
    fn near(&mut self, other: u32) -> Option<u32> {
        take_step(&mut other.into(), self.number()?).try_into().ok()
    }

    #[inline(always)]
    fn event(&mut self, tag: u64, span: Span) -> Option<Event> {
        let extended = tag & EXTENDED != 0;
        Some(match tag & !EXTENDED {
            MARKER => {
                let (thread, name, domain, flags) =
                    (self.id()?, self.id()?, self.optional()?, self.number()? as usize);
                let (kind, api) = (*MarkerKind::ALL.get(flags & 3)?, *MarkerApi::ALL.get(flags >> 3)?);
                let id = if extended { Some(CallId(self.number()?)) } else { None };
                Event::Marker(Marker {
                    span,
                    thread,
                    name,
                    domain,
                    api,
                    kind,
                    unfinished: flags & 4 != 0,
                    id,
                })
            }
            CALL => {
                let (thread, name) = (self.id()?, self.id()?);
                let (api, class, flags) =
                    (self.one_of(Api::ALL)?, self.one_of(CallClass::ALL)?, self.number()?);
                let (failed, unfinished) = (flags & 1 != 0, flags & 2 != 0);
                let (stack, id) = (id_in(flags >> 2)?, self.call()?);
                let (library, parent) =
                    if extended { (self.optional()?, self.optional_call()?) } else { (None, None) };
                Event::Call(Call {
                    span,
                    thread,
                    name,
                    id,
                    parent,
                    api,
                    library,
                    class,
                    stack,
                    failed,
                    unfinished,
                })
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
                dispatch: if extended { Some(self.dispatch()?) } else { None },
            }),
            COPY => Event::Copy(MemoryCopy {
                work: self.work(span)?,
                bytes: self.number()?,
                direction: self.one_of(Direction::ALL)?,
                source: self.one_of(Memory::ALL)?,
                destination: self.one_of(Memory::ALL)?,
                source_device: self.optional()?,
                destination_device: self.optional()?,
                addresses: if extended { [self.number()?, self.number()?] } else { [0; 2] },
            }),
            FILL => Event::Fill(Fill { work: self.work(span)?, bytes: self.number()? }),
            ALLOCATION => Event::Allocation(Allocation {
                span,
                origin: self.origin()?,
                device: self.optional()?,
                address: self.number()?,
                bytes: self.number()?,
                memory: self.one_of(Memory::ALL)?,
                action: self.one_of(AllocationAction::ALL)?,
                level: if extended { self.one_of(AllocationLevel::ALL)? } else { AllocationLevel::Real },
                queue: if extended { self.number()? } else { 0 },
                flags: if extended { self.small()? } else { 0 },
            }),
            PAGING => Event::Paging(Paging {
                span,
                thread: self.id()?,
                device: self.optional()?,
                kind: self.one_of(PagingKind::ALL)?,
                address: self.number()?,
                amount: self.number()?,
                peer: if extended { self.optional()? } else { None },
                operation: if extended { self.optional()? } else { None },
            }),
            tag => Event::Cpu(Cpu { span, thread: self.id()?, kind: self.cpu(tag)? }),
        })
    }

    fn cpu(&mut self, tag: u64) -> Option<CpuKind> {
        Some(match tag {
            SAMPLE => CpuKind::Sample(Sample {
                stack: self.id()?,
                state: self.one_of(State::ALL)?,
                count: self.small()?,
                weight_ns: self.number()?,
            }),
            TURN => CpuKind::Turn { core: self.small()?, preempted: self.flag()? },
            READING => {
                CpuKind::Reading { track: self.id()?, value: f64::from_bits(self.number()?.swap_bytes()) }
            }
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
        let (thread, scope, flags) = (self.id()?, self.optional()?, self.number()?);
        let call = if flags & 1 != 0 { Some(self.call()?) } else { None };
        Some(Origin { thread, scope, call, stack: id_in(flags >> 1)? })
    }

    #[inline(always)]
    fn dispatch(&mut self) -> Option<Dispatch> {
        let step = self.number()?;
        Some(Dispatch {
            number: take_step(&mut self.previous.dispatch, step),
            symbol: self.id()?,
            missing_threads: [self.small()?, self.small()?, self.small()?],
        })
    }

    #[inline(always)]
    fn optional_call(&mut self) -> Option<Option<CallId>> {
        Some(if self.flag()? { Some(self.call()?) } else { None })
    }

    #[inline(always)]
    fn call(&mut self) -> Option<CallId> {
        let step = self.number()?;
        Some(CallId(take_step(&mut self.previous.call, step)))
    }

    #[inline(always)]
    fn id<I: Id>(&mut self) -> Option<I> {
        Some(I::from_index(self.small::<u32>()? as usize))
    }

    #[inline(always)]
    fn optional<I: Id>(&mut self) -> Option<Option<I>> {
        id_in(self.number()?)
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
    fn small<T: TryFrom<u64>>(&mut self) -> Option<T> {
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
