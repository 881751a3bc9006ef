//! Things that happen, at a time or over a span.

use crate::{CallId, DeviceId, NameId, ScopeId, Span, StreamId, ThreadId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Marker(Marker),
    Call(Call),
    Kernel(Kernel),
    Copy(MemoryCopy),
    Fill(Fill),
    Allocation(Allocation),
    Paging(Paging),
}

impl Event {
    #[inline]
    pub fn span(&self) -> Span {
        match self {
            Event::Marker(Marker { span, .. })
            | Event::Call(Call { span, .. })
            | Event::Paging(Paging { span, .. }) => *span,
            Event::Kernel(Kernel { work, .. })
            | Event::Copy(MemoryCopy { work, .. })
            | Event::Fill(Fill { work, .. }) => work.span,
            Event::Allocation(allocation) => Span::instant(allocation.time),
        }
    }
}

/// Declares an enum whose numbers are stored in journals, so variants may only be added at the end.
macro_rules! stored_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),*];

            /// The name under which users see it, in JSON too.
            pub fn label(self) -> &'static str {
                match self { $($name::$variant => $label,)* }
            }
        }
    };
}

stored_enum! {
    MarkerKind {
        /// Pushed and popped, so it nests among its thread's ranges of the same API and domain.
        Nested = "range",
        /// Started and stopped, so it may overlap anything.
        Free = "free_range",
        Instant = "mark",
    }
}

stored_enum! { MarkerApi { Roctx = "ROCTx", Nvtx = "NVTX", } }
stored_enum! { Api { CudaRuntime = "cuda_runtime", CudaDriver = "cuda_driver", } }

stored_enum! {
    CallClass {
        Other = "other",
        Launch = "launch",
        /// Queues a copy or memset.
        Copy = "copy",
        BlockingCopy = "blocking_copy",
        Allocate = "allocate",
        Wait = "wait",
    }
}

stored_enum! {
    Memory { Unknown = "unknown", Pageable = "pageable", Pinned = "pinned", Device = "device", Managed = "managed", }
}

stored_enum! {
    Direction {
        HostToDevice = "host_to_device",
        DeviceToHost = "device_to_host",
        DeviceToDevice = "device_to_device",
        HostToHost = "host_to_host",
        PeerToPeer = "peer_to_peer",
    }
}

stored_enum! {
    PagingKind {
        CpuFault = "cpu_fault",
        GpuFault = "gpu_fault",
        MigrateToDevice = "migrate_to_device",
        MigrateToHost = "migrate_to_host",
        MigrateToPeer = "migrate_to_peer",
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marker {
    pub span: Span,
    pub thread: ThreadId,
    pub name: NameId,
    pub domain: Option<NameId>,
    pub api: MarkerApi,
    pub kind: MarkerKind,
    /// Still open when its thread or the recording ended.
    pub unfinished: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub span: Span,
    pub thread: ThreadId,
    pub name: NameId,
    pub id: CallId,
    pub api: Api,
    pub class: CallClass,
    pub failed: bool,
    pub unfinished: bool,
}

/// Who asked for something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    /// The process's main thread, if the call is unknown.
    pub thread: ThreadId,
    pub call: Option<CallId>,
    /// The ranges that were open at the call.
    pub scope: Option<ScopeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GraphNode {
    pub graph: u32,
    pub node: u32,
}

/// What all work on a GPU has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    pub span: Span,
    pub stream: StreamId,
    pub origin: Origin,
    pub node: Option<GraphNode>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    /// For each thread.
    pub local_bytes: u32,
}

impl Resources {
    /// For each block.
    pub fn shared_bytes(&self) -> u64 {
        u64::from(self.static_shared_bytes) + u64::from(self.dynamic_shared_bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kernel {
    pub work: Work,
    /// As the vendor gave it, so perhaps mangled.
    pub name: NameId,
    /// In blocks.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub resources: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryCopy {
    pub work: Work,
    pub bytes: u64,
    pub direction: Direction,
    pub source: Memory,
    pub destination: Memory,
    /// `None` is the host.
    pub source_device: Option<DeviceId>,
    pub destination_device: Option<DeviceId>,
}

impl MemoryCopy {
    /// The kind of memory at the host's end, or at the source if there is no such end.
    pub fn host_memory(&self) -> Memory {
        if self.direction == Direction::DeviceToHost { self.destination } else { self.source }
    }
}

/// A memset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fill {
    pub work: Work,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    pub time: Timestamp,
    pub origin: Origin,
    pub device: Option<DeviceId>,
    pub address: u64,
    pub bytes: u64,
    pub memory: Memory,
    pub released: bool,
}

/// A fault in unified memory, or the move that followed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Paging {
    pub span: Span,
    /// The process's main thread.
    pub thread: ThreadId,
    pub device: Option<DeviceId>,
    pub kind: PagingKind,
    pub address: u64,
    /// Faults, or bytes moved.
    pub amount: u64,
}
