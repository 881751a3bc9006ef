//! Time on the recording's clock, and the mapping of other clocks onto it.

use serde::{Deserialize, Serialize};

/// Nanoseconds on the host's `CLOCK_BOOTTIME`, or on the clock of the tool that made the profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub const MAX: Timestamp = Timestamp(u64::MAX);

    /// Nanoseconds since `earlier`, or zero if that is later.
    #[inline]
    pub fn since(self, earlier: Timestamp) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    #[inline]
    pub fn plus(self, nanoseconds: u64) -> Timestamp {
        Timestamp(self.0.saturating_add(nanoseconds))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Span {
    #[inline]
    pub fn new(start: u64, end: u64) -> Span {
        Span { start: Timestamp(start), end: Timestamp(end) }
    }

    pub fn instant(time: Timestamp) -> Span {
        Span { start: time, end: time }
    }

    #[inline]
    pub fn nanoseconds(self) -> u64 {
        self.end.since(self.start)
    }

    /// The shortest span that covers both.
    #[inline]
    pub fn cover(self, other: Span) -> Span {
        Span { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The part that is in both, which may be an instant.
    #[inline]
    pub fn overlap(self, other: Span) -> Option<Span> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start <= end).then_some(Span { start, end })
    }

    #[inline]
    pub fn contains(self, time: Timestamp) -> bool {
        self.start <= time && time <= self.end
    }
}

/// Maps another clock onto ours, by straight lines between pairs of readings taken at one instant.
#[derive(Debug, Default)]
pub struct ClockMap {
    pairs: Vec<(u64, Timestamp)>,
    /// The line last used, which nearly always serves the next reading too.
    line: Line,
}

#[derive(Clone, Copy, Debug, Default)]
struct Line {
    from: u64,
    length: u64,
    time: Timestamp,
    /// Nanoseconds for each tick, times 2^48.
    slope: u64,
}

impl ClockMap {
    const MAX_PAIRS: usize = 4096;
    /// Closer pairs would let the error in reading them tilt the line.
    const MIN_GAP_NS: u64 = 200_000;

    pub fn add(&mut self, reading: u64, time: Timestamp) {
        if let Some(&(last_reading, last_time)) = self.pairs.last() {
            if time.since(last_time) < Self::MIN_GAP_NS {
                return;
            }
            // The other clock was set back, so earlier pairs say nothing about readings to come.
            if reading <= last_reading {
                *self = ClockMap::default();
            }
        }
        if self.pairs.len() == Self::MAX_PAIRS {
            // Old pairs thin out rather than go, since a kernel may have started hours ago.
            let mut index = 0;
            self.pairs.retain(|_| (index >= Self::MAX_PAIRS / 2 || index % 2 == 0, index += 1).0);
        }
        self.pairs.push((reading, time));
    }

    /// Past the pairs, the nearest line goes on. With one pair, a tick is taken for a nanosecond.
    #[inline]
    pub fn convert(&mut self, reading: u64) -> Timestamp {
        let ticks = reading.wrapping_sub(self.line.from);
        if ticks < self.line.length {
            return self.line.time.plus(scale(ticks, self.line.slope));
        }
        self.line = self.line_near(reading);
        match reading.checked_sub(self.line.from) {
            Some(ticks) => self.line.time.plus(scale(ticks, self.line.slope)),
            None => {
                Timestamp(self.line.time.0.saturating_sub(scale(self.line.from - reading, self.line.slope)))
            }
        }
    }

    fn line_near(&self, reading: u64) -> Line {
        let after = self.pairs.partition_point(|pair| pair.0 <= reading);
        let first = after.saturating_sub(1).min(self.pairs.len().saturating_sub(2));
        match self.pairs[first..] {
            [(from, time), (to, end), ..] => {
                let slope = ((u128::from(end.since(time)) << 48) / u128::from(to - from))
                    .try_into()
                    .unwrap_or(u64::MAX);
                Line { from, length: to - from, time, slope }
            }
            [(from, time)] => Line { from, length: 0, time, slope: 1 << 48 },
            [] => Line { slope: 1 << 48, ..Line::default() },
        }
    }
}

#[inline]
fn scale(ticks: u64, slope: u64) -> u64 {
    ((u128::from(ticks) * u128::from(slope)) >> 48) as u64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

        #[test]
        fn offset_and_drift_are_undone(
            offset in 0u64..1 << 61,
            rate in 0.5f64..4.0,
            times in prop::collection::vec(0u64..1_000_000_000_000, 50),
        ) {
            let other = |time: u64| offset + (time as f64 * rate) as u64;
            let mut map = ClockMap::default();
            for time in (0..=10_000).map(|step| step * 100_000_000) {
                map.add(other(time), Timestamp(time));
            }
            prop_assert!(map.pairs.len() <= ClockMap::MAX_PAIRS);
            for time in times {
                prop_assert!(map.convert(other(time)).0.abs_diff(time) <= 4);
            }
        }
    }

    #[test]
    fn a_clock_that_is_set_back_starts_afresh() {
        let mut map = ClockMap::default();
        map.add(9_000_000, Timestamp(1_000_000));
        map.add(10_000_000, Timestamp(2_000_000));
        map.add(500_000, Timestamp(3_000_000));
        assert_eq!(map.convert(400_000), Timestamp(2_900_000));
    }
}
