//! Writes the result of a query as it comes.

use std::io::{self, Write};

use serde_json::Value;
use wavetap_formats::csv_quoted;
use wavetap_report::{abridge, escape_markdown, printable};

/// A table's columns are as wide as they are in this many rows.
const MEASURED_ROWS: usize = 1000;
const MAX_WIDTH: usize = 80;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// For a terminal, where long cells are cut, or not.
    Table {
        cut: bool,
    },
    Csv,
    Json,
    Markdown,
    Html,
}

pub struct Rows<W> {
    out: W,
    layout: Layout,
    columns: Vec<String>,
    count: u64,
    /// Only for a table: the rows before its widths are known, and then each width with whether it holds numbers.
    waiting: Vec<Vec<Value>>,
    widths: Vec<(usize, bool)>,
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    }
}

impl<W: Write> Rows<W> {
    pub fn start(out: W, layout: Layout, names: &[String]) -> io::Result<Rows<W>> {
        let mut columns: Vec<String> = Vec::new();
        for name in names {
            // An object cannot have a key twice.
            let is_taken = layout == Layout::Json && columns.contains(name);
            columns.push(if is_taken { format!("{name}:{}", columns.len() + 1) } else { name.clone() });
        }
        let heading: Vec<_> = columns.iter().map(|name| Value::from(name.as_str())).collect();
        let mut rows = Rows { out, layout, columns, count: 0, waiting: Vec::new(), widths: Vec::new() };
        match layout {
            Layout::Json => write!(rows.out, "[")?,
            Layout::Html => write!(
                rows.out,
                "<!doctype html>\n<meta charset=\"utf-8\">\n<table border=\"1\">\n{}",
                html_row(&heading, "th")
            )?,
            Layout::Markdown => {
                rows.write(&heading).and_then(|()| writeln!(rows.out, "|{}", "---|".repeat(heading.len())))?
            }
            Layout::Table { .. } | Layout::Csv => rows.write(&heading)?,
        }
        Ok(rows)
    }

    pub fn add(&mut self, row: &[Value]) -> io::Result<()> {
        self.count += 1;
        self.write(row)
    }

    fn write(&mut self, row: &[Value]) -> io::Result<()> {
        match self.layout {
            Layout::Table { .. } if self.widths.is_empty() => {
                self.waiting.push(row.into());
                if self.waiting.len() > MEASURED_ROWS { self.write_waiting() } else { Ok(()) }
            }
            Layout::Table { cut } => {
                let cells = row.iter().zip(&self.widths).map(|(value, &(width, is_number))| {
                    let text = if cut { abridge(&text(value), MAX_WIDTH) } else { printable(&text(value)) };
                    if is_number { format!("{text:>width$}") } else { format!("{text:width$}") }
                });
                writeln!(self.out, "{}", Vec::from_iter(cells).join("  ").trim_end())
            }
            Layout::Csv => {
                let mut line = Vec::new();
                for value in row {
                    match value {
                        Value::String(text) => csv_quoted(text, &mut line),
                        Value::Null => csv_quoted("", &mut line),
                        value => line.extend(text(value).bytes()),
                    }
                    line.push(b',');
                }
                line.pop();
                line.push(b'\n');
                self.out.write_all(&line)
            }
            Layout::Json => {
                let object: Value = self.columns.iter().zip(row.iter().cloned()).collect();
                write!(self.out, "{}\n  {object}", if self.count > 1 { "," } else { "" })
            }
            Layout::Markdown => writeln!(
                self.out,
                "| {} |",
                Vec::from_iter(row.iter().map(|value| escape_markdown(&text(value)))).join(" | ")
            ),
            Layout::Html => write!(self.out, "{}", html_row(row, "td")),
        }
    }

    fn write_waiting(&mut self) -> io::Result<()> {
        let rows = std::mem::take(&mut self.waiting);
        let measure = |column: usize| {
            let width = rows.iter().map(|row| text(&row[column]).chars().count()).max().unwrap_or(0);
            (width.min(MAX_WIDTH), rows.iter().any(|row| row[column].is_number()))
        };
        self.widths = (0..self.columns.len()).map(measure).collect();
        rows.iter().try_for_each(|row| self.write(row))
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.layout {
            Layout::Table { .. } => self.write_waiting()?,
            Layout::Json => writeln!(self.out, "\n]")?,
            Layout::Html => writeln!(self.out, "</table>")?,
            Layout::Csv | Layout::Markdown => {}
        }
        self.out.flush()
    }
}

fn html_row(row: &[Value], tag: &str) -> String {
    let cells: String = row
        .iter()
        .map(|value| format!("<{tag}>{}</{tag}>", html_escape::encode_text(&text(value))))
        .collect();
    format!("<tr>{cells}</tr>\n")
}
