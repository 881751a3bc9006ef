//! The user's regular expressions, and the spellings of a name that they are tried on.

mod words;

use std::cell::LazyCell;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use regex_lite::Regex;
use wavetap_symbols::{outline, readable};

use self::words::{Word, Words};

#[derive(Debug, thiserror::Error)]
#[error("it is no regular expression ({0}). Put \\ before a ( [ + or * that stands for itself")]
pub struct BadPattern(String);

#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    words: Words,
    /// Those of its words that a symbol must hold before it is demangled.
    mangled_words: Words,
    /// Its copies share this.
    has_matched: Arc<AtomicBool>,
}

/// Any one of them must match.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<Pattern>);

impl FromStr for Pattern {
    type Err = BadPattern;

    fn from_str(text: &str) -> Result<Pattern, BadPattern> {
        let regex = Regex::new(text).map_err(|error| BadPattern(error.to_string()))?;
        let words = Words::of(text);
        Ok(Pattern { regex, mangled_words: words.in_mangled_names(), words, has_matched: Arc::default() })
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.regex.as_str()
    }

    pub(crate) fn has_matched(&self) -> bool {
        self.has_matched.load(Relaxed)
    }

    pub(crate) fn longest_word(&self) -> Option<&[u8]> {
        self.mangled_words.longest().or(self.words.longest())
    }

    pub(crate) fn alone(&self) -> Patterns {
        Patterns(vec![self.clone()])
    }

    fn finds(&self, text: &str) -> bool {
        let is_found = self.regex.is_match(text);
        self.has_matched.fetch_or(is_found, Relaxed);
        is_found
    }

    /// Such a name is `FILE+0xADDRESS`. A search for `add` or `python` is not meant to find those.
    fn may_match_nameless(&self, file_name: &str) -> bool {
        let is_possible = |word: &Word| {
            word.is_in(file_name.as_bytes())
                || word.letters().iter().all(|letter| letter.is_ascii_hexdigit() || *letter == b'x')
        };
        self.words.are_met(&|_| false) || self.as_str().contains("0x") && self.words.are_met(&is_possible)
    }
}

