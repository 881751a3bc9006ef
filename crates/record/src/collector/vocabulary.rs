//! The model's words for the agent's. Each gives `None` for a byte that the agent cannot have written.

use wavetap_model as model;
use wavetap_wire::record as wire;

macro_rules! translations {
    ($($function:ident: $name:ident { $($variant:ident)* })*) => {$(
        pub fn $function(byte: u8) -> Option<model::$name> {
            Some(match wire::$name::from_byte(byte)? { $(wire::$name::$variant => model::$name::$variant,)* })
        }
    )*};
}

translations! {
    api: Api {
        CudaRuntime CudaDriver HipRuntime HipCompiler HsaCore HsaAmd HsaImage HsaFinalizer Rccl OpenMp Library
    }
    call_class: CallClass { Other Launch Copy BlockingCopy Allocate Wait }
    memory: Memory { Unknown Pageable Pinned Device Managed }
    direction: Direction { HostToDevice DeviceToHost DeviceToDevice HostToHost PeerToPeer }
    paging_kind: PagingKind {
        CpuFault GpuFault MigrateToDevice MigrateToHost MigrateToPeer QueueEviction QueueRetry Unmap
    }
    allocation_action: AllocationAction { Allocate Free Reclaim }
    allocation_level: AllocationLevel { Real Virtual Scratch }
}
