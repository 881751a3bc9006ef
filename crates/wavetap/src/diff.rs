//! `wavetap diff`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use wavetap_analysis::diff::compare;
use wavetap_formats::{Edges, Found};

use crate::{cli, reading, terminal};

pub fn diff(options: &cli::Diff) -> Result<()> {
    let report = |path: &PathBuf| {
        reading::report(&reading::load(
            &Found::search(std::slice::from_ref(path))?,
            options.window.bounds(),
            Edges::Clip,
        )?)
    };
    let mut comparison = compare(&report(&options.a)?, &report(&options.b)?, options.fail_over);
    let paths = [&options.a, &options.b].map(|path| path.to_string_lossy());
    terminal::to_stdout(&if options.json {
        comparison.keep_top(options.top.unwrap_or(usize::MAX));
        wavetap_report::json(&comparison)
    } else if options.markdown {
        wavetap_report::comparison_markdown(&comparison, [&paths[0], &paths[1]], options.top)
    } else {
        wavetap_report::comparison_text(&comparison, [&paths[0], &paths[1]], options.top)
    })?;
    ensure!(comparison.gate.is_none_or(|gate| gate.passed), "{} did not pass the gate", paths[1]);
    Ok(())
}
