//! One thread's latest stack, which each record changes, and the time that its samples stand for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use wavetap_model::*;
use wavetap_stack::MAX_FRAMES;
use wavetap_wire::record::{self as wire, FIRST_PART, Kind, LAST_SAMPLE, payload_of};

use super::Code;
use crate::collector::merge::Record;
use crate::collector::sink::Sink;

/// After so many more periods with no sample than in the thread's recent gaps together, the stacks at the two ends say
/// nothing of what ran between them. A loop of system calls has long gaps by chance.
const LONGEST_GUESS: i64 = 25;
const RECENT_GAPS: i64 = 8;

/// The stack up to one frame.
#[derive(Clone, Copy, Default)]
struct Level {
    word: u64,
    stack: Option<StackId>,
    /// Without the frames of tracing at its inner end.
    of_call: Option<StackId>,
    is_in_python: bool,
}

#[derive(Default)]
pub struct ThreadStack {
    bytes: Vec<u8>,
    /// The outermost first.
    levels: Vec<Level>,
    is_whole: bool,
    last_sample: Option<(Timestamp, StackId)>,
    /// CPU time that no sample stands for yet.
    unsampled_ns: i64,
    /// A fading sum of the periods in the kernel before each sample.
    recent_gaps: i64,
    pub next_call: Option<StackId>,
    pub samples: u64,
}

impl ThreadStack {
    /// `wanted_of` is `None` while the thread is paused.
    pub fn decode(
        &mut self,
        record: &Record,
        time: Timestamp,
        wanted_of: Option<ThreadId>,
        code: &mut Code,
        sink: &mut Sink,
    ) -> Option<()> {
        let Record { head, payload, .. } = record;
        match head.kind {
            Kind::Bytes => {
                self.bytes.truncate(if head.tag & FIRST_PART != 0 { 0 } else { 8 * MAX_FRAMES });
                let end = self.bytes.len() + usize::from(head.small);
                payload.iter().for_each(|word| self.bytes.extend(word.load(Relaxed).to_le_bytes()));
                self.bytes.truncate(end);
            }
            Kind::Module => {
                code.add_module(payload_of(payload)?, OsStr::from_bytes(&self.bytes).as_ref(), sink)
            }
            Kind::Code => code.add_python(payload_of(payload)?, &self.bytes, sink)?,
            Kind::CallStack => {
                self.next_call = self.take_frames(payload_of(payload)?, head.tag == 1, code, sink)?.of_call
            }
            _ if head.tag == LAST_SAMPLE => {
                let (rest, period) = (payload_of::<wire::Sample>(payload)?, sink.sampling.period_ns().max(1));
                let count = (rest.cpu_ns.min(1 << 50) / period).saturating_sub(rest.signals);
                let last = self.last_sample.map(|(time, _)| time);
                wanted_of
                    .filter(|_| sink.is_sampling_at(time))
                    .into_iter()
                    .for_each(|thread| in_kernel(thread, None, count, (last, time), sink));
            }
            _ => {
                let sample: wire::Sample = payload_of(payload)?;
                let stack = self.take_frames(sample.kept, head.tag == 1, code, sink)?.stack?;
                self.sample(sample, stack, time, wanted_of, sink);
            }
        }
        Some(())
    }

    fn take_frames(&mut self, kept: u64, is_whole: bool, code: &mut Code, sink: &mut Sink) -> Option<Level> {
        let bytes = std::mem::take(&mut self.bytes);
        let words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let is_sound = kept <= self.levels.len() as u64 && kept as usize + words.len() <= MAX_FRAMES;
        let innermost = is_sound.then(|| self.change(kept as usize, words, is_whole, code, sink));
        self.bytes = bytes;
        innermost
    }

    /// From all its frames, innermost first.
    pub fn replace(
        &mut self,
        words: &[u64],
        is_whole: bool,
        code: &mut Code,
        sink: &mut Sink,
    ) -> Option<StackId> {
        let kept = self
            .levels
            .iter()
            .zip(words.iter().rev())
            .take_while(|(level, word)| level.word == **word)
            .count();
        self.change(kept, words[..words.len() - kept].iter().copied(), is_whole, code, sink).stack
    }

