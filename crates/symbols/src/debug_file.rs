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

pub fn map(path: &Path) -> Option<Mmap> {
    // SAFETY: a file that is cut while it is mapped would fault. That holds for the program that runs it too, and a
    // file that changes between programs is opened anew.
    unsafe { Mmap::map(&File::open(path).ok()?) }.ok()
}

pub fn find(path: &Path, elf: &Elf) -> Option<PathBuf> {
    let more = std::env::var_os(FOLDERS_VARIABLE).unwrap_or_default();
    let roots: Vec<_> =
        std::env::split_paths(&more).filter(|root| root.is_dir()).chain(["/usr/lib/debug".into()]).collect();
    let by_id = || {
        let id: String = elf.build_id().ok()??.iter().map(|byte| format!("{byte:02x}")).collect();
        let (first, rest) = id.split_at_checked(2)?;
        roots
            .iter()
            .map(|root| root.join(format!(".build-id/{first}/{rest}.debug")))
            .find(|file| file.is_file())
    };
    let by_link = || {
        let ((name, checksum), real) = (elf.gnu_debuglink().ok()??, path.canonicalize().ok()?);
        let folder = real.parent()?;
        let mirrors = roots
            .iter()
            .flat_map(|root| [root.join(folder.strip_prefix("/").unwrap_or(folder)), root.clone()]);
        let mut files = [folder.into(), folder.join(".debug")]
            .into_iter()
            .chain(mirrors)
            .map(|place| place.join(OsStr::from_bytes(name)));
        files.find(|file| map(file).is_some_and(|bytes| crc32fast::hash(&bytes) == checksum))
    };
    by_id().or_else(by_link)
}
