//! The runs of letters that every match of a pattern must hold.
//!
//! A mangled name spells out each of its identifiers at least once. So a symbol that lacks such a run need not be
//! demangled, unless the run could be part of a word that only demangling writes.

use memchr::memmem::Finder;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind};

/// Of C++ and of Rust.
const DEMANGLERS_WORDS: &str = "std allocator basic_string char_traits basic_istream basic_ostream basic_iostream \
    void wchar_t bool unsigned short long __int128 __float128 double char8_t char16_t char32_t half _Float16 _Float32x \
    _Float64x _Float128x bfloat16_t decimal32 decimal64 decimal128 _BitInt _Accum _Fract _Sat decltype auto nullptr_t \
    const volatile restrict _Complex _Imaginary complex imaginary __vector operator new delete sizeof alignof typeid \
    throw noexcept co_await static_cast dynamic_cast const_cast reinterpret_cast true false this parm lambda unnamed \
    type anonymous namespace abi clone default arg string literal non virtual covariant return thunk to for in \
    construction vtable VTT typeinfo name guard variable reference temporary TLS init initialization wrapper function \
    transaction_safe hidden alias global constructors destructors keyed template typename class parameter object \
    requires friend initializer module u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f16 f32 f64 f128 str mut dyn \
    fn as unsafe extern closure shim";

#[derive(Clone, Debug)]
pub enum Words {
    Word(Box<Finder<'static>>),
    All(Vec<Words>),
    Any(Vec<Words>),
}

impl Words {
    const NONE: Words = Words::All(Vec::new());

    pub fn of(pattern: &str) -> Words {
        let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern);
        parsed.map_or(Words::NONE, |tree| Words::required_by(&tree))
    }

    fn required_by(tree: &Hir) -> Words {
        match tree.kind() {
            HirKind::Literal(literal) => {
                let runs = literal.0.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
                let word = |run| Words::Word(Finder::new(run).into_owned().into());
                Words::All(runs.filter(|run| !run.is_empty()).map(word).collect())
            }
            HirKind::Capture(group) => Words::required_by(&group.sub),
            HirKind::Repetition(repeated) if repeated.min > 0 => Words::required_by(&repeated.sub),
            HirKind::Concat(parts) => Words::All(parts.iter().map(Words::required_by).collect()),
            HirKind::Alternation(parts) => Words::Any(parts.iter().map(Words::required_by).collect()),
            _ => Words::NONE,
        }
    }

    pub fn in_mangled_names(&self) -> Words {
        match self {
            Words::Word(word) if may_be_written_by_demangling(word.needle()) => Words::NONE,
            Words::Word(_) => self.clone(),
            Words::All(parts) => Words::All(parts.iter().map(Words::in_mangled_names).collect()),
            Words::Any(parts) => Words::Any(parts.iter().map(Words::in_mangled_names).collect()),
        }
    }

    pub fn are_met(&self, is_there: &impl Fn(&Finder) -> bool) -> bool {
        match self {
            Words::Word(word) => is_there(word),
            Words::All(parts) => parts.iter().all(|part| part.are_met(is_there)),
            Words::Any(parts) => parts.iter().any(|part| part.are_met(is_there)),
        }
    }

    pub fn are_in(&self, text: &[u8]) -> bool {
        self.are_met(&|word| word.find(text).is_some())
    }

    pub fn longest(&self) -> Option<&[u8]> {
        match self {
            Words::Word(word) => Some(word.needle()),
            Words::All(parts) | Words::Any(parts) => {
                parts.iter().filter_map(Words::longest).max_by_key(|word| word.len())
            }
        }
    }
}

fn may_be_written_by_demangling(run: &[u8]) -> bool {
    // Numbers are counted anew or change their base, and gain an ending such as `ul`.
    let is_of_number = run.iter().all(|byte| byte.is_ascii_digit() || b"ul".contains(byte));
    is_of_number || memchr::memmem::find(DEMANGLERS_WORDS.as_bytes(), run).is_some()
}
