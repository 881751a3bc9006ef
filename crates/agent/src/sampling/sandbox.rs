//! Ends sampling in a process that confines itself, since its filter could kill it for the handler's system calls.

use std::ffi::c_int;

use wavetap_wire::Trouble;

/// The second comes before any filter that needs no privileges, however that is then installed.
const CONFINING: [c_int; 2] = [libc::PR_SET_SECCOMP, libc::PR_SET_NO_NEW_PRIVS];

/// It is variadic, and its arguments travel as these do.
#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, second: usize, third: usize, fourth: usize, fifth: usize) -> c_int {
    if CONFINING.contains(&option) {
        super::signal::give_up(Trouble::Confined);
    }
    // SAFETY: this is all that the C library's does.
    unsafe { libc::syscall(libc::SYS_prctl, option, second, third, fourth, fifth) as c_int }
}
