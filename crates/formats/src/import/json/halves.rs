//! Parses the items in a buffer from its start and from its middle at once.
//!
//! Where an item starts can only be guessed, since the same bytes may be inside a string or an inner array. The
//! guess is right if the items of the first half end exactly there, and otherwise the second half's are dropped.

use std::thread;

use serde::Deserialize;

use super::parse;

/// Of ten parts. Whoever has the first half also has to take the items of both.
const FIRST_HALF: usize = 4;

pub trait Shape {
    type Item<'a>: Deserialize<'a> + Send;
    /// An item starts with one of these, so reading can go on after one that is not valid.
    const FIRST_KEYS: &[&[u8]] = &[];

    fn is_wanted(item: &Self::Item<'_>) -> bool;
}

/// Takes items that another follows, and gives the length up to the first that it did not take.
fn parse_run<'a, S: Shape>(bytes: &'a [u8], end: usize, mut take: impl FnMut(S::Item<'a>)) -> usize {
    let mut at = 0;
    while at < end {
        let mut found = None;
        let after = parse(&bytes[at..], |item| {
            if S::is_wanted(&item) {
                found = Some(item)
            }
        })
        .ok()
        .and_then(|length| next_object(&bytes[at + length..]));
        let Some(rest) = after else { break };
        if let Some(item) = found {
            take(item);
        }
        at = bytes.len() - rest.len();
    }
    at
}

/// From the brace on, if a comma and a brace come next.
pub fn next_object(bytes: &[u8]) -> Option<&[u8]> {
    Some(bytes.trim_ascii_start().strip_prefix(b",")?.trim_ascii_start())
        .filter(|rest| rest.starts_with(b"{"))
}

/// `bytes` start with an item. Gives the place of the first that is left.
pub fn parse_most<S: Shape>(bytes: &[u8], take: &mut impl FnMut(&S::Item<'_>)) -> usize {
    let mut ends = (bytes.len() / 10 * FIRST_HALF..bytes.len()).filter(|at| bytes[*at] == b'}');
    let Some(second) = ends.find_map(|at| next_object(&bytes[at + 1..])) else { return 0 };
    let middle = bytes.len() - second.len();
    thread::scope(|scope| {
        let helper = scope.spawn(|| {
            let mut items = Vec::with_capacity(second.len() / 128);
            (parse_run::<S>(second, second.len(), |item| items.push(item)), items)
        });
        let first = parse_run::<S>(bytes, middle, |item| take(&item));
        let (length, items) = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        if first != middle {
            return first;
        }
        items.iter().for_each(take);
        middle + length
    })
}
