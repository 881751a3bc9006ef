//! The code that a borrowed thread runs, and the mailbox through which the thread that it starts makes calls for us.
//!
//! The borrowed thread finds its registers on its stack and puts them back itself. So wavetap lets go as soon as it
//! has set them, and may die at any moment. The code lies in the unused end of a page of the program's, which spares
//! a system call to map it.

use std::arch::global_asm;

use libc::user_regs_struct;

pub const MAILBOX_BYTES: u64 = 16 << 10;
/// With the borrowed thread's stack, since its own may be nearly full.
pub const AREA_BYTES: u64 = MAILBOX_BYTES + (256 << 10);

/// Places in the mailbox.
pub mod place {
    pub const NONCE: u64 = 0;
    /// One byte: [`super::CALL`] or [`super::END`], and zero once the call has returned.
    pub const STATE: u64 = 8;
    /// Lets a borrowed thread that was told to wait go on.
    pub const RELEASE: u64 = 12;
    /// A function and six arguments.
    pub const FUNCTION: u64 = 16;
    pub const RESULT: u64 = 72;
    pub const NAP: u64 = 80;
    /// How many naps fewer than usual the new thread waits for the next call.
    pub const HASTE: u64 = 96;
    /// The rest is for the calls' own use.
    pub const FREE: u64 = 104;
}

pub const CALL: u8 = 1;
pub const END: u8 = 2;
const NAP_NS: u64 = 100_000;
/// In naps, each about half as long again as it asks for: how long the new thread waits for a call.
pub const PATIENCE: u32 = 30_000;
/// The same for the borrowed thread's release. On a crowded machine a long pause does less harm than an early fork.
const LONGEST_HOLD: u64 = 6_000;
const RED_ZONE: u64 = 128;
/// glibc needs two signals to cancel threads and to change their user.
const BLOCKED: u64 = !(3 << 31);
/// x87, SSE, AVX and AVX-512.
const VECTOR_STATE: u32 = 0xe7;

global_asm!(
    ".pushsection .rodata",
    ".globl wavetap_stub, wavetap_stub_end",
    ".hidden wavetap_stub, wavetap_stub_end",
    ".balign 8",
    "wavetap_stub:",
    // Block signals, keeping the old mask on the stack.
    "mov rsi, rsp; mov rdx, rsp; call .Lset_mask",
    "mov eax, 9; mov rdi, rbx; mov esi, {area}; mov edx, 3; mov r10d, 0x22; or r8, -1; xor r9d, r9d; syscall",
    "mov rdi, rax; cmp rax, rbx; jne .Lreturn",
    "mov [rbx + {nonce}], r14; mov dword ptr [rbx + {nap} + 8], {nap_ns}",
    "mov r14, rsp; lea rsp, [rbx + {area} - 4096]; mov eax, {vectors}; xor edx, edx; xsave64 [rsp]",
    // Keep errno, and start a detached thread.
    "call r13; mov r13, rax; mov eax, [rax]; push rax; push rax",
    "mov rdi, rsp; xor esi, esi; lea rdx, [rip + .Lserve]; mov rcx, rbx; call r12",
    "mov r12d, {area}; test eax, eax; jnz .Lrestore",
    "mov rdi, [rsp]; call rbp",
    // A futex reads the mailbox with no fault if that is gone, and keeps the kernel's note of an interrupted sleep.
    ".Lhold: dec r15; js .Lstarted",
    "mov eax, 202; lea rdi, [rbx + {release}]; mov esi, 128; xor edx, edx; lea r10, [rbx + {nap}]; syscall",
    "cmp eax, -110; je .Lhold",
    ".Lstarted: add rbx, {mailbox}; sub r12d, {mailbox}",
    ".Lrestore: pop rax; pop rax; mov [r13], eax; mov eax, {vectors}; xor edx, edx; xrstor64 [rsp]",
    "mov rsp, r14; mov rdi, rbx; mov esi, r12d",
    ".Lreturn: mov eax, 11; syscall",
    // A signal that came meanwhile ends the interrupted call, if it would have done so.
    "cmp qword ptr [rsp + 8], 0; je .Lunblock",
    "mov eax, 127; lea rdi, [rsp - 8]; mov esi, 8; syscall; test eax, eax; jnz .Lunblock",
    "mov rbx, [rsp]; not rbx; and rbx, [rsp - 8]; btr rbx, {own_signal} - 1",
    ".Lsignal: bsf rdi, rbx; jz .Lunblock; btr rbx, rdi; inc edi",
    "mov eax, 13; xor esi, esi; lea rdx, [rsp - 32]; mov r10d, 8; syscall; test eax, eax; jnz .Lsignal",
    "cmp qword ptr [rdx], 1; jbe .Lsignal; mov eax, [rsp + 8]; test [rdx + 8], eax; jnz .Lsignal",
    "mov qword ptr [rsp + 16 * 8], -4; add qword ptr [rsp + 18 * 8], 2",
    ".Lunblock: mov rsi, rsp; xor edx, edx; call .Lset_mask; pop rax; pop rax",
    "pop r15; pop r14; pop r13; pop r12; pop r11; pop r10; pop r9; pop r8",
    "pop rdi; pop rsi; pop rbp; pop rbx; pop rdx; pop rcx; pop rax; popfq; ret {red_zone}",
    ".Lset_mask: mov eax, 14; mov edi, 2; mov r10d, 8; syscall; ret",
    // The new thread.
    ".Lserve: push rbx; push rbp; push rax; mov rbx, rdi",
    ".Lnext: mov ebp, {patience}; sub ebp, [rbx + {haste}]",
    ".Lpoll: cmp byte ptr [rbx + {state}], {call}; ja .Lend; je .Lcall",
    "mov eax, 35; lea rdi, [rbx + {nap}]; xor esi, esi; syscall; dec ebp; jnz .Lpoll",
    ".Lend: mov eax, 11; mov rdi, rbx; mov esi, {mailbox}; syscall; pop rax; pop rbp; pop rbx; ret",
    ".Lcall: mov rdi, [rbx + {function} + 8]; mov rsi, [rbx + {function} + 16]; mov rdx, [rbx + {function} + 24]",
    "mov rcx, [rbx + {function} + 32]; mov r8, [rbx + {function} + 40]; mov r9, [rbx + {function} + 48]",
    "xor eax, eax; call [rbx + {function}]; mov [rbx + {result}], rax; mov byte ptr [rbx + {state}], 0; jmp .Lnext",
    ".balign 8",
    "wavetap_stub_end:",
    ".popsection",
    area = const AREA_BYTES, mailbox = const MAILBOX_BYTES, nonce = const place::NONCE, state = const place::STATE,
    release = const place::RELEASE, function = const place::FUNCTION, result = const place::RESULT,
    nap = const place::NAP, nap_ns = const NAP_NS, patience = const PATIENCE, call = const CALL,
    haste = const place::HASTE, vectors = const VECTOR_STATE, red_zone = const RED_ZONE,
    own_signal = const wavetap_wire::perf::SIGNAL,
);

