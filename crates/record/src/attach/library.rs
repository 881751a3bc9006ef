//! Chooses the copy of the agent that a process is to load, and has it loaded.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use wavetap_stack::Memory;
use wavetap_symbols::Binary;
use wavetap_wire::attach::{ENTRY, THREAD_NAME};

use super::Refusal;
use super::deputy::Deputy;
use super::image::Image;
use crate::installation::{AGENT, AGENT_BYTES};
use crate::processes::StatusFile;
use crate::remote::Remote;
use crate::view::{Found, View};

const CHOICE_VARIABLE: &str = "ROCPROF_ATTACH_TOOL_LIBRARY";
/// The one library beyond glibc that the agent needs, and that a small container may lack.
const UNWINDER: &str = "libgcc_s.so.1";
/// For a process that has no `/proc`, and so no path to a file in memory.
const SCRATCH_FOLDERS: [&str; 4] = ["/dev/shm", "/tmp", "/var/tmp", "."];

pub enum Choice {
    /// The address of its entry. A second copy would fight it for the signal and the GPU.
    Loaded(u64),
    Chosen(PathBuf),
    /// If there is no file, or it cannot be loaded after all, ours goes over through memory.
    Best(Option<PathBuf>),
}

pub fn entry_name() -> &'static str {
    ENTRY.to_str().unwrap_or_default()
}

fn check(view: &View, path: &Path) -> Result<Found, String> {
    let file = view.find(path).map_err(|error| format!("the process cannot open that ({error})"))?;
    let is_agent = Binary::open(&file.path(), None).is_some_and(|binary| binary.defines(entry_name()));
    is_agent.then_some(file).ok_or("that is not the agent of this version of wavetap".into())
}

