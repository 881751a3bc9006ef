//! Recent calls that may cause GPU work, by the vendor's correlation id.
//!
//! A graph's launch gives any number of records, so no count says when an entry is done with. Entries age
//! out instead, and those whose record has not come yet last longest.

use foldhash::HashMap;
use wavetap_model::{Origin, Timestamp};

/// Kept besides the awaited ones, for copies and for the later nodes of graphs.
const RECENT: usize = 40_000;
/// Far more than a GPU's queues and the vendor's buffers hold between them.
const MAX_AWAITED: usize = 300_000;

#[derive(Clone, Copy)]
pub struct Launch {
    pub origin: Origin,
    pub time: Timestamp,
    /// Made inside the window, and not while paused.
    pub wanted: bool,
    /// How many records are sure to be made for it, and have not come.
    pub awaited: u32,
    /// One is likely to be, and has not come.
    pub likely: bool,
}

impl Launch {
    fn missing_records(&self, reported_until: Timestamp) -> u32 {
        self.awaited.max((self.likely && self.time > reported_until).into())
    }
}

#[derive(Default)]
pub struct Launches {
    by_correlation: HashMap<u64, Launch>,
    /// How many the last clear-out left.
    kept: usize,
    /// Work launched until then has been reported, so a likely record that has not come never existed.
    reported_until: Timestamp,
    missing: u64,
    first_missing: Option<Timestamp>,
}

impl Launches {
    pub fn add(&mut self, correlation: u64, launch: Launch) {
        if self.by_correlation.len() >= self.kept + RECENT {
            let awaited = self.by_correlation.values().filter(|launch| launch.awaited > 0).count();
            self.forget_all_but(awaited.min(MAX_AWAITED) + RECENT);
            self.kept = self.by_correlation.len();
        }
        self.by_correlation.insert(correlation, launch);
    }

    pub fn get(&mut self, correlation: u64) -> Option<&mut Launch> {
        self.by_correlation.get_mut(&correlation)
    }

    /// The launch, for which one record less is awaited.
    pub fn claim(&mut self, correlation: u64) -> Option<Launch> {
        let launch = self.get(correlation)?;
        (launch.awaited, launch.likely) = (launch.awaited.saturating_sub(1), false);
        Some(*launch)
    }

    pub fn note_reported(&mut self, until: Timestamp) {
        self.reported_until = self.reported_until.max(until);
    }

    pub fn awaits_work(&self) -> bool {
        self.by_correlation.values().any(|launch| launch.missing_records(self.reported_until) > 0)
    }

    /// How many records never came, and the time of the first one's launch.
    pub fn finish(&mut self) -> (u64, Option<Timestamp>) {
        let launches = self.by_correlation.values_mut();
        launches.for_each(|launch| launch.awaited = launch.missing_records(self.reported_until));
        self.forget_all_but(0);
        (self.missing, self.first_missing)
    }

    fn forget_all_but(&mut self, count: usize) {
        let mut launches: Vec<_> = self.by_correlation.drain().collect();
        let forgotten = launches.len().saturating_sub(count);
        if forgotten < launches.len() {
            launches.select_nth_unstable_by_key(forgotten, |(_, launch)| (launch.awaited > 0, launch.time));
        }
        for (_, launch) in launches.drain(..forgotten).filter(|(_, launch)| launch.awaited > 0) {
            self.missing += u64::from(launch.awaited);
            self.first_missing = Some(self.first_missing.map_or(launch.time, |first| first.min(launch.time)));
        }
        self.by_correlation.extend(launches);
    }
}
