//! `wavetap convert`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use wavetap_formats::{Format, Recording, find_journals};
use wavetap_record::{Interrupts, create_private_folder, exit_as};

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
    let beside = journals[0].parent().filter(|folder| *folder != Path::new(""));
    let folder = options.output.as_deref().or(beside).unwrap_or(".".as_ref());
    create_private_folder(folder)
        .with_context(|| format!("cannot make {}; choose another folder with -o", folder.display()))?;
    write(&journals, &formats, folder)
}

fn write(journals: &[PathBuf], formats: &[Format], folder: &Path) -> Result<()> {
    let stem = match journals {
        [journal] => journal.file_stem().unwrap_or_default().to_string_lossy(),
        _ => Format::MERGED_STEM.into(),
    };
    let interrupts = Interrupts::catch()?;
    let start = |format: &Format| {
        let journals = journals.to_vec();
        followers::export(move || Recording::open(&journals), *format, folder, &stem)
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
        let Exported { path, warnings } = outcome?;
        warnings.iter().filter(|_| index == 0).for_each(|warning| say(warning));
        path.into_iter().try_for_each(|path| to_stdout(&format!("{}\n", path.display())))?;
    }
    Ok(())
}
