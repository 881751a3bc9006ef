//! The code that a rewritten file runs first, to get the agent into its process.
//!
//! If the agent is there, it is told of the module. Otherwise a shell command is asked, which answers with strings,
//! each ended by a NUL. A library loads the file that the first names. A program starts again as the first, with the
//! second at the end of its environment and the third at the start: the loader takes a variable's last entry, and a
//! sanitizer its first. With no answer the file runs unprofiled.
//!
//! The shell, or wavetap itself, may load a rewritten library too. So the command gets [`BOOTING`] in its environment,
//! and a file that finds that asks nobody.

use std::arch::global_asm;

use wavetap_wire::probes::BOOTING;

/// The words that the code reads follow the link's in the same page, in this order. All are weak.
pub const IMPORTS: [&str; 3] = ["wavetap_rewritten", "getauxval", "dlopen"];
const ANSWER_BYTES: usize = 16 * 1024;

// It is called as an initialiser, with `argc`, `argv` and `envp`. In a program that is before the C library is set up,
// so it makes its own system calls. It is only ever copied, so it lies among the data. Three numbers end it: the
// distances to the imports and to the next initialiser, and whether it is in a program. `BOOTING` and the command follow.
global_asm!(
    ".pushsection .rodata.wavetap_boot, \"a\"",
    ".globl wavetap_boot_start, wavetap_boot_end",
    ".hidden wavetap_boot_start, wavetap_boot_end",
    "wavetap_boot_start: endbr64",
    "push rbp; mov rbp, rsp; push rdi; push rsi; push rdx; push rbx; push r12; push r13; push r14; push r15",
    "lea rbx, [rip + .Lboot_numbers]; movsxd rax, dword ptr [rbx]; add rbx, rax",
    // The agent finds a program by itself, once it can.
    "cmp qword ptr [rbx], 0; je .Lboot_ask",
    "cmp dword ptr [rip + .Lboot_numbers + 8], 0; jne .Lboot_done",
    "call [rbx]; jmp .Lboot_done",
    // With raised privileges, nothing on PATH may be run.
    ".Lboot_ask: mov edi, {AT_SECURE}; call [rbx + 8]; test rax, rax; jnz .Lboot_done",
    // r13 is the answer, and r12 a copy of the environment with r15 for its last entry.
    "sub rsp, {ANSWER_BYTES}; mov r13, rsp",
    "push 0; lea rax, [rip + wavetap_boot_end]; push rax; mov r15, rsp",
    "mov r8, [rbp - 24]; test r8, r8; jz .Lboot_copied",
    "mov rdi, r8; xor eax, eax; or rcx, -1; repne scasq; lea r9, [rdi - 8]",
    ".Lboot_copy: cmp r9, r8; je .Lboot_copied",
    "sub r9, 8; mov rsi, [r9]; push rsi",
    "lea rdi, [rip + wavetap_boot_end]; mov ecx, {BOOTING_BYTES}; repe cmpsb; jne .Lboot_copy",
    "jmp .Lboot_done",
    ".Lboot_copied: mov r12, rsp; and rsp, -16",
    // The shell's arguments, and then a pipe.
    "push 0; push 0; lea rax, [rip + wavetap_boot_end + {BOOTING_BYTES}]; push rax",
    "lea rax, [rip + .Lboot_option]; push rax; lea rax, [rip + .Lboot_shell]; push rax; push 0",
    "mov rdi, rsp; mov esi, {O_CLOEXEC}; mov eax, {PIPE2}; syscall; test eax, eax; jnz .Lboot_done",
    "mov eax, {VFORK}; syscall; mov r14d, eax; test eax, eax; jnz .Lboot_parent",
    "mov edi, [rsp + 4]; mov esi, 1; mov eax, {DUP2}; syscall",
    "mov edi, 1; mov esi, {F_SETFD}; xor edx, edx; mov eax, {FCNTL}; syscall",
    "lea rsi, [rsp + 8]; mov rdi, [rsi]; mov rdx, r12; mov eax, {EXECVE}; syscall",
    "mov edi, 127; mov eax, {EXIT}; syscall",
    ".Lboot_parent: mov edi, [rsp + 4]; mov eax, {CLOSE}; syscall",
    "mov rsi, r13; mov edx, {ANSWER_BYTES} - 4; mov edi, [rsp]",
    ".Lboot_read: xor eax, eax; syscall; cmp rax, -{EINTR}; je .Lboot_read",
    "test rax, rax; jle .Lboot_answered",
    "add rsi, rax; sub edx, eax; jmp .Lboot_read",
    ".Lboot_answered: mov dword ptr [rsi], 0; mov eax, {CLOSE}; syscall",
    "test r14d, r14d; js .Lboot_done",
    "mov edi, r14d; xor esi, esi; xor edx, edx; xor r10d, r10d",
    ".Lboot_wait: mov eax, {WAIT4}; syscall; cmp rax, -{EINTR}; je .Lboot_wait",
    "cmp byte ptr [r13], 0; je .Lboot_done",
    "cmp dword ptr [rip + .Lboot_numbers + 8], 0; jne .Lboot_again",
    "cmp qword ptr [rbx + 16], 0; je .Lboot_done",
    "mov rdi, r13; mov esi, {NOW_AND_GLOBAL}; call [rbx + 16]; jmp .Lboot_done",
    ".Lboot_again: mov rdi, r13; xor eax, eax; or rcx, -1; repne scasb; mov [r15], rdi",
    "repne scasb; cmp byte ptr [rdi], 0; je .Lboot_execute; sub r12, 8; mov [r12], rdi",
    ".Lboot_execute:",
    "mov rdi, r13; mov rsi, [rbp - 16]; mov rdx, r12; mov eax, {EXECVE}; syscall",
    ".Lboot_done: lea rsp, [rbp - 64]; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rdx; pop rsi; pop rdi; pop rbp",
    "movsxd rax, dword ptr [rip + .Lboot_numbers + 4]; test rax, rax; jz .Lboot_return",
    "lea rcx, [rip + .Lboot_numbers]; add rax, rcx; jmp rax",
    ".Lboot_return: ret",
    ".Lboot_shell: .asciz \"/bin/sh\"",
    ".Lboot_option: .asciz \"-c\"",
    ".Lboot_numbers: .long 0, 0, 0",
    "wavetap_boot_end:",
    ".popsection",
    ANSWER_BYTES = const ANSWER_BYTES,
    BOOTING_BYTES = const BOOTING.len() + 1,
    AT_SECURE = const libc::AT_SECURE,
    NOW_AND_GLOBAL = const libc::RTLD_NOW | libc::RTLD_GLOBAL,
    O_CLOEXEC = const libc::O_CLOEXEC,
    F_SETFD = const libc::F_SETFD,
    EINTR = const libc::EINTR,
    PIPE2 = const libc::SYS_pipe2,
    VFORK = const libc::SYS_vfork,
    DUP2 = const libc::SYS_dup2,
    FCNTL = const libc::SYS_fcntl,
    EXECVE = const libc::SYS_execve,
    EXIT = const libc::SYS_exit,
    CLOSE = const libc::SYS_close,
    WAIT4 = const libc::SYS_wait4,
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
    [code, bytemuck::cast_slice(&words), BOOTING.as_bytes(), b"\0", command, b"\0"].concat()
}
