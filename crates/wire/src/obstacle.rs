//! What keeps the agent out of a program. The launcher asks before the first program, and the agent before
//! each later one, perhaps in a `vfork` child or a signal handler; so this allocates nothing.

use std::ffi::CStr;

use object::elf::{EM_X86_64, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{FileKind, LittleEndian};
use rustix::fs::{Mode, OFlags};

/// Enough for an ELF header and its first program headers, among which the loader's comes early.
const START_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Obstacle {
    Static = 1,
    SetId,
    Foreign,
    /// The program is fine, but the process about to run it cannot read the agent.
    OutOfReach,
}

impl Obstacle {
    pub fn from_byte(byte: u8) -> Option<Obstacle> {
        [Obstacle::Static, Obstacle::SetId, Obstacle::Foreign, Obstacle::OutOfReach]
            .into_iter()
            .find(|known| *known as u8 == byte)
    }

    /// Whether the program's loader would complain of a preloaded agent, or refuse to start.
    pub fn rejects_preload(self) -> bool {
        matches!(self, Obstacle::Foreign | Obstacle::OutOfReach)
    }

    /// The rest of a sentence that begins with the program's name.
    pub fn explanation(self) -> &'static str {
        match self {
            Obstacle::Static => {
                "is statically linked, so it cannot load the agent and is not recorded. Link it dynamically."
            }
            Obstacle::SetId => {
                "is setuid or setgid, so the loader keeps the agent out and it is not recorded. Run wavetap \
                 as its owner, or use a copy without that bit."
            }
            Obstacle::Foreign => {
                "is not an x86-64 glibc program, so it is not recorded. Build it against glibc."
            }
            Obstacle::OutOfReach => {
                "runs as another user or under another root folder, so it is not recorded. Start wavetap \
                 after that change."
            }
        }
    }

    /// For a script, that of its interpreter.
    pub fn of(program: &CStr) -> Option<Obstacle> {
        inspect(program, &mut [0; START_BYTES], true)
    }
}

fn inspect(program: &CStr, start: &mut [u8; START_BYTES], follow_script: bool) -> Option<Obstacle> {
    let status = rustix::fs::stat(program).ok().filter(|status| status.st_mode & 0o170_000 == 0o100_000)?;
    let file = rustix::fs::open(program, OFlags::CLOEXEC, Mode::empty()).ok();
    let length = file.as_ref().and_then(|file| rustix::io::read(file, &mut *start).ok()).unwrap_or(0);
    let bytes = start.get(..length)?;
    if let Some(line) = bytes.strip_prefix(b"#!") {
        let (word, mut name) = (line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?, [0; 257]);
        name.iter_mut().take(256).zip(word).for_each(|(to, from)| *to = *from);
        return inspect(CStr::from_bytes_until_nul(&name).ok().filter(|_| follow_script)?, start, false);
    }
    let other_user = status.st_mode & 0o4000 != 0 && status.st_uid != rustix::process::getuid().as_raw();
    let other_group = status.st_mode & 0o2000 != 0 && status.st_gid != rustix::process::getgid().as_raw();
    if other_user || other_group {
        return Some(Obstacle::SetId);
    }
    if FileKind::parse(bytes).ok()? == FileKind::Elf32 {
        return Some(Obstacle::Foreign);
    }
    let header = FileHeader64::<LittleEndian>::parse(bytes).ok()?;
    if header.e_machine(LittleEndian) != EM_X86_64 {
        return Some(Obstacle::Foreign);
    }
    let parts = header.program_headers(LittleEndian, bytes).ok()?;
    let Some(loader) = parts.iter().find(|part| part.p_type(LittleEndian) == PT_INTERP) else {
        return Some(Obstacle::Static);
    };
    let (offset, size) = loader.file_range(LittleEndian);
    let length = rustix::io::pread(file?, start.get_mut(..size as usize)?, offset).ok()?;
    start.get(..length)?.windows(7).any(|part| part == b"ld-musl").then_some(Obstacle::Foreign)
}