pub fn code() -> &'static [u64] {
    unsafe extern "C" {
        static wavetap_stub: u64;
        static wavetap_stub_end: u64;
    }
    let [start, end] = [&raw const wavetap_stub, &raw const wavetap_stub_end];
    // SAFETY: the two labels enclose constant, aligned words.
    unsafe { std::slice::from_raw_parts(start, (end as usize - start as usize) / 8) }
}

/// What a signal with a handler does to the system call that the thread goes back into.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum OnSignal {
    Nothing = 0,
    Fails = 1 << 32,
    FailsWithoutRestartFlag = libc::SA_RESTART as u64,
}

/// All are addresses in the process, but for the last two.
pub struct Errand {
    pub code: u64,
    /// Where nothing is mapped.
    pub area: u64,
    pub create_thread: u64,
    pub detach_thread: u64,
    pub errno_location: u64,
    pub nonce: u64,
    /// The thread waits for its release, for about a second at most.
    pub holds: bool,
}

impl Errand {
    /// The registers that start it, and the words that must be at their `rsp` to go on from `resume` afterwards.
    pub fn prepare(&self, resume: &user_regs_struct, on_signal: OnSignal) -> (user_regs_struct, [u64; 19]) {
        const DIRECTION_FLAG: u64 = 1 << 10;
        let &user_regs_struct {
            r15,
            r14,
            r13,
            r12,
            r11,
            r10,
            r9,
            r8,
            rdi,
            rsi,
            rbp,
            rbx,
            rdx,
            rcx,
            rax,
            eflags,
            rip,
            ..
        } = resume;
        let rule = on_signal as u64;
        let words = [
            BLOCKED, rule, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax, eflags,
            rip,
        ];
        let start = user_regs_struct {
            rip: self.code,
            rsp: resume.rsp.wrapping_sub(RED_ZONE + size_of_val(&words) as u64),
            // The kernel must not restart a system call there.
            orig_rax: u64::MAX,
            rax: 0,
            eflags: eflags & !DIRECTION_FLAG,
            rbx: self.area,
            r12: self.create_thread,
            rbp: self.detach_thread,
            r13: self.errno_location,
            r14: self.nonce,
            r15: if self.holds { LONGEST_HOLD } else { 0 },
            ..*resume
        };
        (start, words)
    }
}
