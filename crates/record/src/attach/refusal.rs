//! Why a process cannot be attached, and the remedy.

use std::io;

/// Each is the rest of a sentence that names the process.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such process. Find its id with ps or pgrep")]
    NoSuchProcess,
    #[error(
        "there is no such process in wavetap's PID namespace. If that is a container's own id for {0}, give \
         the id here"
    )]
    InnerNamespace(String),
    #[error(
        "there is no such process in wavetap's PID namespace, which is a container's. For one outside it, \
         run wavetap there, or share the namespace (--pid=host)"
    )]
    OuterNamespace,
    #[error(
        "/proc belongs to another PID namespace than wavetap's. Mount this one's, as `unshare --mount-proc` \
         does"
    )]
    ForeignProc,
    #[error("that is a thread of process {0}. Give -p {0}")]
    Thread(u32),
    #[error("that is wavetap itself. Give the id of your program")]
    Ourselves,
    #[error("it has ended, or is one of the kernel's threads. Give a running program")]
    Ended,
    #[error(
        "it belongs to another user, or has more privileges than wavetap. Run wavetap as root, or with the \
         capability CAP_SYS_PTRACE"
    )]
    OtherUser,
    #[error(
        "kernel.yama.ptrace_scope is {0}, which forbids it. Run wavetap as root or with the capability \
         CAP_SYS_PTRACE, or have the setting changed to 0"
    )]
    Yama(u32),
    #[error(
        "kernel.yama.ptrace_scope is 3, which forbids all attaching until the machine restarts. Start the \
         program with `wavetap run`"
    )]
    YamaForbids,
    #[error(
        "ptrace was denied. Run wavetap with the capability CAP_SYS_PTRACE; a container needs \
         --cap-add=SYS_PTRACE"
    )]
    Denied,
    #[error("a debugger or tracer, {0}, is attached to it. Detach that first")]
    Debugged(String),
    #[error("it is stopped. Let it continue first, with kill -CONT {0}")]
    Stopped(u32),
    #[error(
        "it is statically linked, or was started by naming its loader, so it cannot load the agent. Link it \
         dynamically, and start it directly"
    )]
    Static,
    #[error("it is built on musl, and the agent needs glibc. Build it against glibc")]
    Musl,
    #[error("it is not an x86-64 program. Build it for x86-64")]
    Foreign,
    #[error(
        "it is confined by seccomp, which could end it for one of the agent's system calls. Start it \
         without that filter, or with `wavetap run`"
    )]
    Confined,
    #[error(
        "it is confined by seccomp, and only root outside any filter can check whether that would end it. \
         Run wavetap so, or in the same container; or add --despite-seccomp if you know that the filter \
         allows threads, as Docker's does"
    )]
    UnknownFilter,
    #[error(
        "some of its threads are confined by seccomp and others less so, and a filter could end it for one \
         of the agent's system calls. Start it with `wavetap run`, or add --despite-seccomp"
    )]
    UnevenFilters,
    #[error(
        "its main thread has ended, and the agent needs that thread's files in /proc. Start it with \
         `wavetap run`"
    )]
    Leaderless,
    #[error("it runs with a shadow stack. Start it without glibc.cpu.hwcaps=SHSTK, or with `wavetap run`")]
    ShadowStack,
    #[error("another wavetap is attached to it. Detach that one first")]
    AlreadyAttached,
    #[error(
        "it is being recorded by the wavetap that started it. Use that recording, or attach once it has \
         ended"
    )]
    AlreadyRecorded,
    #[error(
        "its C library has no {0}. It is still starting, or has a glibc before 2.34 and no libpthread; \
         start such a program with LD_PRELOAD=libpthread.so.0"
    )]
    Lacks(&'static str),
    #[error(
        "none of its threads came to a safe point, outside malloc, the loader, signal handlers and the C \
         library's callbacks. Try again, or start it with `wavetap run`"
    )]
    NoSafePoint,
    #[error("a thread stayed in a signal handler, or in a wait that cannot be stopped. Try again")]
    NeverStill,
    #[error(
        "its code differs from its files, as after another tool's patches. Start it with `wavetap instrument`"
    )]
    OtherCode,
    #[error(
        "it did not start a thread for the agent. Raise its limits on processes and memory (`ulimit -u` and \
         `-v`)"
    )]
    NoThread,
    #[error("it has no memory or descriptor to spare. Raise its `ulimit -v`, `-f` and `-n`, with prlimit")]
    NoMemory,
    #[error(
        "ROCPROF_ATTACH_TOOL_LIBRARY names {path}, and {cause}. Give the path that the process has for this \
         wavetap's agent, or unset the variable"
    )]
    ChosenLibrary { path: String, cause: String },
    #[error(
        "it could not load the agent ({0}). Copy the agent, whose path `wavetap check` prints, to where it \
         can, and name that in ROCPROF_ATTACH_TOOL_LIBRARY"
    )]
    NotLoaded(String),
    #[error("it did not answer in time. It may be suspended, or stuck in the loader; try again")]
    Silent,
    #[error("the agent is still waiting for the GPU, and will leave by itself")]
    Lingers,
    #[error("it is stopped, and the agent will leave when it continues")]
    StoppedWithAgent,
    #[error("wavetap was interrupted")]
    Interrupted,
    /// It has ended, or become another program.
    #[error("it ended or started another program meanwhile. Try again")]
    Changed,
    #[error("{0}")]
    System(#[from] io::Error),
}

impl Refusal {
    /// As while a program is starting.
    pub fn may_pass(&self) -> bool {
        matches!(self, Refusal::Changed | Refusal::Lacks(_) | Refusal::NoSafePoint)
    }
}
