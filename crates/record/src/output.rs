//! Where a recording goes. Nothing there is overwritten, and two jobs never share a name.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use wavetap_formats::journal::{self, JournalWriter};
use wavetap_formats::{Destination, PREVIOUS_FOLDER, create_private_folder};
use wavetap_model::Run;

use crate::{Error, Result};

const DEFAULT_PARENT: &str = "wavetap-output";

#[derive(Clone, Debug)]
pub enum Output {
    /// A new one under `wavetap-output`.
    NewFolder,
    /// The job has it to itself.
    Folder(PathBuf),
    /// Recordings under other names stay where they are. Ranks that share the name add theirs to the journal's.
    Name { name: Destination, shared: bool },
}

/// The journals of one job that share a name. The folder is locked while this lives.
pub struct Siblings {
    pub journals: Vec<PathBuf>,
    _turn: File,
}

pub struct JournalFile {
    pub path: PathBuf,
    /// Locked while it is being recorded.
    file: File,
}

fn unusable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Folder { path: path.into(), cause }
}

impl JournalFile {
    pub fn start(output: &Output, run: &Run) -> Result<(JournalWriter, JournalFile)> {
        let rank = run.rank.map(|rank| format!("-rank{rank}")).unwrap_or_default();
        let (folder, stem, claimed) = match output {
            Output::NewFolder => {
                let parent = Path::new(DEFAULT_PARENT);
                (create_dated_folder(parent).map_err(unusable(parent))?, program_name(run) + &rank, None)
            }
            Output::Folder(folder) => (folder.clone(), program_name(run) + &rank, None),
            Output::Name { name, shared } => (
                name.folder.clone(),
                name.stem.clone() + if *shared { &rank } else { "" },
                Some(&name.stem[..]),
            ),
        };
        let (_turn, path) = make_room(&folder, &stem, claimed, run)?;
        let create = || {
            let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
            let _ = file.try_lock();
            Ok((file.try_clone()?, file))
        };
        let (file, copy) = create().map_err(unusable(&folder))?;
        let writer = JournalWriter::start(copy, &path, run).inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok((writer, JournalFile { path, file }))
    }

    pub fn rename(&mut self, Destination { folder, stem }: &Destination, run: &Run) -> Result<()> {
        let (_turn, path) = make_room(folder, stem, Some(stem), run)?;
        fs::rename(&self.path, &path).map_err(unusable(folder))?;
        self.path = path;
        Ok(())
    }

    pub fn siblings_if_last(&self, name: &Destination, run: &Run) -> Result<Option<Siblings>> {
        let _turn = take_turn(&name.folder)?;
        let _ = self.file.unlock();
        let found = journals(&name.folder, Some(&name.stem), run).map_err(unusable(&name.folder))?;
        let mut journals: Vec<_> =
            found.into_iter().filter_map(|(path, rank)| rank.and(Some(path))).collect();
        journals.sort();
        Ok((!journals.iter().any(is_in_use)).then_some(Siblings { journals, _turn }))
    }
}

/// Ranks start and end together. Some cluster file systems have no locks, and must do without.
fn take_turn(folder: &Path) -> Result<File> {
    let turn = create_private_folder(folder).and_then(|()| File::open(folder)).map_err(unusable(folder))?;
    let _ = turn.lock();
    Ok(turn)
}

fn is_in_use(journal: &PathBuf) -> bool {
    File::open(journal).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Sets other jobs aside: those with the `claimed` name, or else all. Gives the lock and the journal's path.
fn make_room(folder: &Path, stem: &str, claimed: Option<&str>, run: &Run) -> Result<(File, PathBuf)> {
    let turn = take_turn(folder)?;
    let found = journals(folder, claimed, run).map_err(unusable(folder))?;
    // Finding our own rank means that the launcher has used the job's id again.
    let rerun = found.iter().any(|(_, rank)| *rank == Some(run.rank));
    let has_siblings = !rerun && found.iter().any(|(_, rank)| rank.is_some());
    let earlier: Vec<_> =
        found.into_iter().filter(|(_, rank)| rerun || rank.is_none()).map(|(path, _)| path).collect();
    if let Some(busy) = earlier.iter().find(|path| is_in_use(path)) {
        return Err(claimed.map_or(Error::FolderInUse(folder.into()), |_| Error::NameInUse(busy.clone())));
    }

    let mut stems: Vec<_> = earlier.iter().filter_map(|journal| journal.file_stem()?.to_str()).collect();
    stems.push(stem);
    stems.extend(claimed.filter(|_| !has_siblings));
    stems.extend((claimed.is_none() && !earlier.is_empty()).then_some(Destination::MERGED_STEM));
    set_aside(folder, &earlier, &stems).map_err(unusable(folder))?;
    Ok((turn, folder.join(format!("{stem}.{}", journal::EXTENSION))))
}

fn program_name(run: &Run) -> String {
    let program = run.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let plain = |letter: char| if letter.is_alphanumeric() || "-_.+".contains(letter) { letter } else { '_' };
    program.trim_start_matches('.').chars().take(48).map(plain).collect()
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

/// A journal, and its rank if it is of our job.
type Found = (PathBuf, Option<Option<u32>>);

fn journals(folder: &Path, named: Option<&str>, run: &Run) -> io::Result<Vec<Found>> {
    let has_name = |path: &Path, name: &str| {
        let rest = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix(name));
        rest.is_some_and(|rest| {
            rest.is_empty() || rest.strip_prefix("-rank").is_some_and(|rank| rank.parse::<u32>().is_ok())
        })
    };
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if journal::is_journal_name(&path) && named.is_none_or(|name| has_name(&path, name)) {
            let rank_in_our_job =
                journal::read_run(&path).ok().filter(|other| other.job == run.job).map(|other| other.rank);
            found.push((path, rank_in_our_job));
        }
    }
    Ok(found)
}

/// Moves the journals, and the exports with these stems.
fn set_aside(folder: &Path, journals: &[PathBuf], stems: &[&str]) -> io::Result<()> {
    let names: Vec<_> =
        stems.iter().map(|stem| Destination { folder: folder.into(), stem: (*stem).into() }).collect();
    let mut files = journals.to_vec();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_export =
            entry.file_name().to_str().is_some_and(|file| names.iter().any(|name| name.has_export(file)));
        files.extend(is_export.then(|| entry.path()));
    }
    if files.is_empty() {
        return Ok(());
    }
    let previous = create_dated_folder(&folder.join(PREVIOUS_FOLDER))?;
    files.iter().try_for_each(|path| fs::rename(path, previous.join(path.file_name().unwrap_or_default())))
}
