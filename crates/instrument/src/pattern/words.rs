//! The runs of letters that every match of a pattern must hold.
//!
//! A mangled name spells out each of its identifiers at least once, after its length. So a symbol that lacks such a run
//! need not be demangled, unless the run could be from a word that only demangling writes.

use memchr::memmem::Finder;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

/// Of C++ and of Rust.
const DEMANGLERS_WORDS: &str = "std allocator basic_string char_traits basic_istream basic_ostream \
    basic_iostream string istream ostream iostream void wchar_t bool char signed unsigned short int long \
    __int128 float __float128 double char8_t char16_t char32_t half bfloat16_t _Float16 _Float32 _Float64 \
    _Float128 _Float32x _Float64x _Float128x decimal32 decimal64 decimal128 _BitInt _Accum _Fract _Sat \
    decltype auto nullptr nullptr_t const volatile restrict _Complex _Imaginary complex imaginary __vector \
    operator new delete sizeof alignof typeid throw noexcept co_await static_cast dynamic_cast const_cast \
    reinterpret_cast true false this parm lambda unnamed type anonymous namespace abi clone default arg \
    literal non virtual covariant return thunk to for in construction vtable VTT typeinfo name guard \
    variable reference temporary TLS init initialization wrapper function transaction transaction_safe \
    hidden alias global constructors destructors keyed template typename class parameter object requires \
    friend initializer module u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f16 f32 f64 f128 str mut \
    dyn fn as unsafe extern closure shim _";

#[derive(Clone, Debug)]
pub enum Words {
    Word(Box<Word>),
    All(Vec<Words>),
    Any(Vec<Words>),
}

#[derive(Clone, Debug)]
pub struct Word {
    letters: Finder<'static>,
    /// With the length in front, if it can only be a whole identifier.
    counted: Option<Finder<'static>>,
    ignores_case: bool,
}

/// Of a sequence in a pattern.
enum Piece<'a> {
    Text { bytes: Vec<u8>, ignores_case: bool },
    Edge,
    Other(&'a Hir),
}

/// Whether an identifier is sure to end just before a piece, and just after it.
type Edges = [bool; 2];

fn is_letter(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

impl Words {
    const NONE: Words = Words::All(Vec::new());

    pub fn of(pattern: &str) -> Words {
        let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern);
        parsed.map_or(Words::NONE, |tree| Words::required_by(&tree, [false; 2]))
    }

    fn required_by(tree: &Hir, edges: Edges) -> Words {
        match tree.kind() {
            HirKind::Literal(literal) => Words::in_text(&literal.0, false, edges),
            HirKind::Capture(group) => Words::required_by(&group.sub, edges),
            HirKind::Repetition(repeated) if repeated.min > 0 => {
                Words::required_by(&repeated.sub, [false; 2])
            }
            HirKind::Concat(parts) => Words::in_sequence(&pieces(parts), edges),
            HirKind::Alternation(parts) => {
                Words::Any(parts.iter().map(|part| Words::required_by(part, edges)).collect())
            }
            _ => Words::NONE,
        }
    }

    fn in_sequence(pieces: &[Piece], outer: Edges) -> Words {
        let is_edge = |piece: &Piece, nearest: fn(&[u8]) -> Option<&u8>| match piece {
            Piece::Text { bytes, .. } => !nearest(bytes).is_some_and(is_letter),
            Piece::Edge => true,
            Piece::Other(_) => false,
        };
        let words = pieces.iter().enumerate().map(|(place, piece)| {
            let edges = [
                pieces[..place].last().map_or(outer[0], |before| is_edge(before, <[u8]>::last)),
                pieces.get(place + 1).map_or(outer[1], |after| is_edge(after, <[u8]>::first)),
            ];
            match piece {
                Piece::Text { bytes, ignores_case } => Words::in_text(bytes, *ignores_case, edges),
                Piece::Edge => Words::NONE,
                Piece::Other(tree) => Words::required_by(tree, edges),
            }
        });
        Words::All(words.collect())
    }

    fn in_text(text: &[u8], ignores_case: bool, [before, after]: Edges) -> Words {
        let runs: Vec<_> = text.split(|byte| !is_letter(byte)).collect();
        let words = runs.iter().enumerate().filter(|(_, run)| !run.is_empty()).map(|(place, run)| {
            let is_whole = (place > 0 || before) && (place + 1 < runs.len() || after);
            let counted = [run.len().to_string().as_bytes(), run].concat();
            let (letters, counted) = (Finder::new(run).into_owned(), Finder::new(&counted).into_owned());
            Words::Word(Word { letters, counted: is_whole.then_some(counted), ignores_case }.into())
        });
        Words::All(words.collect())
    }

    pub fn in_mangled_names(&self) -> Words {
        match self {
            Words::Word(word) if word.may_be_written_by_demangling() => Words::NONE,
            Words::Word(_) => self.clone(),
            Words::All(parts) => Words::All(parts.iter().map(Words::in_mangled_names).collect()),
            Words::Any(parts) => Words::Any(parts.iter().map(Words::in_mangled_names).collect()),
        }
    }

    pub fn are_met(&self, is_there: &impl Fn(&Word) -> bool) -> bool {
        match self {
            Words::Word(word) => is_there(word),
            Words::All(parts) => parts.iter().all(|part| part.are_met(is_there)),
            Words::Any(parts) => parts.iter().any(|part| part.are_met(is_there)),
        }
    }

    pub fn longest(&self) -> Option<&[u8]> {
        match self {
            Words::Word(word) => Some(word.letters()),
            Words::All(parts) | Words::Any(parts) => {
                parts.iter().filter_map(Words::longest).max_by_key(|word| word.len())
            }
        }
    }
}

