//! `wavetap analyze`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use wavetap_analysis::Report;
use wavetap_formats::{Recording, find_journals};
use wavetap_report::TextOptions;

use crate::{cli, followers, terminal};

pub fn analyze(options: &cli::Analyze) -> Result<()> {
    let mut report = report(find_journals(&options.paths)?)?;
    let &cli::Analyze { summary, kernels, transfers, top, .. } = options;
    terminal::to_stdout(&if options.json {
        report.keep_top(top.unwrap_or(usize::MAX));
        wavetap_report::json(&report)
    } else {
        wavetap_report::text(&report, TextOptions { summary, kernels, transfers, top })
    })
}

pub fn report(journals: Vec<PathBuf>) -> Result<Report> {
    let total = total_bytes(&journals);
    Ok(followers::analyze(move || Recording::open(&journals))
        .wait("Analysing", total, || false)
        .context("interrupted")??)
}

pub fn total_bytes(files: &[PathBuf]) -> u64 {
    files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}
