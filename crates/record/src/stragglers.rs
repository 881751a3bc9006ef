//! Waits for the descendants that outlive the command.

use std::time::{Duration, Instant};

use wavetap_model::units;

use crate::Observer;
use crate::collector::Collector;
use crate::processes::{self, LiveProcess};

const GRACE: Duration = Duration::from_secs(2);

pub struct Stragglers {
    /// An adopted one lives on until wavetap has ended.
    command_pid: u32,
    alive: Vec<LiveProcess>,
    since: Instant,
    deadline: Option<Instant>,
    announced: bool,
    interrupted: bool,
}

impl Stragglers {
    pub fn new(wait_for_all: bool, command_pid: u32) -> Stragglers {
        let since = Instant::now();
        Stragglers {
            command_pid,
            alive: Vec::new(),
            since,
            deadline: (!wait_for_all).then(|| since + GRACE),
            announced: false,
            interrupted: false,
        }
    }

    pub fn done(
        &mut self,
        collector: &Collector,
        session: &str,
        asked_to_end: bool,
        observer: &mut dyn Observer,
    ) -> bool {
        let now = Instant::now();
        if asked_to_end {
            self.deadline = Some(self.deadline.unwrap_or(now + GRACE).min(now + GRACE / 4));
            self.interrupted = true;
        }
        let late = self.deadline.is_some_and(|deadline| now >= deadline);
        if late || !self.alive.iter().any(|process| process.is_alive()) {
            self.alive = processes::carrying(session);
            self.alive.extend(collector.processes().filter(|process| process.is_alive()));
            self.alive.retain(|process| process.pid != self.command_pid);
            self.alive.sort();
            self.alive.dedup();
        }
        if self.deadline.is_none() && !self.announced && now - self.since > GRACE {
            observer.tell("The command has ended; waiting for its descendants. Ctrl-C ends the recording.");
            self.announced = true;
        }
        late || self.alive.is_empty()
    }

    /// Names those that were not waited for.
    pub fn warning(&self) -> Option<String> {
        let mut names: Vec<_> = self.alive.iter().take(5).map(|process| process.describe()).collect();
        names.extend((self.alive.len() > 5).then(|| "...".into()));
        let (count, names) = (units::counted(self.alive.len() as u64, "process"), names.join(", "));
        let advice = if self.interrupted { "" } else { " Use --wait-children to wait." };
        (!self.alive.is_empty())
            .then(|| format!("The recording ended with {count} still running: {names}.{advice}"))
    }
}
