//! Durations in flat memory: their totals, a fair sample of them, and the largest.

use crate::{Spread, Timing};

const SAMPLES: usize = 1024;

#[derive(Clone, Default)]
pub struct Durations {
    pub timing: Timing,
    samples: Vec<u64>,
}

impl Durations {
    #[inline]
    pub fn add(&mut self, nanoseconds: u64) {
        self.timing.add(nanoseconds);
        if self.samples.len() < SAMPLES {
            return self.samples.push(nanoseconds);
        }
        // A reservoir, whose random numbers are a hash of the count.
        let mixed = self.timing.calls.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let random = (mixed ^ mixed >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        if let Some(slot) =
            self.samples.get_mut(((u128::from(random) * u128::from(self.timing.calls)) >> 64) as usize)
        {
            *slot = nanoseconds;
        }
    }

    pub fn merge(&mut self, other: &Durations) {
        let weight =
            |durations: &Durations| durations.timing.calls as f64 / durations.samples.len().max(1) as f64;
        let heaviest = weight(self).max(weight(other));
        let kept = |durations: &Durations| (durations.timing.calls as f64 / heaviest).round() as usize;
        self.samples.truncate(kept(self));
        self.samples.extend(other.samples.iter().take(kept(other)));
        self.timing.merge(other.timing);
    }

    pub fn sorted(&self) -> Sorted {
        let mut samples = self.samples.clone();
        samples.sort_unstable();
        Sorted(samples)
    }

    pub fn spread(&self) -> Spread {
        let (sorted, variance) =
            (self.sorted(), self.timing.scatter() / self.timing.calls.saturating_sub(1).max(1) as f64);
        Spread {
            median_ns: sorted.percentile(50),
            p95_ns: sorted.percentile(95),
            stddev_ns: variance.sqrt().round() as u64,
        }
    }
}

pub struct Sorted(pub Vec<u64>);

impl Sorted {
    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> u64 {
        self.0.get((self.0.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
    }
}

/// The `N` items with the largest sizes, the largest first.
#[derive(Clone)]
pub struct Largest<T, const N: usize>(pub Vec<(u64, T)>);

impl<T, const N: usize> Default for Largest<T, N> {
    fn default() -> Self {
        Largest(Vec::new())
    }
}

impl<T, const N: usize> Largest<T, N> {
    #[inline]
    pub fn add(&mut self, size: u64, item: T) {
        if self.0.get(N - 1).is_none_or(|(smallest, _)| size > *smallest) {
            self.0.truncate(N - 1);
            self.0.reserve_exact(1);
            self.0.insert(self.0.partition_point(|(other, _)| *other >= size), (size, item));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_cycle_does_not_bias_the_sample() {
        for period in [2, 4, 10, 100, 1024] {
            let mut durations = Durations::default();
            (0..1_024_000).for_each(|turn| durations.add(turn % period));
            let mean = durations.samples.iter().sum::<u64>() as f64 / SAMPLES as f64;
            assert!((mean / (period - 1) as f64 - 0.5).abs() < 0.05, "{period}: {mean}");
        }
    }

    #[test]
    fn a_few_calls_are_exact() {
        let (mut odd, mut even) = (Durations::default(), Durations::default());
        (1..=100).for_each(|time| if time % 2 == 1 { &mut odd } else { &mut even }.add(time * 100));
        odd.merge(&even);
        let Spread { median_ns, p95_ns, stddev_ns } = odd.spread();
        assert_eq!((median_ns, p95_ns, stddev_ns), (5000, 9500, 2901));
    }
}
