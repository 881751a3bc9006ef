//! How to get from a frame to its caller's, as `.eh_frame` has it.

use bytemuck::{Pod, Zeroable};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, Encoding, EndianSlice, Format, FrameDescriptionEntry,
    LittleEndian, Operation, Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindSection,
    UnwindTableRow, X86_64,
};

use crate::{Memory, Module};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The version and encodings that every linker writes: a sorted table of 32-bit offsets.
const INDEX_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub kind: u8,
    /// DWARF's number. With `offset`, it gives the caller's stack pointer.
    pub register: u8,
    /// Where the caller's `rbp` and `rbx` are, in words from its stack pointer, or one of the three below.
    pub saved: [i8; 2],
    pub offset: i32,
}

impl Rule {
    pub const NO_MODULE: u8 = 0;
    pub const NO_ENTRY: u8 = 1;
    pub const OFFSET: u8 = 2;
    /// The function aligned its stack, and stored the old pointer, or the address a word below it.
    pub const STORED: u8 = 3;
    pub const STORED_BELOW: u8 = 4;
    pub const LINKAGE_STUB: u8 = 5;
    pub const SIGNAL_RETURN: u8 = 6;
    pub const OUTERMOST: u8 = 7;
    /// A trampoline. The original code is `offset` away, and `register` words have been pushed besides.
    pub const MOVED: u8 = 8;

    pub const UNCHANGED: i8 = 0;
    pub const LOST: i8 = i8::MIN;
    pub const AT_RBP: i8 = i8::MAX;

    pub fn of(kind: u8) -> Rule {
        Rule { kind, ..Rule::default() }
    }
}

struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 20];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// One function's part of `.eh_frame`, copied together with the common part that it points to.
pub struct Entry<'a> {
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    description: FrameDescriptionEntry<Bytes<'a>>,
}

impl<'a> Entry<'a> {
    pub fn find(
        memory: &mut impl Memory,
        module: &Module,
        address: u64,
        room: &'a mut [u8],
    ) -> Option<Entry<'a>> {
        let own = search_index(memory, module.unwind_index, address)?;
        let [own_length, distance] = memory.value::<[u32; 2]>(own, 0)?;
        let common = own.wrapping_add(4).wrapping_sub(distance.into());
        let common_bytes = memory.value::<u32>(common, 0)? as usize + 4;
        let room = room.get_mut(..common_bytes + own_length as usize + 4)?;
        let (first, second) = room.split_at_mut_checked(common_bytes)?;
        memory.read(common, first).and(memory.read(own, second))?;
        *second.get_mut(4..)?.first_chunk_mut()? = (common_bytes as u32 + 4).to_le_bytes();

        let section = EhFrame::new(room, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(own.wrapping_sub(common_bytes as u64));
        let description =
            section.fde_from_offset(&bases, EhFrameOffset(common_bytes), EhFrame::cie_from_offset).ok()?;
        description.contains(address).then_some(Entry { section, bases, description })
    }

    pub fn function(&self) -> u64 {
        self.description.initial_address()
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        if self.description.is_signal_trampoline() {
            return Some(Rule::of(Rule::SIGNAL_RETURN));
        }
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = self
            .description
            .unwind_info_for_address(&self.section, &self.bases, &mut context, address)
            .ok()?;
        match row.register(X86_64::RA) {
            RegisterRule::Undefined => return Some(Rule::of(Rule::OUTERMOST)),
            RegisterRule::Offset(-8) => {}
            _ => return None,
        }
        let (kind, register, offset) = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (Rule::OFFSET, *register, *offset),
            CfaRule::Expression(expression) => recognise(expression.get(&self.section).ok()?.0)?,
        };
        let saved = [X86_64::RBP, X86_64::RBX].map(|register| match row.register(register) {
            RegisterRule::Undefined | RegisterRule::SameValue => Rule::UNCHANGED,
            RegisterRule::Offset(offset) if offset < 0 => i8::try_from(offset / 8).unwrap_or(Rule::LOST),
            RegisterRule::Expression(_) if register == X86_64::RBP => Rule::AT_RBP,
            _ => Rule::LOST,
        });
        Some(Rule { kind, register: register.0.try_into().ok()?, saved, offset: offset.try_into().ok()? })
    }
}

/// The entry of the last function that starts by `address`.
fn search_index(memory: &mut impl Memory, index: u64, address: u64) -> Option<u64> {
    memory.value::<[u8; 4]>(index, 0).filter(|start| INDEX_START == *start)?;
    let (mut low, mut high, mut found) = (0, u64::from(memory.value::<u32>(index, 8)?), None);
    while low < high {
        let middle = (low + high) / 2;
        let [function, entry] = memory
            .value::<[i32; 2]>(index, 12 + 8 * middle)?
            .map(|offset| index.wrapping_add_signed(offset.into()));
        if function <= address {
            (low, found) = (middle + 1, Some(entry));
        } else {
            high = middle;
        }
    }
    found
}

/// The few expressions that compilers, linkers and assembly libraries write.
fn recognise(mut bytes: Bytes) -> Option<(u8, Register, i64)> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut next = || Operation::parse(&mut bytes, encoding).ok();
    let Operation::RegisterOffset { register, offset, .. } = next()? else { return None };
    let kind = match (next()?, next(), next()) {
        (Operation::Deref { .. }, None, _) => Rule::STORED,
        (Operation::Deref { .. }, Some(Operation::PlusConstant { value: 8 }), None) => Rule::STORED_BELOW,
        (Operation::RegisterOffset { register: X86_64::RA, .. }, ..) => Rule::LINKAGE_STUB,
        _ => return None,
    };
    Some((kind, register, offset))
}
