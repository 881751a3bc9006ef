//! The `ROCPROFSYS_*` settings, from files, presets, the environment and options. Each remembers whether it was
//! read, so that none is ignored in silence.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub const PREFIX: &str = "ROCPROFSYS_";
const MAX_FILE_BYTES: u64 = 1 << 20;
const TRUE: [&str; 6] = ["on", "true", "yes", "1", "t", "y"];
const FALSE: [&str; 6] = ["off", "false", "no", "0", "f", "n"];

#[derive(Default)]
pub struct Variables {
    /// Without the prefix.
    values: BTreeMap<String, String>,
    read: RefCell<BTreeSet<String>>,
    /// Parts of lists, as `NAME=part`.
    refused: RefCell<Vec<String>>,
}

impl Variables {
    pub fn set(&mut self, name: &str, value: &str) {
        let name = name.trim().to_uppercase();
        self.values.insert(name.strip_prefix(PREFIX).unwrap_or(&name).into(), value.trim().into());
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        if self.values.get(name).is_none_or(String::is_empty) {
            self.set(name, value);
        }
    }

    /// From lines of `NAME = value`, or from JSON with such names as keys at any depth.
    pub fn load(&mut self, path: &Path) -> Result<()> {
        let cannot_read = || format!("cannot read the settings in {}", path.display());
        let size = path.metadata().with_context(cannot_read)?.len();
        ensure!(size <= MAX_FILE_BYTES, "{} is over 1 MiB, so it is no file of settings", path.display());
        let text = std::fs::read_to_string(path).with_context(cannot_read)?;
        let text = text.trim_start_matches('\u{feff}');
        if text.trim_start().starts_with('{') {
            self.load_json("", &serde_json::from_str(text).with_context(cannot_read)?);
            return Ok(());
        }
        for (number, line) in (1..)
            .zip(text.lines().map(str::trim))
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        {
            let line = line.strip_prefix("export ").unwrap_or(line);
            let Some((name, value)) = line.split_once('=') else {
                bail!(
                    "line {number} of {} is not NAME = value. Correct it, or put # before it",
                    path.display()
                );
            };
            let value = value
                .split([' ', '\t'])
                .take_while(|word| !word.starts_with('#'))
                .collect::<Vec<_>>()
                .join(" ");
            self.set(name, value.trim().trim_matches(['"', '\'']));
        }
        Ok(())
    }

    fn load_json(&mut self, name: &str, value: &Value) {
        match value {
            Value::Object(members) if name.starts_with(PREFIX) => {
                members.get("value").into_iter().for_each(|value| self.load_json(name, value))
            }
            Value::Object(members) => members.iter().for_each(|(name, value)| self.load_json(name, value)),
            Value::String(text) => self.set(name, text),
            Value::Array(items) => {
                let items = items.iter().map(|item| item.as_str().map_or(item.to_string(), String::from));
                self.set(name, &Vec::from_iter(items).join(","));
            }
            Value::Null => {}
            _ => self.set(name, &value.to_string()),
        }
    }

    /// With the prefix.
    pub fn entries(&self) -> impl Iterator<Item = (String, String)> {
        self.values.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.clone()))
    }

    pub fn to_json(&self) -> Value {
        self.entries().collect()
    }

    /// An empty one counts as not set.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.read.borrow_mut().insert(name.into());
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn switch(&self, name: &str, default: bool) -> Result<bool> {
        match self.text(name).map(str::to_lowercase).as_deref() {
            None => Ok(default),
            Some(word) if TRUE.contains(&word) || FALSE.contains(&word) => Ok(TRUE.contains(&word)),
            Some(word) => bail!("{PREFIX}{name} is {word:?}. Give ON or OFF, and put -- before the program"),
        }
    }

    /// `None` also for a negative one, which stands for the default.
    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        let parse = |text: &str| {
            text.parse()
                .ok()
                .filter(|number: &f64| number.abs() < 1e12)
                .with_context(|| format!("{PREFIX}{name} is {text:?}. Give a number"))
        };
        Ok(self.text(name).map(parse).transpose()?.filter(|number| *number >= 0.0))
    }

    pub fn seconds(&self, name: &str) -> Result<Option<Duration>> {
        Ok(self.number(name)?.map(Duration::from_secs_f64))
    }

    pub fn list(&self, name: &str) -> Option<Vec<&str>> {
        Some(self.text(name)?.split([',', ';', ' ', '\t']).filter(|word| !word.is_empty()).collect())
    }

    /// What `known` makes of each item of a list. The others count as not supported.
    pub fn choices<T>(&self, name: &str, default: &str, known: impl Fn(&str) -> Option<T>) -> Vec<T> {
        let choose = |word: &str| {
            let choice = known(&word.to_lowercase());
            self.refused.borrow_mut().extend(choice.is_none().then(|| format!("{name}={word}")));
            choice
        };
        self.list(name)
            .unwrap_or_else(|| default.split_whitespace().collect())
            .into_iter()
            .filter_map(choose)
            .collect()
    }

    /// Those that were never read. A switch that is off asks for nothing.
    pub fn unsupported(&self) -> Vec<String> {
        let asks =
            |value: &str| !value.is_empty() && (value == "0" || !FALSE.contains(&&*value.to_lowercase()));
        let unread =
            self.values.iter().filter(|(name, value)| !self.read.borrow().contains(*name) && asks(value));
        let all = unread.map(|(name, _)| name.clone()).chain(self.refused.take());
        all.map(|name| format!("{PREFIX}{name}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn both_kinds_of_file_give_the_same(
            pairs in prop::collection::btree_map("[A-Z_]{1,12}", "[a-z0-9.,/=%-]{1,20}", 0..8),
            gap in "[ \t]{0,3}",
        ) {
            let lines =
                pairs.iter().map(|(name, value)| format!("{gap}rocprofsys_{name}{gap}={gap}{value} # why\r\n\n"));
            let file = tempfile::NamedTempFile::new().unwrap();
            let load = |text: String| {
                std::fs::write(&file, text).unwrap();
                let mut variables = Variables::default();
                variables.load(file.path()).map(|()| variables).unwrap()
            };
            let from_lines = load(lines.collect());
            prop_assert_eq!(&from_lines.values, &pairs);
            prop_assert_eq!(load(from_lines.to_json().to_string()).values, pairs);
        }
    }
}
