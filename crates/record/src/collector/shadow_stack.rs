//! The probed functions and loops that one thread is in.
//!
//! Probes never touch a return address, so a frame that is skipped by a throw, a `longjmp` or a switch of stacks has no
//! exit. It is closed by the first record that shows the stack pointer to have left it.

use wavetap_model::*;
use wavetap_wire::record::{Kind, Probe};

use super::call_tree::Node;
use super::sink::Sink;

/// Twice the smallest frames that fit in a stack of the usual 8 MiB.
const MAX_FRAMES: usize = if cfg!(test) { 30_000 } else { 1 << 20 };
/// A loop is looked for among this many of the innermost.
const MAX_NESTED_LOOPS: usize = 256;

struct Frame {
    start: Timestamp,
    node: Node,
    /// Its depth is never less than that of the frame before.
    probe: Probe,
    /// That of the innermost frame before it that is being recorded.
    caller: Option<StackId>,
    is_loop: bool,
    /// False if recording was paused as it began.
    wanted: bool,
}

#[derive(Default)]
pub struct ShadowStack {
    /// The outermost first.
    frames: Vec<Frame>,
    /// For each name, its frames that are being recorded.
    open: Vec<u32>,
}

impl ShadowStack {
    pub fn innermost(&self) -> Option<StackId> {
        self.frames.last().map(|frame| frame.node.stack)
    }

    /// `None` for a record that no probe can have written.
    #[inline(always)]
    pub fn follow(
        &mut self,
        (kind, probe): (Kind, Probe),
        time: Timestamp,
        wanted: bool,
        thread: ThreadId,
        sink: &mut Sink,
    ) -> Option<()> {
        sink.call_tree.knows(probe.region, &sink.regions).then_some(())?;
        if matches!(kind, Kind::Enter | Kind::Exit) {
            // The stack pointer is at a return address, so what was as deep is over.
            while self.frames.last().is_some_and(|frame| frame.probe.depth >= probe.depth) {
                self.close(time, false, thread, sink);
            }
        } else {
            self.leave_loop(probe, kind == Kind::EnterLoop, time, thread, sink);
        }
        if matches!(kind, Kind::Enter | Kind::EnterLoop) {
            self.push(probe, kind == Kind::EnterLoop, time, wanted, sink)?;
            if self.frames.len() > MAX_FRAMES {
                self.give_up_innermost(time, thread, sink);
            }
        }
        Some(())
    }

    /// Closes all frames, as unfinished.
    pub fn end(&mut self, time: Timestamp, thread: ThreadId, sink: &mut Sink) {
        while !self.frames.is_empty() {
            self.close(time, true, thread, sink);
        }
        *self = ShadowStack::default();
    }

    /// Closes what is dead at the probe's depth, and its loop if the innermost function is in that.
    #[inline(never)]
    fn leave_loop(&mut self, probe: Probe, enters: bool, time: Timestamp, thread: ThreadId, sink: &mut Sink) {
        let deeper =
            self.frames.iter().enumerate().rev().take_while(|(_, frame)| frame.probe.depth > probe.depth);
        // The stack pointer may have moved by a loop's exit, so there it proves only functions dead.
        let outermost_dead = deeper.filter(|(_, frame)| enters || !frame.is_loop).last();
        let live = outermost_dead.map_or(self.frames.len(), |(place, _)| place);
        let loops = self.frames[..live].iter().enumerate().rev().take_while(|(_, frame)| frame.is_loop);
        let own = loops.take(MAX_NESTED_LOOPS).find(|(_, frame)| frame.probe.region == probe.region);
        for _ in own.map_or(live, |(place, _)| place)..self.frames.len() {
            self.close(time, false, thread, sink);
        }
    }

    #[inline(always)]
    fn push(
        &mut self,
        probe: Probe,
        is_loop: bool,
        start: Timestamp,
        wanted: bool,
        sink: &mut Sink,
    ) -> Option<()> {
        let outer = self.innermost();
        let caller = self.frames.last().and_then(|frame| if frame.wanted { outer } else { frame.caller });
        let node = match sink.call_tree.find(outer, probe.region) {
            Some(node) => node,
            None => {
                sink.call_tree.add(outer, probe.region, &sink.regions, &mut sink.stacks, &mut sink.journal)?
            }
        };
        if self.open.len() <= node.name as usize {
            self.open.resize(node.name as usize + 1, 0);
        }
        self.open[node.name as usize] += u32::from(wanted);
        self.frames.push(Frame { start, node, probe, caller, is_loop, wanted });
        Some(())
    }

    #[inline(always)]
    fn close(&mut self, end: Timestamp, unfinished: bool, thread: ThreadId, sink: &mut Sink) {
        let Some(Frame { start, node, caller, wanted: true, .. }) = self.frames.pop() else { return };
        let (open, depth) = (&mut self.open[node.name as usize], self.frames.len() as u32);
        *open -= 1;
        if let Some(span) = sink.clip(Span { start, end }, depth.try_into().unwrap_or(u16::MAX)) {
            let (stack, recursive) = (node.stack, *open > 0);
            let call = FunctionCall { span, thread, stack, caller, depth, recursive, unfinished };
            sink.event(Event::Function(call));
        }
    }

    /// It is still counted, and its exit will find nothing to close.
    #[cold]
    fn give_up_innermost(&mut self, time: Timestamp, thread: ThreadId, sink: &mut Sink) {
        self.close(time, false, thread, sink);
        if !std::mem::replace(&mut sink.saw_too_deep_call, true) {
            let text = format!(
                "Calls more than {} deep were counted, but their time went to their callers.",
                units::count(MAX_FRAMES as u64)
            );
            sink.note(None, NoteKind::Warning, text);
        }
    }
}
