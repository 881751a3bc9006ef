//! Decodes parts, and marks every instruction at which control can arrive.
//!
//! A place that is marked wrongly costs at most a probe, and one that is missed breaks the program. So whatever may be
//! a pointer or a jump table is taken for one.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};

use super::instruction::{Flow, Instruction, Sums, Use, mark, used_address};
use super::parts::{self, Part};
use crate::unwind::Unwind;
use crate::{Module, Obstacle};

/// A way from one part into another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Crossing {
    pub to: usize,
    pub from: usize,
    pub instruction: usize,
}

#[derive(Default)]
pub struct Code {
    pub parts: Vec<Part>,
    /// By address.
    pub instructions: Vec<Instruction>,
    /// Sorted.
    pub crossings: Vec<Crossing>,
    /// The pairs of a part and one whose inside it takes an address of. Sorted by the second.
    pub takers: Vec<[usize; 2]>,
}

impl Code {
    /// `chosen` are the places of the parts to decode, in order.
    pub fn read(module: &Module, unwind: &mut Unwind, parts: Vec<Part>, chosen: &[usize]) -> Code {
        let mut code = Code { parts, ..Code::default() };
        let (mut uses, mut pads) = (Vec::new(), Vec::new());
        for &part in chosen {
            code.decode(module, part, &mut uses);
            code.describe(module, unwind, part, &mut pads);
        }
        chosen.iter().for_each(|part| code.follow_branches(*part));
        for (part, address) in pads {
            code.arrive(part, address, mark::PINNED | mark::ENTERED, true);
        }
        code.follow_uses(module, &uses);
        module.pointers(|address| _ = code.mark(address, mark::PINNED | mark::LABEL));
        module.possible_pointers(|address| _ = code.mark(address, mark::MENTIONED));
        code.crossings.sort_unstable();
        code.crossings.dedup();
        code.takers.sort_unstable_by_key(|[_, part]| *part);
        code
    }

    pub fn of_part(&self, part: usize) -> &[Instruction] {
        &self.instructions[self.parts[part].instructions.clone()]
    }

    /// The part and the instruction that begins at `address`.
    pub fn find(&self, address: u32) -> Option<(usize, usize)> {
        let part = parts::holding(&self.parts, address)?;
        Some((part, self.find_in(part, address)?))
    }

    pub fn find_in(&self, part: usize, address: u32) -> Option<usize> {
        let place =
            self.of_part(part).binary_search_by_key(&address, |instruction| instruction.address).ok()?;
        Some(self.parts[part].instructions.start + place)
    }

    pub fn mark(&mut self, address: u64, marks: u16) -> Option<(usize, usize)> {
        self.find(address.try_into().ok()?).inspect(|(_, place)| self.instructions[*place].marks |= marks)
    }

    pub fn crossings_into(&self, part: usize) -> &[Crossing] {
        let [from, to] =
            [part, part + 1].map(|part| self.crossings.partition_point(|crossing| crossing.to < part));
        &self.crossings[from..to]
    }

    fn decode(&mut self, module: &Module, place: usize, uses: &mut Vec<(usize, Use, u32)>) {
        let (part, first) = (&mut self.parts[place], self.instructions.len());
        let mut decoder = decoder(module, part.start..part.end);
        let (mut decoded, mut marks) = (iced_x86::Instruction::default(), mark::PINNED);
        let mut sums = Sums::default();
        while decoder.can_decode() {
            decoder.decode_out(&mut decoded);
            let mut instruction = Instruction::of(&decoded);
            instruction.marks |= if sums.follow(&decoded) { mark::COMPUTED } else { 0 };
            if decoded.is_invalid() {
                part.obstacle = Some(Obstacle::Undecodable);
            }
            // A call returns to the next instruction, and so may the kernel.
            let is_left =
                instruction.is_call() || instruction.has(mark::ANCHORED) && instruction.falls_through();
            instruction.marks |= std::mem::replace(&mut marks, if is_left { mark::PINNED } else { 0 });
            if instruction.flow == Flow::Breakpoint {
                marks = 0;
            }
            self.instructions.push(instruction);
            let used = used_address(&decoded, module.is_fixed());
            uses.extend(used.and_then(|(how, address)| Some((place, how, address.try_into().ok()?))));
        }
        part.instructions = first..self.instructions.len();
    }

    fn describe(&mut self, module: &Module, unwind: &mut Unwind, place: usize, pads: &mut Vec<(usize, u64)>) {
        let part = &mut self.parts[place];
        let instructions = &mut self.instructions[part.instructions.clone()];
        let Some(entry) = part.entry else {
            return instructions.iter_mut().for_each(|instruction| instruction.marks |= mark::FRAMELESS);
        };
        let Some(description) = unwind.describe(module, entry) else {
            return part.obstacle = Some(Obstacle::UnknownHandlers);
        };
        for range in description.frameless {
            let first =
                instructions.partition_point(|instruction| u64::from(instruction.address) < range.start);
            let inside =
                instructions[first..].iter_mut().take_while(|next| u64::from(next.address) < range.end);
            inside.for_each(|instruction| instruction.marks |= mark::FRAMELESS);
        }
        match description.landing_pads {
            _ if description.is_signal_return => part.obstacle = Some(Obstacle::NotCalled),
            Some(found) => pads.extend(found.into_iter().map(|pad| (place, pad))),
            None => part.obstacle = Some(Obstacle::UnknownHandlers),
        }
    }

