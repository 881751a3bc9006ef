//! The five lists of functions, as files and on standard output.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use html_escape::encode_double_quoted_attribute;
use serde_json::{Map, Value, json};
use wavetap_formats::{Error, Scratch};
use wavetap_instrument::Entry;
use wavetap_report::printable;

use super::options::{ReportFormat, Reports, Shape};
use crate::instrument::Preview;

const FOLDER: &str = "instrumentation";
pub const INSTRUMENTED: &str = "instrumented";
pub const COVERAGE: &str = "coverage";
/// A longer cell of text pushes the rest of its row aside.
const MAX_COLUMN_WIDTH: usize = 60;

struct Row<'a> {
    object: &'a Path,
    entry: &'a Entry,
}

struct List<'a> {
    name: &'static str,
    rows: Vec<Row<'a>>,
    printed: Option<Shape>,
}

impl Reports {
    fn printed(&self) -> [Option<Shape>; 5] {
        [
            self.print_available,
            self.print_instrumented,
            self.print_excluded,
            self.print_overlapping,
            self.print_coverage,
        ]
    }

    pub fn wants_files(&self) -> bool {
        self.simulate || self.dump_info || self.print_dir.is_some()
    }

    pub fn wants_any(&self) -> bool {
        self.wants_files() || self.printed().iter().any(Option::is_some)
    }

    fn lists<'a>(&self, preview: &'a Preview) -> impl Iterator<Item = List<'a>> {
        type Test = fn(&Entry) -> bool;
        let tests: [(_, Test); 5] = [
            ("available", |_| true),
            (INSTRUMENTED, |entry| entry.is_timed),
            ("excluded", |entry| entry.reason.is_some()),
            ("overlapping", |entry| entry.is_overlapping),
            (COVERAGE, |entry| entry.is_counted),
        ];
        tests.into_iter().zip(self.printed()).map(move |((name, belongs), printed)| {
            let all = preview.entries().filter(|(_, entry)| self.all_functions || entry.can_be_probed());
            let rows = all.filter(|(_, entry)| belongs(entry)).map(|(object, entry)| Row { object, entry });
            List { name, rows: rows.collect(), printed }
        })
    }

    /// For standard output.
    pub fn text(&self, preview: &Preview) -> String {
        let mut text = String::new();
        for List { name, rows, printed } in self.lists(preview) {
            let Some(shape) = printed else { continue };
            let line = |row: &Row| match shape {
                Shape::Functions => row.entry.name.clone(),
                Shape::Signatures => row.entry.signature.clone(),
                Shape::Modules => row.module(),
                Shape::Pair => format!("[{}] --> [{}]", row.module(), row.entry.name),
                Shape::PairWithSignature => format!("[{}] --> [{}]", row.module(), row.entry.signature),
            };
            text += &format!("{name}:\n");
            let lines = BTreeSet::from_iter(rows.iter().map(line));
            text.extend(lines.iter().map(|line| format!("  {}\n", printable(line))));
        }
        text
    }

    /// Gives the folder.
    pub fn save(&self, preview: &Preview, output_folder: &Path) -> Result<PathBuf> {
        let folder = self.print_dir.as_deref().unwrap_or(output_folder).join(FOLDER);
        wavetap_formats::create_private_folder(&folder).map_err(Error::writing(&folder))?;
        type Writer = fn(&List, &mut dyn Write) -> io::Result<()>;
        let writers: [(_, _, Writer); 3] = [
            (ReportFormat::Txt, "txt", table),
            (ReportFormat::Json, "json", as_json),
            (ReportFormat::Xml, "xml", as_xml),
        ];
        for list in self.lists(preview) {
            for (_, ending, write) in writers.iter().filter(|(format, ..)| self.print_format.contains(format))
            {
                let file = folder.join(format!("{}.{ending}", list.name));
                Scratch::publish_text(&file, |out| write(&list, out).map_err(Error::writing(&file)))?;
            }
        }
        Ok(folder)
    }
}

