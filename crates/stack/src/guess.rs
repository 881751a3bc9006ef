//! What has to be read from the code itself.

use crate::Memory;

const PROLOGUE_BYTES: usize = 96;

/// Whether the instruction before `address` may be a call.
pub fn follows_call(memory: &mut impl Memory, address: u64) -> bool {
    let Some(bytes) = memory.value::<[u8; 8]>(address.wrapping_sub(8), 0) else { return false };
    let is_indirect =
        |length: usize| matches!(bytes.get(8 - length..), Some([0xff, operand, ..]) if operand >> 3 & 7 == 2);
    matches!(bytes, [_, _, _, 0xe8, ..]) || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
}

/// How much a function takes from `rsp` as it starts, or zero.
pub fn reserved_bytes(memory: &mut impl Memory, function: u64, reached: u64) -> u64 {
    let mut bytes = [0; PROLOGUE_BYTES];
    let run =
        bytes.get_mut(..(reached.wrapping_sub(function) as usize).min(PROLOGUE_BYTES)).unwrap_or_default();
    let _ = memory.read(function, run);
    let size = |at| match run.get(at..)? {
        [0x48, 0x83, 0xec, size @ ..0x80, ..] => Some(u64::from(*size)),
        [0x48, 0x81, 0xec, size @ ..] => Some(u32::from_le_bytes(*size.first_chunk()?).into()),
        _ => None,
    };
    (0..run.len()).find_map(size).unwrap_or(0) & !7
}
