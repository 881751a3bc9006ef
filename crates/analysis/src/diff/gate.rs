//! Whether B may pass, for `--fail-over`.

use serde::Serialize;
use wavetap_model::units::brief;

use super::{Basis, Change, Comparison, Verdict};
use crate::Report;

/// Beside a GPU, the host's times vary so much from run to run that only a larger change fails the gate.
const GATED_HOST_PERCENT: f64 = 25.0;
/// What has less of the time cannot fail the gate alone.
const GATED_SHARE: u64 = 20;

#[derive(Debug, Serialize)]
pub struct Gate {
    pub percent: f64,
    pub host_percent: f64,
    pub passed: bool,
    pub failures: Vec<String>,
}

impl Gate {
    /// `steps` is B's work over A's, where ranges tell it.
    pub(super) fn judge(
        comparison: &Comparison,
        percent: f64,
        steps: Option<f64>,
        reports: [&Report; 2],
    ) -> Gate {
        let Comparison {
            kernels,
            copies,
            operators,
            range_gpu_time,
            ranges,
            functions,
            gpu_time,
            elapsed,
            ..
        } = comparison;
        let (gpu_ns, elapsed_ns) = (gpu_time.b.total_ns, elapsed.b.total_ns);
        let host_percent = if gpu_ns > 0 { percent.max(GATED_HOST_PERCENT) } else { percent };
        // Fewer kernels may be less work, but more kernels may be the regression itself.
        let work =
            steps.or(comparison.calls_percent.map(|percent| 1.0 + percent.min(0.0) / 100.0)).unwrap_or(1.0);
        let [gpu_time, elapsed] = [gpu_time, elapsed].map(|total| total.for_same_work(work));

        // A call may take longer because it does what two did.
        let is_costlier = |change: &&Change| {
            steps.is_none()
                || change.b.total_ns as f64 / work > change.a.total_ns as f64 * (1.0 + percent / 100.0)
        };
        let on_gpu = [kernels, copies, operators, range_gpu_time].into_iter().flatten().filter(is_costlier);
        // A thread that waits less in one range waits more in another, so they count only if the whole grew.
        let on_host = ranges.iter().chain(functions).filter(|_| elapsed.delta_ns > 0 || gpu_ns == 0);
        let all = (on_gpu.map(|change| (change, gpu_ns, percent)).chain([(&gpu_time, 0, percent)]))
            .chain(on_host.map(|change| (change, elapsed_ns, host_percent)))
            .chain((gpu_ns > 0 || comparison.basis == Basis::Function).then_some((
                &elapsed,
                0,
                host_percent,
            )));
        let regressed = all.filter(|(change, whole_ns, limit)| {
            change.b.total_ns >= whole_ns / GATED_SHARE
                && change.verdict == Verdict::Slower
                && change.percent > Some(*limit)
        });
        let mut failures: Vec<_> = regressed
            .map(|(change, ..)| format!("{} {}", brief(&change.short_name), change.describe()))
            .collect();
        if reports.iter().any(|report| !report.recording.complete) {
            failures.push("a profile is cut or damaged, so it proves nothing".into());
        } else if (gpu_time.a.total_ns == 0) != (gpu_ns == 0)
            || (gpu_ns == 0 && comparison.basis == Basis::Total)
        {
            failures.push("a profile has no GPU work to compare".into());
        }
        Gate { percent, host_percent, passed: failures.is_empty(), failures }
    }
}
