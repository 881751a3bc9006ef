//! Asks the system's loader which files it would load. It then runs none of their code.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The file's own interpreter could be any program.
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

#[derive(Default)]
pub struct Linked {
    pub found: Vec<PathBuf>,
    pub missing: Vec<String>,
}

/// Directly or not.
pub fn linked(path: &Path) -> Linked {
    list(Command::new(LOADER).arg(Path::new(".").join(path)))
}

/// Where `dlopen` would find a library of this name.
pub fn find_library(name: &OsStr) -> Option<PathBuf> {
    // A path needs no search, and the loader would wait for a named pipe.
    (!name.as_bytes().contains(&b'/')).then_some(())?;
    let mut command = Command::new(LOADER);
    command.arg(std::env::current_exe().ok()?).env("LD_PRELOAD", name);
    list(&mut command).found.into_iter().find(|path| path.file_name() == Some(name))
}

fn list(command: &mut Command) -> Linked {
    let output = command.env("LD_TRACE_LOADED_OBJECTS", "1").stdin(Stdio::null()).output();
    let (text, mut linked) = (output.map(|output| output.stdout).unwrap_or_default(), Linked::default());
    // A line is `NAME => PATH (ADDRESS)`, `PATH (ADDRESS)` or `NAME => not found`.
    for line in text.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"\t")) {
        if let Some(name) = line.strip_suffix(b" => not found") {
            linked.missing.push(String::from_utf8_lossy(name).into());
        } else if let Some(end) = line.windows(4).rposition(|part| part == b" (0x") {
            let start = line[..end].windows(4).position(|part| part == b" => ").map_or(0, |arrow| arrow + 4);
            let path = PathBuf::from(OsStr::from_bytes(&line[start..end]));
            linked.found.extend(Some(path).filter(|path| path.is_file()));
        }
    }
    linked
}