/// The parser has made a class of each letter whose case is ignored.
fn pieces(parts: &[Hir]) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    for part in parts {
        let piece = match part.kind() {
            HirKind::Literal(literal) => Piece::Text { bytes: literal.0.to_vec(), ignores_case: false },
            HirKind::Class(Class::Bytes(class)) => {
                match Vec::from_iter(class.iter().flat_map(|range| range.start()..=range.end()))[..] {
                    [upper, lower] if upper.eq_ignore_ascii_case(&lower) => {
                        Piece::Text { bytes: vec![lower], ignores_case: true }
                    }
                    _ => Piece::Other(part),
                }
            }
            HirKind::Look(Look::Start | Look::End | Look::WordAscii) => Piece::Edge,
            _ => Piece::Other(part),
        };
        match (pieces.last_mut(), piece) {
            (Some(Piece::Text { bytes, ignores_case }), Piece::Text { bytes: more, ignores_case: too }) => {
                bytes.extend(more);
                *ignores_case |= too;
            }
            (_, piece) => pieces.push(piece),
        }
    }
    pieces
}

impl Word {
    pub fn letters(&self) -> &[u8] {
        self.letters.needle()
    }

    pub fn is_in(&self, text: &[u8]) -> bool {
        self.finds(&self.letters, text)
    }

    pub fn is_in_symbol(&self, symbol: &[u8]) -> bool {
        // Other names have identifiers inside identifiers, and the word may be the mangled name itself.
        let needs_count = || {
            symbol.starts_with(b"_Z") && symbol.len() != self.letters().len() && symbol.iter().all(is_letter)
        };
        let is_counted = |counted| self.finds(counted, symbol) || !needs_count();
        self.is_in(symbol) && self.counted.as_ref().is_none_or(is_counted)
    }

    fn finds(&self, finder: &Finder, text: &[u8]) -> bool {
        if !self.ignores_case {
            return finder.find(text).is_some();
        }
        let (needle, first) = (finder.needle(), finder.needle()[0]);
        let mut starts = memchr::memchr2_iter(first.to_ascii_lowercase(), first.to_ascii_uppercase(), text);
        starts.any(|at| text.get(at..at + needle.len()).is_some_and(|part| part.eq_ignore_ascii_case(needle)))
    }

    fn may_be_written_by_demangling(&self) -> bool {
        // Numbers are counted anew or change their base, and gain an ending such as `ul`.
        let is_of_number = self.letters().iter().all(|byte| byte.is_ascii_digit() || b"ulUL".contains(byte));
        let fits = |word: &&str| self.counted.is_none() || word.len() == self.letters().len();
        is_of_number || DEMANGLERS_WORDS.split(' ').filter(fits).any(|word| self.is_in(word.as_bytes()))
    }
}
