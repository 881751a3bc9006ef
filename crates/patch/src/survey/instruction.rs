//! What is kept of each instruction.

use iced_x86::{Code, FlowControl, Mnemonic, OpKind, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Nop,
    /// `int3`, which also serves as padding.
    Breakpoint,
    Call,
    CallIndirect,
    Jump,
    Branch,
    JumpIndirect,
    Return,
    Stop,
}

pub mod mark {
    /// Control can arrive here from a place that cannot be changed.
    pub const PINNED: u16 = 1;
    /// A direct branch leads here.
    pub const TARGET: u16 = 1 << 1;
    /// A table or a pointer leads here.
    pub const LABEL: u16 = 1 << 2;
    /// The unwinder, or another function, enters here.
    pub const ENTERED: u16 = 1 << 3;
    pub const CALLED: u16 = 1 << 4;
    /// It must stay where it is.
    pub const ANCHORED: u16 = 1 << 5;
    pub const FRAMELESS: u16 = 1 << 6;
    /// It builds a frame or takes one down, so the next instruction has no label.
    pub const FRAMING: u16 = 1 << 7;
    pub const REACHED: u16 = 1 << 8;
    /// Padding that never runs.
    pub const DEAD: u16 = 1 << 9;
    pub const EXIT: u16 = 1 << 10;
    /// A word of data holds its address, which may be chance.
    pub const MENTIONED: u16 = 1 << 11;
    /// An instruction names its address, which may be the base of a table of distances.
    pub const NAMED: u16 = 1 << 12;
    /// A table of distances leads here.
    pub const LISTED: u16 = 1 << 13;
    /// It jumps to a sum.
    pub const COMPUTED: u16 = 1 << 14;
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u32,
    /// Of a direct branch or call; for an indirect one, the word that it reads, if that is fixed. Otherwise zero.
    pub target: u32,
    pub length: u8,
    pub flow: Flow,
    pub marks: u16,
}

impl Instruction {
    pub fn of(decoded: &iced_x86::Instruction) -> Instruction {
        let flow = match decoded.flow_control() {
            FlowControl::Next if decoded.mnemonic() == Mnemonic::Nop => Flow::Nop,
            FlowControl::Next if decoded.mnemonic() == Mnemonic::Hlt => Flow::Stop,
            FlowControl::Interrupt if decoded.code() == Code::Int3 => Flow::Breakpoint,
            FlowControl::Call if decoded.is_call_near() => Flow::Call,
            FlowControl::IndirectCall => Flow::CallIndirect,
            FlowControl::UnconditionalBranch => Flow::Jump,
            FlowControl::ConditionalBranch => Flow::Branch,
            FlowControl::XbeginXabortXend if decoded.mnemonic() == Mnemonic::Xbegin => Flow::Branch,
            FlowControl::IndirectBranch => Flow::JumpIndirect,
            FlowControl::Return => Flow::Return,
            FlowControl::Exception => Flow::Stop,
            _ => Flow::Next,
        };
        let target = match flow {
            Flow::Call | Flow::Jump | Flow::Branch => decoded.near_branch_target(),
            Flow::CallIndirect | Flow::JumpIndirect if decoded.is_ip_rel_memory_operand() => {
                decoded.ip_rel_memory_address()
            }
            _ => 0,
        };
        let is_movable = match flow {
            Flow::Next | Flow::Nop => decoded.flow_control() == FlowControl::Next,
            Flow::Branch => decoded.is_jcc_short_or_near(),
            Flow::Call | Flow::Jump | Flow::JumpIndirect | Flow::Return => true,
            Flow::CallIndirect => {
                decoded.code() == Code::Call_rm64
                    && ![decoded.memory_base(), decoded.op0_register()].contains(&Register::RSP)
            }
            Flow::Breakpoint | Flow::Stop => decoded.code() == Code::Ud2,
        };
        let is_framing = match decoded.mnemonic() {
            Mnemonic::Push | Mnemonic::Pop | Mnemonic::Leave | Mnemonic::Endbr64 => true,
            Mnemonic::Mov => {
                decoded.op0_register() == Register::RBP && decoded.op1_register() == Register::RSP
            }
            _ => false,
        };
        // What is out of reach now would be so from a trampoline too.
        let is_near = decoded.memory_base() != Register::EIP
            && target <= i32::MAX as u64
            && (!decoded.is_ip_rel_memory_operand() || decoded.ip_rel_memory_address() <= i32::MAX as u64);
        Instruction {
            address: decoded.ip() as u32,
            target: target.try_into().unwrap_or(u32::MAX),
            length: decoded.len() as u8,
            flow,
            marks: if is_movable && is_near { 0 } else { mark::ANCHORED }
                | if is_framing { mark::FRAMING } else { 0 },
        }
    }

    pub fn end(&self) -> u32 {
        self.address + u32::from(self.length)
    }

    pub fn has(&self, marks: u16) -> bool {
        self.marks & marks != 0
    }

    pub fn falls_through(&self) -> bool {
        !matches!(self.flow, Flow::Jump | Flow::JumpIndirect | Flow::Return | Flow::Stop)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call | Flow::CallIndirect)
    }

    pub fn is_direct_branch(&self) -> bool {
        matches!(self.flow, Flow::Jump | Flow::Branch)
    }

    pub fn is_filler(&self) -> bool {
        matches!(self.flow, Flow::Nop | Flow::Breakpoint)
    }
}

/// How an instruction names an address, other than by going there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// `lea`, relative to itself.
    Takes,
    Reads,
    /// By a number that may be no address at all.
    Mentions,
}

pub fn used_address(decoded: &iced_x86::Instruction, is_fixed: bool) -> Option<(Use, u64)> {
    if decoded.is_ip_rel_memory_operand() {
        let how = if decoded.mnemonic() == Mnemonic::Lea { Use::Takes } else { Use::Reads };
        return Some((how, decoded.ip_rel_memory_address()));
    }
    let is_wide = |operand: &u32| {
        matches!(
            decoded.op_kind(*operand),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
        )
    };
    let passes_on = is_fixed && matches!(decoded.mnemonic(), Mnemonic::Mov | Mnemonic::Push | Mnemonic::Add);
    let number =
        (0..decoded.op_count()).filter(|_| passes_on).find(is_wide).map(|operand| decoded.immediate(operand));
    let displacement =
        (is_fixed && decoded.mnemonic() == Mnemonic::Lea).then(|| decoded.memory_displacement64());
    number.or(displacement).map(|number| (Use::Mentions, number))
}

/// The registers whose latest value, in the order of the addresses, is a sum.
#[derive(Default)]
pub struct Sums(u32);

impl Sums {
    /// True for a jump through one of them.
    pub fn follow(&mut self, decoded: &iced_x86::Instruction) -> bool {
        let bit =
            |register: Register| if register.is_gpr() { 1 << register.full_register().number() } else { 0 };
        let first = bit(decoded.op0_register());
        let is_sum = match decoded.mnemonic() {
            Mnemonic::Jmp => return self.0 & first != 0,
            Mnemonic::Add | Mnemonic::Sub => true,
            Mnemonic::Lea => !decoded.is_ip_rel_memory_operand(),
            Mnemonic::Mov => self.0 & bit(decoded.op1_register()) != 0,
            Mnemonic::Pop => false,
            Mnemonic::Call => {
                self.0 &= !bit(Register::RAX);
                return false;
            }
            _ => return false,
        };
        self.0 = if is_sum { self.0 | first } else { self.0 & !first };
        false
    }
}
