//! The functions and loops that have probes, numbered across all the modules and processes of a recording.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wavetap_model::Function;
use wavetap_wire::probes::MAX_REGIONS;

/// Each with the line at which it begins, or zero. A region is added before any probe can name it.
#[derive(Clone, Default)]
pub struct Regions(Arc<Mutex<Vec<(Function, u32)>>>);

impl Regions {
    /// Gives the number of the first, unless there is no room for all.
    pub fn add(&self, more: Vec<(Function, u32)>) -> Option<u32> {
        let mut all = self.lock();
        let first = all.len();
        (first + more.len() <= MAX_REGIONS as usize).then(|| all.extend(more)).map(|()| first as u32)
    }

    pub fn get(&self, region: u32) -> Option<(Function, u32)> {
        self.lock().get(region as usize).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Function, u32)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
