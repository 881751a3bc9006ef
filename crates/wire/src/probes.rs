//! Function probes: how an agent gets a module's patches, and what they are made of.
//!
//! An agent that meets a module connects to the session's socket with [`SOCKET_SUFFIX`] added. It sends a [`Question`]
//! and the module's path, with the open file. The answer is an [`Answer`] with a file that holds an [`Image`], and
//! one for the counters if there are any. A module that is left alone gets no answer.
//!
//! An image is given memory within 2 GiB of its module: a page whose first word points to a [`Link`], the counters,
//! and the trampolines. Addresses here are the module's own, before its bias is added.

use bytemuck::{Pod, Zeroable};

pub const SOCKET_SUFFIX: &str = "p";
/// In the dynamic section of a file that was rewritten.
pub const REWRITTEN_TAG: u64 = 0x6077_7470;
/// In the environment of what a rewritten file starts to get itself recorded. Such files rely on it.
pub const BOOTING: &str = "WAVETAP_BOOTING=1";
/// Of all modules of one recording. A record has 24 bits for the number.
pub const MAX_REGIONS: u32 = 1 << 24;
/// In a chunk's thread id: the records are from a signal handler that interrupted a probe.
pub const SPARE_LANE: u32 = 1 << 31;
pub const PAGE: u64 = 4096;

/// What a probe reports of a region, which is a function or a loop. Rewritten files hold these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Enter = 0,
    Exit = 1,
    EnterLoop = 2,
    ExitLoop = 3,
}

/// A probe steps over the red zone, pushes `rcx`, loads a pointer to this into it, and unless that is null pushes
/// `region << 8 | step` and calls the handler. That pops the number, and keeps all else but `rcx`.
/// Rewritten files rely on this.
#[repr(C)]
pub struct Link {
    pub handler: usize,
    /// Makes the pushed number the low half of a record's head.
    pub addend: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Question {
    pub version: u32,
    /// 1 for the program, and 0 for a library.
    pub is_program: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Answer {
    /// The recording's number for the module's region 0.
    pub first_region: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// Where the memory was taken to begin. The image of a rewritten file has it there, and brings no code.
    pub base: u32,
    /// Whole pages of 64-bit counters.
    pub counter_bytes: u32,
    pub code_bytes: u32,
}

impl Layout {
    pub fn counters(&self) -> u64 {
        u64::from(self.base) + PAGE
    }

    pub fn code(&self) -> u64 {
        self.counters() + u64::from(self.counter_bytes)
    }

    pub fn bytes(&self) -> u64 {
        PAGE + u64::from(self.counter_bytes) + u64::from(self.code_bytes).next_multiple_of(PAGE)
    }
}

/// A change to the module's code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Edit {
    pub address: u32,
    pub length: u8,
    /// 1 if the last four new bytes are a distance to the trampolines.
    pub leads_out: u8,
    pub before: [u8; 5],
    pub after: [u8; 5],
}

impl Edit {
    pub fn old_bytes(&self) -> &[u8] {
        self.before.get(..self.length.into()).unwrap_or_default()
    }

    /// The first `length` count. `shift` is how far past `base` the memory is; `None` if that is out of reach.
    pub fn new_bytes(&self, shift: i64) -> Option<[u8; 5]> {
        let mut bytes = self.after;
        if self.leads_out != 0 {
            add_distance(bytes.get_mut(..self.length.into())?.last_chunk_mut()?, shift)?;
        }
        Some(bytes)
    }
}

fn add_distance(field: &mut [u8; 4], more: i64) -> Option<()> {
    *field = i32::try_from(i64::from(i32::from_le_bytes(*field)).checked_add(more)?).ok()?.to_le_bytes();
    Some(())
}

/// From `place` up to the next row, the thread is about to do what the original code does at `origin`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    /// An offset into the trampolines; for an island, an address.
    pub place: u32,
    pub origin: u32,
    /// Bytes by which the stack pointer is below the original's.
    pub pushed: u32,
}

/// Where a thread that is about to run `address` of the original code goes on, as an offset into the trampolines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Detour {
    pub address: u32,
    pub offset: u32,
}

