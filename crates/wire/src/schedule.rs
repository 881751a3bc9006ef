//! When recording is on, in `CLOCK_BOOTTIME` nanoseconds.

/// Equal windows, evenly spaced. Each includes both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    pub start: u64,
    pub length: u64,
    /// From the start of one to that of the next.
    pub stride: u64,
    pub count: u64,
}

impl Windows {
    fn end(&self) -> u64 {
        self.start_of(self.count.saturating_sub(1)).saturating_add(self.length)
    }

    fn start_of(&self, index: u64) -> u64 {
        self.start.saturating_add(self.stride.saturating_mul(index))
    }

    /// The start of the last window that has begun by `time`.
    #[inline]
    fn latest_start(&self, time: u64) -> Option<u64> {
        let elapsed = time.checked_sub(self.start)?;
        let passed = if self.count > 1 { elapsed.checked_div(self.stride).unwrap_or(0) } else { 0 };
        Some(self.start_of(passed.min(self.count.saturating_sub(1))))
    }
}

/// Runs of windows, in order of time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(pub Vec<Windows>);

impl Schedule {
    pub fn start(&self) -> u64 {
        self.0.first().map_or(0, |windows| windows.start)
    }

    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, Windows::end)
    }

    pub fn has_gaps(&self) -> bool {
        !matches!(self.0[..], [Windows { count: 1, .. }])
    }

    /// The first instant from `time` on at which recording is on.
    pub fn next_open(&self, time: u64) -> Option<u64> {
        let windows = self.0.iter().find(|windows| windows.end() >= time)?;
        Some(match windows.latest_start(time) {
            None => windows.start,
            Some(start) if time - start <= windows.length => time,
            Some(start) => start.saturating_add(windows.stride),
        })
    }

    /// The last instant up to `time` at which recording was on.
    pub fn last_open(&self, time: u64) -> Option<u64> {
        let end = |windows: &Windows| Some(windows.latest_start(time)?.saturating_add(windows.length));
        self.0.iter().rev().find_map(end).map(|end| end.min(time))
    }

    pub fn is_open_within(&self, from: u64, to: u64) -> bool {
        self.next_open(from).is_some_and(|open| open <= to)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_list_of_instants(periods in prop::collection::vec((0u64..5, 1u64..5, 1u64..4), 1..4)) {
            let (mut schedule, mut open, mut now) = (Schedule(vec![]), vec![], 0);
            for (delay, length, count) in periods {
                schedule.0.push(Windows { start: now + delay, length, stride: delay + length, count });
                for _ in 0..count {
                    open.extend(now + delay..=now + delay + length);
                    now += delay + length;
                }
            }
            prop_assert_eq!((schedule.start(), schedule.end()), (open[0], now));
            for time in 0..now + 3 {
                prop_assert_eq!(schedule.next_open(time), open.iter().copied().find(|open| *open >= time));
                prop_assert_eq!(schedule.last_open(time), open.iter().copied().rfind(|open| *open <= time));
            }
        }
    }
}
