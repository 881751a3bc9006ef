//! `rocpd package`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wavetap_formats::rocpd::package::{EXTENSION, INDEX, databases, write_index};
use wavetap_formats::{Error, Found, Scratch, create_private_folder};

use super::options::Package;
use crate::convert::print_paths;

pub fn package(options: &Package) -> Result<()> {
    let found = databases(&options.input.input)?;
    ensure!(
        !found.is_empty(),
        "there is no *.db file in {}. Make one with `wavetap convert`",
        crate::reading::quoted(&options.input.input)
    );
    let folder = match (&options.output_path, options.consolidate) {
        (folder, false) => folder.clone().unwrap_or(".".into()),
        (Some(name), true) if name.extension().is_some_and(|extension| extension == EXTENSION) => {
            name.clone()
        }
        (Some(name), true) => format!("{}.{EXTENSION}", name.components().as_path().display()).into(),
        (None, true) => format!("db-{}.{EXTENSION}", jiff::Zoned::now().strftime("%Y%m%d-%H%M%S")).into(),
    };
    let index = folder.join(INDEX);
    let listed =
        if index.exists() { Found::search(std::slice::from_ref(&index))?.profiles } else { Vec::new() };
    create_private_folder(&folder)
        .with_context(|| format!("cannot make {}; choose another folder with -d", folder.display()))?;
    let folder = folder.canonicalize()?;
    // A package that is added to keeps what it had.
    let kept = listed.iter().filter(|_| options.consolidate).map(|profile| profile.path().canonicalize());
    let (mut files, mut to_remove) = (kept.collect::<Result<Vec<_>, _>>()?, Vec::new());
    for profile in &found {
        let file = profile.canonicalize()?;
        let place = if options.consolidate && !file.starts_with(&folder) {
            gather(&file, &folder, options.copy)?
        } else {
            file.clone()
        };
        to_remove.extend((place != file && !options.copy).then_some(profile));
        files.extend((!files.contains(&place)).then_some(place));
    }
    let relative: Vec<PathBuf> =
        files.iter().map(|file| file.strip_prefix(&folder).unwrap_or(file).into()).collect();
    write_index(&folder, &relative)?;
    // Only now is each safely in the package.
    to_remove.iter().try_for_each(|file| {
        fs::remove_file(file)
            .with_context(|| format!("cannot remove {}, which is in the package now", file.display()))
    })?;
    print_paths(&[index])
}

/// Gives it a place in `folder`. Ranks on different hosts may have files of the same name.
fn gather(file: &Path, folder: &Path, must_copy: bool) -> Result<PathBuf> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let mut places = (1..)
        .map(|number| folder.join(if number == 1 { name.to_string() } else { format!("{number}_{name}") }));
    let place = places.find(|place| place.symlink_metadata().is_err()).unwrap_or_default();
    if must_copy || fs::hard_link(file, &place).is_err() {
        Scratch::publish(&place, |draft| fs::copy(file, draft).map_err(Error::writing(&place)))?;
    }
    Ok(place)
}
