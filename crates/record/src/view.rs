//! The files of a process that may have other mounts than ours, by what the kernel says that it has mapped.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use wavetap_symbols::Home;

const ONLY_FIND: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Mapped {
    pub range: Range<u64>,
    inode: u64,
    /// Empty for plain memory.
    pub path: PathBuf,
    is_deleted: bool,
}

/// A regular file. It has been found and not opened, since opening a device or a pipe has effects.
pub struct Found(File);

impl Found {
    pub fn at(path: impl AsRef<Path>) -> io::Result<Found> {
        Found::new(rustix::fs::open(path.as_ref(), ONLY_FIND, Mode::empty())?)
    }

    fn new(file: OwnedFd) -> io::Result<Found> {
        let file = File::from(file);
        if file.metadata()?.is_file() {
            Ok(Found(file))
        } else {
            Err(io::Error::other("it is no regular file"))
        }
    }

    /// Good while this value lives.
    pub fn path(&self) -> PathBuf {
        path_of(&self.0)
    }

    pub fn identity(&self) -> Option<[u64; 2]> {
        self.0.metadata().ok().map(|file| [file.dev(), file.ino()])
    }
}

fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// It stays usable once the process has ended.
pub struct View {
    pid: u32,
    root: OwnedFd,
    pub maps: Vec<Mapped>,
}

impl View {
    pub fn of(pid: u32) -> io::Result<View> {
        let root = rustix::fs::open(format!("/proc/{pid}/root"), ONLY_FIND, Mode::empty())?;
        let mut view = View { pid, root, maps: Vec::new() };
        view.refresh();
        Ok(view)
    }

    pub fn refresh(&mut self) {
        let text = fs::read(format!("/proc/{}/maps", self.pid)).unwrap_or_default();
        if !text.is_empty() {
            self.maps = text.split(|byte| *byte == b'\n').filter_map(parse).collect();
        }
    }

    /// As the process would find it, links included.
    pub fn find(&self, path: &Path) -> io::Result<Found> {
        Found::new(match rustix::fs::openat2(
            &self.root,
            path,
            ONLY_FIND,
            Mode::empty(),
            ResolveFlags::IN_ROOT,
        ) {
            Err(Errno::NOSYS | Errno::PERM) => rustix::fs::openat(
                &self.root,
                path.strip_prefix("/").unwrap_or(path),
                ONLY_FIND,
                Mode::empty(),
            ),
            outcome => outcome,
        }?)
    }

    pub fn mapped_at(&self, address: u64) -> Option<&Mapped> {
        self.maps.iter().find(|mapped| mapped.range.contains(&address))
    }

    /// Only root can reach a library that has been deleted or replaced.
    pub fn file(&self, Mapped { range, inode, path, is_deleted }: &Mapped) -> Option<(Found, Home)> {
        let own = |name: String| Found::at(format!("/proc/{}/{name}", self.pid)).ok();
        let is_it = |file: &Found| file.identity().is_some_and(|[_, found]| found == *inode);
        // Under `chroot`, the kernel gives the path as we see it.
        let file = own(format!("map_files/{:x}-{:x}", range.start, range.end))
            .or_else(|| {
                [self.find(path).ok(), Found::at(path).ok(), own("exe".into())]
                    .into_iter()
                    .flatten()
                    .find(is_it)
            })
            .or_else(|| self.find(path).ok().filter(|_| !is_deleted))?;
        Some((file, Home { root: path_of(&self.root), path: path.clone() }))
    }
}

fn parse(line: &[u8]) -> Option<Mapped> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    let inode = str::from_utf8(fields.nth(3)?).ok()?.parse().ok()?;
    let listed = fields.next().unwrap_or_default().trim_ascii_start();
    let path = listed.strip_suffix(b" (deleted)").unwrap_or(listed);
    let is_deleted = path.len() < listed.len();
    Some(Mapped {
        range,
        inode,
        path: OsStr::from_bytes(path.strip_prefix(b"/memfd:").unwrap_or(path)).into(),
        is_deleted,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_line_gives_back_its_parts(
            start: u64,
            end: u64,
            inode: u64,
            path in "(/[a-l :é-]{1,9}){0,3}",
            is_deleted: bool,
        ) {
            let ending = if is_deleted && !path.is_empty() { " (deleted)" } else { "" };
            let line = format!("{start:x}-{end:x} r-xp 00000000 fe:01 {inode}     {path}{ending}");
            let found = parse(line.as_bytes()).unwrap();
            prop_assert_eq!(
                (found.range, found.inode, found.path, found.is_deleted),
                (start..end, inode, path.into(), !ending.is_empty())
            );
        }
    }
}
