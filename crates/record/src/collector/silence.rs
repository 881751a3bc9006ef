//! An empty result says why it is empty.

use wavetap_model::{NoteKind, Run};
use wavetap_wire::Kinds;

use super::sink::Sink;

pub fn explain(sink: &mut Sink, run: &Run) {
    if run.ended.is_some_and(|ended| ended < run.window.start) {
        let text = "Nothing was recorded: the program ended before --delay was over.";
        return sink.note(None, NoteKind::Warning, text.into());
    }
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
    if sink.saw_events {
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
