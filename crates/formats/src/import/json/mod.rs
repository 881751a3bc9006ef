//! Walks a JSON document of any size. serde parses each small value from memory, which is several times faster
//! than from a reader.

mod halves;
mod text;

use std::io::{self, Read};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::halves::Shape;
pub use self::text::Text;
use super::Fault;

const READ_BYTES: usize = if cfg!(test) { 512 } else { 1 << 20 };
/// No number or keyword is longer, so the end of the buffer never cuts one that stands alone.
const LOOKAHEAD_BYTES: usize = if cfg!(test) { 32 } else { 4096 };
const MAX_VALUE_BYTES: usize = 64 << 20;
const MAX_SPOILT_BYTES: usize = 16 << 10;
/// Below this depth, a value that is skipped is parsed whole.
const WALKED_DEPTH: u32 = 3;

type Result<T> = std::result::Result<T, Fault>;

pub struct JsonStream {
    input: Box<dyn Read>,
    buffer: Vec<u8>,
    at: usize,
    /// Of the bytes before the buffer.
    passed: u64,
    /// Set at the end of the input, which a failure to read may have caused.
    ending: Option<io::Result<()>>,
}

/// Hands over the first value in `bytes`, and gives its length.
#[inline]
pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8], take: impl FnOnce(T)) -> serde_json::Result<usize> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    take(values.next().unwrap_or_else(|| serde_json::from_slice(b""))?);
    Ok(values.byte_offset())
}

impl JsonStream {
    pub fn new(input: Box<dyn Read>) -> JsonStream {
        JsonStream { input, buffer: Vec::new(), at: 0, passed: 0, ending: None }
    }