/// Each list is sorted by its first field.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Image<'a> {
    pub layout: Layout,
    pub edits: &'a [Edit],
    /// The offsets in `code` of the 32-bit distances that lead into the module.
    pub fixups: &'a [u32],
    pub rows: &'a [Row],
    /// Jumps in spare bytes of the module, which short hops lead to.
    pub islands: &'a [Row],
    /// The places that hold `int3`.
    pub traps: &'a [Detour],
    /// The instructions that have moved and have no jump in their place, for a thread that is stopped at one.
    pub detours: &'a [Detour],
    pub code: &'a [u8],
}

impl<'a> Image<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        use bytemuck::cast_slice as bytes;
        let Image { layout, edits, fixups, rows, islands, traps, detours, code } = *self;
        let lists =
            [bytes(edits), bytes(fixups), bytes(rows), bytes(islands), bytes(traps), bytes(detours), code];
        let lengths = lists.map(|list| list.len() as u32);
        [bytemuck::bytes_of(&layout), bytes(&lengths)].into_iter().chain(lists).collect::<Vec<_>>().concat()
    }

    /// `bytes` must be aligned to four.
    pub fn parse(bytes: &'a [u8]) -> Option<Image<'a>> {
        fn take<'a, T: Pod>(rest: &mut &'a [u8], bytes: u32) -> Option<&'a [T]> {
            bytemuck::try_cast_slice(rest.split_off(..bytes as usize)?).ok()
        }

        let rest = &mut { bytes };
        let layout = *take::<Layout>(rest, size_of::<Layout>() as u32)?.first()?;
        let [edits, fixups, rows, islands, traps, detours, code] = *take::<[u32; 7]>(rest, 28)?.first()?;
        Some(Image {
            layout,
            edits: take(rest, edits)?,
            fixups: take(rest, fixups)?,
            rows: take(rest, rows)?,
            islands: take(rest, islands)?,
            traps: take(rest, traps)?,
            detours: take(rest, detours)?,
            code: take(rest, code)?,
        })
    }

    /// Writes the trampolines as they must be `shift` bytes past `base`. `None` if the module is then out of reach.
    pub fn place_code(&self, room: &mut [u8], shift: i64) -> Option<()> {
        room.get_mut(..self.code.len())?.copy_from_slice(self.code);
        let mut fields = self.fixups.iter().map(|offset| *offset as usize);
        fields.try_for_each(|offset| add_distance(room.get_mut(offset..)?.first_chunk_mut()?, -shift))
    }
}

/// An entry of the list through which a walk of the stack finds its way out of trampolines. Addresses are the
/// process's.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Patched {
    /// The next entry, or zero.
    pub next: u64,
    pub bias: u64,
    /// Of the image's memory, or zero in an entry that is not in use.
    pub base: u64,
    /// The address and length of each.
    pub image: [u64; 2],
    pub rows: [u64; 2],
    pub islands: [u64; 2],
    /// Where each begins and ends.
    pub code: [u64; 2],
    pub module: [u64; 2],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_read_back_and_moved() {
        let edit = Edit { address: 7, length: 5, leads_out: 1, before: [1; 5], after: [0xe9, 16, 0, 0, 0] };
        let (edits, rows) = ([edit], [Row { place: 0, origin: 12, pushed: 0 }]);
        let code = [0xe9, 0xf0, 0xff, 0xff, 0xff];
        let image = Image { edits: &edits, fixups: &[1], rows: &rows, code: &code, ..Image::default() };
        let bytes = image.to_bytes();
        assert_eq!(Image::parse(&bytes), Some(image));
        assert_eq!(Image::parse(&bytes[..bytes.len() - 1]), None);

        let mut room = [0; 5];
        assert_eq!((image.place_code(&mut room, -16), room), (Some(()), [0xe9, 0, 0, 0, 0]));
        assert_eq!(edit.new_bytes(-16), Some([0xe9, 0, 0, 0, 0]));
        assert_eq!((image.place_code(&mut room, 1 << 31), edit.new_bytes(1 << 31)), (None, None));
    }
}
