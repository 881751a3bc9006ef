//! Where CPython keeps what is read, from `offsetof` on each release's headers. Free-threaded builds differ.

#[derive(Clone, Copy, PartialEq)]
pub enum Calls {
    /// Each frame is a call of the interpreter.
    OnePerFrame,
    /// The first frame of a call is flagged, and a list on the native stack has the calls.
    Flagged,
    /// Each call puts a frame of its own on the native stack.
    EntryFrames,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub calls: Calls,
    /// In the runtime and in an interpreter. From 3.13 on, these are where the runtime lists the true ones.
    pub first_interpreter: u64,
    pub first_thread: u64,
    /// In a thread's state. With `inner_frame`, `frame` leads to a structure that has it there.
    pub pthread: u64,
    pub frame: u64,
    pub inner_frame: Option<u64>,
    /// In a frame.
    pub caller: u64,
    pub code: u64,
    pub instruction: u64,
    pub entry: u64,
    /// In a code object.
    pub name: u64,
    pub file: u64,
    pub first_line: u64,
    pub lines: u64,
    pub bytecode: u64,
    /// In a string that is ASCII, and in any other.
    pub text: [u64; 2],
}

pub const NEXT_THREAD: u64 = 8;
pub const OUTER_CALL: u64 = 16;
pub const OBJECT_TYPE: u64 = 8;
pub const LENGTH: u64 = 16;
pub const STRING_HASH: u64 = 24;
pub const STRING_STATE: u64 = 32;
pub const BYTES: u64 = 32;
/// A frame with this owner or a higher one is the interpreter's own.
pub const ENTRY_OWNER: u8 = 3;

const V3_9: Layout = Layout {
    calls: Calls::OnePerFrame,
    first_interpreter: 32,
    first_thread: 8,
    pthread: 176,
    frame: 24,
    inner_frame: None,
    caller: 24,
    code: 32,
    instruction: 104,
    entry: 0,
    name: 112,
    file: 104,
    first_line: 40,
    lines: 120,
    bytecode: 0,
    text: [48, 72],
};
const V3_10: Layout = Layout { instruction: 96, ..V3_9 };
const V3_11: Layout = Layout {
    calls: Calls::Flagged,
    first_interpreter: 40,
    first_thread: 16,
    pthread: 152,
    frame: 56,
    inner_frame: Some(8),
    caller: 48,
    instruction: 56,
    entry: 68,
    name: 128,
    file: 112,
    first_line: 72,
    lines: 136,
    bytecode: 184,
    ..V3_10
};
const V3_12: Layout = Layout {
    calls: Calls::EntryFrames,
    first_thread: 72,
    pthread: 136,
    inner_frame: Some(0),
    caller: 8,
    code: 0,
    entry: 70,
    first_line: 68,
    bytecode: 192,
    text: [40, 56],
    ..V3_11
};
const V3_13: Layout = Layout { pthread: 152, frame: 72, inner_frame: None, bytecode: 200, ..V3_12 };
const V3_14: Layout = Layout { entry: 74, bytecode: 208, ..V3_13 };

pub fn of(minor: u64) -> Option<&'static Layout> {
    const ALL: &[Layout] = &[V3_9, V3_10, V3_11, V3_12, V3_13, V3_14];
    ALL.get(minor.checked_sub(9)? as usize)
}