impl From<Vec<Pattern>> for Patterns {
    fn from(patterns: Vec<Pattern>) -> Patterns {
        Patterns(patterns)
    }
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter()
    }

    pub(crate) fn match_text(&self, text: &str) -> bool {
        self.iter().any(|pattern| pattern.finds(text))
    }

    /// From its first letter to its last.
    pub(crate) fn match_whole(&self, text: &str) -> bool {
        let spans =
            |pattern: &Pattern| pattern.regex.find(text).is_some_and(|found| found.len() == text.len());
        self.iter().any(|pattern| spans(pattern) && pattern.finds(text))
    }

    /// Only a pattern with a slash sees the folders, whose names are seldom meant.
    pub(crate) fn match_path(&self, path: &Path) -> bool {
        let (whole, name) = (path.to_string_lossy(), path.file_name().unwrap_or_default().to_string_lossy());
        self.iter()
            .any(|pattern| pattern.finds(&name) || pattern.as_str().contains('/') && pattern.finds(&whole))
    }

    /// As it is, demangled, and without its types.
    pub(crate) fn match_symbol(&self, symbol: &[u8]) -> bool {
        let mangled = LazyCell::new(|| String::from_utf8_lossy(symbol));
        let demangled = LazyCell::new(|| readable(&mangled));
        let bare = LazyCell::new(|| outline(&demangled));
        let may_match = |pattern: &&Pattern| pattern.mangled_words.are_met(&|word| word.is_in_symbol(symbol));
        self.iter().filter(may_match).any(|pattern| {
            pattern.finds(&mangled)
                || *demangled != *mangled && (pattern.finds(&demangled) || pattern.finds(&bare))
        })
    }

    /// False if no symbol in this table of names can match.
    pub(crate) fn may_match_in(&self, table: &[u8]) -> bool {
        self.iter().any(|pattern| pattern.mangled_words.are_met(&|word| word.is_in(table)))
    }

    pub(crate) fn may_match_nameless(&self, file_name: &str) -> bool {
        self.iter().any(|pattern| pattern.may_match_nameless(file_name))
    }

    pub(crate) fn match_nameless(&self, file_name: &str, name: &str) -> bool {
        self.iter().any(|pattern| pattern.may_match_nameless(file_name) && pattern.finds(name))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn patterns(text: &str) -> Patterns {
        text.parse::<Pattern>().unwrap().alone()
    }

    #[test]
    fn every_part_of_a_demangled_name_finds_its_symbol() {
        for symbol in [
            "_ZNKSt6vectorIiSaIiEE4sizeEv",
            "_ZNSsC1ERKSs",
            "_ZNSdD0Ev",
            "_ZN12_GLOBAL__N_14workB5cxx11ILm12ELb1EEEDnPVKywDsne",
            "_ZZ3runiENKUlT_E_clIdEEDaS_",
            "_ZThn8_N1A1fEz",
            "_ZTW5count",
            "_ZnamRKSt9nothrow_t",
            "_ZN4core3ptr42drop_in_place$LT$alloc..string..String$GT$17h0123456789abcdefE",
            "_RINvCs1234_7mycrate3fooTjReQfEEB2_",
            "_RNCNvCs1234_7mycrate3foo0B3_",
        ] {
            let name = readable(symbol);
            assert_ne!(name, symbol);
            let words = name.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let parts = words.flat_map(|word| (0..word.len()).flat_map(|at| [&word[at..], &word[..at]]));
            for part in BTreeSet::from_iter(parts.chain([&name[..]]).map(regex_lite::escape)) {
                for text in [format!(r"\b({part})\b"), format!("(?i){}", part.replace('a', "A")), part] {
                    let all = patterns(&text);
                    assert!(
                        all.match_symbol(symbol.as_bytes()) || !all.match_text(&name),
                        "{text} in {name}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_whole_identifier_needs_its_length() {
        let may_match = |text, symbol: &str| {
            Words::of(text).in_mangled_names().are_met(&|word| word.is_in_symbol(symbol.as_bytes()))
        };
        let symbols = ["_Z1fi", "f", "_Z4fillf", "_Z1gi"];
        assert_eq!(symbols.map(|symbol| may_match("^(f|hat)$", symbol)), [true, true, false, false]);
        assert!(may_match("^_Z1fi$", "_Z1fi") && may_match("(?i)^FILL[(]", "_Z4fillf"));
    }

    #[test]
    fn a_name_is_found_without_its_types() {
        assert!(patterns("^ns::scale$").match_symbol(b"_ZN2ns5scaleIfEEvPT_"));
        assert!(patterns("^spin$").match_symbol(b"spin.constprop.0"));
        assert!(!patterns("^scale$").match_symbol(b"_ZN2ns5scaleIfEEvPT_"));
    }

    #[test]
    fn a_table_without_the_words_is_passed_over() {
        let may_match = |text| patterns(text).may_match_in(b"\0_ZN2ns5scaleEi\0solve\0");
        assert_eq!(["^ns::scale\\(int", "(?i)SOLVE", "gemm|solve", "(gemm)?x*"].map(may_match), [true; 4]);
        assert_eq!(["ns::gemm", "(gemm)+.*solve", "gemm|axpy", "(?i)GEMM"].map(may_match), [false; 4]);
    }

    #[test]
    fn nameless_functions_are_found_only_on_purpose() {
        let finds = |text| patterns(text).match_nameless("python3", "python3+0x1add0");
        assert_eq!([".", "^python3\\+0x1add0$", "0x1a"].map(finds), [true; 3]);
        assert_eq!(["add", "python", "^lua\\+0x1add0$"].map(finds), [false; 3]);
    }
}
