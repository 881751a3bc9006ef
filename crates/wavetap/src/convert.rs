//! `wavetap convert`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use wavetap_formats::{Destination, Format, Recording, Routing, Style, create_private_folder, find_journals};
use wavetap_record::{Interrupts, exit_as};

use crate::analyze::total_bytes;
use crate::cli::{self, usage_error};
use crate::followers::{self, Exported};
use crate::terminal::{say, to_stdout};

pub fn convert(options: &cli::Convert) -> Result<()> {
    let formats = cli::formats(&options.format);
    if formats.is_empty() {
        usage_error("convert needs a format to write");
    }
    let journals = find_journals(&options.paths)?;
    // Bad input is refused before anything is made.
    Recording::open(&journals)?;
    let Destination { folder, stem } = Destination::beside(&journals[0]);
    let folder = options.output.clone().unwrap_or(folder);
    create_private_folder(&folder)
        .with_context(|| format!("cannot make {}; choose another folder with -o", folder.display()))?;
    let stem = if journals.len() == 1 { stem } else { Destination::MERGED_STEM.into() };
    write(&journals, &formats, &Destination { folder, stem })
}

fn write(journals: &[PathBuf], formats: &[Format], name: &Destination) -> Result<()> {
    let interrupts = Interrupts::catch()?;
    let start = |format: &Format| {
        let journals = journals.to_vec();
        followers::export(
            move || Recording::open(&journals),
            *format,
            Style::default(),
            Routing::One(name.clone()),
        )
    };
    let (exports, drafts): (Vec<_>, Vec<_>) = formats.iter().map(start).unzip();
    let mut end_if_interrupted = || {
        interrupts.take().is_some_and(|signal| {
            drafts.iter().for_each(|draft| draft.discard());
            exit_as(signal)
        })
    };
    let total = total_bytes(journals);
    let outcomes: Vec<_> = exports
        .into_iter()
        .filter_map(|export| export.wait("Writing", total, &mut end_if_interrupted))
        .collect();
    for (index, outcome) in outcomes.into_iter().enumerate() {
        let Exported { written, warnings } = outcome?;
        warnings.iter().filter(|_| index == 0).for_each(|warning| say(warning));
        written
            .iter()
            .flat_map(|written| &written.files)
            .try_for_each(|path| to_stdout(&format!("{}\n", path.display())))?;
    }
    Ok(())
}
