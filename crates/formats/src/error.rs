use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },

    #[error("cannot write {}: {cause}. Choose another folder with -o, or free some space if the disk is full", path.display())]
    Write { path: PathBuf, cause: io::Error },

    #[error("{} is there already, and no profiler wrote it. Move it, or choose another folder with -o", .0.display())]
    Occupied(PathBuf),

    #[error("{} holds no recording (*.wtap). Give the folder or file that `wavetap run` named", .0.display())]
    NoRecording(PathBuf),

    #[error("{} is not a wavetap journal. Give the .wtap file that `wavetap run` wrote, or its folder", .0.display())]
    NotJournal(PathBuf),

    #[error("{} is empty or was cut before its first block, so nothing in it can be read. Record again", .0.display())]
    Empty(PathBuf),

    #[error("{} is damaged at its start, so nothing in it can be read. Copy it again, or record again", .0.display())]
    DamagedStart(PathBuf),

    #[error("{} has journal version {version}, which this wavetap does not know. Update wavetap", path.display())]
    UnknownVersion { path: PathBuf, version: u32 },
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Read { path: path.into(), cause }
    }

    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Write { path: path.into(), cause }
    }
}
