//! Reads this process's memory without a fault, by asking the kernel about each page first.

use std::arch::asm;

use wavetap_stack::{Memory, PAGE_BYTES};

const REMEMBERED_PAGES: usize = 32;
/// A thread's stack is followed this far down at a time. What lies further is another stack.
const MAX_STACK_GROWTH: u64 = 16 << 20;

/// The part of a thread's own stack that is known to be there, which it stays. All zeroes is none.
#[derive(Clone, Copy)]
pub struct KnownStack {
    low: u64,
    high: u64,
    /// The page below `low` is a guard.
    has_ended: bool,
}

impl KnownStack {
    /// `address` is on the thread's own stack.
    pub fn from(address: u64) -> KnownStack {
        let low = address & !(PAGE_BYTES - 1);
        KnownStack { low, high: low + PAGE_BYTES, has_ended: false }
    }

    pub fn reach(&mut self, address: u64) {
        while !self.has_ended && (1..MAX_STACK_GROWTH).contains(&self.low.wrapping_sub(address)) {
            self.has_ended = !is_readable(self.low - PAGE_BYTES);
            self.low -= if self.has_ended { 0 } else { PAGE_BYTES };
        }
    }
}

/// For one walk, since a page that was there may go.
pub struct Checked {
    stack: KnownStack,
    pages: [u64; REMEMBERED_PAGES],
    /// Only the first page is refused. For structures that are known to be sound.
    pub is_trusting: bool,
}

impl Checked {
    pub fn new(stack: KnownStack) -> Checked {
        Checked { stack, pages: [u64::MAX; REMEMBERED_PAGES], is_trusting: false }
    }

    #[inline(never)]
    fn has_pages(&mut self, first: u64, last: u64) -> bool {
        (first / PAGE_BYTES..=last / PAGE_BYTES).all(|page| {
            self.pages.get_mut(page as usize % REMEMBERED_PAGES).is_some_and(|known| {
                let is_there = *known == page || is_readable(page * PAGE_BYTES);
                *known = if is_there { page } else { *known };
                is_there
            })
        })
    }
}

impl Memory for Checked {
    #[inline(always)]
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        let last =
            address.checked_add((into.len() as u64).saturating_sub(1)).filter(|_| address >= PAGE_BYTES)?;
        let is_there = (self.stack.low <= address && last < self.stack.high)
            || self.is_trusting
            || self.has_pages(address, last);
        // SAFETY: the pages were there a moment ago. They hold this thread's frames and what those keep alive, so
        // only a stray address, in a page that another thread unmaps in that moment, could fault.
        is_there.then(|| unsafe {
            std::ptr::copy_nonoverlapping(address as *const u8, into.as_mut_ptr(), into.len())
        })
    }
}

/// For reads outside a walk.
pub fn own_memory() -> impl Memory {
    Checked::new(KnownStack { low: 0, high: 0, has_ended: true })
}

/// The kernel reads the mask before it looks at the rest, and no sandbox forbids this call.
pub fn is_readable(address: u64) -> bool {
    let outcome: i64;
    // SAFETY: with no such action as -1, the call changes nothing.
    unsafe {
        asm!(
            "syscall",
            inout("rax") libc::SYS_rt_sigprocmask => outcome,
            in("rdi") -1, in("rsi") address, in("rdx") 0, in("r10") 8, out("rcx") _, out("r11") _,
            options(nostack, readonly),
        );
    }
    outcome == -i64::from(libc::EINVAL)
}
