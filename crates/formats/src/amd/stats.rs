//! Totals of durations, by domain and name.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use wavetap_model::{Catalog, Span};

use super::{Domain, Label, Record, Translator};

#[derive(Clone, Copy)]
pub struct Totals {
    pub count: u64,
    pub sum: u64,
    pub squares: u128,
    pub min: u64,
    pub max: u64,
}

impl Default for Totals {
    fn default() -> Totals {
        Totals { count: 0, sum: 0, squares: 0, min: u64::MAX, max: 0 }
    }
}

impl Totals {
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a (&'a str, Totals)>) -> Totals {
        let mut all = Totals::default();
        rows.into_iter().for_each(|(_, totals)| all.add(totals));
        all
    }

    fn add(&mut self, other: &Totals) {
        self.count += other.count;
        (self.sum, self.squares) =
            (self.sum.saturating_add(other.sum), self.squares.saturating_add(other.squares));
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }

    /// Of a sample. The whole numbers are subtracted first, so that long and even durations lose no digits.
    pub fn variance(&self) -> f64 {
        let (square, count) = (u128::from(self.sum).pow(2), u128::from(self.count.max(1)));
        let spread =
            self.squares.saturating_sub(square / count) as f64 - (square % count) as f64 / count as f64;
        if count < 2 { 0.0 } else { spread.max(0.0) / (count - 1) as f64 }
    }

    pub fn deviation(&self) -> f64 {
        self.variance().sqrt()
    }

    pub fn percent_of(&self, sum: u64) -> f64 {
        self.sum as f64 * 100.0 / sum.max(1) as f64
    }
}

/// As C's `%e`, whose exponent has a sign and two digits.
pub fn scientific(number: f64, decimals: usize) -> String {
    let text = format!("{number:.decimals$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

#[derive(Default)]
pub struct Statistics(HashMap<(Domain, Label), Totals>);

impl Statistics {
    pub fn add(&mut self, record: &Record, span: Span) {
        let time = span.nanoseconds();
        let one = Totals { count: 1, sum: time, squares: u128::from(time).pow(2), min: time, max: time };
        self.0.entry((record.domain, record.name)).or_default().add(&one);
    }

    /// Each domain's names, the largest sum first.
    pub fn by_domain<'a>(
        &self,
        translator: &'a Translator,
        catalog: &'a Catalog,
    ) -> Vec<(Domain, Vec<(&'a str, Totals)>)> {
        let mut domains: BTreeMap<Domain, BTreeMap<&str, Totals>> = BTreeMap::new();
        for (&(domain, name), totals) in &self.0 {
            domains.entry(domain).or_default().entry(translator.text(name, catalog)).or_default().add(totals);
        }
        let sorted = |(domain, names)| {
            let mut rows: Vec<(&str, Totals)> = Vec::from_iter(names);
            rows.sort_by_key(|(_, totals)| (Reverse(totals.sum), totals.count));
            (domain, rows)
        };
        domains.into_iter().map(sorted).collect()
    }
}
