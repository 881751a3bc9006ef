//! Finds the journals that the paths on a command line stand for.

use std::path::PathBuf;

use walkdir::WalkDir;

use crate::{Error, Result, journal};

/// Where a folder's earlier recordings go. It is never searched.
pub const PREVIOUS_FOLDER: &str = "previous";

pub fn find_journals(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut journals = Vec::new();
    for path in paths {
        if !path.metadata().map_err(Error::reading(path))?.is_dir() {
            journals.push(path.clone());
            continue;
        }
        let before = journals.len();
        let walk = WalkDir::new(path).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || entry.file_name() != PREVIOUS_FOLDER) {
            let entry = entry.map_err(|error| Error::reading(path)(error.into()))?.into_path();
            if journal::is_journal_name(&entry) && entry.is_file() {
                journals.push(entry);
            }
        }
        if journals.len() == before {
            return Err(Error::NoRecording(path.clone()));
        }
    }
    Ok(journals)
}
