//! Finds a binary's separate debug file where GDB would.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::Object;

use crate::binary::Elf;

/// More folders like `/usr/lib/debug`, separated by colons.
const FOLDERS_VARIABLE: &str = "WAVETAP_DEBUG_PATH";

/// Where a process with other files than ours has a binary.
pub struct Home {
    /// Our path to its root folder.
    pub root: PathBuf,
    pub path: PathBuf,
}

pub fn map(path: &Path) -> Option<Mmap> {
    let path = Some(path).filter(|path| path.is_file())?;
    // SAFETY: a file that is cut while it is mapped would fault. That holds for the program that runs it too, and a
    // file that changes between programs is opened anew.
    unsafe { Mmap::map(&File::open(path).ok()?) }.ok()
}

pub fn find(path: &Path, home: Option<&Home>, elf: &Elf) -> Option<PathBuf> {
    let more = std::env::var_os(FOLDERS_VARIABLE).unwrap_or_default();
    let theirs = home.map(|home| home.root.join("usr/lib/debug"));
    let roots: Vec<_> = std::env::split_paths(&more)
        .filter(|root| root.is_dir())
        .chain(theirs)
        .chain(["/usr/lib/debug".into()])
        .collect();
    let by_id = || {
        let id: String = elf.build_id().ok()??.iter().map(|byte| format!("{byte:02x}")).collect();
        let (first, rest) = id.split_at_checked(2)?;
        roots
            .iter()
            .map(|root| root.join(format!(".build-id/{first}/{rest}.debug")))
            .find(|file| file.is_file())
    };
    let by_link = || {
        let (name, checksum) = elf.gnu_debuglink().ok()??;
        let real = home.map(|home| home.path.clone()).or_else(|| path.canonicalize().ok())?;
        let inner = real.parent()?.strip_prefix("/").ok()?;
        let folder = home.map_or("/".as_ref(), |home| home.root.as_path()).join(inner);
        let mirrors = roots.iter().flat_map(|root| [root.join(inner), root.clone()]);
        let mut files = [folder.clone(), folder.join(".debug")]
            .into_iter()
            .chain(mirrors)
            .map(|place| place.join(OsStr::from_bytes(name)));
        files.find(|file| map(file).is_some_and(|bytes| crc32fast::hash(&bytes) == checksum))
    };
    by_id().or_else(by_link)
}
