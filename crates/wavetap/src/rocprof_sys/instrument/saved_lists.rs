//! Reads back the reports that `reports.rs` writes, for `--load-instr`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use html_escape::decode_html_entities;
use regex_lite::Regex;
use serde::Deserialize;
use wavetap_instrument::Listed;

use super::reports::{COVERAGE, INSTRUMENTED};

#[derive(Deserialize)]
struct Function {
    object: PathBuf,
    symbol: String,
}

type Lists = BTreeMap<String, Vec<Function>>;

/// `None` if there are no files. The other reports may be among them, and say nothing new.
pub fn load(files: &[PathBuf]) -> Result<Option<Listed>> {
    if files.is_empty() {
        return Ok(None);
    }
    let mut all = BTreeMap::<String, HashSet<_>>::new();
    for file in files {
        let lists = read(file).with_context(|| {
            format!("cannot load {}. Give a report of --dump-info, as JSON or XML", file.display())
        })?;
        for (name, functions) in lists {
            let key = |Function { object, symbol }| {
                (object.file_name().unwrap_or_default().to_string_lossy().into(), symbol)
            };
            all.entry(name).or_default().extend(functions.into_iter().map(key));
        }
    }
    let (timed, counted) = (all.get(INSTRUMENTED), all.get(COVERAGE));
    ensure!(timed.or(counted).is_some(), "--load-instr needs the report `{INSTRUMENTED}` or `{COVERAGE}`");
    // One list alone serves both ends.
    let [timed, counted] =
        [timed.or(counted), counted.or(timed)].map(|list| list.cloned().unwrap_or_default());
    Ok(Some(Listed { timed, counted }))
}

fn read(file: &Path) -> Result<Lists> {
    let text = std::fs::read_to_string(file)?;
    if text.trim_start().starts_with('<') { from_xml(&text) } else { Ok(serde_json::from_str(&text)?) }
}

fn from_xml(text: &str) -> Result<Lists> {
    let pattern = |text| Regex::new(text).expect("a fixed pattern");
    let tag = pattern(r#"(?s)<!--.*?-->|<(\w+)((?:"[^"]*"|'[^']*'|[^>"'])*)>"#);
    let attribute = pattern(r#"(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)')"#);
    let mut tags =
        tag.captures_iter(text).filter_map(|tag| Some((tag.get(1)?.as_str(), tag.get(2)?.as_str())));
    let (root, _) = tags.next().context("it has no element")?;
    let function = |(_, attributes)| {
        let value = |name: &str| {
            let found = attribute.captures_iter(attributes).find(|found| &found[1] == name)?;
            Some(decode_html_entities(found.get(2).or(found.get(3))?.as_str()).into_owned())
        };
        Some(Function { object: value("object")?.into(), symbol: value("symbol")? })
    };
    let functions = tags.filter(|(name, _)| *name == "function").map(function).collect::<Option<_>>();
    Ok([(root.into(), functions.context("a function lacks its object or symbol")?)].into())
}
