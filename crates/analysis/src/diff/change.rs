//! Whether a difference between two times is more than noise.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use wavetap_model::units::count;

use crate::Timing;

/// A change is at least this many standard errors.
const STANDARD_ERRORS: f64 = 3.0;
/// Too few calls tell nothing of their spread, and are taken to vary by at least this part.
const FEW_CALLS: u64 = 3;
const ASSUMED_SPREAD: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Measure {
    pub calls: u64,
    pub total_ns: u64,
    /// Of the total.
    #[serde(skip)]
    pub(super) variance: f64,
}

impl Measure {
    /// `variance` is that of one call, or NaN.
    pub(super) fn of(timing: Timing, variance: f64) -> Measure {
        let least = if timing.calls < FEW_CALLS || !variance.is_finite() {
            (timing.mean_ns() as f64 * ASSUMED_SPREAD).powi(2)
        } else {
            0.0
        };
        let variance = if variance.is_finite() { variance.max(least) } else { least };
        Measure { calls: timing.calls, total_ns: timing.total_ns, variance: variance * timing.calls as f64 }
    }

    pub(super) fn add(&mut self, other: Measure) {
        self.calls += other.calls;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.variance += other.variance;
    }

    pub fn mean_ns(&self) -> f64 {
        self.total_ns as f64 / self.calls.max(1) as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Slower,
    Faster,
    /// Each call takes the same time, within noise.
    MoreCalls,
    FewerCalls,
    Same,
    Added,
    Removed,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub name: String,
    pub short_name: String,
    pub a: Measure,
    pub b: Measure,
    /// Of the total.
    pub delta_ns: i64,
    /// These two are of the mean, and null unless both sides have it.
    pub percent: Option<f64>,
    pub noise_percent: Option<f64>,
    pub verdict: Verdict,
    #[serde(skip)]
    floor: f64,
}

impl Change {
    /// `floor` is the least noise, as a part of the mean.
    pub(super) fn new(name: String, a: Measure, b: Measure, floor: f64) -> Change {
        let is_paired = a.total_ns > 0 && b.total_ns > 0;
        let error: f64 = [a, b].iter().map(|side| side.variance / (side.calls.max(1) as f64).powi(2)).sum();
        let (shift, noise) =
            (b.mean_ns() / a.mean_ns() - 1.0, (STANDARD_ERRORS * error.sqrt() / a.mean_ns()).max(floor));
        let calls = b.calls as f64 / a.calls as f64 - 1.0;
        let verdict = match (a.total_ns, b.total_ns) {
            (0, 0) => Verdict::Same,
            (0, _) => Verdict::Added,
            (_, 0) => Verdict::Removed,
            _ if shift > noise => Verdict::Slower,
            _ if shift < -noise => Verdict::Faster,
            _ if calls > floor => Verdict::MoreCalls,
            _ if calls < -floor => Verdict::FewerCalls,
            _ => Verdict::Same,
        };
        let [percent, noise_percent] =
            [shift, noise].map(|part| is_paired.then_some((part * 1e4).round() / 100.0));
        let delta_ns = (i128::from(b.total_ns) - i128::from(a.total_ns))
            .clamp(-i128::from(i64::MAX), i64::MAX.into()) as i64;
        Change { short_name: name.clone(), name, a, b, delta_ns, percent, noise_percent, verdict, floor }
    }

    pub(super) fn between(
        a: BTreeMap<String, Measure>,
        mut b: BTreeMap<String, Measure>,
        floor: f64,
    ) -> Vec<Change> {
        let mut pairs: Vec<_> =
            a.into_iter().map(|(name, a)| (a, b.remove(&name).unwrap_or_default(), name)).collect();
        pairs.extend(b.into_iter().map(|(name, b)| (Measure::default(), b, name)));
        let mut changes: Vec<_> =
            pairs.into_iter().map(|(a, b, name)| Change::new(name, a, b, floor)).collect();
        changes.sort_by_key(|change| Reverse(change.delta_ns.unsigned_abs()));
        changes
    }

    /// As if B had done as much as A, where it did `work` times that.
    pub(super) fn for_same_work(&self, work: f64) -> Change {
        let b = Measure {
            total_ns: (self.b.total_ns as f64 / work) as u64,
            variance: self.b.variance / work.powi(2),
            ..self.b
        };
        let name = if work == 1.0 { self.name.clone() } else { format!("{} for the same work", self.name) };
        Change::new(name, self.a, b, self.floor)
    }

    pub(super) fn calls_percent(&self) -> Option<f64> {
        self.percent.map(|_| (self.b.calls as f64 / self.a.calls as f64 - 1.0) * 100.0)
    }

    /// Whether its calls changed by about `percent`.
    pub(super) fn follows(&self, percent: f64) -> bool {
        let expected = self.a.calls as f64 * percent / 100.0;
        self.percent.is_some()
            && (self.b.calls as f64 - self.a.calls as f64 - expected).abs() <= expected.abs() * 0.6 + 1.0
    }

    /// What follows its name in a sentence.
    pub fn describe(&self) -> String {
        let ratio = self.b.mean_ns() / self.a.mean_ns();
        match self.verdict {
            Verdict::Slower if ratio >= 2.0 => format!("takes {ratio:.2} times as long"),
            Verdict::Slower => format!("takes {:.1}% longer", (ratio - 1.0) * 100.0),
            Verdict::Faster if ratio <= 0.5 => format!("is {:.2} times as fast", 1.0 / ratio),
            Verdict::Faster => format!("takes {:.1}% less time", (1.0 - ratio) * 100.0),
            Verdict::MoreCalls | Verdict::FewerCalls => {
                format!("runs {} times, not {}", count(self.b.calls), count(self.a.calls))
            }
            Verdict::Same => "is the same".into(),
            Verdict::Added => "is new".into(),
            Verdict::Removed => "is gone".into(),
        }
    }
}
