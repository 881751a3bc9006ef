//! The clock that stamps records.

use rustix::time::{ClockId, clock_gettime};

/// A reading of a [`Clock`], in that clock's own unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The processor's time-stamp counter. Only for machines whose kernel keeps time with it too.
    Tsc,
    BootTime,
}

impl Clock {
    #[inline(always)]
    pub fn now(self) -> Stamp {
        match self {
            // SAFETY: every x86-64 processor has RDTSC, and it touches no memory.
            Clock::Tsc => Stamp(unsafe { core::arch::x86_64::_rdtsc() }),
            Clock::BootTime => Stamp(boot_time_ns()),
        }
    }

    /// Reads this clock and another at the same instant, as nearly as three tries allow.
    pub fn pair_with(self, mut other: impl FnMut() -> u64) -> (Stamp, u64) {
        let mut best = (u64::MAX, Stamp(0), 0);
        for _ in 0..3 {
            let before = self.now().0;
            let reading = other();
            let width = self.now().0.saturating_sub(before);
            if width < best.0 {
                best = (width, Stamp(before + width / 2), reading);
            }
        }
        (best.1, best.2)
    }
}

#[inline(never)]
pub fn boot_time_ns() -> u64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
