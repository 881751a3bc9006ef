//! What is sampled on the host: stacks, turns on a core, and telemetry.

use serde::{Deserialize, Serialize};

use crate::{FunctionId, Span, StackId, State, ThreadId, TrackId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cpu {
    pub span: Span,
    /// For a reading of the whole machine, the main thread of the first process.
    pub thread: ThreadId,
    pub kind: CpuKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CpuKind {
    Sample(Sample),
    /// The thread had this core for the span.
    Turn {
        core: u32,
        preempted: bool,
    },
    Reading {
        track: TrackId,
        value: f64,
    },
}

/// Looks at a thread that all found the same stack. They are spread evenly from the span's start to its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub stack: StackId,
    pub state: State,
    pub count: u32,
    /// The time that they stand for.
    pub weight_ns: u64,
}

impl State {
    pub fn is_running(self) -> bool {
        matches!(self, State::User | State::Kernel)
    }
}

impl Sample {
    /// Of one with this `span`, the looks that fall in `part`.
    pub fn within(self, span: Span, part: Span) -> Option<Sample> {
        let (inside, steps) = (span.overlap(part)?, u128::from(self.count.saturating_sub(1)));
        let length @ 1.. = u128::from(span.nanoseconds()) else { return Some(self) };
        let [from, to] = [inside.start, inside.end].map(|time| u128::from(time.since(span.start)) * steps);
        let count = (to / length + 1).checked_sub(from.div_ceil(length)).filter(|count| *count > 0)?;
        Some(Sample {
            count: count as u32,
            weight_ns: (u128::from(self.weight_ns) * count / (steps + 1)) as u64,
            ..self
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FunctionKind {
    #[default]
    Native,
    Inlined,
    /// It is named by its place in its module.
    Nameless,
    Python,
    /// It stands for frames that are not known.
    Remark,
}

/// One whose lines are in several files has an entry for each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub kind: FunctionKind,
    /// Demangled.
    pub name: String,
    /// These two are paths, or empty.
    pub module: String,
    pub file: String,
}

impl Function {
    /// The outermost frame of a stack that could not be finished.
    pub const TRUNCATED: &str = "[truncated]";
    pub const KERNEL: &str = "[kernel]";
    /// Stands for the callers of a probed function, once the call tree is full.
    pub const OTHER_CALLERS: &str = "[other callers]";

    /// The name of a probed loop as its function's and the rest. For any other name, the rest is empty.
    pub fn split_loop(name: &str) -> (&str, &str) {
        name.split_at(name.rfind(" [loop").unwrap_or(name.len()))
    }

    pub fn remark(name: &str) -> Function {
        Function { kind: FunctionKind::Remark, name: name.into(), ..Function::default() }
    }

    /// Such as `data.py:88`, if the file is known.
    pub fn location(&self, line: u32) -> Option<String> {
        let file = self.file.rsplit('/').next().filter(|file| !file.is_empty())?;
        Some(if line == 0 { file.into() } else { format!("{file}:{line}") })
    }

    /// As flame graphs have it: a Python frame with its line, and a native one bare.
    pub fn label(&self, line: u32) -> String {
        match self.location(line).filter(|_| self.kind == FunctionKind::Python) {
            Some(location) => format!("{} ({location})", self.name),
            None => self.name.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Always a lower id than the stack's own.
    pub caller: Option<StackId>,
    pub function: FunctionId,
    /// Zero if unknown.
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Track {
    pub name: String,
    pub unit: String,
    /// Otherwise it is of the machine, or a GPU.
    pub is_of_process: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_span_has_the_looks_that_fall_in_it() {
        let sample = Sample { stack: StackId(0), state: State::Sleep, count: 5, weight_ns: 500 };
        let weight =
            |from, to| sample.within(Span::new(100, 500), Span::new(from, to)).map(|part| part.weight_ns);
        assert_eq!(
            [weight(0, 999), weight(150, 350), weight(210, 290), weight(500, 600)],
            [Some(500), Some(200), None, Some(100)]
        );
    }
}
