use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

const READABLE: &str =
    "its own *.wtap, rocpd, rocprofv3's CSV and JSON, PyTorch's JSON, Nsight Systems' SQLite and *.rpd";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },

    #[error(
        "cannot write {}: {cause}. Choose another folder with -o, or free some space if the disk is full",
        path.display()
    )]
    Write { path: PathBuf, cause: io::Error },

    #[error("{} is there already, and no profiler wrote it. Move it, or choose another folder with -o", .0.display())]
    Occupied(PathBuf),

    #[error("{} holds no recording. wavetap reads {READABLE}", .0.display())]
    NoRecording(PathBuf),

    #[error("{} is not a wavetap journal, nor any other known profile. wavetap reads {READABLE}", .0.display())]
    NotProfile(PathBuf),

    #[error("{} has no times of kernels, copies or calls. Give the *_trace.csv files of the same run", .0.display())]
    NoEvents(PathBuf),

    /// The rest of the sentence, and the remedy.
    #[error("{} {reason}", path.display())]
    Refused { path: PathBuf, reason: String },

    #[error(
        "cannot write a temporary file in {folder}: {0}. Free some space there, or set TMPDIR",
        folder = std::env::temp_dir().display()
    )]
    Temporary(io::Error),

    /// What was asked of a profile cannot be done.
    #[error("{0}")]
    Request(String),

    #[error("the SQL failed: {0}")]
    Sql(rusqlite::Error),

    #[error("{} is empty or was cut before its first block, so nothing in it can be read. Record again", .0.display())]
    Empty(PathBuf),

    #[error("{} is damaged at its start, so nothing in it can be read. Copy it again, or record again", .0.display())]
    DamagedStart(PathBuf),

    #[error("{} has journal version {version}, which this wavetap does not know. Update wavetap", path.display())]
    UnknownVersion { path: PathBuf, version: u32 },
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Error {
        Error::Sql(cause)
    }
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Read { path: path.into(), cause }
    }

    pub(crate) fn refusing(path: &Path, reason: impl Into<String>) -> Error {
        Error::Refused { path: path.into(), reason: reason.into() }
    }

    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Write { path: path.into(), cause }
    }
}
