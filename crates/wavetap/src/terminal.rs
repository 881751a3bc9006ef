//! wavetap's own words. A closed pipe is no failure.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

/// A step that is over sooner needs no bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

pub fn say(sentence: &str) {
    to_stderr(&format!("wavetap: {}\n", wavetap_report::printable(sentence)));
}

pub fn to_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn to_stdout(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// A bar on stderr, if that is a terminal. It is wiped when dropped.
pub struct Progress {
    label: &'static str,
    began: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(label: &'static str) -> Progress {
        Progress { label, began: Instant::now(), bar: None }
    }

    pub fn show(&mut self, done: u64, total: u64) {
        if self.began.elapsed() >= PROGRESS_DELAY {
            let style = || {
                ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")
                    .expect("a fixed template")
            };
            let bar = self.bar.get_or_insert_with(|| {
                ProgressBar::new(total).with_style(style()).with_message(self.label).with_position(done)
            });
            bar.set_position(done);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
