//! Steps from frame to frame, and puts Python's frames in place of the interpreter's.

use bytemuck::Zeroable;

use crate::python::{self, Python};
use crate::rules::{Entry, Rule};
use crate::{Frame, Loader, Memory, Module, guess};

const RULE_SLOTS: usize = 1 << 13;
const RULE_PROBES: usize = 8;
const KEPT_MODULES: usize = 96;
const MAX_PYTHON_WORDS: usize = 1 << 16;
/// How far a frame pointer, or a search for one, may lead up the stack.
const MAX_FRAME_BYTES: u64 = 1 << 20;

const RBX: usize = 3;
const RBP: usize = 6;
const RSP: usize = 7;
/// The places of DWARF's registers among those of a `ucontext_t`, and of the instruction pointer.
const CONTEXT_ORDER: [u64; 16] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
const CONTEXT_RIP: u64 = 16;

#[derive(Clone, Copy)]
pub struct Registers {
    /// Inside the instruction that is running, or calling.
    address: u64,
    /// By DWARF's numbers, with a bit for each that is known.
    values: [u64; 16],
    known: u16,
}

impl Registers {
    /// All that the kernel tells of a blocked thread.
    pub fn blocked(address: u64, rsp: u64) -> Registers {
        let mut values = [0; 16];
        values[RSP] = rsp;
        Registers { address, values, known: 1 << RSP }
    }

    pub fn at_call(address: u64, rsp: u64, rbp: u64, rbx: u64) -> Registers {
        let mut registers = Registers::blocked(address, rsp);
        registers.restore([Some(rbp), Some(rbx)]);
        registers
    }

    /// From the `ucontext_t` of a signal.
    pub fn interrupted(memory: &mut impl Memory, context: u64) -> Option<Registers> {
        let saved: [u64; 17] = memory.value(context, 40)?;
        let at = |place: u64| saved.get(place as usize).copied().unwrap_or(0);
        Some(Registers { address: at(CONTEXT_RIP), values: CONTEXT_ORDER.map(at), known: u16::MAX })
    }

    pub fn stack_pointer(&self) -> u64 {
        self.values[RSP]
    }

    #[inline(always)]
    fn get(&self, register: usize) -> Option<u64> {
        self.values.get(register).copied().filter(|_| self.known >> register & 1 != 0)
    }

