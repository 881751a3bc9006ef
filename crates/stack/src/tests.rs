use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

/// This process's memory, with about one byte in `spoilt` changed.
struct Own {
    file: File,
    spoilt: u64,
    seed: u64,
}

impl Memory for Own {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        self.file.read_exact_at(into, address).ok()?;
        for (at, byte) in (address..).zip(into) {
            let hash = (at ^ self.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
            *byte ^= if self.spoilt > 0 && hash.is_multiple_of(self.spoilt) { (hash >> 30) as u8 } else { 0 };
        }
        Some(())
    }
}

unsafe extern "C" {
    safe static _r_debug: u8;
    safe static __ehdr_start: u8;
}

#[inline(never)]
fn walk_from(depth: u32, spoilt: u64, seed: u64) -> (Walk, Vec<u64>) {
    if depth > 0 {
        return black_box(walk_from(depth - 1, spoilt, seed));
    }
    let (address, rsp): (u64, u64);
    // SAFETY: it only reads two registers.
    unsafe { std::arch::asm!("lea {}, [rip]", "mov {}, rsp", out(reg) address, out(reg) rsp) };
    let loader =
        Loader { list: &raw const _r_debug as u64, program: &raw const __ehdr_start as u64, patched: 0 };
    let mut memory = Own { file: File::open("/proc/self/mem").unwrap(), spoilt, seed };
    let (mut walker, mut frames) = (bytemuck::allocation::zeroed_box::<Walker>(), vec![0; 300]);
    let no_python = |_: &mut Own, _: &python::Python, _: &mut [u64]| Walk { frames: 0, is_whole: true };
    let walk = walker.walk(&mut memory, &loader, Registers::blocked(address, rsp), no_python, &mut frames);
    frames.truncate(walk.frames);
    (walk, frames)
}

#[test]
fn each_level_of_a_recursion_is_a_frame() {
    let [(shallow, _), (deep, frames), (too_deep, _)] = [0, 100, 400].map(|depth| walk_from(depth, 0, 0));
    assert_eq!((shallow.is_whole, deep), (true, Walk { frames: shallow.frames + 100, is_whole: true }));
    assert!(frames[1..=100].iter().all(|frame| *frame == frames[1]));
    assert_eq!(too_deep, Walk { frames: 300, is_whole: false });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..Default::default() })]

    #[test]
    fn spoilt_memory_ends_a_walk_and_no_more(spoilt in 5u64..400, seed: u64) {
        let (walk, frames) = walk_from(5, spoilt, seed);
        prop_assert!(!frames.is_empty() && walk.frames == frames.len());
    }

    #[test]
    fn a_frame_survives_its_word(code in 0u64..1 << 44, instruction in 0u32..1 << 19) {
        for frame in [Frame::Native(code), Frame::Generated, Frame::Python { code: code * 8, instruction }] {
            prop_assert_eq!(Frame::unpack(frame.pack()), frame);
        }
    }

    #[test]
    fn any_table_gives_a_line_near_the_first(minor in 9u64..=10, table: Vec<u8>, instruction in 0u32..500) {
        prop_assert!(python::line(minor, &table, 1 << 20, instruction).abs_diff(1 << 20) <= 128 * table.len() as u32);
        python::line(minor + 2, &table, 1, instruction);
    }
}
