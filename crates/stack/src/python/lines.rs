//! The tables that give a code object's lines.

/// `instruction` counts units of two bytes.
pub fn line(minor: u64, table: &[u8], first_line: u32, instruction: u32) -> u32 {
    let (mut line, mut reached, wanted) = (i64::from(first_line), 0, 2 * u64::from(instruction));
    if minor <= 10 {
        for &[length, step] in table.as_chunks().0 {
            reached += u64::from(length);
            if minor == 9 && reached > wanted {
                break;
            }
            // In 3.10, the lowest step means that these instructions have no line.
            line += if minor == 10 && step as i8 == i8::MIN { 0 } else { i64::from(step as i8) };
            if reached > wanted {
                break;
            }
        }
    } else {
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let Some((head, rest)) = entry.split_first() else { break };
            line += match head >> 3 & 15 {
                form @ 10..=12 => i64::from(form - 10),
                13 | 14 => signed_number(rest),
                _ => 0,
            };
            reached += 2 * u64::from((head & 7) + 1);
            if reached > wanted {
                break;
            }
        }
    }
    line.try_into().unwrap_or(0)
}

/// Six bits a byte, with the sign in the lowest.
fn signed_number(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(5).take_while(|byte| *byte & 64 != 0).count() + 1;
    let number = bytes.iter().take(length).rev().fold(0, |number, byte| number << 6 | i64::from(byte & 63));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}
