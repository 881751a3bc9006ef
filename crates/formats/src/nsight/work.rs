//! What the GPUs did. Numbers stand for CUPTI's constants.

use wavetap_model::*;

use super::{Reader, Result, pid_and_tid};
use crate::import::sqlite::Row;
use crate::import::{self, Import};

/// What `Reader::head` takes.
const HEAD: &str = "start end globalPid? deviceId streamId correlationId? graphNodeId?";

fn memory(kind: Option<u64>) -> Memory {
    match kind {
        Some(0) => Memory::Pageable,
        Some(1) => Memory::Pinned,
        Some(2 | 3 | 5) => Memory::Device,
        Some(4 | 6) => Memory::Managed,
        _ => Memory::Unknown,
    }
}

fn direction(kind: u64) -> Direction {
    match kind {
        1 | 3 | 11 => Direction::HostToDevice,
        2 | 4 | 12 => Direction::DeviceToHost,
        9 => Direction::HostToHost,
        10 | 13 => Direction::PeerToPeer,
        _ => Direction::DeviceToDevice,
    }
}

impl Reader<'_> {
    #[inline]
    fn head(&mut self, row: &mut Row) -> Work {
        let (span, global, [device, stream]) = (row.span(), row.number(), row.small());
        let (process, device) = (self.import.process(pid_and_tid(global)[0]), self.gpu(global, device));
        let origin = Origin {
            thread: self.import.main_thread(process),
            call: Import::call_id(process, row.number()),
            scope: None,
            stack: None,
        };
        let node = row
            .optional()
            .filter(|id| *id != 0)
            .map(|id| GraphNode { graph: (id >> 32) as u32, node: id as u32 });
        Work { span, stream: self.import.stream(process, device, stream, None), origin, node }
    }

    pub(super) fn work(&mut self) -> Result<()> {
        self.kernels()?;
        self.transfers()?;
        self.memory_events()
    }

    fn kernels(&mut self) -> Result<()> {
        let columns = format!(
            "{HEAD} demangledName? shortName? gridX? gridY? gridZ? blockX? blockY? blockZ? \
             registersPerThread?
            staticSharedMemory? dynamicSharedMemory? localMemoryPerThread?"
        );
        self.database.rows("CUPTI_ACTIVITY_KIND_KERNEL", &columns, "", |mut row| {
            let (work, name) = (self.head(&mut row), row.optional().or(row.optional()));
            let (name, grid, block) =
                (self.string(name.unwrap_or(u64::MAX), Import::name)?, row.small(), row.small());
            let [registers, static_shared_bytes, dynamic_shared_bytes, local_bytes] = row.small();
            let resources = Resources { registers, static_shared_bytes, dynamic_shared_bytes, local_bytes };
            self.import.add(Event::Kernel(Kernel { work, name, grid, block, resources, dispatch: None }));
            Ok(())
        })?;
        // Without these the GPU would seem idle while it runs a graph.
        self.database.rows("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", &format!("{HEAD} graphId?"), "", |mut row| {
            let (work, [graph]) = (self.head(&mut row), row.small());
            let (work, name) = (
                Work { node: Some(GraphNode { graph, node: 0 }), ..work },
                self.import.name(&format!("CUDA graph {graph}")),
            );
            let (grid, block, resources) = Default::default();
            self.import.add(Event::Kernel(Kernel { work, name, grid, block, resources, dispatch: None }));
            self.import.note(
                NoteKind::Remark,
                "Each run of a CUDA graph counts as one kernel. Record with --cuda-graph-trace=node to see \
                 inside it.",
            );
            Ok(())
        })
    }

    fn transfers(&mut self) -> Result<()> {
        let columns = format!("{HEAD} bytes copyKind srcKind? dstKind? srcDeviceId? dstDeviceId? globalPid?");
        self.database.rows("CUPTI_ACTIVITY_KIND_MEMCPY", &columns, "", |mut row| {
            let (work, bytes, kind) = (self.head(&mut row), row.number(), row.number());
            let [source, destination] = [row.optional(), row.optional()]
                .map(|known| if kind > 10 { Memory::Managed } else { memory(known) });
            let mut copy = import::copy(
                work,
                self.import.catalog.streams[work.stream].device,
                direction(kind),
                bytes,
                source,
            );
            if let (Direction::PeerToPeer, Some(from), Some(to)) =
                (copy.direction, row.optional(), row.optional())
            {
                let global = row.number();
                [copy.source_device, copy.destination_device] =
                    [from, to].map(|number| Some(self.gpu(global, number as u32)));
            }
            self.import.add(Event::Copy(MemoryCopy { source, destination, ..copy }));
            Ok(())
        })?;
        self.database.rows("CUPTI_ACTIVITY_KIND_MEMSET", &format!("{HEAD} bytes"), "", |mut row| {
            let fill = Fill { work: self.head(&mut row), bytes: row.number() };
            self.import.add(Event::Fill(fill));
            Ok(())
        })
    }

    fn memory_events(&mut self) -> Result<()> {
        let columns =
            "start start globalPid deviceId address bytes memKind memoryOperationType correlationId?";
        self.database.rows("CUDA_GPU_MEMORY_USAGE_EVENTS", columns, "", |mut row| {
            let (span, global, [device]) = (row.span(), row.number(), row.small());
            let (address, bytes, memory) = (row.number(), row.number(), memory(row.optional()));
            let action = if row.number() == 0 { AllocationAction::Allocate } else { AllocationAction::Free };
            let (thread, device) =
                (self.thread(global), (memory == Memory::Device).then(|| self.gpu(global, device)));
            let origin = Origin {
                thread,
                call: Import::call_id(self.import.catalog.threads[thread].process, row.number()),
                scope: None,
                stack: None,
            };
            let (level, queue, flags) = (AllocationLevel::Real, 0, 0);
            self.import.add(Event::Allocation(Allocation {
                span,
                origin,
                device,
                address,
                bytes,
                memory,
                action,
                level,
                queue,
                flags,
            }));
            Ok(())
        })?;
        for (table, end, kind) in [
            ("CUDA_UM_GPU_PAGE_FAULT_EVENTS", "end", PagingKind::GpuFault),
            ("CUDA_UM_CPU_PAGE_FAULT_EVENTS", "start", PagingKind::CpuFault),
        ] {
            self.database.rows(
                table,
                &format!("start {end} globalPid deviceId? address numberOfPageFaults?"),
                "",
                |mut row| {
                    let (span, global) = (row.span(), row.number());
                    let (thread, device) =
                        (self.thread(global), row.optional().map(|number| self.gpu(global, number as u32)));
                    let (address, amount) = (row.number(), row.optional().unwrap_or(1));
                    self.import.add(Event::Paging(Paging {
                        span,
                        thread,
                        device,
                        peer: None,
                        kind,
                        operation: None,
                        address,
                        amount,
                    }));
                    Ok(())
                },
            )?;
        }
        Ok(())
    }
}
