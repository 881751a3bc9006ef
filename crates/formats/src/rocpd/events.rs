//! The rows that each event becomes.

use std::sync::Arc;

use rusqlite::{Connection, Result};
use serde_json::json;
use wavetap_model::*;

use super::bulk::{BulkInsert, Cell};
use super::entities::{Entities, Label, agent_row, stream_row};
use super::schema::Schema;

/// `stack_id` ties a call to its work. Events with no such tie get one from this range, which no call uses.
const UNTIED_STACK_IDS: u64 = 1 << 39;

pub struct EventTables {
    events: BulkInsert,
    regions: BulkInsert,
    samples: BulkInsert,
    dispatches: BulkInsert,
    copies: BulkInsert,
    allocations: BulkInsert,
    event_count: u64,
    dispatch_count: u64,
    no_details: Cell,
    /// The details of each name's plain markers, which most share.
    messages: IdList<NameId, Option<Arc<str>>>,
}

fn details(value: serde_json::Value) -> Cell {
    Cell::Text(value.to_string().into())
}

impl EventTables {
    pub fn new(schema: &Schema) -> EventTables {
        let table = |name, columns| BulkInsert::new(schema, name, columns);
        EventTables {
            events: table("event", "category_id, stack_id, parent_stack_id, correlation_id, extdata"),
            regions: table("region", "nid, pid, tid, start, end, name_id, event_id"),
            samples: table("sample", "track_id, timestamp, event_id"),
            dispatches: table(
                "kernel_dispatch",
                "nid, pid, tid, start, end, queue_id, stream_id, region_name_id, event_id, agent_id, kernel_id,
                dispatch_id, private_segment_size, group_segment_size, workgroup_size_x, workgroup_size_y,
                workgroup_size_z, grid_size_x, grid_size_y, grid_size_z, extdata",
            ),
            copies: table(
                "memory_copy",
                "nid, pid, tid, start, end, queue_id, stream_id, region_name_id, event_id, name_id, src_agent_id,
                dst_agent_id, size, extdata",
            ),
            allocations: table(
                "memory_allocate",
                "nid, pid, tid, start, end, event_id, agent_id, size, address, type, level, extdata",
            ),
            event_count: 0,
            dispatch_count: 0,
            no_details: Cell::Text("{}".into()),
            messages: IdList::default(),
        }
    }

    pub fn save(&mut self, connection: &Connection, last: bool) -> Result<()> {
        let EventTables { events, regions, samples, dispatches, copies, allocations, .. } = self;
        [events, regions, samples, dispatches, copies, allocations]
            .into_iter()
            .try_for_each(|rows| rows.save(connection, last))
    }

    pub fn add(&mut self, event: &Event, catalog: &Catalog, entities: &mut Entities) {
        match event {
            Event::Marker(marker) => self.marker(marker, catalog, entities),
            Event::Call(call) => self.call(call, catalog, entities),
            Event::Kernel(kernel) => self.kernel(kernel, catalog, entities),
            Event::Copy(copy) => self.copy(copy, catalog, entities),
            Event::Fill(fill) => self.fill(fill, catalog, entities),
            Event::Allocation(allocation) => self.allocation(allocation, entities),
            Event::Paging(paging) => self.paging(paging, entities),
        }
    }

    /// Rows are inserted in this order into an empty table, so the count is the row's id.
    fn event(
        &mut self,
        category: Label,
        stack_id: Option<CallId>,
        parent: Option<CallId>,
        details: Cell,
    ) -> u64 {
        self.event_count += 1;
        let stack_id = stack_id.map_or(UNTIED_STACK_IDS + self.event_count, |call| call.0);
        self.events.integers([category.row(), stack_id, parent.map_or(0, |call| call.0), 0]).cell(details);
        self.event_count
    }

    fn caused_event(&mut self, category: Label, origin: &Origin) -> u64 {
        self.event(category, origin.call, origin.call, self.no_details.clone())
    }

    fn region(&mut self, entities: &Entities, thread: ThreadId, span: Span, name: u64, event: u64) {
        self.regions.integers(entities.owner(thread)).integers([span.start.0, span.end.0, name, event]);
    }

    fn marker(&mut self, marker: &Marker, catalog: &Catalog, entities: &mut Entities) {
        let message = catalog.name(marker.name);
        let text = match (marker.domain, marker.unfinished) {
            (None, false) => {
                let plain = || json!({ "message": message }).to_string().into();
                Cell::Text(self.messages.entry(marker.name).get_or_insert_with(plain).clone())
            }
            (domain, unfinished) => details(
                json!({ "message": message, "domain": domain.map(|name| catalog.name(name)), "unfinished": unfinished }),
            ),
        };
        let event = self.event(Label::Marker, None, None, text);
        if marker.kind == MarkerKind::Instant {
            self.samples.integers([entities.mark_track(marker.thread), marker.span.start.0, event]);
        } else {
            let name = entities.string(marker.name, catalog);
            self.region(entities, marker.thread, marker.span, name, event);
        }
    }

