//! One item of `traceEvents`. Releases differ in whether a field is a number or text, so each is parsed when used.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::import::json::{Shape, Text};
use crate::import::number::scaled;

type Field<'a> = Option<&'a RawValue>;

pub struct Records;

impl Shape for Records {
    type Item<'a> = Record<'a>;
    const FIRST_KEYS: &[&[u8]] = &[br#""ph""#, br#""name""#];

    /// Complete events and metadata. A third of the others are arrows, which correlation ids tell better.
    #[inline]
    fn is_wanted(record: &Record) -> bool {
        matches!(record.ph, b"X" | b"M")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    pub ph: &'a [u8],
    pub cat: &'a [u8],
    pub name: Text<'a>,
    pub pid: Field<'a>,
    pub tid: Field<'a>,
    pub ts: Field<'a>,
    pub dur: Field<'a>,
    pub args: Arguments<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Arguments<'a> {
    pub correlation: Field<'a>,
    pub device: Field<'a>,
    pub stream: Field<'a>,
    pub grid: Field<'a>,
    pub block: Field<'a>,
    pub bytes: Field<'a>,
    pub size: Field<'a>,
    pub name: Field<'a>,
    #[serde(rename = "registers per thread")]
    pub registers: Field<'a>,
    #[serde(rename = "shared memory")]
    pub shared: Field<'a>,
    #[serde(rename = "inDevice")]
    pub from_device: Field<'a>,
    #[serde(rename = "graph id")]
    pub graph: Field<'a>,
    #[serde(rename = "graph node id")]
    pub graph_node: Field<'a>,
}

/// The digits at its end, as in `7`, `"7"`, `-7` or `"stream 7"`, or zero.
#[inline]
pub fn number(field: Field) -> u64 {
    let text = field.map_or("", |field| field.get().trim_matches('"'));
    text.parse().ok().or_else(|| scaled(text.rsplit([' ', '-']).next()?, 0)).unwrap_or(0)
}

/// Microseconds as nanoseconds.
#[inline]
pub fn time(field: Field) -> Option<u64> {
    scaled(field?.get().trim_matches('"'), 3)
}
