//! The rows that events point to. Their ids are given out as events come, and the rows are written last,
//! since a process or thread may be described again until then.

use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, Params, Result, params};
use serde_json::json;
use wavetap_model::*;
use wavetap_symbols::{demangle, shorten};
use xxhash_rust::xxh3::xxh3_64;

use super::schema::Schema;

/// Strings of our own, which take the first rows of the string table.
#[derive(Clone, Copy)]
pub enum Label {
    Empty,
    Marker,
    CudaRuntime,
    CudaDriver,
    Dispatch,
    Copy,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    Fill,
    Allocation,
    PageFault,
    PageMigration,
}

const LABELS: [&str; Label::PageMigration as usize + 1] = [
    "",
    "MARKER_CORE_RANGE_API",
    "CUDA_RUNTIME_API",
    "CUDA_DRIVER_API",
    "KERNEL_DISPATCH",
    "MEMORY_COPY",
    "MEMORY_COPY_HOST_TO_DEVICE",
    "MEMORY_COPY_DEVICE_TO_HOST",
    "MEMORY_COPY_DEVICE_TO_DEVICE",
    "MEMORY_COPY_HOST_TO_HOST",
    "MEMORY_FILL",
    "MEMORY_ALLOCATION",
    "UNIFIED_MEMORY_PAGE_FAULT",
    "UNIFIED_MEMORY_PAGE_MIGRATE",
];

impl Label {
    pub fn row(self) -> u64 {
        self as u64 + 1
    }
}

/// The host is agent 0.
pub fn agent_row(device: Option<DeviceId>) -> u64 {
    device.map_or(0, |device| u64::from(device.0) + 1)
}

/// A stream is also its own queue. AMD's tools take row 0 for the default one.
pub fn stream_row(stream: StreamId) -> u64 {
    u64::from(stream.0) + 1
}

/// AMD's tools expect a pid or tid to be its row's id. A number that comes twice gets one above any pid.
#[derive(Default)]
struct NaturalIds(HashSet<u32>);

