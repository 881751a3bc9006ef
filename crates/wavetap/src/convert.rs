//! `wavetap convert` and `wavetap merge`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use wavetap_formats::{
    Destination, Edges, Format, Found, Inputs, Routing, Style, create_private_folder, rocpd,
};

use crate::cli::{self, usage_error};
use crate::followers::{self, Exported};
use crate::reading;
use crate::terminal::{say, to_stdout};

pub fn convert(options: &cli::Convert) -> Result<()> {
    let formats = cli::formats(&options.format);
    if formats.is_empty() {
        usage_error("convert needs a format to write");
    }
    let found = Found::search(&options.paths)?;
    let inputs = reading::load(&found, options.window.bounds(), Edges::Keep)?;
    print_paths(&write(
        &inputs,
        &formats,
        &Style::default(),
        &found.destination(&inputs, options.output.as_deref()),
    )?)
}

pub fn merge(options: &cli::Merge) -> Result<()> {
    merge_into(&Found::search(&options.paths)?, options.output.clone())
}

pub fn merge_into(found: &Found, output: PathBuf) -> Result<()> {
    reading::with_progress(found, |progress| rocpd::merge(found, &output, progress))?
        .iter()
        .for_each(|warning| say(warning));
    print_paths(&[output])
}

pub fn print_paths(paths: &[PathBuf]) -> Result<()> {
    paths.iter().try_for_each(|path| to_stdout(&format!("{}\n", path.display())))
}

/// Tells what is missing from the files, and gives their paths.
pub fn write(inputs: &Inputs, formats: &[Format], style: &Style, name: &Destination) -> Result<Vec<PathBuf>> {
    // Bad input is refused before anything is made.
    inputs.open()?;
    create_private_folder(&name.folder)
        .with_context(|| format!("cannot make {}; choose another folder with -o", name.folder.display()))?;
    let start = |format: &Format| {
        let source = inputs.clone();
        followers::export(move || source.open(), *format, style.clone(), Routing::One(name.clone())).0
    };
    let exports: Vec<_> = formats.iter().map(start).collect();
    let outcomes: Vec<_> =
        exports.into_iter().map(|export| export.finish("Writing", inputs.bytes())).collect();
    let mut files = Vec::new();
    for (index, outcome) in outcomes.into_iter().enumerate() {
        let Exported { written, warnings } = outcome?;
        warnings.iter().filter(|_| index == 0).for_each(|warning| say(warning));
        written.iter().flat_map(|written| written.text.lines()).for_each(say);
        files.extend(written.into_iter().flat_map(|written| written.files));
    }
    Ok(files)
}
