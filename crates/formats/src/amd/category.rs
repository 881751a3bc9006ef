//! What the kind of one of AMD's records stands for. Endings and letter case change between releases.

use wavetap_model::{AllocationAction, AllocationLevel, Api, Direction, NameId, PagingKind};

use crate::import::Import;

#[derive(Clone, Copy, PartialEq)]
pub enum Category {
    Call(Api, Option<NameId>),
    /// With its domain.
    Marker(Option<NameId>),
    /// And whether AMD's driver reported it.
    Paging(PagingKind, bool),
    DroppedPaging,
    Kernel,
    Copy,
    Fill,
    Allocation,
    /// What other records tell better.
    Redundant,
}

#[rustfmt::skip]
const PREFIXES: [(&str, Category); 29] = {
    use Category::*;
    [
        ("HIP_COMPILER", Call(Api::HipCompiler, None)), ("HIP_STREAM", Redundant),
        ("HIP_", Call(Api::HipRuntime, None)),
        ("HSA_AMD", Call(Api::HsaAmd, None)), ("HSA_IMAGE", Call(Api::HsaImage, None)),
        ("HSA_FINAL", Call(Api::HsaFinalizer, None)), ("HSA_", Call(Api::HsaCore, None)),
        ("CUDA_RUNTIME", Call(Api::CudaRuntime, None)), ("CUDA_DRIVER", Call(Api::CudaDriver, None)),
        ("RCCL", Call(Api::Rccl, None)), ("OMPT", Call(Api::OpenMp, None)), ("LIBRARY_API", Call(Api::Library, None)),
        ("MARKER_CORE", Marker(None)), ("MARKER_API", Marker(None)),
        ("KFD_PAGE_FAULT", Paging(PagingKind::GpuFault, true)),
        ("KFD_PAGE_MIGRATE", Paging(PagingKind::MigrateToDevice, true)),
        ("KFD_QUEUE", Paging(PagingKind::QueueEviction, true)),
        ("KFD_EVENT_QUEUE", Paging(PagingKind::QueueRetry, true)),
        ("KFD_EVENT_UNMAP", Paging(PagingKind::Unmap, true)),
        ("KFD_EVENT_DROPPED", DroppedPaging), ("KFD_EVENT", Redundant),
        ("UNIFIED_MEMORY_PAGE_FAULT", Paging(PagingKind::GpuFault, false)),
        ("UNIFIED_MEMORY_PAGE_MIGRATE", Paging(PagingKind::MigrateToDevice, false)),
        ("KERNEL_DISPATCH", Kernel), ("MEMORY_COPY", Copy), ("MEMORY_FILL", Fill), ("MEMORY_ALLOC", Allocation),
        ("SCRATCH_MEMORY", Allocation), ("CORRELATION_ID", Redundant),
    ]
};

impl Category {
    pub fn of(kind: &str, import: &mut Import) -> Category {
        let upper = kind.trim().to_ascii_uppercase();
        let bare = upper.strip_prefix("ROCM_").unwrap_or(&upper);
        match PREFIXES.iter().find(|(prefix, _)| bare.starts_with(prefix)) {
            Some((_, category)) => *category,
            None if bare.contains("_API") => Category::Call(Api::Library, Some(import.name(bare))),
            // rocprof-sys has many more, such as `host`, `python` and `mpi`.
            None => Category::Marker((!kind.is_empty()).then(|| import.name(kind))),
        }
    }
}

pub fn direction(operation: &str) -> Option<Direction> {
    let lower = operation.trim().to_ascii_lowercase();
    Direction::ALL.iter().copied().find(|direction| lower.ends_with(direction.label()))
}

pub fn allocation(operation: &str) -> (AllocationLevel, AllocationAction) {
    let upper = operation.to_ascii_uppercase();
    let level = match upper {
        _ if upper.contains("SCRATCH") => AllocationLevel::Scratch,
        _ if upper.contains("VMEM") || upper.contains("VIRTUAL") => AllocationLevel::Virtual,
        _ => AllocationLevel::Real,
    };
    let action = match upper {
        _ if upper.contains("FREE") => AllocationAction::Free,
        _ if upper.contains("RECLAIM") => AllocationAction::Reclaim,
        _ => AllocationAction::Allocate,
    };
    (level, action)
}
