//! Decimal text as whole numbers, with no float in between to lose digits.

/// `text` times ten to the power of `shift`, rounded. `None` if it is negative, too large or no number.
pub fn scaled<'a>(text: &'a str, shift: i32) -> Option<u64> {
    let split = |text: &'a [u8], at: Option<usize>| {
        at.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
    };
    let (digits, exponent) = split(text.as_bytes(), text.bytes().position(|byte| byte | 0x20 == b'e'));
    let exponent: i8 = exponent.map_or(Some(0), |exponent| str::from_utf8(exponent).ok()?.parse().ok())?;
    let (whole, fraction) = split(digits, digits.iter().position(|byte| *byte == b'.'));
    let mut places = whole.len() as i64 + i64::from(shift) + i64::from(exponent);
    let mut number = 0u64;
    for byte in whole.iter().chain(fraction.unwrap_or_default()) {
        let digit = u64::from(byte.checked_sub(b'0').filter(|digit| *digit < 10)?);
        number = match places {
            1.. => number.checked_mul(10)?.checked_add(digit)?,
            0 => number.checked_add((digit >= 5).into())?,
            _ => number,
        };
        places -= 1;
    }
    (0..places).try_fold(number, |number, _| number.checked_mul(10)).filter(|_| !whole.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_spelling() {
        for (text, nanoseconds) in [
            ("105.0", 105_000),
            ("7.600000000000001", 7_600),
            ("0.7689999", 769),
            ("1e-3", 1),
            ("1.5E+3", 1_500_000),
        ] {
            assert_eq!(scaled(text, 3), Some(nanoseconds));
        }
        assert_eq!(["", "-1", ".", "1e", "1x", "1e99", "null"].map(|text| scaled(text, 3)), [None; 7]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn microseconds_keep_every_nanosecond(time in any::<u64>()) {
            prop_assert_eq!(scaled(&format!("{}.{:03}", time / 1000, time % 1000), 3), Some(time));
        }
    }
}
