use std::borrow::Cow;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use wavetap_symbols::{DebugInfo, Home};

/// `O_NONBLOCK`, so that a named pipe is refused and not waited for.
const WITHOUT_WAITING: i32 = 0o4000;

/// A program or a shared library.
pub struct ModuleFile {
    /// As its process names it.
    pub path: PathBuf,
    /// Where it is for us, with no links.
    pub real_path: PathBuf,
    /// It is the program, or the file that the user named, and so is not judged as a library.
    pub is_main: bool,
    /// For a process with other files than ours.
    pub home: Option<Home>,
    bytes: Mmap,
}

impl ModuleFile {
    pub fn open(path: &Path, is_main: bool) -> io::Result<ModuleFile> {
        let file = File::options().read(true).custom_flags(WITHOUT_WAITING).open(path)?;
        ModuleFile::of(&file, path, is_main)
    }

    pub fn of(file: &File, path: &Path, is_main: bool) -> io::Result<ModuleFile> {
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let real_path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or(path.into());
        // SAFETY: a file that is cut while it is mapped would fault. That holds for the program that runs it too, and
        // this is kept only while the module is planned.
        let bytes = unsafe { Mmap::map(file) }?;
        Ok(ModuleFile { path: path.into(), real_path, is_main, home: None, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    pub(crate) fn paths(&self) -> [&Path; 2] {
        [&self.path, &self.real_path]
    }

    pub(crate) fn debug_info(&self) -> DebugInfo<'_> {
        DebugInfo::find(&self.bytes, &self.real_path, self.home.as_ref())
    }
}
