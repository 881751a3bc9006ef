//! C++ symbols as their source spells them.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt;
use std::ptr::null_mut;
use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use libloading::Library;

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
        // Only now is the name known to be of a safe size.
        Some(as_gnu_spells_it(symbol).unwrap_or(text.0))
    };
    symbol.starts_with("_Z").then(demangled).flatten().map_or(Cow::Borrowed(symbol), Cow::Owned)
}

/// rocprofv3 and c++filt print this spelling, such as `2ul` for `(unsigned long)2`, and scripts match on it.
/// libstdc++ refuses a symbol of over 1,024 bytes.
fn as_gnu_spells_it(symbol: &str) -> Option<String> {
    type Demangle = unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;
    // SAFETY: the library's initialisers have no conditions.
    static LIBRARY: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::new("libstdc++.so.6") }.ok());

    let symbol = CString::new(symbol).ok()?;
    // SAFETY: the type is that of the C++ ABI's function, which gives null or a C string for us to free.
    unsafe {
        let demangle = LIBRARY.as_ref()?.get::<Demangle>(b"__cxa_demangle\0").ok()?;
        let text = demangle(symbol.as_ptr(), null_mut(), null_mut(), &mut 0);
        let copy = CStr::from_ptr(text.as_ref()?).to_string_lossy().into();
        libc::free(text.cast());
        Some(copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        assert_eq!(demangle("_Z4tickPi"), "tick(int*)");
        assert_eq!(demangle("_Z5scaleIfLi4EEvPT_"), "void scale<float, 4>(float*)");
        assert_eq!(demangle("_Z1kILm2EEvv"), "void k<2ul>()");
        for plain in ["f", "triton_poi_fused_add_0", "_Znonsense", ""] {
            assert_eq!(demangle(plain), plain);
        }
    }
}