    #[inline(always)]
    fn restore(&mut self, [rbp, rbx]: [Option<u64>; 2]) {
        (self.values[RBP], self.values[RBX]) = (rbp.unwrap_or(0), rbx.unwrap_or(0));
        self.known = 1 << RSP | u16::from(rbp.is_some()) << RBP | u16::from(rbx.is_some()) << RBX;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Walk {
    /// How many were stored, the innermost first.
    pub frames: usize,
    /// It reached the thread's start.
    pub is_whole: bool,
}

enum Step {
    Caller,
    Outermost,
}

/// Holds what it has learnt of one process. All zeroes is a new one.
#[derive(Zeroable)]
#[repr(C)]
pub struct Walker {
    python: Python,
    modules_found: usize,
    modules: [Module; KEPT_MODULES],
    rules: [(u64, Rule); RULE_SLOTS],
    /// For whoever needs it between walks, too.
    pub scratch: [u8; 1 << 17],
    python_words: [u64; MAX_PYTHON_WORDS],
}

impl Walker {
    /// For when a module may have been unloaded.
    pub fn forget(&mut self) {
        if std::mem::take(&mut self.modules_found) > 0 {
            self.python = Python::zeroed();
            self.rules.fill(Zeroable::zeroed());
        }
    }

    /// The interpreter, once a walk has passed through it.
    pub fn python(&self) -> Option<Python> {
        Some(self.python).filter(Python::is_present)
    }

    pub fn module(&mut self, memory: &mut impl Memory, loader: &Loader, address: u64) -> Option<Module> {
        if let Some(known) = self.modules.iter().take(self.modules_found).find(|module| module.holds(address))
        {
            return Some(*known);
        }
        let module = loader.find(memory, address)?;
        *self.modules.get_mut(self.modules_found % KEPT_MODULES)? = module;
        self.modules_found += 1;
        if !self.python.is_present() {
            self.python = Python::find(memory, &module).unwrap_or(self.python);
        }
        Some(module)
    }

    /// `python_frames` is given the interpreter, and calls [`Python::frames`] for this thread.
    pub fn walk<M: Memory>(
        &mut self,
        memory: &mut M,
        loader: &Loader,
        registers: Registers,
        mut python_frames: impl FnMut(&mut M, &Python, &mut [u64]) -> Walk,
        out: &mut [u64],
    ) -> Walk {
        if !self.python.is_present() {
            let native = self.merge(memory, loader, registers, 0, out);
            if !self.python.is_present() {
                return native;
            }
        }
        let python = python_frames(memory, &self.python, &mut self.python_words);
        let merged = self.merge(memory, loader, registers, python.frames, out);
        Walk { is_whole: merged.is_whole && python.is_whole, ..merged }
    }

    /// Each call of the interpreter runs a group of Python frames, which ends in a word that tells which call.
    fn merge(
        &mut self,
        memory: &mut impl Memory,
        loader: &Loader,
        mut registers: Registers,
        python_words: usize,
        out: &mut [u64],
    ) -> Walk {
        let (mut count, mut placed, mut after_python) = (0, 0, None);
        let mut group = python::group(self.python_words.get(..python_words).unwrap_or_default());
        let is_whole = loop {
            let mut rule = self.rule(memory, loader, registers.address);
            if rule.kind == Rule::MOVED {
                registers.address = registers.address.wrapping_add_signed(rule.offset.into());
                registers.values[RSP] = registers.values[RSP].wrapping_add(8 * u64::from(rule.register));
                rule = self.original_rule(memory, loader, registers.address);
            }
            let (address, bottom) = (registers.address, registers.values[RSP]);
            let step = self.step(memory, loader, rule, &mut registers);
            let native =
                [if rule.kind == Rule::NO_MODULE { Frame::Generated } else { Frame::Native(address) }.pack()];
            let words = match group {
                Some((length, call)) if self.python.is_call(call, address, bottom..registers.values[RSP]) => {
                    let rest = self.python_words.get(placed..python_words).unwrap_or_default();
                    group = rest.get(length + 1..).and_then(python::group);
                    (placed, after_python) = (placed + length + 1, Some(count + length));
                    rest.get(..length).unwrap_or_default()
                }
                _ => &native,
            };
            let Some(room) = out.get_mut(count..count + words.len()) else {
                return Walk { frames: count, is_whole: false };
            };
            room.iter_mut().zip(words).for_each(|(to, from)| *to = *from);
            count += words.len();
            match step {
                Some(Step::Caller) => {}
                ending => break ending.is_some(),
            }
        };
        // Python's frames are still worth having where the native ones broke off, or hid a call.
        let rest = self.python_words.get(placed..python_words).unwrap_or_default().iter();
        let rest = rest.filter(|word| matches!(Frame::unpack(**word), Frame::Python { .. }));
        let added = out.iter_mut().skip(count).zip(rest).map(|(to, from)| *to = *from).count();
        if let Some(outer) =
            after_python.filter(|_| is_whole).and_then(|place| out.get_mut(place..count + added))
        {
            outer.rotate_right(added);
        }
        Walk { frames: count + added, is_whole }
    }

    #[inline(always)]
    fn rule(&mut self, memory: &mut impl Memory, loader: &Loader, address: u64) -> Rule {
        let first = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 51) as usize;
        let mut free = first + address as usize % RULE_PROBES;
        for place in first..first + RULE_PROBES {
            match self.rules.get(place % RULE_SLOTS) {
                Some((known, rule)) if *known == address => return *rule,
                Some((0, _)) => {
                    free = place;
                    break;
                }
                _ => {}
            }
        }
        let rule = self.look_up(memory, loader, address);
        // A library that is being loaded has code before it is listed.
        if let Some(slot) = self.rules.get_mut(free % RULE_SLOTS).filter(|_| rule.kind != Rule::NO_MODULE) {
            *slot = (address, rule);
        }
        rule
    }

    /// An island may lie where a moved instruction was.
    #[inline(never)]
    fn original_rule(&mut self, memory: &mut impl Memory, loader: &Loader, address: u64) -> Rule {
        match self.rule(memory, loader, address) {
            Rule { kind: Rule::MOVED, .. } => {
                self.look_up(memory, &Loader { patched: 0, ..*loader }, address)
            }
            rule => rule,
        }
    }

    #[cold]
    fn look_up(&mut self, memory: &mut impl Memory, loader: &Loader, address: u64) -> Rule {
        if let Some(rule) = loader.way_back(memory, address) {
            return rule;
        }
        let Some(module) = self.module(memory, loader, address) else { return Rule::of(Rule::NO_MODULE) };
        if let Some(entry) = Entry::find(memory, &module, address, &mut self.scratch) {
            return entry.rule(address).unwrap_or(Rule::of(Rule::NO_ENTRY));
        }
        // The loader's own start has no entry, and a coroutine returns to the very start of a function.
        let next = address.wrapping_add(1);
        let is_outermost = module.holds(loader.list) && module.start != loader.program
            || Entry::find(memory, &module, next, &mut self.scratch).is_some()
                && !guess::follows_call(memory, next);
        Rule::of(if is_outermost { Rule::OUTERMOST } else { Rule::NO_ENTRY })
    }

    #[inline(always)]
    fn step(
        &mut self,
        memory: &mut impl Memory,
        loader: &Loader,
        rule: Rule,
        registers: &mut Registers,
    ) -> Option<Step> {
        let (bottom, register) = (registers.values[RSP], usize::from(rule.register));
        let mut saved = rule.saved;
        let top = match rule.kind {
            Rule::OFFSET if register == RBP && registers.get(RBP).is_none() => {
                self.search_top(memory, loader, registers.address, bottom)?
            }
            Rule::OFFSET => registers.get(register)?.wrapping_add_signed(rule.offset.into()),
            Rule::STORED | Rule::STORED_BELOW => {
                let stored = memory.word(registers.get(register)?, rule.offset as u64)?;
                stored.wrapping_add(if rule.kind == Rule::STORED { 0 } else { 8 })
            }
            // From its eleventh byte on, a stub has pushed a word.
            Rule::LINKAGE_STUB => bottom.wrapping_add(if registers.address & 15 >= 11 { 16 } else { 8 }),
            Rule::SIGNAL_RETURN => {
                *registers = Registers::interrupted(memory, bottom)?;
                return Some(Step::Caller);
            }
            Rule::OUTERMOST => return Some(Step::Outermost),
            _ => {
                let rbp = registers.get(RBP).filter(|rbp| rbp.wrapping_sub(bottom) < MAX_FRAME_BYTES)?;
                memory.word(rbp, 8).filter(|address| guess::follows_call(memory, *address))?;
                saved = [Rule::AT_RBP, Rule::LOST];
                rbp.wrapping_add(16)
            }
        };
        let returns_to = memory.word(top.wrapping_sub(8), 0).filter(|_| top > bottom)?;
        let mut restore = |place: i8, register| match place {
            Rule::UNCHANGED => registers.get(register),
            Rule::LOST => None,
            Rule::AT_RBP => memory.word(registers.get(RBP)?, 0),
            words => memory.word(top, (i64::from(words) * 8) as u64),
        };
        let [rbp, rbx] = saved;
        let restored = [restore(rbp, RBP), restore(rbx, RBX)];
        registers.restore(restored);
        (registers.address, registers.values[RSP]) = (returns_to.wrapping_sub(1), top);
        Some(if returns_to == 0 { Step::Outermost } else { Step::Caller })
    }

    /// For a frame that needs the `rbp` of a blocked thread. Its return address is the first above its locals.
    #[cold]
    fn search_top(
        &mut self,
        memory: &mut impl Memory,
        loader: &Loader,
        address: u64,
        bottom: u64,
    ) -> Option<u64> {
        let module = self.module(memory, loader, address)?;
        let function = Entry::find(memory, &module, address, &mut self.scratch)?.function();
        let least = bottom
            .wrapping_add(guess::reserved_bytes(memory, function, address) + 16)
            .checked_next_multiple_of(16)?;
        for top in (least..least.checked_add(MAX_FRAME_BYTES)?).step_by(16) {
            let returns_to = memory.word(top - 8, 0)?;
            let kind =
                |walker: &mut Walker, memory| walker.rule(memory, loader, returns_to.wrapping_sub(1)).kind;
            if guess::follows_call(memory, returns_to) && kind(self, memory) > Rule::NO_ENTRY {
                return Some(top);
            }
        }
        None
    }
}