    fn change(
        &mut self,
        mut kept: usize,
        fresh: impl DoubleEndedIterator<Item = u64>,
        is_whole: bool,
        code: &mut Code,
        sink: &mut Sink,
    ) -> Level {
        self.levels.truncate(kept);
        self.levels.extend(fresh.rev().map(|word| Level { word, ..Level::default() }));
        if std::mem::replace(&mut self.is_whole, is_whole) != is_whole {
            kept = 0;
        }
        let mut outer = kept.checked_sub(1).map(|last| self.levels[last]).unwrap_or_else(|| {
            let stack = (!is_whole).then(|| sink.stacks.remark(None, Function::TRUNCATED, &mut sink.journal));
            Level { stack, ..Level::default() }
        });
        for level in &mut self.levels[kept..] {
            for place in code.places(level.word, sink).iter() {
                outer.is_in_python |= place.is_python;
                if !(place.is_machinery && outer.is_in_python) {
                    outer.stack = Some(sink.stacks.enter(outer.stack, place.function, place.line));
                    outer.of_call =
                        if place.is_tracing && outer.of_call.is_some() { outer.of_call } else { outer.stack };
                }
            }
            *level = Level { word: level.word, ..outer };
        }
        sink.stacks.define(&mut sink.journal);
        outer
    }

    /// The clock gives no signal in the kernel. Where that time went is known only as far as the stacks before and
    /// after it agree.
    fn sample(
        &mut self,
        sample: wire::Sample,
        stack: StackId,
        time: Timestamp,
        wanted_of: Option<ThreadId>,
        sink: &mut Sink,
    ) {
        let (period, cpu_ns) = (sink.sampling.period_ns().max(1) as i64, sample.cpu_ns.min(1 << 50) as i64);
        let signalled_ns =
            if sample.signals == 0 { cpu_ns } else { period * sample.signals.min(1 << 20) as i64 };
        self.unsampled_ns += cpu_ns - signalled_ns;
        // A virtual machine's clock also signals while its core is taken away.
        let user_ns = (signalled_ns + (self.unsampled_ns + period).min(0)).max(0);
        let kernel_samples = ((self.unsampled_ns + period / 2) / period).max(0);
        self.unsampled_ns += signalled_ns - user_ns - kernel_samples * period;

        self.samples += 1;
        let last = self.last_sample.replace((time, stack));
        let Some(thread) = wanted_of.filter(|_| sink.is_sampling_at(time)) else { return };
        sink.put_off_samples += sample.signals.saturating_sub(1).min(1 << 20);
        let longest_guess = LONGEST_GUESS + self.recent_gaps;
        self.recent_gaps += kernel_samples.min(longest_guess) - self.recent_gaps / RECENT_GAPS;
        if kernel_samples > 0 {
            let shared = last.map_or(Some(stack), |(_, last)| sink.stacks.shared(stack, last));
            let caller = shared.filter(|_| kernel_samples <= longest_guess);
            in_kernel(thread, caller, kernel_samples as u64, (last.map(|(time, _)| time), time), sink);
        }
        sink.cpu(
            Span::instant(time),
            thread,
            CpuKind::Sample(Sample { stack, state: State::User, count: 1, weight_ns: user_ns as u64 }),
        );
    }
}

/// Stores `count` periods that lie between the last sample and this one.
fn in_kernel(
    thread: ThreadId,
    caller: Option<StackId>,
    count: u64,
    (last, time): (Option<Timestamp>, Timestamp),
    sink: &mut Sink,
) {
    if count == 0 {
        return;
    }
    let (stack, period) =
        (sink.stacks.remark(caller, Function::KERNEL, &mut sink.journal), sink.sampling.period_ns());
    sink.stacks.define(&mut sink.journal);
    let (count, weight_ns) = (count.min(u32::MAX.into()) as u32, count * period);
    let start = Timestamp(time.0.saturating_sub(weight_ns)).max(last.unwrap_or(sink.started)).min(time);
    let span = sink
        .clip(Span::new(start.0, time.0.saturating_sub(period).max(start.0)), 0)
        .unwrap_or(Span::instant(time));
    sink.cpu(span, thread, CpuKind::Sample(Sample { stack, state: State::Kernel, count, weight_ns }));
}
