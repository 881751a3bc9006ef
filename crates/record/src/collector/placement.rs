//! Keeps the collector off the cores on which the program is emitting fast.
//!
//! In a virtual machine the scheduler can leave the two on one core beside an idle one, since a halted
//! virtual core looks busy. The program then pays for the collector's work as well as its own.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// New chunks in one pass. Below this the collector's work is too slight to matter.
const HEAVY_CHUNKS: usize = 4;

#[derive(Default)]
pub struct Placement {
    /// Where each of this pass's new chunks was claimed.
    cores: Vec<usize>,
}

impl Placement {
    pub fn note_writer_on(&mut self, core: u32) {
        self.cores.extend(Some(core as usize).filter(|core| *core < CpuSet::MAX_CPU));
    }

    /// Moves this thread if it shares a core with a writer and another is free. It is not pinned there.
    pub fn step_aside(&mut self) {
        if self.cores.len() >= HEAVY_CHUNKS
            && self.cores.contains(&sched_getcpu())
            && let Ok(allowed) = sched_getaffinity(None)
        {
            let mut free = allowed;
            self.cores.iter().for_each(|&core| free.unset(core));
            if free.count() > 0 && sched_setaffinity(None, &free).is_ok() {
                let _ = sched_setaffinity(None, &allowed);
            }
        }
        self.cores.clear();
    }
}
