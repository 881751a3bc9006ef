//! The functions of pthreads that may wait for another thread. The time of a lock is that of taking it.

use std::ffi::c_int;

use wavetap_wire::Kinds;

use super::{c_name, timed};
use crate::os::Hidden;

macro_rules! wrappers {
    ($($kind:ident: $($name:ident)*;)*) => {
        $($(
            mod $name {
                pub static HIDDEN: super::Hidden = super::Hidden::new(super::c_name(concat!(stringify!($name), "\0")));
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(a: usize, b: usize, c: usize) -> c_int {
                // SAFETY: each takes at most three pointers or integers, and gives a status.
                let call = || unsafe {
                    $name::HIDDEN.get::<unsafe extern "C" fn(usize, usize, usize) -> c_int>()
                        .map_or(libc::ENOSYS, |own| own(a, b, c))
                };
                timed(Kinds::$kind, "PTHREAD_API", stringify!($name), call)
            }
        )*)*

        pub fn look_up_functions() {
            $($($name::HIDDEN.address();)*)*
        }
    };
}

wrappers! {
    MUTEXES: pthread_mutex_lock pthread_mutex_timedlock;
    READ_WRITE_LOCKS: pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_rwlock_timedrdlock pthread_rwlock_timedwrlock;
    SPIN_LOCKS: pthread_spin_lock;
    BARRIERS: pthread_barrier_wait;
    JOINS: pthread_join pthread_timedjoin_np;
}
