//! Finds a module's functions, named or not, and all that a plan must know of their code.

mod code;
mod family;
mod flow;
mod focus;
mod instruction;
mod parts;
mod shapes;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FastFormatter, Mnemonic};

pub(crate) use self::code::{Code, decoder};
use self::family::Role;
pub(crate) use self::instruction::{Flow, Instruction, mark};
use crate::unwind::Unwind;
use crate::{Module, Obstacle, Symbol};

/// V8 runs these from a copy.
const COPIED_PREFIX: &[u8] = b"Builtins_";

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub address: u32,
    /// These two include its cold parts.
    pub bytes: u32,
    pub instructions: u32,
    /// Another function's code leads into its middle.
    pub has_side_entries: bool,
    /// A plan may find one more.
    pub obstacle: Option<Obstacle>,
    /// The part with its entry comes first. There is none if it is nested.
    parts: Vec<usize>,
}

impl Function {
    pub(crate) fn places(&self, code: &Code) -> impl Iterator<Item = usize> {
        self.parts.iter().flat_map(|part| code.parts[*part].instructions.clone())
    }

    /// The place of its own instruction at `address`.
    pub(crate) fn find(&self, code: &Code, address: u32) -> Option<usize> {
        let holds = |part: &&usize| (code.parts[**part].start..code.parts[**part].end).contains(&address);
        code.find_in(*self.parts.iter().find(holds)?, address)
    }

    /// Where a direct branch leads, unless it leaves the function.
    pub(crate) fn target(&self, code: &Code, branch: Instruction) -> Option<usize> {
        (branch.is_direct_branch() && !branch.has(mark::EXIT)).then(|| self.find(code, branch.target))?
    }

    pub(crate) fn holds(&self, code: &Code, place: usize) -> bool {
        self.parts.iter().any(|part| code.parts[*part].instructions.contains(&place))
    }

    /// Where the instruction at `place` falls through and where it branches, within the function.
    pub(crate) fn successors(&self, code: &Code, place: usize) -> [Option<usize>; 2] {
        let instruction = code.instructions[place];
        let goes_on = instruction.falls_through()
            && self.holds(code, place + 1)
            && code.instructions[place + 1].address == instruction.end();
        [goes_on.then_some(place + 1), self.target(code, instruction)]
    }
}

pub struct Survey<'a> {
    pub(crate) module: &'a Module<'a>,
    pub(crate) code: Code,
    symbols: &'a [Symbol<'a>],
    functions: Vec<Function>,
    call_slots: OnceCell<BTreeMap<u64, &'a [u8]>>,
}

