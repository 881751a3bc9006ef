//! The tables that rocprofv3 prints for `--summary` and its kin.

use std::cmp::Reverse;
use std::io;

use wavetap_model::{Catalog, Event};

use crate::amd::{Statistics, Totals, Translator, scientific};
use crate::output::{Members, Writer};
use crate::{Destination, Style, SummaryStyle};

pub const TITLE: &str = "ROCPROFV3";
/// A longer name does not widen the other rows, since one can be megabytes long.
const MAX_NAME_WIDTH: usize = 4096;

type Rows<'a> = (&'a str, Vec<(&'a str, Totals)>);

pub struct Summary {
    destination: Destination,
    style: SummaryStyle,
    translator: Translator,
    statistics: Statistics,
}

impl Summary {
    pub fn new(destination: Destination, style: &Style) -> Summary {
        let (translator, statistics) = (Translator::new(style), Statistics::default());
        Summary { destination, style: style.summary.clone(), translator, statistics }
    }

    fn table(&self, title: &str, domains: &[&Rows]) -> String {
        let printable = |name: &str| name.replace(char::is_control, " ");
        let mut rows: Vec<_> = domains
            .iter()
            .flat_map(|(domain, rows)| {
                rows.iter().map(|(name, totals)| (printable(name), printable(domain), totals))
            })
            .collect();
        if rows.is_empty() {
            return String::new();
        }
        rows.sort_by_key(|(.., totals)| Reverse(totals.sum));
        let sum = Totals::of(domains.iter().flat_map(|(_, rows)| rows)).sum;
        let name_width =
            rows.iter().map(|(name, ..)| name.chars().count()).fold(40, usize::max).min(MAX_NAME_WIDTH);
        let domain_width =
            domains.iter().map(|(name, _)| name.len()).fold(12, usize::max).min(MAX_NAME_WIDTH);
        let widths = [name_width, domain_width, 15, 15, 15, 13, 15, 15, 15];

        let ((unit, unit_ns), indent) =
            (self.style.unit, if self.style.file.is_some() { "" } else { "    " });
        let headings = "NAME,DOMAIN,CALLS,DURATION (u),AVERAGE (u),PERCENT (INC),MIN (u),MAX (u),STDDEV";
        let headings = headings.replace("(u)", &format!("({unit})"));
        let headings: Vec<_> =
            headings.split(',').zip(widths).map(|(text, width)| format!("{text:^width$}")).collect();
        let rule = widths.map(|width| "-".repeat(width + 2)).join("|");
        let mut text =
            format!("\n{indent}{TITLE} {title}:\n\n{indent}| {} |\n{indent}|{rule}|\n", headings.join(" | "));
        for (name, domain, totals) in rows {
            let [duration, min, max] =
                [totals.sum, totals.min, totals.max].map(|time| time as f64 / unit_ns as f64);
            let [mean, deviation] =
                [totals.mean(), totals.deviation()].map(|time| scientific(time / unit_ns as f64, 3));
            let (calls, percent) = (totals.count, totals.percent_of(sum));
            text += &format!(
                "{indent}| {name:name_width$} | {domain:domain_width$} | {calls:15} | {duration:15} | {mean:>15} | \
                {percent:13.6} | {min:15} | {max:15} | {deviation:>15} |\n"
            );
        }
        text + "\n"
    }
}

impl Writer for Summary {
    fn write(&mut self, catalog: &Catalog, events: &[Event]) -> io::Result<()> {
        events
            .iter()
            .for_each(|event| self.statistics.add(&self.translator.record(event, catalog), event.span()));
        Ok(())
    }

    fn finish(self: Box<Self>, catalog: &Catalog, _: &Members) -> io::Result<String> {
        let domains = self.statistics.by_domain(&self.translator, catalog);
        let domains: Vec<Rows> =
            domains.into_iter().map(|(domain, rows)| (domain.name(catalog), rows)).collect();
        let singles = domains.iter().filter(|_| self.style.per_domain).map(|domain| vec![domain]);
        let groups = self
            .style
            .groups
            .iter()
            .map(|group| domains.iter().filter(|(name, _)| group.is_match(name)).collect());
        let mut text = String::new();
        for group in singles.chain(groups) {
            let names: Vec<_> = group.iter().map(|(name, _)| *name).collect();
            text += &self.table(&format!("{} SUMMARY", names.join(" + ")), &group);
        }
        if self.style.whole {
            text += &self.table("SUMMARY", &Vec::from_iter(&domains));
        }
        match &self.style.file {
            Some(ending) if !text.is_empty() => {
                std::fs::write(self.destination.file(ending), text).map(|()| String::new())
            }
            _ => Ok(text),
        }
    }
}
