//! The time that spans cover between them, in flat memory.
//!
//! Spans come nearly in order of time. They are sorted in batches, and the oldest are folded into sums.
//! The result is exact unless a span starts before that fold, half a million disjoint spans back.

use wavetap_model::{Span, Timestamp};

const KEPT_SPANS: usize = 1 << 19;
/// A longer gap is a pause in the program; a shorter one is the host not keeping up.
const SHORT_GAP_NS: u64 = 1_000_000;

/// Start-up is over long before a program has paused this often.
const KEPT_PAUSES: usize = 10_000;

#[derive(Debug, Default)]
pub struct Covered {
    pub whole: Option<Span>,
    pub busy_ns: u64,
    pub short_gaps_ns: u64,
    pub approximate: bool,
    first_pauses: Vec<Span>,
}

impl Covered {
    pub fn span_ns(&self) -> u64 {
        self.whole.map_or(0, Span::nanoseconds)
    }

    /// The time in long gaps that were over by `time`.
    pub fn paused_before(&self, time: Timestamp) -> u64 {
        self.first_pauses.iter().filter(|pause| pause.end <= time).map(|pause| pause.nanoseconds()).sum()
    }

    /// Spans must come in order of their starts.
    fn fold(&mut self, span: Span) {
        let reached = self.whole.map_or(span.start, |whole| whole.end);
        self.approximate |= span.start < reached;
        self.busy_ns += span.end.since(span.start.max(reached));
        let gap = Span { start: reached, end: span.start };
        if gap.nanoseconds() < SHORT_GAP_NS {
            self.short_gaps_ns += gap.nanoseconds();
        } else if self.first_pauses.len() < KEPT_PAUSES {
            self.first_pauses.push(gap);
        }
        self.whole = Some(self.whole.map_or(span, |whole| whole.cover(span)));
    }
}

#[derive(Default)]
pub struct Coverage {
    spans: Vec<Span>,
    folded: Covered,
}

impl Coverage {
    #[inline]
    pub fn add(&mut self, span: Span) {
        self.spans.push(span);
        if self.spans.len() == 2 * KEPT_SPANS {
            self.fold_all_but(KEPT_SPANS);
        }
    }

    pub fn finish(mut self) -> Covered {
        self.fold_all_but(0);
        self.folded
    }

    fn fold_all_but(&mut self, count: usize) {
        self.spans.sort_by_key(|span| span.start);
        self.spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = kept.end.max(if touches { next.end } else { Timestamp(0) });
            touches
        });
        let old = self.spans.len().saturating_sub(count);
        self.spans.drain(..old).for_each(|span| self.folded.fold(span));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn cover(spans: impl IntoIterator<Item = (u64, u64)>) -> Covered {
        let mut coverage = Coverage::default();
        for (start, length) in spans {
            coverage.add(Span { start: Timestamp(start), end: Timestamp(start + length) });
        }
        coverage.finish()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn equals_counting_each_nanosecond(spans in prop::collection::vec((0u64..300, 0u64..30), 0..40)) {
            let busy = (0..330).filter(|time| spans.iter().any(|(start, length)| (*start..start + length).contains(time)));
            let covered = cover(spans.clone());
            prop_assert_eq!((covered.busy_ns, covered.approximate), (busy.count() as u64, false));
            prop_assert_eq!(covered.busy_ns + covered.short_gaps_ns, covered.span_ns());
        }
    }

    #[test]
    fn stays_exact_past_its_memory_and_admits_a_span_that_came_too_late() {
        let count = 4 * KEPT_SPANS as u64;
        let shuffled = || (0..count).map(|index| ((index ^ 1023) * 10, 3));
        let covered = cover(shuffled());
        assert_eq!((covered.busy_ns, covered.approximate), (count * 3, false));
        assert!(cover(shuffled().chain([(5, 1)])).approximate);
    }
}
