//! The start of a process, and the ways in which it ends or starts another.
//!
//! Records in shared memory need nothing at exit. Those still in a vendor's buffers do, so the C library's
//! ways around `atexit` are interposed. Each wrapper has the contract of the function that it hides.

use std::arch::naked_asm;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use libc::pid_t;

use crate::environment::{self, Environment, with_ours};
use crate::os::{Hidden, KeepErrno, own_pid};
use crate::{cuda, link, thread};

type Arguments = *const *const c_char;
type Exec = unsafe extern "C" fn(*const c_char, Arguments, Environment) -> c_int;
type Spawn = unsafe extern "C" fn(
    *mut pid_t,
    *const c_char,
    *const c_void,
    *const c_void,
    Arguments,
    Environment,
) -> c_int;

static EXIT: Hidden = Hidden::new(c"_exit");
static KILL: Hidden = Hidden::new(c"kill");
static EXECVE: Hidden = Hidden::new(c"execve");
static EXECVPE: Hidden = Hidden::new(c"execvpe");
static FEXECVE: Hidden = Hidden::new(c"fexecve");
static EXECL: Hidden = Hidden::new(c"execl");
static EXECLE: Hidden = Hidden::new(c"execle");
static EXECLP: Hidden = Hidden::new(c"execlp");
static SPAWN: Hidden = Hidden::new(c"posix_spawn");
static SPAWNP: Hidden = Hidden::new(c"posix_spawnp");

unsafe extern "C" {
    static environ: Environment;
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn(c_int, Arguments) = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = note_exit;

extern "C" fn on_load(_count: c_int, arguments: Arguments) {
    let _errno = KeepErrno::new();
    // Looked up now, since `dlsym` is not safe in a signal handler or after a fork.
    for function in [&EXIT, &KILL, &EXECVE, &EXECVPE, &FEXECVE, &EXECL, &EXECLE, &EXECLP, &SPAWN, &SPAWNP] {
        function.address();
    }
    thread::exit_key();
    link::start(arguments);
    environment::remember();
}

extern "C" fn note_exit() {
    if let (Some(segment), Some(session)) = (link::own_segment(), link::session()) {
        segment.header.exit_stamp.store(session.clock.now().0, Relaxed);
        if link::orphaned() {
            link::check_collector();
        }
    }
}

fn unsupported() -> c_int {
    // SAFETY: the location of `errno` is valid for as long as its thread lives.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    cuda::drain();
    note_exit();
    // SAFETY: the type is `_exit`'s, and the system call is what it would make.
    unsafe {
        if let Some(exit) = EXIT.get::<unsafe extern "C" fn(c_int) -> !>() {
            exit(status)
        }
        loop {
            libc::syscall(libc::SYS_exit_group, status);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// Python, like a shell, ends after Ctrl-C by sending itself the signal, which skips `atexit`.
#[unsafe(no_mangle)]
extern "C" fn kill(pid: pid_t, signal: c_int) -> c_int {
    if matches!(signal, libc::SIGINT | libc::SIGTERM) && pid as u32 == own_pid() {
        cuda::drain();
    }
    // SAFETY: the type is `kill`'s.
    unsafe {
        KILL.get::<unsafe extern "C" fn(pid_t, c_int) -> c_int>()
            .map_or_else(unsupported, |kill| kill(pid, signal))
    }
}

unsafe fn exec(function: &Hidden, file: *const c_char, arguments: Arguments, given: Environment) -> c_int {
    cuda::drain();
    // SAFETY: both callers' functions have this type, and the arguments are the program's own.
    unsafe {
        with_ours(given, |ours| {
            function.get::<Exec>().map_or_else(unsupported, |exec| exec(file, arguments, ours))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: *const c_char, arguments: Arguments, given: Environment) -> c_int {
    // SAFETY: the contract of `execve`.
    unsafe { exec(&EXECVE, path, arguments, given) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, arguments: Arguments) -> c_int {
    // SAFETY: `execv` is `execve` with `environ`.
    unsafe { exec(&EXECVE, path, arguments, environ) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(file: *const c_char, arguments: Arguments, given: Environment) -> c_int {
    // SAFETY: the contract of `execvpe`.
    unsafe { exec(&EXECVPE, file, arguments, given) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: *const c_char, arguments: Arguments) -> c_int {
    // SAFETY: `execvp` is `execvpe` with `environ`.
    unsafe { exec(&EXECVPE, file, arguments, environ) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: c_int, arguments: Arguments, given: Environment) -> c_int {
    cuda::drain();
    // SAFETY: the type and contract of `fexecve`.
    unsafe {
        let exec = FEXECVE.get::<unsafe extern "C" fn(c_int, Arguments, Environment) -> c_int>();
        with_ours(given, |ours| exec.map_or_else(unsupported, |exec| exec(file, arguments, ours)))
    }
}

macro_rules! spawn_wrapper {
    ($name:ident, $hidden:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut pid_t,
            file: *const c_char,
            actions: *const c_void,
            attributes: *const c_void,
            arguments: Arguments,
            given: Environment,
        ) -> c_int {
            // SAFETY: the type and contract of `posix_spawn`.
            unsafe {
                let Some(spawn) = $hidden.get::<Spawn>() else { return libc::ENOSYS };
                with_ours(given, |ours| spawn(pid, file, actions, attributes, arguments, ours))
            }
        }
    };
}

spawn_wrapper!(posix_spawn, SPAWN);
spawn_wrapper!(posix_spawnp, SPAWNP);

extern "C" fn before_variadic_exec(function: &Hidden) -> *mut c_void {
    cuda::drain();
    function.address()
}

/// Rust cannot define a variadic function, so these keep the argument registers and jump to the real one.
macro_rules! variadic_exec_wrapper {
    ($name:ident, $hidden:ident) => {
        // SAFETY: seven pushes align the stack for the call, and all are popped before the jump.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9",
                "lea rdi, [rip + {hidden}]",
                "call {before}",
                "mov r11, rax",
                "pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax",
                "jmp r11",
                hidden = sym $hidden,
                before = sym before_variadic_exec,
            )
        }
    };
}

variadic_exec_wrapper!(execl, EXECL);
variadic_exec_wrapper!(execle, EXECLE);
variadic_exec_wrapper!(execlp, EXECLP);
