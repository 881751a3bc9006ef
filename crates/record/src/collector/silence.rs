//! An empty result says why it is empty.

use wavetap_model::{NoteKind, Run, units};
use wavetap_wire::Kinds;

use super::sink::Sink;

pub fn explain(sink: &mut Sink, run: &Run) {
    if run.ended.is_some_and(|ended| ended < run.window.start) {
        let text = "Nothing was recorded: the program ended before --delay was over.";
        return sink.note(None, NoteKind::Warning, text.into());
    }
    if !sink.selected_ranges.is_empty() && !sink.saw_resume {
        let text =
            format!("Nothing was traced: no range was named \"{}\".", sink.selected_ranges.join("\" or \""));
        return sink.note(None, NoteKind::Warning, text);
    }
    explain_samples(sink, run);
    // A warning has explained it already.
    if sink.saw_warning && !sink.saw_events {
        return;
    }
    for (what, why) in [
        ("GPU work was", no_work(sink)),
        ("markers were", no_markers(sink)),
        ("OpenMP events were", no_openmp(sink)),
    ] {
        why.into_iter()
            .for_each(|why| sink.note(None, NoteKind::Remark, format!("No {what} recorded: {why}.")));
    }
}

fn explain_samples(sink: &mut Sink, run: &Run) {
    let ended_early = run.ended.is_some_and(|ended| {
        ended.min(run.window.end).since(run.started) < sink.sampling.period.delay.as_nanos() as u64
    });
    let texts = [
        (sink.sampling.frequency > 0 && ended_early).then(|| {
            "No CPU samples were recorded: the recording ended before sampling's delay was over.".into()
        }),
        (sink.put_off_samples > sink.samples / 2 + 10).then(|| {
            format!(
                "{} were put off, and their time went to the next: stacks were deep, or events came very \
                 fast.",
                units::counted(sink.put_off_samples, "sample")
            )
        }),
        sink.stacks
            .is_full
            .then(|| "After 2 million different frames, new ones counted for their callers.".into()),
    ];
    texts.into_iter().flatten().for_each(|text| sink.note(None, NoteKind::Remark, text));
}

fn no_work(sink: &Sink) -> Option<&'static str> {
    if sink.saw_gpu_work || sink.gpu_unavailable {
        None
    } else if !sink.kinds.has(Kinds::KERNELS | Kinds::COPIES) {
        Some("neither kernels nor copies were asked for")
    } else if sink.gpu_started && sink.saw_pause && !sink.saw_resume {
        Some("recording was paused, and roctxProfilerResume was never called")
    } else if sink.gpu_started {
        Some("a GPU runtime was started, but ran nothing that was asked for while recording was on")
    } else {
        Some("no process started CUDA or ROCm")
    }
}

fn no_markers(sink: &Sink) -> Option<&'static str> {
    if sink.is_attached && sink.kinds.has(Kinds::MARKERS) && !sink.saw_markers {
        Some(
            "none came that an attach can reach, which are ROCTx and NVTX 3 calls linked into native code. \
             Others, such as those of wavetap's Python module, need `wavetap run`",
        )
    } else if sink.saw_events || sink.samples > 0 {
        None
    } else if !sink.kinds.has(Kinds::MARKERS) {
        Some("they were not asked for")
    } else if sink.saw_pause {
        Some("none came outside the program's pauses")
    } else {
        Some("no ROCTx or NVTX call came. In Python, try `with roctx.range(\"step\"):`")
    }
}

/// Where much else was asked for and came, OpenMP was only part of a bundle.
fn no_openmp(sink: &Sink) -> Option<&'static str> {
    (sink.kinds.has(Kinds::OPENMP) && !sink.saw_events)
        .then_some("they need a runtime with OMPT, such as LLVM's libomp. GCC's libgomp has none")
}