impl Row<'_> {
    /// Its source file if that is known.
    fn module(&self) -> String {
        let object = || self.object.file_name().unwrap_or_default().to_string_lossy().into();
        if self.entry.file.is_empty() { object() } else { self.entry.file.clone() }
    }

    fn binding(&self) -> [String; 2] {
        [format!("{:?}", self.entry.linkage), format!("{:?}", self.entry.visibility)]
            .map(|word| word.to_lowercase())
    }

    fn fields(&self) -> Map<String, Value> {
        let (Row { object, entry }, [linkage, visibility]) = (self, self.binding());
        let always = [
            ("start_address", json!(entry.address)),
            ("address_range", json!(entry.bytes)),
            ("num_instructions", json!(entry.instructions)),
            ("linkage", json!(linkage)),
            ("visibility", json!(visibility)),
            ("object", json!(object.to_string_lossy())),
            ("module", json!(self.module())),
            ("line", json!(entry.line)),
            ("function", json!(entry.name)),
            ("symbol", json!(entry.symbol)),
            ("signature", json!(entry.signature)),
        ];
        let reason = entry.reason.map(|reason| ("reason", json!(reason.to_string())));
        always.into_iter().chain(reason).map(|(key, value)| (key.into(), value)).collect()
    }
}

fn table(list: &List, out: &mut dyn Write) -> io::Result<()> {
    let titles =
        "StartAddress AddressRange #Instructions Ratio Linkage Visibility Module Function FunctionSignature";
    let cells = |row: &Row| {
        let (Entry { address, bytes, instructions, name, signature, reason, .. }, [linkage, visibility]) =
            (row.entry, row.binding());
        let ratio = format!("{:.2}", f64::from(*bytes) / f64::from(*instructions.max(&1)));
        let numbers = [format!("{address:#x}"), bytes.to_string(), instructions.to_string(), ratio];
        let words = [linkage, visibility, row.module(), name.clone(), signature.clone()];
        let reason = reason.filter(|_| list.name == "excluded").map(|reason| reason.to_string());
        Vec::from_iter(numbers.into_iter().chain(words).chain(reason))
    };
    let titles = Vec::from_iter(
        titles.split(' ').chain((list.name == "excluded").then_some("Reason")).map(String::from),
    );
    let rows = Vec::from_iter([titles].into_iter().chain(list.rows.iter().map(cells)));
    let width =
        |column: usize| rows.iter().map(|row| row[column].len().min(MAX_COLUMN_WIDTH)).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows[0].len()).map(width));
    rows.iter().try_for_each(|row| {
        let line: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", printable(line.trim_end()))
    })
}

/// A function a line, so that the list is easy to edit.
fn as_json(list: &List, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{{\"{}\": [", list.name)?;
    for (place, row) in list.rows.iter().enumerate() {
        let mut fields = row.fields();
        if !row.entry.blocks.is_empty() {
            let instruction = |(address, text): &(u32, String)| json!({ "address": address, "text": text });
            let blocks = row.entry.blocks.iter().map(|block| Value::from_iter(block.iter().map(instruction)));
            fields.insert("instructions".into(), blocks.collect());
        }
        write!(out, "{}\n  {}", if place > 0 { "," } else { "" }, Value::from(fields))?;
    }
    writeln!(out, "\n]}}")
}

fn as_xml(list: &List, out: &mut dyn Write) -> io::Result<()> {
    // XML has no way to write most control characters, or these two.
    let quoted = |text: &str| {
        encode_double_quoted_attribute(&printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
            .into_owned()
    };
    writeln!(out, "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<{}>", list.name)?;
    for row in &list.rows {
        write!(out, "  <function")?;
        for (key, value) in row.fields() {
            write!(out, " {key}=\"{}\"", value.as_str().map_or_else(|| value.to_string(), quoted))?;
        }
        if row.entry.blocks.is_empty() {
            writeln!(out, "/>")?;
            continue;
        }
        writeln!(out, ">")?;
        for block in &row.entry.blocks {
            writeln!(out, "    <block>")?;
            for (address, text) in block {
                writeln!(out, "      <instruction address=\"{address}\" text=\"{}\"/>", quoted(text))?;
            }
            writeln!(out, "    </block>")?;
        }
        writeln!(out, "  </function>")?;
    }
    writeln!(out, "</{}>", list.name)
}