    fn call(&mut self, call: &Call, catalog: &Catalog, entities: &mut Entities) {
        let category = match call.api {
            Api::CudaRuntime => Label::CudaRuntime,
            Api::CudaDriver => Label::CudaDriver,
        };
        let outcome = match (call.failed, call.unfinished) {
            (false, false) => self.no_details.clone(),
            (failed, unfinished) => details(json!({ "failed": failed, "unfinished": unfinished })),
        };
        let (event, name) =
            (self.event(category, Some(call.id), None, outcome), entities.string(call.name, catalog));
        self.region(entities, call.thread, call.span, name, event);
    }

    /// The first nine columns of a dispatch or copy.
    fn work(&mut self, category: Label, work: &Work, catalog: &Catalog, entities: &mut Entities) -> [u64; 9] {
        let [node, process, thread] = entities.owner(work.origin.thread);
        let range =
            catalog.range_of(&work.origin).map_or(Label::Empty.row(), |name| entities.string(name, catalog));
        let (stream, event) = (stream_row(work.stream), self.caused_event(category, &work.origin));
        [node, process, thread, work.span.start.0, work.span.end.0, stream, stream, range, event]
    }

    fn kernel(&mut self, kernel: &Kernel, catalog: &Catalog, entities: &mut Entities) {
        let Kernel { work, grid, block, resources, .. } = kernel;
        let front = self.work(Label::Dispatch, work, catalog, entities);
        let agent = agent_row(Some(catalog.streams[work.stream].device));
        let shared = resources.shared_bytes();
        let graph = work.node.map_or(self.no_details.clone(), |GraphNode { graph, node }| {
            Cell::Text(format!(r#"{{"graph_exec_id":{graph},"graph_node_id":{node}}}"#).into())
        });
        self.dispatch_count += 1;
        self.dispatches
            .integers(front)
            .integers([
                agent,
                entities.symbol(kernel, catalog),
                self.dispatch_count,
                resources.local_bytes.into(),
                shared,
            ])
            .integers(block.map(u64::from))
            // rocpd counts a grid in work-items.
            .integers([0, 1, 2].map(|axis| u64::from(grid[axis]) * u64::from(block[axis])))
            .cell(graph);
    }

    fn copy(&mut self, copy: &MemoryCopy, catalog: &Catalog, entities: &mut Entities) {
        let name = match copy.direction {
            Direction::HostToDevice => Label::HostToDevice,
            Direction::DeviceToHost => Label::DeviceToHost,
            Direction::DeviceToDevice | Direction::PeerToPeer => Label::DeviceToDevice,
            Direction::HostToHost => Label::HostToHost,
        };
        let mut more = json!({ "src_memory": copy.source.label(), "dst_memory": copy.destination.label() });
        if let Some(GraphNode { graph, node }) = copy.work.node {
            (more["graph_exec_id"], more["graph_node_id"]) = (graph.into(), node.into());
        }
        let front = self.work(Label::Copy, &copy.work, catalog, entities);
        let agents = [copy.source_device, copy.destination_device].map(agent_row);
        self.copies
            .integers(front)
            .integers([name.row()])
            .integers(agents)
            .integers([copy.bytes])
            .cell(details(more));
    }

    fn fill(&mut self, Fill { work, bytes }: &Fill, catalog: &Catalog, entities: &Entities) {
        let agent = agent_row(Some(catalog.streams[work.stream].device));
        let more = details(json!({ "size": bytes, "agent_id": agent, "stream_id": stream_row(work.stream) }));
        // Among regions a call's id must lead to the call alone, so it is only the parent here.
        let event = self.event(Label::Fill, None, work.origin.call, more);
        self.region(entities, work.origin.thread, work.span, Label::Fill.row(), event);
    }

    fn allocation(&mut self, allocation: &Allocation, entities: &Entities) {
        let &Allocation { time, origin, device, address, bytes, memory, released } = allocation;
        let event = self.caused_event(Label::Allocation, &origin);
        self.allocations
            .integers(entities.owner(origin.thread))
            .integers([time.0, time.0, event, agent_row(device), bytes])
            .cell(if address == 0 { Cell::Null } else { Cell::Integer(address as i64) })
            .cell(Cell::Text(if released { "FREE" } else { "ALLOC" }.into()))
            .cell(Cell::Text("REAL".into()))
            .cell(details(json!({ "memory": memory.label() })));
    }

    fn paging(&mut self, paging: &Paging, entities: &Entities) {
        let (label, unit) = match paging.kind {
            PagingKind::CpuFault | PagingKind::GpuFault => (Label::PageFault, "faults"),
            _ => (Label::PageMigration, "size"),
        };
        let Paging { kind, address, amount, device, .. } = *paging;
        let more =
            json!({ "kind": kind.label(), "address": address, unit: amount, "agent_id": agent_row(device) });
        let event = self.event(label, None, None, details(more));
        self.region(entities, paging.thread, paging.span, label.row(), event);
    }
}