    fn follow_branches(&mut self, part: usize) {
        let is_sure = self.is_surely_code(part);
        for place in self.parts[part].instructions.clone() {
            let Instruction { flow, target, marks, .. } = self.instructions[place];
            let marks = match flow {
                Flow::Call => mark::PINNED | mark::CALLED,
                Flow::Jump | Flow::Branch if marks & mark::ANCHORED != 0 => mark::TARGET | mark::PINNED,
                Flow::Jump | Flow::Branch => mark::TARGET,
                _ => continue,
            };
            self.arrive(part, target.into(), marks, is_sure);
        }
    }

    fn is_surely_code(&self, part: usize) -> bool {
        !self.parts[part].is_gap && self.parts[part].obstacle != Some(Obstacle::Undecodable)
    }

    fn arrive(&mut self, from: usize, address: u64, marks: u16, is_sure: bool) {
        let Ok(address) = u32::try_from(address) else { return };
        let is_own = (self.parts[from].start..self.parts[from].end).contains(&address);
        let Some(to) = is_own.then_some(from).or_else(|| parts::holding(&self.parts, address)) else {
            return;
        };
        match self.find_in(to, address) {
            Some(instruction) => {
                self.instructions[instruction].marks |= marks;
                if to != from && marks & mark::CALLED == 0 {
                    self.crossings.push(Crossing { to, from, instruction });
                }
            }
            None if is_sure => _ = self.parts[to].obstacle.get_or_insert(Obstacle::OverlappingInstructions),
            None => {}
        }
    }

    fn follow_uses(&mut self, module: &Module, uses: &[(usize, Use, u32)]) {
        let mut named: Vec<_> =
            uses.iter().filter(|(_, how, _)| *how != Use::Mentions).map(|used| used.2).collect();
        named.sort_unstable();
        named.dedup();
        for &(from, how, address) in uses {
            let found = self.mark(address.into(), mark::PINNED | mark::LABEL | mark::NAMED);
            let inside = parts::holding(&self.parts, address).filter(|_| self.is_surely_code(from));
            match (how, inside) {
                (Use::Mentions, _) => {}
                (Use::Takes, Some(to)) if self.parts[to].start == address && !self.parts[to].is_gap => {
                    continue;
                }
                (Use::Takes, Some(to)) if found.is_some() => self.takers.push([from, to]),
                (_, Some(to)) => _ = self.parts[to].obstacle.get_or_insert(Obstacle::HoldsData),
                (_, None) => {}
            }
            if how == Use::Takes {
                let next = named.get(named.partition_point(|other| *other <= address));
                let next = next.copied().unwrap_or(u32::MAX);
                self.follow_table(from, address..next, module.at(address.into()).as_chunks().0, |entry| {
                    i32::from_le_bytes(entry).into()
                });
                // GCC's large code model has these.
                self.follow_table(
                    from,
                    address..next,
                    module.at(address.into()).as_chunks().0,
                    i64::from_le_bytes,
                );
            }
        }
    }

    /// Position-independent code has tables of distances from the table's own start. One surely ends only at a distance
    /// that leads to no instruction. It most likely ends with `table`, at the next thing that the code names, but that
    /// may be the biased address of an array that follows it.
    fn follow_table<const WIDTH: usize>(
        &mut self,
        from: usize,
        table: Range<u32>,
        entries: &[[u8; WIDTH]],
        distance: fn([u8; WIDTH]) -> i64,
    ) {
        let mut reached = vec![from];
        for (place, entry) in entries.iter().enumerate() {
            let Ok(address) = u32::try_from(i64::from(table.start).wrapping_add(distance(*entry))) else {
                return;
            };
            let is_likely = (place + 1) * WIDTH <= table.len();
            match self.find(address) {
                // LLVM points the cases that cannot happen at the function's end.
                _ if address == self.parts[from].end => _ = self.mark(address.into(), mark::PINNED),
                Some((to, instruction)) if is_likely => {
                    self.instructions[instruction].marks |= mark::PINNED | mark::LABEL | mark::LISTED;
                    self.crossings.extend((to != from).then_some(Crossing { to, from, instruction }));
                    reached.extend((!reached.contains(&to)).then_some(to));
                }
                Some((to, instruction))
                    if reached.contains(&to) || self.parts[to].follows == Some(self.parts[from].start) =>
                {
                    self.instructions[instruction].marks |= mark::PINNED
                }
                None if parts::holding(&self.parts, address)
                    .is_some_and(|part| self.of_part(part).is_empty()) => {}
                _ => return,
            }
        }
    }
}

/// `code` must lie in a section of code.
pub fn decoder<'a>(module: &Module<'a>, code: Range<u32>) -> Decoder<'a> {
    Decoder::with_ip(64, &module.at(code.start.into())[..code.len()], code.start.into(), DecoderOptions::NONE)
}
