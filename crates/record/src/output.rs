//! The folder that a recording goes to. Nothing in it is overwritten, and two jobs never share it.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use wavetap_formats::journal::{self, JournalWriter};
use wavetap_formats::{Format, PREVIOUS_FOLDER};
use wavetap_model::Run;

use crate::{Error, Result};

const DEFAULT_PARENT: &str = "wavetap-output";

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Gives the new journal and its path.
pub fn start_journal(folder: Option<&Path>, run: &Run) -> Result<(JournalWriter, PathBuf)> {
    let unusable = |path: &Path| {
        let path = path.to_owned();
        move |cause| Error::Folder { path, cause }
    };
    let folder = match folder {
        Some(folder) => create_private_folder(folder).map(|()| folder.into()).map_err(unusable(folder))?,
        None => create_dated_folder(DEFAULT_PARENT.as_ref()).map_err(unusable(DEFAULT_PARENT.as_ref()))?,
    };
    // Ranks start together. Some cluster file systems have no locks, and must do without.
    let turn = File::open(&folder).map_err(unusable(&folder))?;
    let _ = turn.lock();

    let earlier = journals_of_other_jobs(&folder, run).map_err(unusable(&folder))?;
    let in_use = |path| {
        File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    };
    if earlier.iter().any(in_use) {
        return Err(Error::FolderInUse(folder));
    }
    set_aside(&folder, &earlier, &stem(run)).map_err(unusable(&folder))?;

    let path = folder.join(format!("{}.{}", stem(run), journal::EXTENSION));
    let file =
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).map_err(unusable(&folder))?;
    let _ = file.try_lock();
    let writer = JournalWriter::start(file, &path, run).inspect_err(|_| _ = fs::remove_file(&path))?;
    Ok((writer, path))
}

/// The program's name, and its rank if it has one.
fn stem(run: &Run) -> String {
    let program = run.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let plain = |letter: char| if letter.is_alphanumeric() || "-_.+".contains(letter) { letter } else { '_' };
    let program: String = program.trim_start_matches('.').chars().take(48).map(plain).collect();
    program + &run.rank.map(|rank| format!("-rank{rank}")).unwrap_or_default()
}

fn create_dated_folder(parent: &Path) -> io::Result<PathBuf> {
    create_private_folder(parent)?;
    let date = jiff::Zoned::now().strftime("%Y-%m-%d_%H-%M-%S").to_string();
    let mut folder = parent.join(&date);
    for copy in 2.. {
        match DirBuilder::new().mode(0o700).create(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                folder = parent.join(format!("{date}_{copy}"))
            }
            outcome => return outcome.map(|()| folder),
        }
    }
    unreachable!("the count has no end")
}

fn journals_of_other_jobs(folder: &Path, run: &Run) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if journal::is_journal_name(&path) {
            let rank_in_our_job =
                journal::read_run(&path).ok().filter(|other| other.job == run.job).map(|other| other.rank);
            found.push((path, rank_in_our_job));
        }
    }
    // Finding our own rank means that the launcher has used the job's id again.
    let rerun = found.iter().any(|(_, rank)| *rank == Some(run.rank));
    Ok(found.into_iter().filter(|(_, rank)| rerun || rank.is_none()).map(|(path, _)| path).collect())
}

/// Moves the journals, their exports, and any file that the new recording's exports would replace.
fn set_aside(folder: &Path, journals: &[PathBuf], new_stem: &str) -> io::Result<()> {
    let merged = (!journals.is_empty()).then_some(Format::MERGED_STEM);
    let stems =
        journals.iter().filter_map(|journal| journal.file_stem()?.to_str()).chain(merged).chain([new_stem]);
    let exports = stems.flat_map(|stem| Format::ALL.map(|format| folder.join(format.file_name(stem))));
    let files: BTreeSet<_> = exports.filter(|path| path.exists()).chain(journals.iter().cloned()).collect();
    if files.is_empty() {
        return Ok(());
    }
    let previous = create_dated_folder(&folder.join(PREVIOUS_FOLDER))?;
    files.iter().try_for_each(|path| fs::rename(path, previous.join(path.file_name().unwrap_or_default())))
}
