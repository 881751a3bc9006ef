//! What `rocprof-sys-instrument` says, and keeps for `--log` and `--log-file`.

use anyhow::{Context, Result, ensure};
use wavetap_report::printable;

use super::options::Logging;
use crate::instrument::Preview;
use crate::terminal::say;

pub struct Log<'a> {
    options: &'a Logging,
    lines: Vec<String>,
}

impl<'a> Log<'a> {
    pub fn new(options: &'a Logging) -> Log<'a> {
        Log { options, lines: Vec::new() }
    }

    fn level(&self) -> i32 {
        if self.options.debug { i32::MAX } else { self.options.verbose }
    }

    /// Whether the functions must be chosen before the program starts, for its sake.
    pub fn needs_preview(&self) -> bool {
        self.level() > 0 || self.options.error || self.options.log_file.is_some()
    }

    pub fn tell(&mut self, level: i32, line: String) {
        if level <= self.level() {
            say(&line);
        }
        self.lines.push(line);
    }

    pub fn warn(&mut self, warnings: &[String]) -> Result<()> {
        for warning in warnings {
            if !self.lines.contains(warning) {
                self.tell(i32::MIN, warning.clone());
            }
        }
        ensure!(
            warnings.is_empty() || !self.options.error,
            "-e makes that an error. Mend it, or leave -e out"
        );
        Ok(())
    }

    pub fn tell_of(&mut self, preview: &Preview) {
        for (path, entries) in &preview.modules {
            let probed = entries.iter().flatten().filter(|entry| entry.reason.is_none()).count();
            let outcome = match entries {
                Ok(entries) => format!("has probes in {probed} of {} functions", entries.len()),
                Err(why) => why.to_string(),
            };
            self.tell(1, format!("{} {outcome}.", path.display()));
            for entry in entries.iter().flatten() {
                let outcome = entry.reason.map_or("is probed".into(), |reason| reason.to_string());
                self.tell(2, format!("  {} {outcome}.", entry.name));
            }
        }
    }

    /// Writes the file, and on a failure prints the last lines.
    pub fn close<T>(self, outcome: Result<T>) -> Result<T> {
        let Logging { log, log_file, .. } = self.options;
        if outcome.is_err() {
            let first = self.lines.len().saturating_sub(usize::try_from(*log).unwrap_or(usize::MAX));
            self.lines[first..].iter().for_each(|line| say(&format!("log: {line}")));
        }
        let Some(file) = log_file else { return outcome };
        let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let text: String =
            self.lines.iter().chain(&failure).map(|line| format!("{}\n", printable(line))).collect();
        let saved = std::fs::write(file, text);
        let value = outcome?;
        saved.with_context(|| {
            format!("cannot write {}. Choose a folder that you can write to", file.display())
        })?;
        Ok(value)
    }
}
