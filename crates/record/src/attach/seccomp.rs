//! Whether a thread's filters of system calls could end it for a call of the agent's.

use libc::*;

use super::Refusal;
use crate::processes::{self, StatusFile};

const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// Those of the agent, and of glibc as it starts a thread and loads a library.
#[rustfmt::skip]
const CALLS: [c_long; 46] = [
    SYS_access, SYS_brk, SYS_clock_gettime, SYS_clock_nanosleep, SYS_clone, SYS_clone3, SYS_close, SYS_exit, SYS_fcntl,
    SYS_fstat, SYS_ftruncate, SYS_futex, SYS_getcpu, SYS_getcwd, SYS_getpid, SYS_getppid, SYS_getrandom, SYS_gettid,
    SYS_madvise, SYS_memfd_create, SYS_mmap, SYS_mprotect, SYS_munlock, SYS_munmap, SYS_nanosleep, SYS_newfstatat,
    SYS_openat, SYS_prctl, SYS_pread64, SYS_prlimit64, SYS_read, SYS_readlinkat, SYS_restart_syscall, SYS_rseq,
    SYS_rt_sigaction, SYS_rt_sigpending, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sched_getaffinity,
    SYS_set_robust_list, SYS_tgkill, SYS_timer_create, SYS_timer_delete, SYS_timer_settime, SYS_unlink, SYS_write,
];

pub type Confinement = [Option<u32>; 2];

pub fn confinement(status: &StatusFile) -> Confinement {
    ["Seccomp", "Seccomp_filters"].map(|key| status.number(key))
}

/// The threads that are confined more than another.
pub fn stricter_threads(pid: u32) -> Vec<u32> {
    let of_thread = |tid| Some((tid, confinement(&StatusFile::of_thread(pid, tid)?)));
    let all = Vec::from_iter(processes::threads(pid).into_iter().filter_map(of_thread));
    let least = all.iter().map(|(_, confinement)| *confinement).min();
    all.into_iter().filter(|(_, confinement)| Some(*confinement) > least).map(|(tid, _)| tid).collect()
}

/// The thread must be stopped under ptrace.
pub fn check(tid: u32, status: &StatusFile) -> Result<(), Refusal> {
    if status.number("Seccomp").unwrap_or(0) == 0 {
        return Ok(());
    }
    let filters = Vec::from_iter((0..).map_while(|place| read_filter(tid, place)));
    if filters.iter().any(|filter| CALLS.iter().any(|call| may_end(filter, *call as u32))) {
        Err(Refusal::Confined)
    // As many as wavetap has are those of the container that both are in.
    } else if filters.is_empty()
        && StatusFile::of(std::process::id()).is_none_or(|own| confinement(&own) != confinement(status))
    {
        Err(Refusal::UnknownFilter)
    } else {
        Ok(())
    }
}

fn read_filter(tid: u32, place: usize) -> Option<Vec<sock_filter>> {
    let mut filter = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; BPF_MAXINSNS as usize];
    // SAFETY: there is room for the longest filter that the kernel takes.
    let length = unsafe { ptrace(PTRACE_SECCOMP_GET_FILTER, tid, place, filter.as_mut_ptr()) };
    filter.truncate(length.try_into().ok()?);
    Some(filter)
}

/// With any arguments. A call that only fails does no harm.
fn may_end(filter: &[sock_filter], call: u32) -> bool {
    // Each state is an instruction's place, and the accumulator if it is known.
    let (mut open, mut seen) = (vec![(0, None)], std::collections::BTreeSet::new());
    while let Some(state @ (place, value)) = open.pop() {
        let Some(&sock_filter { code, jt, jf, k }) = filter.get(place) else { return true };
        let (code, next) = (u32::from(code), place + 1);
        match code & 7 {
            _ if !seen.insert(state) => {}
            BPF_RET => {
                let harmless = [SECCOMP_RET_ALLOW, SECCOMP_RET_LOG, SECCOMP_RET_ERRNO];
                if code != BPF_RET || !harmless.contains(&(k & SECCOMP_RET_ACTION_FULL)) {
                    return true;
                }
            }
            BPF_JMP if code == BPF_JMP | BPF_JA => open.push((next + k as usize, value)),
            BPF_JMP => {
                let is_taken = value.and_then(|value: u32| match code & !BPF_JMP {
                    BPF_JEQ => Some(value == k),
                    BPF_JGT => Some(value > k),
                    BPF_JGE => Some(value >= k),
                    BPF_JSET => Some(value & k != 0),
                    _ => None,
                });
                let ways = [(true, jt), (false, jf)].into_iter().filter(|(way, _)| is_taken != Some(!way));
                open.extend(ways.map(|(_, distance)| (next + usize::from(distance), value)));
            }
            _ => {
                let known = [(0, call), (4, AUDIT_ARCH_X86_64)]
                    .into_iter()
                    .find(|(at, _)| code == BPF_LD | BPF_ABS && *at == k);
                open.push((next, known.map(|(_, value)| value)));
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_way_that_the_call_can_take_counts() {
        let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
        let load = |at| step(BPF_LD | BPF_ABS, at, 0, 0);
        // Call 5 fails, and call 7 is fatal with a first argument of 1.
        let filter = [
            load(4),
            step(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 0, 7),
            load(0),
            step(BPF_JMP | BPF_JEQ, 5, 4, 0),
            step(BPF_JMP | BPF_JEQ, 7, 0, 2),
            load(16),
            step(BPF_JMP | BPF_JEQ, 1, 2, 0),
            step(BPF_RET, SECCOMP_RET_ALLOW, 0, 0),
            step(BPF_RET, SECCOMP_RET_ERRNO | 1, 0, 0),
            step(BPF_RET, SECCOMP_RET_KILL_PROCESS, 0, 0),
        ];
        assert_eq!([4, 5, 7].map(|call| may_end(&filter, call)), [false, false, true]);
    }
}
