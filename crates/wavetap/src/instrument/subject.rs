//! The file that the command line names. What is wrong with it is told before anything runs or is written.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use wavetap_instrument::{Error, Module, ModuleFile};
use wavetap_record::find_program;

use super::find_library;

pub struct Subject {
    /// As it was found, links and all.
    pub path: PathBuf,
    pub file: ModuleFile,
    pub is_program: bool,
}

impl Subject {
    pub fn to_run(name: &OsStr) -> Result<Subject> {
        let found = find_program(name);
        // What it is says more than that it cannot be run.
        if let Err(wavetap_record::Error::CannotRun { path, .. }) = &found
            && path.is_file()
            && let subject @ (Err(_) | Ok(Subject { is_program: false, .. })) = Subject::open(path.clone())
        {
            return subject;
        }
        Subject::open(found?)
    }

    /// It may also be a library, or be in this folder with no `./` before it.
    pub fn to_read(name: &OsStr, prefers_this_folder: bool) -> Result<Subject> {
        let here = Some(PathBuf::from(name)).filter(|path| path.is_file());
        let (first, later) = if prefers_this_folder { (here, None) } else { (None, here) };
        let found = first.or_else(|| find_program(name).ok()).or(later).or_else(|| find_library(name));
        Subject::open(found.unwrap_or(name.into()))
    }

    fn open(path: PathBuf) -> Result<Subject> {
        let mut file = ModuleFile::open(&path, true)
            .with_context(|| format!("cannot read {}. Name a program or a shared library", path.display()))?;
        if let Some(line) = file.bytes().strip_prefix(b"#!") {
            let line = line.split(|byte| *byte == b'\n').next().unwrap_or_default();
            let (script, interpreter) =
                (path.display(), String::from_utf8_lossy(&line[..line.len().min(256)]));
            let interpreter = interpreter.trim().trim_start_matches("/usr/bin/env ");
            bail!(
                "{script} is not an ELF file but a script. Name its interpreter, as in: -- {interpreter} {script}"
            );
        }
        let module = Module::parse(file.bytes()).map_err(|error| unfit(&path, error))?;
        if module.is_static() {
            return Err(unfit(&path, Error::Static));
        }
        let is_program = module.is_program();
        // A process knows its program by the real path, and nameless functions are named after that.
        if is_program {
            file.path = file.real_path.clone();
        }
        Ok(Subject { path, file, is_program })
    }
}

pub fn unfit(path: &Path, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{} {cause}", path.display())
}
