//! What every process that has one module is given.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, SealFlags};
use wavetap_instrument::{Contents, fill_coverage};
use wavetap_model::Coverage;
use wavetap_wire::probes::Layout;

use crate::regions::Regions;

pub struct Grant {
    pub first_region: u32,
    pub image: File,
    pub counters: Option<File>,
    coverage: Option<Coverage>,
}

impl Grant {
    pub fn new(image: &[u8], contents: Contents, regions: &Regions) -> io::Result<Grant> {
        let layout = image.get(..size_of::<Layout>()).ok_or(io::Error::other("its image is cut short"))?;
        let Layout { counter_bytes, .. } = bytemuck::pod_read_unaligned(layout);
        let counters =
            || sealed("wavetap-counters", SealFlags::empty(), |file| file.set_len(counter_bytes.into()));
        Ok(Grant {
            image: sealed("wavetap-probes", SealFlags::WRITE, |mut file| file.write_all(image))?,
            counters: (counter_bytes > 0).then(counters).transpose()?,
            first_region: (regions.add(contents.regions))
                .ok_or(io::Error::other("the recording has as many functions as it can number"))?,
            coverage: contents.coverage,
        })
    }

    /// With the counts of all processes until now.
    pub fn coverage(&self) -> Option<Coverage> {
        let (mut coverage, file) = (self.coverage.clone()?, self.counters.as_ref()?);
        let mut counts = vec![0u64; file.metadata().ok()?.len() as usize / size_of::<u64>()];
        file.read_exact_at(bytemuck::cast_slice_mut(&mut counts), 0).ok()?;
        fill_coverage(&mut coverage, counts);
        Some(coverage)
    }
}

/// Its size is then fixed, so that no process can make another's mapping fault.
fn sealed(name: &str, more: SealFlags, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    fill(&file)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL | more)?;
    Ok(file)
}
