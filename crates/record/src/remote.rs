//! Another process's memory.

use std::io::IoSliceMut;

use foldhash::HashMap;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use wavetap_stack::{Memory, PAGE_BYTES};

/// For one look, since it reads each page once.
pub struct Remote {
    pid: Pid,
    /// One that cannot be read is `None`.
    pages: HashMap<u64, Option<Vec<u8>>>,
}

impl Remote {
    pub fn new(pid: u32) -> Remote {
        Remote { pid: Pid::from_raw(pid as i32), pages: HashMap::default() }
    }
}

impl Memory for Remote {
    fn read(&mut self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let (base, offset) = (address & !(PAGE_BYTES - 1), (address % PAGE_BYTES) as usize);
            let page = self.pages.entry(base).or_insert_with(|| {
                let (mut page, from) = (
                    vec![0; PAGE_BYTES as usize],
                    RemoteIoVec { base: base as usize, len: PAGE_BYTES as usize },
                );
                process_vm_readv(self.pid, &mut [IoSliceMut::new(&mut page)], &[from]).ok().map(|_| page)
            });
            let rest = &page.as_ref()?[offset..];
            let part = into.split_off_mut(..rest.len().min(into.len()))?;
            part.copy_from_slice(&rest[..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }
}
