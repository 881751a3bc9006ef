//! Gives each of an attached process's threads a clock for the sampler.
//!
//! wavetap holds perf's clocks itself, so they stop the moment that it dies, and need no right of the process's.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use wavetap_wire::attach::Order;
use wavetap_wire::perf::{Alarm, SIGNAL};

use crate::processes::{self, StatusFile};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

enum Clock {
    Perf(#[allow(dead_code, reason = "it runs until it is dropped")] Alarm),
    /// The agent's, which knows the thread by this id.
    Timer(u32),
    /// The thread would not take the signal when we last looked. It was first seen at the first time.
    Waiting([Instant; 2]),
    Never,
}

pub struct Clocks {
    pid: u32,
    period_ns: u64,
    avoids_perf: bool,
    threads: BTreeMap<u32, Clock>,
}

impl Clocks {
    pub fn new(pid: u32, period_ns: u64, avoids_perf: bool) -> Clocks {
        Clocks { pid, period_ns, avoids_perf, threads: BTreeMap::new() }
    }

    /// Tells whether there was a new thread. `give` is false if the agent cannot take an order now.
    pub fn follow(&mut self, give: impl Fn(Order) -> bool) -> bool {
        let (now, mut gone, mut saw_new) = (Instant::now(), std::mem::take(&mut self.threads), false);
        for tid in processes::threads(self.pid) {
            let known = gone.remove(&tid);
            saw_new |= known.is_none();
            let clock = match known.unwrap_or(Clock::Waiting([now; 2])) {
                Clock::Waiting([since, due]) if due <= now => self
                    .start(tid, &give)
                    .unwrap_or(Clock::Waiting([since, now + LONGEST_WAIT.min(now - since)])),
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
    fn start(&self, tid: u32, give: impl Fn(Order) -> bool) -> Option<Clock> {
        let is_in_sigwait = || {
            let call =
                fs::read_to_string(format!("/proc/{}/task/{tid}/syscall", self.pid)).unwrap_or_default();
            call.split(' ').next().and_then(|call| call.parse().ok()) == Some(libc::SYS_rt_sigtimedwait)
        };
        let (was_in_sigwait, status) = (is_in_sigwait(), StatusFile::of_thread(self.pid, tid)?);
        if status.is_ours() || was_in_sigwait {
            Some(Clock::Never)
        } else if status.blocks(SIGNAL) || is_in_sigwait() {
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
