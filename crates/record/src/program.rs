//! Finds the user's program, sees whether the agent can enter it, and starts it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use object::elf::{EM_X86_64, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind};
use rustix::fs::Access;
use wavetap_wire::{SESSION_VARIABLE, Session};

use crate::signals::Inherited;
use crate::{Error, Installation, Result};

#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    Static,
    SetId,
    /// Its loader would complain of the agent, or refuse to start.
    Foreign,
}

pub struct Program {
    path: PathBuf,
    /// With the file that has it, which is the interpreter for a script.
    obstacle: Option<(Obstacle, PathBuf)>,
}

impl Program {
    /// Searches as a shell would.
    pub fn find(name: &OsStr) -> Result<Program> {
        let candidates = if name.as_bytes().contains(&b'/') {
            vec![PathBuf::from(name)]
        } else {
            let search = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
            let places = std::env::split_paths(&search).map(|folder| Path::new(".").join(folder).join(name));
            places.filter(|path| path.is_file()).collect()
        };
        let runnable = |path: &&PathBuf| path.is_file() && rustix::fs::access(*path, Access::EXEC_OK).is_ok();
        match (candidates.iter().find(runnable), candidates.iter().find(|path| path.exists())) {
            (Some(path), _) => Ok(Program { path: path.clone(), obstacle: obstacle(path, true) }),
            (_, Some(path)) => {
                Err(Error::CannotRun { path: path.clone(), cause: io::ErrorKind::PermissionDenied.into() })
            }
            _ => Err(Error::NoSuchProgram(name.into())),
        }
    }

    /// Why the program itself will not be recorded, and the remedy.
    pub fn warning(&self) -> Option<String> {
        let (obstacle, path) = self.obstacle.as_ref()?;
        let reason = match obstacle {
            Obstacle::Static => {
                "is statically linked, so it cannot load the agent and is not recorded. Link it dynamically"
            }
            Obstacle::SetId => {
                "is setuid or setgid, so the loader keeps the agent out and it is not recorded. \
                Run wavetap as its owner, or use a copy without that bit"
            }
            Obstacle::Foreign => {
                "is not an x86-64 glibc program, so it is not recorded. Build it against glibc"
            }
        };
        Some(format!("{} {reason}.", path.display()))
    }

    pub fn start(
        &self,
        words: &[OsString],
        agent: &Installation,
        session: &Session,
        signals: Inherited,
    ) -> Result<Child> {
        let mut command = Command::new(&self.path);
        command.arg0(&words[0]).args(&words[1..]);
        if !matches!(self.obstacle, Some((Obstacle::Foreign, _))) {
            command.envs(variables(agent, session));
        }
        // SAFETY: `restore` makes only calls that are safe after a fork.
        unsafe { command.pre_exec(move || signals.restore()) };
        command.spawn().map_err(|cause| Error::CannotRun { path: self.path.clone(), cause })
    }
}

fn variables(installation: &Installation, session: &Session) -> Vec<(OsString, OsString)> {
    let extended = |name: &str, item: &OsStr| {
        let old = std::env::var_os(name).filter(|old| !old.is_empty());
        (name.into(), old.map_or(item.into(), |old| [&old, item].join(OsStr::new(":"))))
    };
    let agent = installation.agent.as_os_str();
    let mut variables = vec![
        (OsStr::from_bytes(SESSION_VARIABLE.to_bytes()).into(), session.to_string().into()),
        extended("LD_PRELOAD", agent),
        extended("PYTHONPATH", installation.python_path.as_os_str()),
        // AddressSanitizer ends a program that has anything preloaded before it.
        extended("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
        ("NVTX_INJECTION64_PATH".into(), agent.into()),
    ];
    if session.kinds.needs_gpu() {
        variables.push(("CUDA_INJECTION64_PATH".into(), agent.into()));
    }
    variables
}

fn obstacle(path: &Path, follow_script: bool) -> Option<(Obstacle, PathBuf)> {
    let mut start = Vec::new();
    let readable = File::open(path).and_then(|file| file.take(64 * 1024).read_to_end(&mut start)).is_ok();
    if let Some(line) = start.strip_prefix(b"#!") {
        let interpreter = line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?;
        return follow_script.then(|| obstacle(OsStr::from_bytes(interpreter).as_ref(), false))?;
    }
    let file = path.metadata().ok()?;
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let changes_id = (file.mode() & 0o4000 != 0 && file.uid() != user)
        || (file.mode() & 0o2000 != 0 && file.gid() != group);
    let found = if changes_id { Obstacle::SetId } else { readable.then(|| obstacle_in_elf(&start))?? };
    Some((found, path.into()))
}

fn obstacle_in_elf(start: &[u8]) -> Option<Obstacle> {
    if FileKind::parse(start).ok()? == FileKind::Elf32 {
        return Some(Obstacle::Foreign);
    }
    let header = FileHeader64::<Endianness>::parse(start).ok()?;
    let endian = header.endian().ok()?;
    let mut loaders =
        header.program_headers(endian, start).ok()?.iter().map(|part| part.interpreter(endian, start));
    match loaders.find_map(|loader| loader.transpose()) {
        _ if header.e_machine(endian) != EM_X86_64 => Some(Obstacle::Foreign),
        None => Some(Obstacle::Static),
        Some(loader) => {
            String::from_utf8_lossy(loader.ok()?).contains("ld-musl").then_some(Obstacle::Foreign)
        }
    }
}
