//! Gives each of an attached process's threads a clock for the sampler.
//!
//! wavetap holds perf's clocks itself, so they stop the moment that it dies, and need no right of the process's.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use wavetap_wire::attach::Order;
use wavetap_wire::perf::{Alarm, SIGNAL};

use super::seccomp::{Confinement, confinement};
use crate::processes::{self, StatusFile};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// For a thread that sleeps between any two looks.
const CONVINCING_ADVANCES: u32 = 5;
/// While a thread is in doubt, it is looked at often for this long.
const YOUTH: Duration = Duration::from_millis(30);

enum Clock {
    Perf(#[allow(dead_code, reason = "it runs until it is dropped")] Alarm),
    /// The agent's, which knows the thread by this id.
    Timer(u32),
    /// The thread is not yet known to take the signal.
    Waiting {
        since: Instant,
        due: Instant,
        progress: Progress,
    },
    Never,
}

/// `sigwait` unblocks what it waits for. Once woken, and until it gets a core, such a thread looks like one that runs
/// with the signal open. So a running thread is believed only after it has been seen to get on.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// Its CPU time, and how often it had slept.
    last: Option<[u64; 2]>,
    advances: u32,
}

impl Progress {
    fn is_convincing(&mut self, now @ [time, sleeps]: [u64; 2]) -> bool {
        let before = self.last.replace(now).filter(|[before, _]| *before != time);
        self.advances += u32::from(before.is_some());
        before.is_some_and(|[_, slept]| slept == sleeps || self.advances >= CONVINCING_ADVANCES)
    }
}

pub struct Clocks {
    pid: u32,
    period_ns: u64,
    avoids_perf: bool,
    /// That of the agent's thread, which has the filters that were checked.
    checked: Option<Confinement>,
    threads: BTreeMap<u32, Clock>,
}

impl Clocks {
    pub fn new(pid: u32, period_ns: u64, avoids_perf: bool) -> Clocks {
        let mut newest_first = processes::threads(pid).into_iter().rev();
        let ours = newest_first.find_map(|tid| StatusFile::of_thread(pid, tid).filter(StatusFile::is_ours));
        Clocks {
            pid,
            period_ns,
            avoids_perf,
            checked: ours.as_ref().map(confinement),
            threads: BTreeMap::new(),
        }
    }

    /// Tells whether to look again soon. `give` is false if the agent cannot take an order now.
    pub fn follow(&mut self, give: impl Fn(Order) -> bool) -> bool {
        let (now, mut gone, mut saw_new) = (Instant::now(), std::mem::take(&mut self.threads), false);
        for tid in processes::threads(self.pid) {
            let new = Clock::Waiting { since: now, due: now, progress: Progress::default() };
            let clock = match gone.remove(&tid).unwrap_or(new) {
                Clock::Waiting { since, due, mut progress } if due <= now => {
                    let is_young = now - since < YOUTH;
                    saw_new |= is_young;
                    let is_in_doubt = progress.last.is_some() && now - since < LONGEST_WAIT;
                    let due = if is_young || is_in_doubt { now } else { now + LONGEST_WAIT.min(now - since) };
                    self.start(tid, &mut progress, &give).unwrap_or(Clock::Waiting { since, due, progress })
                }
                clock => clock,
            };
            self.threads.insert(tid, clock);
        }
        for (tid, clock) in gone {
            if let Clock::Timer(own_tid) = clock
                && !give(Order::Untime { tid: own_tid })
            {
                self.threads.insert(tid, clock);
            }
        }
        saw_new
    }

    /// A thread that blocks the signal may be going to wait for all that it blocks, and must not get ours.
    fn start(&self, tid: u32, progress: &mut Progress, give: impl Fn(Order) -> bool) -> Option<Clock> {
        let first_word = |file: &str| {
            let text = fs::read_to_string(format!("/proc/{}/task/{tid}/{file}", self.pid)).ok()?;
            text.split_whitespace().next().map(str::to_owned)
        };
        let (before, status, after) =
            (first_word("syscall"), StatusFile::of_thread(self.pid, tid)?, first_word("syscall"));
        let was_in = |call: &str| [&before, &after].iter().any(|seen| seen.as_deref() == Some(call));
        let usage = || {
            Some([
                first_word("schedstat")?.parse().ok()?,
                status.text("voluntary_ctxt_switches").parse().ok()?,
            ])
        };
        let is_confined_more = self.checked.is_some_and(|checked| confinement(&status) > checked);
        if status.is_ours() || is_confined_more || was_in(&libc::SYS_rt_sigtimedwait.to_string()) {
            Some(Clock::Never)
        } else if status.blocks(SIGNAL) {
            *progress = Progress::default();
            None
        } else if was_in("running")
            && usage().is_some_and(|usage| usage[0] > 0 && !progress.is_convincing(usage))
        {
            None
        } else if let Some(alarm) =
            (!self.avoids_perf).then(|| Alarm::start(tid, self.period_ns).ok()).flatten()
        {
            Some(Clock::Perf(alarm))
        } else {
            let own_tid = status.own_id().unwrap_or(tid);
            give(Order::Time { tid: own_tid }).then_some(Clock::Timer(own_tid))
        }
    }
}
