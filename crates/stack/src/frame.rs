//! A frame in one word.

/// Deeper stacks lose their outer frames, and are marked.
pub const MAX_FRAMES: usize = 1 << 17;

const PYTHON: u64 = 1 << 63;
const NO_MODULE: u64 = 1 << 62;
const INSTRUCTION_BITS: u32 = 19;
const LAST_INSTRUCTION: u64 = (1 << INSTRUCTION_BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Frame {
    /// An address inside the instruction that was running or calling.
    Native(u64),
    /// In code that no loaded file holds, as a JIT's.
    Generated,
    /// The address of a code object, and a place in it in units of two bytes.
    Python { code: u64, instruction: u32 },
}

impl Frame {
    #[inline(always)]
    pub fn pack(self) -> u64 {
        match self {
            Frame::Native(address) => address & (NO_MODULE - 1),
            Frame::Generated => NO_MODULE,
            Frame::Python { code, instruction } => {
                PYTHON | code >> 3 << INSTRUCTION_BITS | u64::from(instruction).min(LAST_INSTRUCTION)
            }
        }
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Frame {
        match word {
            PYTHON.. => Frame::Python {
                code: (word & !PYTHON) >> INSTRUCTION_BITS << 3,
                instruction: (word & LAST_INSTRUCTION) as u32,
            },
            NO_MODULE.. => Frame::Generated,
            _ => Frame::Native(word),
        }
    }
}