impl NaturalIds {
    fn take(&mut self, number: u32, place: u32) -> u64 {
        if self.0.insert(number) { number.into() } else { (1 << 32) + u64::from(place) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Symbol {
    process: ProcessId,
    device: DeviceId,
    name: NameId,
    resources: Resources,
}

#[derive(Default)]
pub struct Entities {
    hosts: Vec<Host>,
    pids: NaturalIds,
    tids: NaturalIds,
    /// The node's and the process's rows.
    processes: IdList<ProcessId, [u64; 2]>,
    /// The same, and the thread's.
    threads: IdList<ThreadId, [u64; 3]>,
    /// Zero for a name that no row uses.
    strings: IdList<NameId, u64>,
    symbols: HashMap<Symbol, u64>,
    has_marks: IdList<ThreadId, bool>,
}

impl Entities {
    /// Numbers what the catalog has gained.
    pub fn follow(&mut self, catalog: &Catalog) {
        for run in catalog.runs.values() {
            if !self.hosts.iter().any(|host| host.name == run.host.name) {
                self.hosts.push(run.host.clone());
            }
        }
        while let Some(process) = catalog.processes.get(self.processes.next_id()) {
            let name = &catalog.runs[process.run].host.name;
            let node = self.hosts.iter().position(|host| &host.name == name).unwrap_or(0) as u64 + 1;
            self.processes.push([node, self.pids.take(process.pid, self.processes.next_id().0)]);
        }
        while let Some(thread) = catalog.threads.get(self.threads.next_id()) {
            let [node, process] = self.processes[thread.process];
            self.threads.push([node, process, self.tids.take(thread.tid, self.threads.next_id().0)]);
        }
    }

    /// The values for `nid`, `pid` and `tid`.
    pub fn owner(&self, thread: ThreadId) -> [u64; 3] {
        self.threads[thread]
    }

    pub fn string(&mut self, name: NameId, catalog: &Catalog) -> u64 {
        let row = self.strings.entry(name);
        if *row == 0 {
            let label = LABELS.iter().position(|label| *label == catalog.name(name));
            *row = label.unwrap_or(LABELS.len() + name.index()) as u64 + 1;
        }
        *row
    }

    pub fn symbol(&mut self, kernel: &Kernel, catalog: &Catalog) -> u64 {
        let Stream { process, device, .. } = catalog.streams[kernel.work.stream];
        let resources = Resources { dynamic_shared_bytes: 0, ..kernel.resources };
        let next = self.symbols.len() as u64 + 1;
        *self.symbols.entry(Symbol { process, device, name: kernel.name, resources }).or_insert(next)
    }

    pub fn mark_track(&mut self, thread: ThreadId) -> u64 {
        *self.has_marks.entry(thread) = true;
        u64::from(thread.0) + 1
    }

    pub fn save(&self, connection: &Connection, schema: &Schema, catalog: &Catalog) -> Result<()> {
        let rows = Rows { connection, schema };
        self.save_strings(&rows, catalog)?;
        self.save_hosts_and_processes(&rows, catalog)?;
        self.save_agents_and_streams(&rows, catalog)?;
        self.save_symbols(&rows, catalog)?;
        // The schema has no place for these, and a strict importer refuses other tables.
        let lost: u64 = catalog.losses.iter().map(|loss| loss.events).sum();
        let notes: Vec<_> = catalog.notes.iter().map(|note| &note.text).collect();
        rows.add("metadata", "tag, value", ("wavetap_lost_events", lost.to_string()))?;
        rows.add("metadata", "tag, value", ("wavetap_notes", json!(notes).to_string()))
    }

    fn save_strings(&self, rows: &Rows, catalog: &Catalog) -> Result<()> {
        let names = self.strings.iter().filter(|(_, row)| **row > LABELS.len() as u64);
        let mut all = (1..).zip(LABELS).chain(names.map(|(name, row)| (*row, catalog.name(name))));
        all.try_for_each(|row| rows.add("string", "id, string", row))
    }

    fn save_hosts_and_processes(&self, rows: &Rows, catalog: &Catalog) -> Result<()> {
        for (id, Host { name, system, release, version, machine }) in (1..).zip(&self.hosts) {
            let hash = xxh3_64(name.as_bytes()) >> 1;
            rows.add(
                "info_node",
                "id, hash, machine_id, system_name, hostname, release, version, hardware_name, domain_name",
                params![id, hash, format!("{hash:032x}"), system, name, release, version, machine, "(none)"],
            )?;
        }
        let lifetime = |process: &Process| {
            let end = process.ended.or(catalog.runs[process.run].ended).unwrap_or(process.started);
            (process.started.0 as i64, end.0 as i64)
        };
        for (id, process) in catalog.processes.iter() {
            let ([node, row], (start, end)) = (self.processes[id], lifetime(process));
            let (variables, more) =
                (json!(process.variables).to_string(), json!({ "rank": process.rank }).to_string());
            let command = process.command.join(" ");
            rows.add(
                "info_process",
                "id, nid, ppid, pid, init, fini, start, end, command, environment, extdata",
                params![
                    row,
                    node,
                    process.parent_pid,
                    process.pid,
                    start,
                    end,
                    start,
                    end,
                    command,
                    variables,
                    more
                ],
            )?;
        }
        for (id, thread) in catalog.threads.iter() {
            let ([node, process, row], owner) = (self.threads[id], &catalog.processes[thread.process]);
            let values = (row, node, owner.parent_pid, process, thread.tid, &thread.name);
            rows.add("info_thread", "id, nid, ppid, pid, tid, name", values)?;
            if self.has_marks.get(id) == Some(&true) {
                rows.add(
                    "track",
                    "id, nid, pid, tid, name_id",
                    (id.0 + 1, node, process, row, Label::Marker.row()),
                )?;
            }
        }
        Ok(())
    }

    fn save_agents_and_streams(&self, rows: &Rows, catalog: &Catalog) -> Result<()> {
        const COLUMNS: &str =
            "id, nid, pid, type, absolute_index, logical_index, type_index, uuid, name, model_name,
            vendor_name, product_name, user_name, extdata";
        let Some(&[node, process]) = self.processes.values().first() else { return Ok(()) };
        let host = json!({ "type": 1, "node_id": 0, "logical_node_id": 0, "name": "CPU" }).to_string();
        rows.add(
            "info_agent",
            COLUMNS,
            params![0, node, process, "CPU", 0, 0, 0, 0, "CPU", "", "CPU", "CPU", "CPU", host],
        )?;
        for (id, device) in catalog.devices.iter() {
            let Device { vendor, name, architecture, uuid, memory_bytes, compute_units } = device;
            let user = catalog.streams.values().iter().find(|stream| stream.device == id);
            let ([node, process], row) =
                (user.map_or([node, process], |user| self.processes[user.process]), agent_row(Some(id)));
            let more = json!({
                "type": 2, "node_id": row, "logical_node_id": row, "logical_node_type_id": id.0, "name": architecture,
                "product_name": name, "vendor_name": vendor, "cu_count": compute_units, "local_mem_size": memory_bytes,
                "device_uuid": uuid,
            })
            .to_string();
            let values = params![
                row,
                node,
                process,
                "GPU",
                row,
                row,
                id.0,
                0,
                architecture,
                name,
                vendor,
                name,
                name,
                more
            ];
            rows.add("info_agent", COLUMNS, values)?;
        }
        for (table, word) in [("info_queue", "Queue"), ("info_stream", "Stream")] {
            for (id, stream) in catalog.streams.iter() {
                let [node, process] = self.processes[stream.process];
                rows.add(
                    table,
                    "id, nid, pid, name",
                    (stream_row(id), node, process, format!("{word} {}", stream.number)),
                )?;
            }
        }
        Ok(())
    }

    fn save_symbols(&self, rows: &Rows, catalog: &Catalog) -> Result<()> {
        let mut symbols: Vec<_> = self.symbols.iter().collect();
        symbols.sort_by_key(|(_, row)| **row);
        // A symbol needs a code object. CUDA's are not traced, so each process and device has one for all.
        let mut code_objects = HashMap::default();
        for (Symbol { process: owner, device, name, resources }, row) in symbols {
            let ([node, process], next) = (self.processes[*owner], code_objects.len() + 1);
            let code_object = *code_objects.entry((owner, device)).or_insert(next);
            if code_object == next {
                let values = (next, node, process, agent_row(Some(*device)), "", 0, 0, 0);
                rows.add(
                    "info_code_object",
                    "id, nid, pid, agent_id, uri, load_base, load_size, load_delta",
                    values,
                )?;
            }
            let (mangled, readable) = (catalog.name(*name), demangle(catalog.name(*name)));
            let more = json!({
                "kernel_id": row, "formatted_kernel_name": readable, "demangled_kernel_name": readable,
                "truncated_kernel_name": shorten(&readable),
            });
            let Resources { registers, static_shared_bytes: shared, local_bytes: local, .. } = resources;
            rows.add(
                "info_kernel_symbol",
                "id, nid, pid, code_object_id, kernel_name, display_name, group_segment_size, private_segment_size,
                arch_vgpr_count, accum_vgpr_count, sgpr_count, extdata",
                params![row, node, process, code_object, mangled, readable, shared, local, registers, 0, 0, more.to_string()],
            )?;
        }
        Ok(())
    }
}

struct Rows<'a> {
    connection: &'a Connection,
    schema: &'a Schema,
}

impl Rows<'_> {
    fn add(&self, table: &str, columns: &str, values: impl Params) -> Result<()> {
        self.connection.prepare_cached(&self.schema.insert(table, columns, 1))?.execute(values).map(drop)
    }
}
