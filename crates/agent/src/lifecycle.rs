//! The start of a process, and the ways in which it ends or starts another.
//!
//! Records in shared memory need nothing at exit. Those still in a vendor's buffers do, so the C library's
//! ways around `atexit` are interposed. Each wrapper has the contract of the function that it hides.

use std::arch::naked_asm;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use libc::pid_t;

use crate::environment::{self, Environment, environ, with_ours};
use crate::os::{Hidden, KeepErrno, c_strings, own_pid};
use crate::{flusher, link, probes, sampling, standalone, thread};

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

const ENDING_SIGNALS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGABRT];

static EXIT: Hidden = Hidden::new(c"_exit");
static KILL: Hidden = Hidden::new(c"kill");
static RAISE: Hidden = Hidden::new(c"raise");
static ABORT: Hidden = Hidden::new(c"abort");
static EXECVE: Hidden = Hidden::new(c"execve");
static EXECVPE: Hidden = Hidden::new(c"execvpe");
static FEXECVE: Hidden = Hidden::new(c"fexecve");
static SPAWN: Hidden = Hidden::new(c"posix_spawn");
static SPAWNP: Hidden = Hidden::new(c"posix_spawnp");

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = note_exit;

extern "C" fn on_load() {
    let _errno = KeepErrno::new();
    // Looked up now, since `dlsym` is not safe in a signal handler or after a fork.
    for function in [&EXIT, &KILL, &RAISE, &ABORT, &EXECVE, &EXECVPE, &FEXECVE, &SPAWN, &SPAWNP] {
        function.address();
    }
    thread::exit_key();
    link::start();
    sampling::start();
    environment::remember();
    standalone::wait_for_files_at_exit();
    probes::start();
    #[cfg(feature = "wrappers")]
    crate::wrappers::start();
}

extern "C" fn note_exit() {
    if let (Some(segment), Some(session)) = (link::own_segment(), link::session()) {
        sampling::note_exit();
        segment.header.exit_stamp.store(session.clock.now().0, Relaxed);
        if link::orphaned() {
            link::check_collector();
        }
    }
}

pub fn unsupported() -> c_int {
    // SAFETY: the location of `errno` is valid for as long as its thread lives.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    flusher::drain();
    note_exit();
    standalone::wait_for_files();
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
    if ENDING_SIGNALS.contains(&signal) && pid as u32 == own_pid() {
        flusher::drain();
    }
    // SAFETY: the type is `kill`'s.
    unsafe {
        KILL.get::<unsafe extern "C" fn(pid_t, c_int) -> c_int>()
            .map_or_else(unsupported, |kill| kill(pid, signal))
    }
}

#[unsafe(no_mangle)]
extern "C" fn raise(signal: c_int) -> c_int {
    if ENDING_SIGNALS.contains(&signal) {
        flusher::drain();
    }
    // SAFETY: the type is `raise`'s.
    unsafe {
        RAISE.get::<unsafe extern "C" fn(c_int) -> c_int>().map_or_else(unsupported, |raise| raise(signal))
    }
}

/// An uncaught C++ exception ends here.
#[unsafe(no_mangle)]
extern "C" fn abort() -> ! {
    flusher::drain();
    // SAFETY: the type is `abort`'s.
    unsafe {
        if let Some(abort) = ABORT.get::<unsafe extern "C" fn() -> !>() {
            abort()
        }
    }
    _exit(128 + libc::SIGABRT)
}

unsafe fn exec(function: &Hidden, file: *const c_char, arguments: Arguments, given: Environment) -> c_int {
    flusher::drain();
    // SAFETY: both callers' functions have this type, and the arguments are the program's own.
    unsafe {
        with_ours(file, std::ptr::eq(function, &EXECVPE), given, |ours| {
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
    flusher::drain();
    // SAFETY: the type and contract of `fexecve`.
    unsafe {
        let exec = FEXECVE.get::<unsafe extern "C" fn(c_int, Arguments, Environment) -> c_int>();
        with_ours(std::ptr::null(), false, given, |ours| {
            exec.map_or_else(unsupported, |exec| exec(file, arguments, ours))
        })
    }
}

macro_rules! spawn_wrapper {
    ($name:ident, $hidden:ident, search: $search:literal) => {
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
                with_ours(file, $search, given, |ours| spawn(pid, file, actions, attributes, arguments, ours))
            }
        }
    };
}

spawn_wrapper!(posix_spawn, SPAWN, search: false);
spawn_wrapper!(posix_spawnp, SPAWNP, search: true);

unsafe extern "C" fn exec_with_listed_environment(path: *const c_char, list: Arguments) -> c_int {
    // SAFETY: the contract of `execle`, whose environment follows the null that ends the arguments.
    unsafe { execve(path, list, *list.add(c_strings(list).count() + 1).cast()) }
}

/// Rust cannot define a variadic function. These put the five arguments that came in registers in front of
/// those on the stack, which makes the array that `$with_array` takes.
macro_rules! list_exec_wrapper {
    ($name:ident, $with_array:ident) => {
        // SAFETY: one pop and six pushes align the stack for the call, and all are undone before the return.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "pop r11",
                "push r9; push r8; push rcx; push rdx; push rsi",
                "mov rsi, rsp",
                "push r11",
                "call {with_array}",
                "pop r11",
                "add rsp, 40",
                "push r11",
                "ret",
                with_array = sym $with_array,
            )
        }
    };
}

list_exec_wrapper!(execl, execv);
list_exec_wrapper!(execlp, execvp);
list_exec_wrapper!(execle, exec_with_listed_environment);
