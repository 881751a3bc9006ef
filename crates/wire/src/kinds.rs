//! What can be traced.

use std::ops::BitOr;

/// A set of things to trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds(pub(crate) u64);

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        // Only numbers the constants, whose names these are.
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Bit { $($name,)* }

        impl Kinds {
            $($(#[$doc])* pub const $name: Kinds = Kinds(1 << Bit::$name as u32);)*
        }
    };
}

kinds! {
    MARKERS,
    /// Kokkos's regions and kernels, as markers.
    KOKKOS,
    KERNELS,
    /// Copies and memsets.
    COPIES,
    ALLOCATIONS,
    SCRATCH,
    PAGE_MIGRATIONS,
    /// On AMD, also pages being unmapped.
    PAGE_FAULTS,
    QUEUE_EVICTIONS,
    /// How many of the last three AMD's driver dropped.
    DRIVER_LOSSES,
    /// CUDA calls that launch, copy, allocate or wait.
    CUDA_CALLS,
    /// All other CUDA calls.
    CUDA_TRIVIAL_CALLS,
    /// HIP calls that launch, copy, allocate or wait.
    HIP_CALLS,
    /// All other calls of HIP's runtime.
    HIP_TRIVIAL_CALLS,
    HIP_GRAPH_CALLS,
    HIP_EVENT_CALLS,
    /// Those that the compiler generates.
    HIP_COMPILER,
    HSA_CORE,
    HSA_AMD,
    HSA_IMAGE,
    HSA_FINALIZER,
    RCCL,
    ROCDECODE,
    ROCJPEG,
    ROCSHMEM,
    HIPFILE,
    /// APIs that AMD's SDK knows and this list does not.
    OTHER_LIBRARIES,
    OPENMP_THREAD,
    OPENMP_PARALLEL,
    OPENMP_TASK,
    OPENMP_SYNC,
    OPENMP_MUTEX,
    OPENMP_TARGET,
    OPENMP_DEVICE,
    OPENMP_ERROR,
    /// A stack with every launch and copy. While sampling, waits and allocations have one in any case.
    LAUNCH_STACKS,
    MUTEXES,
    READ_WRITE_LOCKS,
    SPIN_LOCKS,
    BARRIERS,
    JOINS,
    MPI,
    /// The agent asks for probes in every module, and not only in those that were rewritten.
    PROBES,
}

impl Kinds {
    pub const NONE: Kinds = Kinds(0);
    pub const ALL: Kinds = Kinds(u64::MAX);
    pub const PAGING: Kinds = Kinds::run(Kinds::PAGE_MIGRATIONS, Kinds::DRIVER_LOSSES);
    pub const HSA: Kinds = Kinds::run(Kinds::HSA_CORE, Kinds::HSA_FINALIZER);
    pub const LIBRARIES: Kinds = Kinds::run(Kinds::ROCDECODE, Kinds::OTHER_LIBRARIES);
    pub const OPENMP: Kinds = Kinds::run(Kinds::OPENMP_THREAD, Kinds::OPENMP_ERROR);

    pub const PTHREADS: Kinds = Kinds::run(Kinds::MUTEXES, Kinds::JOINS);
    /// These need the build of the agent that hides their functions.
    pub const WRAPPED: Kinds = Kinds::run(Kinds::MUTEXES, Kinds::MPI);

    /// Both, and those declared between them.
    const fn run(first: Kinds, last: Kinds) -> Kinds {
        Kinds(2 * last.0 - first.0)
    }

    pub fn has(self, any_of: Kinds) -> bool {
        self.0 & any_of.0 != 0
    }

    pub const fn with(self, others: Kinds) -> Kinds {
        Kinds(self.0 | others.0)
    }

    pub fn without(self, others: Kinds) -> Kinds {
        Kinds(self.0 & !others.0)
    }

    pub fn needs_cuda(self) -> bool {
        let paging = Kinds::PAGE_MIGRATIONS | Kinds::PAGE_FAULTS;
        self.has(Kinds::KERNELS | Kinds::COPIES | Kinds::ALLOCATIONS | paging | Kinds::CUDA_CALLS)
    }

    pub fn needs_rocm(self) -> bool {
        self.has(Kinds::run(Kinds::KERNELS, Kinds::DRIVER_LOSSES))
            || self.has(Kinds::run(Kinds::HIP_CALLS, Kinds::OTHER_LIBRARIES))
    }
}

impl BitOr for Kinds {
    type Output = Kinds;

    fn bitor(self, other: Kinds) -> Kinds {
        self.with(other)
    }
}

impl FromIterator<Kinds> for Kinds {
    fn from_iter<I: IntoIterator<Item = Kinds>>(all: I) -> Kinds {
        all.into_iter().fold(Kinds::NONE, Kinds::bitor)
    }
}