/// The file that the user has chosen, once it is known to be an agent.
pub fn chosen(pid: u32) -> Result<Option<PathBuf>, Refusal> {
    let Some(path) = std::env::var_os(CHOICE_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
    else {
        return Ok(None);
    };
    let checked = if path.is_absolute() {
        check(&View::of(pid)?, &path)
    } else {
        Err("that does not begin with /".into())
    };
    checked.map_err(|cause| Refusal::ChosenLibrary { path: path.display().to_string(), cause })?;
    Ok(Some(path))
}

pub fn choose(image: &mut Image, own: &Path) -> Result<Choice, Refusal> {
    Ok(match (chosen(image.pid)?, image.find(entry_name())) {
        (_, Some(entry)) => Choice::Loaded(entry),
        (Some(path), _) => Choice::Chosen(path),
        _ => {
            let Image { view, pid, .. } = image;
            let user = |pid| StatusFile::of(pid).map(|status| status.text("Uid").to_owned());
            let sees_own = user(*pid) == user(std::process::id())
                && view
                    .find(own)
                    .is_ok_and(|file| Found::at(own).is_ok_and(|own| own.identity() == file.identity()));
            let is_of_ours = |path: &&PathBuf| {
                path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libwavetap-"))
            };
            let mut shipped = view
                .maps
                .iter()
                .map(|mapped| &mapped.path)
                .filter(is_of_ours)
                .map(|path| path.with_file_name(AGENT));
            Choice::Best(
                sees_own
                    .then(|| own.into())
                    .or_else(|| shipped.find(|path| path.is_absolute() && check(view, path).is_ok())),
            )
        }
    })
}

/// Gives the address of the agent's entry.
pub fn load(image: &mut Image, deputy: &mut Deputy, choice: Choice) -> Result<u64, Refusal> {
    let name = deputy.keep(THREAD_NAME.to_bytes())?;
    deputy.system_call(libc::SYS_prctl, &[libc::PR_SET_NAME as u64, name])??;
    match choice {
        Choice::Loaded(entry) => return Ok(entry),
        Choice::Chosen(path) => open_library(image, deputy, &path)?
            .map_err(|cause| Refusal::ChosenLibrary { path: path.display().to_string(), cause })?,
        Choice::Best(Some(path)) if open_library(image, deputy, &path)?.is_ok() => {}
        Choice::Best(_) => hand_over_agent(image, deputy)?,
    }
    image.read_modules();
    image.find(entry_name()).ok_or(Refusal::NotLoaded("it has no entry".into()))
}

/// The inner error is the loader's message.
fn open_library(image: &mut Image, deputy: &mut Deputy, path: &Path) -> Result<Result<(), String>, Refusal> {
    // Before glibc 2.34, only some programs have the first.
    let function = image.need("dlopen").or_else(|refusal| image.find("__libc_dlopen_mode").ok_or(refusal))?;
    let path = deputy.keep(path.as_os_str().as_bytes())?;
    if deputy.call(function, &[path, libc::RTLD_NOW as u64])? != 0 {
        return Ok(Ok(()));
    }
    let (message, mut room) =
        (image.find("dlerror").map_or(Ok(0), |function| deputy.call(function, &[]))?, [0; 512]);
    let length = Remote::new(image.pid).text(message, &mut room);
    Ok(Err(String::from_utf8_lossy(&room[..length]).into()))
}

fn hand_over_agent(image: &mut Image, deputy: &mut Deputy) -> Result<(), Refusal> {
    let own_unwinder = || {
        let own = View::of(std::process::id()).ok()?;
        std::fs::read(&own.maps.iter().find(|mapped| mapped.path.ends_with(UNWINDER))?.path).ok()
    };
    match hand_over(image, deputy, AGENT, AGENT_BYTES) {
        Err(Refusal::NotLoaded(cause)) if cause.contains(UNWINDER) => {
            hand_over(image, deputy, UNWINDER, &own_unwinder().ok_or(Refusal::NotLoaded(cause))?)?;
            hand_over(image, deputy, AGENT, AGENT_BYTES)
        }
        outcome => outcome,
    }
}

/// The process makes and fills the file itself. As root, we must not write to a file of its choosing.
fn hand_over(image: &mut Image, deputy: &mut Deputy, name: &str, bytes: &[u8]) -> Result<(), Refusal> {
    use libc::*;
    let (size, kept_name) = (bytes.len() as u64, deputy.keep(name.as_bytes())?);
    let anonymous =
        [0, size, (PROT_READ | PROT_WRITE) as u64, (MAP_PRIVATE | MAP_ANONYMOUS) as u64, u64::MAX, 0];
    let copy = Some(deputy.call(image.need("mmap")?, &anonymous)?)
        .filter(|address| *address != u64::MAX)
        .ok_or(Refusal::NoMemory)?;
    deputy.write(copy, bytes)?;
    let discard = |deputy: &Deputy| deputy.system_call(SYS_munmap, &[copy, size]);
    let mut fill_and_open = |deputy: &mut Deputy, file: u64, path: String| {
        let outcome = match deputy.system_call(SYS_write, &[file, copy, size])? {
            Ok(written) if written == size => open_library(image, deputy, path.as_ref())?,
            _ => Err("its limit on the size of files is too low".into()),
        };
        deputy.system_call(SYS_close, &[file]).map(|_| outcome)
    };
    let mut outcome = match deputy.system_call(SYS_memfd_create, &[kept_name, MFD_CLOEXEC.into()])? {
        // The loader would take a later file for this one, if that had the same path.
        Ok(file) => {
            let detour = if name == AGENT { "../fd" } else { "./../fd" };
            fill_and_open(deputy, file, format!("/proc/self/fd/{detour}/{file}"))?
        }
        Err(error) if error.raw_os_error() == Some(EMFILE) => {
            return discard(deputy).and(Err(Refusal::NoMemory));
        }
        Err(error) => Err(error.to_string()),
    };
    for folder in SCRATCH_FOLDERS {
        if outcome.is_ok() {
            break;
        }
        let path = format!("{folder}/wavetap-{copy:x}-{name}");
        let (kept, flags) = (deputy.keep(path.as_bytes())?, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC);
        if let Ok(file) = deputy.system_call(SYS_openat, &[AT_FDCWD as u64, kept, flags as u64, 0o500])? {
            outcome = fill_and_open(deputy, file, path)?;
            let _ = deputy.system_call(SYS_unlink, &[kept])?;
        }
    }
    let _ = discard(deputy)?;
    outcome.map_err(Refusal::NotLoaded)
}