    fn fill(&mut self) {
        self.passed += self.buffer.drain(..self.at).len() as u64;
        self.at = 0;
        let wanted = READ_BYTES.max(self.buffer.len());
        match self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer) {
            Ok(count) if count == wanted => {}
            outcome => self.ending = Some(outcome.map(drop)),
        }
    }

    fn broken(&self, problem: &str) -> Fault {
        Fault::Broken(format!("{problem} at byte {}", self.passed + self.at as u64))
    }

    fn ends_early(&self) -> Fault {
        match &self.ending {
            Some(Err(cause)) => self.broken(&cause.to_string()),
            _ => self.broken("it ends early,"),
        }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            if self.buffer.len() - self.at < LOOKAHEAD_BYTES && self.ending.is_none() {
                self.fill();
            }
            match self.buffer.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                byte => return Ok(byte.copied()),
            }
        }
    }

    #[inline]
    fn eat(&mut self, wanted: u8) -> Result<bool> {
        let is_there = self.peek()?.ok_or_else(|| self.ends_early())? == wanted;
        self.at += usize::from(is_there);
        Ok(is_there)
    }

    #[inline]
    fn expect(&mut self, wanted: u8) -> Result<()> {
        self.eat(wanted)?
            .then_some(())
            .ok_or_else(|| self.broken(&format!("`{}` is missing", char::from(wanted))))
    }

    #[inline]
    fn list(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut JsonStream) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        while !self.eat(close)? {
            item(self)?;
            if !self.eat(b',')? {
                return self.expect(close);
            }
        }
        Ok(())
    }

    /// `item` must take one value.
    pub fn array(&mut self, item: impl FnMut(&mut JsonStream) -> Result<()>) -> Result<()> {
        self.list(*b"[]", item)
    }

    /// A long array of objects, parsed on two cores. Those of the wrong shape are counted.
    pub fn objects<S: Shape>(
        &mut self,
        mut take: impl FnMut(&S::Item<'_>),
        malformed: &mut u64,
    ) -> Result<()> {
        let mut halved_at = None;
        self.array(|stream| {
            if halved_at.replace(stream.passed) != Some(stream.passed) {
                stream.at += halves::parse_most::<S>(&stream.buffer[stream.at..], &mut take);
            }
            let outcome = stream.take(|bytes| {
                parse(bytes, |item| {
                    if S::is_wanted(&item) {
                        take(&item)
                    }
                })
            });
            let is_sound =
                outcome.or_else(|fault| stream.skip_to_item(S::FIRST_KEYS).map(|()| false).ok_or(fault))?;
            *malformed += u64::from(!is_sound);
            Ok(())
        })
    }

    /// Kineto has left quotes in names unescaped, which spoils only that item.
    #[cold]
    fn skip_to_item(&mut self, first_keys: &[&[u8]]) -> Option<()> {
        while self.buffer.len() - self.at < 2 * MAX_SPOILT_BYTES && self.ending.is_none() {
            self.fill();
        }
        let rest = &self.buffer[self.at..];
        let starts_item =
            |item: &[u8]| first_keys.iter().any(|key| item[1..].trim_ascii_start().starts_with(key));
        self.at += (1..rest.len().min(MAX_SPOILT_BYTES))
            .find(|at| rest[at - 1] == b'}' && halves::next_object(&rest[*at..]).is_some_and(starts_item))?;
        Some(())
    }

    /// `member` is given the key, and must take its value.
    pub fn object(&mut self, mut member: impl FnMut(&mut JsonStream, &str) -> Result<()>) -> Result<()> {
        self.list(*b"{}", |stream| {
            let key: Option<String> = stream.value()?;
            stream.expect(b':')?;
            member(stream, &key.unwrap_or_default())
        })
    }

    /// Has `take` parse the next value and give its length. False if it is of the wrong shape, and was skipped.
    #[inline]
    pub fn take(&mut self, mut take: impl FnMut(&[u8]) -> serde_json::Result<usize>) -> Result<bool> {
        self.peek()?;
        loop {
            match take(&self.buffer[self.at..]) {
                Ok(length) => {
                    self.at += length;
                    return Ok(true);
                }
                Err(error) if error.is_data() => return self.skip().map(|()| false),
                Err(error) => self.recover(&error)?,
            }
        }
    }

    #[cold]
    fn recover(&mut self, error: &serde_json::Error) -> Result<()> {
        let rest = &mut self.buffer[self.at..];
        let line: usize = rest
            .split_inclusive(|byte| *byte == b'\n')
            .take(error.line().saturating_sub(1))
            .map(<[u8]>::len)
            .sum();
        let place = (line + error.column()).saturating_sub(1).min(rest.len());
        // Kineto and Python write these for a rate whose time is zero.
        for start in (place.saturating_sub(1)..=place).filter(|_| !error.is_eof()) {
            let words = ["Infinity", "inf", "NaN", "nan"].map(str::as_bytes);
            if let Some(word) = words.iter().find(|word| rest[start..].starts_with(word)) {
                rest[start..][..word.len()].copy_from_slice(&b"0       "[..word.len()]);
                return Ok(());
            }
        }
        let is_at_end = error.is_eof() || place + "Infinity".len() > rest.len();
        match (is_at_end, self.ending.is_some()) {
            (true, false) if rest.len() > MAX_VALUE_BYTES => {
                Err(self.broken("a value is longer than 64 MiB"))
            }
            (true, false) => {
                self.fill();
                Ok(())
            }
            (true, true) if error.is_eof() => Err(self.ends_early()),
            _ => Err(self.broken("the JSON is not valid")),
        }
    }

    /// `None` if it is of the wrong shape.
    pub fn value<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut found = None;
        self.take(|bytes| parse(bytes, |value| found = Some(value)))?;
        Ok(found)
    }

    pub fn skip(&mut self) -> Result<()> {
        self.skip_at(0)
    }

    fn skip_at(&mut self, depth: u32) -> Result<()> {
        match self.peek()? {
            Some(b'[') if depth < WALKED_DEPTH => self.array(|stream| stream.skip_at(depth + 1)),
            Some(b'{') if depth < WALKED_DEPTH => self.object(|stream, _| stream.skip_at(depth + 1)),
            _ => self.value::<IgnoredAny>().map(drop),
        }
    }

    /// A compressed file's checksum comes last.
    pub fn finish(mut self) -> Result<()> {
        match (self.peek()?, &self.ending) {
            (Some(_), _) => Err(self.broken("more follows the document's end")),
            (_, Some(Err(_))) => Err(self.ends_early()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    struct Any;

    impl Shape for Any {
        type Item<'a> = Value;

        fn is_wanted(_: &Value) -> bool {
            true
        }
    }

    fn items(text: &[u8]) -> (Vec<Value>, bool) {
        let (mut stream, mut items) = (JsonStream::new(Box::new(io::Cursor::new(text.to_vec()))), Vec::new());
        let outcome = stream.objects::<Any>(|item| items.push(item.clone()), &mut 0);
        (items, outcome.and_then(|()| stream.finish()).is_ok())
    }

    #[test]
    fn numbers_that_json_lacks_read_as_zero() {
        let (found, is_whole) =
            items(b"[{\"a\": inf,\n \"b\": NaN, \"c\": nan, \"d\": \"inf\"}, [Infinity]]");
        assert_eq!((found, is_whole), (vec![json!({"a": 0, "b": 0, "c": 0, "d": "inf"}), json!([0])], true));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cut_gives_the_items_before_it(
            fields in prop::collection::vec((r"(.|\}, \{){0,40}", any::<u64>()), 0..40),
            cut in any::<prop::sample::Index>(),
        ) {
            let all: Vec<_> = fields
                .into_iter()
                .map(|(name, time)| json!({"name": name, "ts": time, "args": [{}, {}, {}]}))
                .collect();
            let text = serde_json::to_vec_pretty(&all).unwrap();
            prop_assert_eq!(items(&text), (all.clone(), true));
            let (some, is_whole) = items(&text[..cut.index(text.len())]);
            prop_assert!(!is_whole && all.starts_with(&some));
        }
    }
}
