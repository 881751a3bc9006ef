//! The code that a rewritten file runs first, to get the agent into its process.
//!
//! If the agent is there, it is told of the module. Otherwise a shell command is asked, which answers with one string
//! for a library and two for a program, each ended by a NUL. A library loads the file that its string names. A program
//! starts again as the first string, with the second added to its environment, so that the agent is preloaded. With no
//! answer the file runs unprofiled.

use std::arch::global_asm;

/// The words that the code reads follow the link's in the same page, in this order. All are weak.
pub const IMPORTS: [&str; 8] =
    ["wavetap_rewritten", "environ", "getauxval", "popen", "fread", "pclose", "dlopen", "execve"];
const ANSWER_BYTES: usize = 16 * 1024;

// It is called as an initialiser, with `argc`, `argv` and `envp`. It is only ever copied, so it lies among the data.
global_asm!(
    ".pushsection .rodata.wavetap_boot, \"a\"",
    ".globl wavetap_boot_start, wavetap_boot_end",
    ".hidden wavetap_boot_start, wavetap_boot_end",
    "wavetap_boot_start:",
    "endbr64",
    "push rbp; mov rbp, rsp; push rdi; push rsi; push rdx; push rbx; push r12; push r13",
    "lea rbx, [rip + 7f]; movsxd rax, dword ptr [rbx]; add rbx, rax",
    // A program comes here before the C library is set up, and the agent then finds the module by itself.
    "cmp qword ptr [rbx], 0; je 2f",
    "cmp dword ptr [rip + 7f + 8], 0; jne 6f",
    "call [rbx]; jmp 6f",
    "2: mov rax, [rbx + 8]; cmp qword ptr [rax], 0; jne 3f; mov [rax], rdx",
    // With raised privileges, nothing on PATH may be run.
    "3: mov edi, {AT_SECURE}; call [rbx + 16]; test rax, rax; jnz 6f",
    "lea rdi, [rip + wavetap_boot_end]; lea rsi, [rip + 8f]; call [rbx + 24]; test rax, rax; jz 6f",
    "mov r12, rax; sub rsp, {ANSWER_BYTES}",
    "mov rdi, rsp; mov esi, 1; mov edx, {ANSWER_BYTES} - 2; mov rcx, r12; call [rbx + 32]",
    "mov word ptr [rsp + rax], 0; mov rdi, r12; call [rbx + 40]",
    "mov r13, rsp; cmp byte ptr [r13], 0; je 6f",
    "cmp dword ptr [rip + 7f + 8], 0; jne 4f",
    "cmp qword ptr [rbx + 48], 0; je 6f",
    "mov rdi, r13; mov esi, {FLAGS}; call [rbx + 48]; jmp 6f",
    // The new environment is pushed from its end.
    "4: mov rdi, r13; xor eax, eax; or rcx, -1; repne scasb; push 0; push rdi",
    "mov rsi, [rbp - 24]; mov rdi, rsi; or rcx, -1; repne scasq; sub rdi, 8",
    "5: cmp rdi, rsi; je 9f; sub rdi, 8; push qword ptr [rdi]; jmp 5b",
    "9: mov rdx, rsp; and rsp, -16; mov rdi, r13; mov rsi, [rbp - 16]; call [rbx + 56]",
    "6: lea rsp, [rbp - 48]; pop r13; pop r12; pop rbx; pop rdx; pop rsi; pop rdi; pop rbp",
    "movsxd rax, dword ptr [rip + 7f + 4]; test rax, rax; jz 22f",
    "lea rcx, [rip + 7f]; add rax, rcx; jmp rax",
    "22: ret",
    "8: .asciz \"re\"",
    "7: .long 0, 0, 0",
    "wavetap_boot_end:",
    ".popsection",
    AT_SECURE = const 23,
    ANSWER_BYTES = const ANSWER_BYTES,
    // RTLD_NOW | RTLD_GLOBAL
    FLAGS = const 0x102,
);

unsafe extern "C" {
    safe static wavetap_boot_start: u8;
    safe static wavetap_boot_end: u8;
}

/// The code as it must be at `address`. `next` is the initialiser whose place it takes.
pub fn code(address: u64, imports: u64, next: Option<u64>, is_program: bool, command: &[u8]) -> Vec<u8> {
    let (start, end) = (&raw const wavetap_boot_start, &raw const wavetap_boot_end);
    // SAFETY: both are labels in one section of constants, the first before the second.
    let template = unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) };
    let code = &template[..template.len() - 12];
    let distance = |to: u64| to.wrapping_sub(address + code.len() as u64) as u32;
    let words = [distance(imports), next.map_or(0, distance), is_program.into()];
    [code, bytemuck::cast_slice(&words), command, b"\0"].concat()
}
