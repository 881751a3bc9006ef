//! C++ symbols as their source spells them.

use std::borrow::Cow;
use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// PyTorch's and CUTLASS's kernels nest deeper than the library's default allows.
const MAX_DEPTH: u32 = 512;
/// Back-references let a short symbol expand exponentially.
const MAX_BYTES: usize = 4 << 20;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Anything that is not a mangled C++ name comes back as it is.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    let demangled = || {
        let parsed =
            Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
        let mut text = Bounded(String::new());
        parsed.structured_demangle(&mut text, &DemangleOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
        Some(text.0)
    };
    symbol.starts_with("_Z").then(demangled).flatten().map_or(Cow::Borrowed(symbol), Cow::Owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        assert_eq!(demangle("_Z4tickPi"), "tick(int*)");
        assert_eq!(demangle("_Z5scaleIfLi4EEvPT_"), "void scale<float, 4>(float*)");
        for plain in ["f", "triton_poi_fused_add_0", "_Znonsense", ""] {
            assert_eq!(demangle(plain), plain);
        }
    }
}