impl<'a> Survey<'a> {
    /// `symbols` are from [`Module::symbols`].
    pub fn of(module: &'a Module<'a>, symbols: &'a [Symbol<'a>]) -> Survey<'a> {
        Survey::new(module, symbols, None)
    }

    /// It lists only the functions at `addresses`, and reads little else, which is much faster for a few.
    pub fn around(module: &'a Module<'a>, symbols: &'a [Symbol<'a>], addresses: &[u32]) -> Survey<'a> {
        Survey::new(module, symbols, Some(addresses))
    }

    fn new(module: &'a Module<'a>, symbols: &'a [Symbol<'a>], addresses: Option<&[u32]>) -> Survey<'a> {
        let mut unwind = Unwind::of(module);
        let parts = parts::find(module, &unwind, symbols);
        let mut wanted: Vec<_> = match addresses {
            Some(addresses) => {
                addresses.iter().filter_map(|address| parts::holding(&parts, *address)).collect()
            }
            None => (0..parts.len()).collect(),
        };
        wanted.sort_unstable();
        wanted.dedup();
        let chosen =
            if addresses.is_some() { focus::parts_around(module, &parts, &wanted) } else { wanted.clone() };
        let mut code = Code::read(module, &mut unwind, parts, &chosen);

        let roles = family::roles(&code, symbols);
        let wanted = wanted.into_iter().filter(|part| roles[*part] == Role::Function);
        let mut families: BTreeMap<_, _> = wanted.map(|part| (part, vec![part])).collect();
        for &part in &chosen {
            match roles[part] {
                Role::Cold(Some(parent)) => {
                    families.get_mut(&parent).into_iter().for_each(|parts| parts.push(part))
                }
                Role::Other => flow::mark_padding(&mut code, part),
                _ => {}
            }
        }
        let mut functions = Vec::new();
        for parts in families.into_values() {
            let inside = code.parts[parts[0]].start + 1..code.parts[parts[0]].end;
            functions.push(study(&mut code, symbols, parts));
            let nested = symbols_in(symbols, inside).chunk_by(|one, other| one.address == other.address);
            functions.extend(nested.map(|names| Function {
                address: names[0].address,
                bytes: names[0].size,
                obstacle: Some(Obstacle::Nested),
                ..Function::default()
            }));
        }
        Survey { module, code, symbols, functions, call_slots: OnceCell::new() }
    }

    /// By address, without PLT stubs and cold parts.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// Those of the function at `address`, the best first.
    pub fn names(&self, address: u32) -> &'a [Symbol<'a>] {
        symbols_in(self.symbols, address..address.saturating_add(1))
    }

    pub fn has_loop(&self, function: &Function) -> bool {
        let may_lead_back = |instruction: Instruction| {
            instruction.flow == Flow::JumpIndirect
                || instruction.is_direct_branch() && instruction.target <= instruction.address
        };
        self.instructions(function).any(may_lead_back) && !self.loops(function).is_empty()
    }

    /// Tail calls count.
    pub fn makes_calls(&self, function: &Function) -> bool {
        self.calls(function).next().is_some()
    }

    /// Through a pointer other than the loader's.
    pub fn calls_indirectly(&self, function: &Function) -> bool {
        let is_indirect = |call: &Instruction| matches!(call.flow, Flow::CallIndirect | Flow::JumpIndirect);
        self.calls(function).filter(is_indirect).any(|call| self.imported(call.target.into()).is_none())
    }

    /// The mangled names of what it calls or tail-calls, in this module or another.
    pub fn callees(&self, function: &Function) -> impl Iterator<Item = &'a [u8]> {
        self.calls(function).flat_map(|call| {
            let (names, slot) = match call.flow {
                Flow::CallIndirect | Flow::JumpIndirect => (&[][..], Some(call.target.into())),
                _ => (self.names(call.target), self.slot_of_stub(call.target)),
            };
            names.iter().map(|symbol| symbol.name).chain(slot.and_then(|slot| self.imported(slot)))
        })
    }

    /// Each basic block as the address and text of its instructions, in Intel's syntax.
    pub fn disassembly(&self, function: &Function) -> Vec<Vec<(u32, String)>> {
        let mut formatter = FastFormatter::new();
        formatter.options_mut().set_use_hex_prefix(true);
        formatter.options_mut().set_uppercase_hex(false);
        let mut line = |decoded: iced_x86::Instruction| {
            let mut text = String::new();
            formatter.format(&decoded, &mut text);
            (decoded.ip() as u32, text)
        };
        let blocks = self.blocks(function).into_iter().map(|block| self.addresses(block));
        blocks.map(|block| decoder(self.module, block).into_iter().map(&mut line).collect()).collect()
    }

    pub(crate) fn addresses(&self, places: Range<usize>) -> Range<u32> {
        self.code.instructions[places.start].address..self.code.instructions[places.end - 1].end()
    }

    fn instructions(&self, function: &Function) -> impl Iterator<Item = Instruction> {
        function.places(&self.code).map(|place| self.code.instructions[place])
    }

    fn calls(&self, function: &Function) -> impl Iterator<Item = Instruction> {
        self.instructions(function)
            .filter(|one| one.is_call() || one.has(mark::EXIT) && one.flow != Flow::Return)
    }

    fn imported(&self, slot: u64) -> Option<&'a [u8]> {
        self.call_slots.get_or_init(|| self.module.call_slots()).get(&slot).copied()
    }

    fn slot_of_stub(&self, address: u32) -> Option<u64> {
        parts::holding(&self.code.parts, address).is_none().then_some(())?;
        let stub = Decoder::with_ip(64, self.module.at(address.into()), address.into(), DecoderOptions::NONE);
        let jump = stub.into_iter().take(3).find(|decoded| decoded.mnemonic() == Mnemonic::Jmp)?;
        jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())
    }
}

fn study(code: &mut Code, symbols: &[Symbol], parts: Vec<usize>) -> Function {
    let (all, first) = (parts.iter().map(|part| &code.parts[*part]), code.of_part(parts[0])[0]);
    let names = symbols_in(symbols, first.address..first.address + 1);
    let is_copied =
        code.parts[parts[0]].entry.is_none() && names.iter().any(|one| one.name.starts_with(COPIED_PREFIX));
    let mut function = Function {
        address: first.address,
        bytes: all.clone().map(|part| part.end - part.start).sum(),
        instructions: all.clone().map(|part| part.instructions.len() as u32).sum(),
        has_side_entries: false,
        obstacle: (all.clone().find_map(|part| part.obstacle))
            .or((!first.has(mark::FRAMELESS)).then_some(Obstacle::NotCalled))
            .or(is_copied.then_some(Obstacle::Copied)),
        parts,
    };
    flow::follow(code, symbols, &mut function);
    function
}

fn symbols_in<'s, 'a>(symbols: &'s [Symbol<'a>], addresses: Range<u32>) -> &'s [Symbol<'a>] {
    let later = &symbols[symbols.partition_point(|symbol| symbol.address < addresses.start)..];
    &later[..later.iter().take_while(|symbol| symbol.address < addresses.end).count()]
}
