//! The rows that events point to. Their ids are given out as events come, and the rows are written last,
//! since a process or thread may be described again until then.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use rusqlite::{Result, params};
use serde_json::{Map, Value, json};
use wavetap_model::*;

use super::parts::{COVERAGE_TAG, LOST_TAG, NOTE_KINDS_TAG, NOTES_TAG};
use super::schema::Rows;
use super::{cpu, modules, paging};
use crate::amd::{self, Label, Translator};
use crate::output::Members;

/// AMD's tools expect a pid, tid, queue or stream to be its row's id. A number that comes twice gets one above any.
#[derive(Default)]
struct NaturalIds(HashSet<u64>);

impl NaturalIds {
    fn take(&mut self, number: u64) -> u64 {
        let id = if self.0.contains(&number) { (1 << 32) + self.0.len() as u64 } else { number };
        self.0.insert(id);
        id
    }
}

/// The queues, or the streams.
#[derive(Default)]
struct Channels {
    ids: NaturalIds,
    /// By process and number, and on NVIDIA by the stream itself.
    rows: BTreeMap<(ProcessId, u64, Option<StreamId>), u64>,
}

impl Channels {
    /// AMD's tools take row 0 for the default one, which CUDA numbers otherwise.
    fn row(&mut self, process: ProcessId, number: u64, nvidia: Option<StreamId>) -> u64 {
        let natural = nvidia.map_or(number, |stream| u64::from(stream.0) + 1);
        *self.rows.entry((process, number, nvidia)).or_insert_with(|| self.ids.take(natural))
    }
}

#[derive(Default)]
pub struct Entities {
    pub translator: Translator,
    config: Map<String, Value>,
    hosts: Vec<Host>,
    pids: NaturalIds,
    tids: NaturalIds,
    /// The node's and the process's rows.
    processes: IdList<ProcessId, [u64; 2]>,
    /// The same, and the thread's.
    threads: IdList<ThreadId, [u64; 3]>,
    /// These three spare a look-up by text. Zero for a name that no row uses.
    fixed_strings: HashMap<&'static str, u64>,
    named_strings: IdList<NameId, u64>,
    function_strings: IdList<FunctionId, u64>,
    strings: HashMap<Box<str>, u64>,
    queues: Channels,
    streams: Channels,
    /// By thread, the row of the name, and whether it is hidden.
    tracks: BTreeMap<(ThreadId, u64, bool), u64>,
    pub has_kfd_events: bool,
}

impl Entities {
    pub fn new(translator: Translator, config: Map<String, Value>) -> Entities {
        Entities { translator, config, ..Entities::default() }
    }

    /// Numbers what the catalog has gained.
    pub fn follow(&mut self, catalog: &Catalog) {
        self.translator.agents.follow(catalog);
        while let Some(process) = catalog.processes.get(self.processes.next_id()) {
            let host = &catalog.runs[process.run].host;
            let node = self.hosts.iter().position(|known| known.name == host.name).unwrap_or_else(|| {
                self.hosts.push(host.clone());
                self.hosts.len() - 1
            });
            self.processes.push([node as u64 + 1, self.pids.take(process.pid.into())]);
        }
        while let Some(thread) = catalog.threads.get(self.threads.next_id()) {
            let [node, process] = self.processes[thread.process];
            self.threads.push([node, process, self.tids.take(thread.tid.into())]);
        }
    }

    /// The values for `nid`, `pid` and `tid`.
    pub fn owner(&self, thread: ThreadId) -> [u64; 3] {
        self.threads[thread]
    }

    pub fn agent(&self, device: Option<DeviceId>) -> u64 {
        self.translator.agents.get(device).id
    }

    pub fn string(&mut self, label: Label, catalog: &Catalog) -> u64 {
        let mut unused = 0;
        let row = match label {
            Label::Fixed(text) => self.fixed_strings.entry(text).or_default(),
            Label::Name(name) => self.named_strings.entry(name),
            Label::Function(function) => self.function_strings.entry(function),
            Label::Kernel(_) => &mut unused,
        };
        if *row == 0 {
            let next = self.strings.len() as u64 + 1;
            *row = *self.strings.entry(self.translator.text(label, catalog).into()).or_insert(next);
        }
        *row
    }

    pub fn text(&mut self, text: &str) -> u64 {
        let next = self.strings.len() as u64 + 1;
        self.strings.get(text).copied().unwrap_or_else(|| *self.strings.entry(text.into()).or_insert(next))
    }

    pub fn queue(&mut self, process: ProcessId, number: u64) -> u64 {
        self.queues.row(process, number, None)
    }

    pub fn queue_and_stream(&mut self, id: StreamId, catalog: &Catalog) -> [u64; 2] {
        let stream @ Stream { process, number, queue, .. } = catalog.streams[id];
        let nvidia = queue.is_none().then_some(id);
        [
            self.queues.row(process, amd::queue_of(&stream), nvidia),
            self.streams.row(process, number.into(), nvidia),
        ]
    }

    /// The track for a thread's samples whose name has this row. A hidden one has its thread only in its
    /// details, which keeps it out of the view `samples`.
    pub fn track(&mut self, thread: ThreadId, name: u64, is_hidden: bool) -> u64 {
        let next = self.tracks.len() as u64 + 1;
        *self.tracks.entry((thread, name, is_hidden)).or_insert(next)
    }

    pub fn save(&self, rows: &Rows, catalog: &Catalog, members: &Members) -> Result<()> {
        let strings: BTreeMap<_, _> = self.strings.iter().map(|(text, row)| (row, text)).collect();
        strings.into_iter().try_for_each(|row| rows.add("string", "id, string", row))?;
        self.save_hosts_and_processes(rows, catalog, members)?;
        self.save_threads(rows, catalog, members)?;
        self.save_queues_and_streams(rows)?;
        if let Some((_, &owner)) = self.processes.iter().find(|(id, _)| members.has(*id)) {
            modules::save_agents(rows, &self.translator, owner)?;
            modules::save_kernels(rows, &self.translator, &self.processes, catalog, members)?;
            cpu::save_counters(rows, owner, catalog)?;
            self.has_kfd_events.then(|| paging::save_counters(rows, owner)).transpose()?;
        }
        // The schema has no place for these, and a strict importer refuses other tables.
        let is_ours = |process: Option<ProcessId>| process.is_none_or(|process| members.has(process));
        // Coverage is of all processes, and must count once.
        if !catalog.coverage.is_empty() && members.has(ProcessId(0)) {
            let text = serde_json::to_string(&Coverage::join(&catalog.coverage)).expect("it is plain data");
            rows.add("metadata", "tag, value", (COVERAGE_TAG, text))?;
        }
        let lost: u64 =
            catalog.losses.iter().filter(|loss| is_ours(loss.process)).map(|loss| loss.events).sum();
        let notes = catalog.notes.iter().filter(|note| is_ours(note.process));
        let (notes, kinds): (Vec<_>, Vec<_>) = notes.map(|note| (&note.text, note.kind)).unzip();
        [(LOST_TAG, json!(lost)), (NOTES_TAG, json!(notes)), (NOTE_KINDS_TAG, json!(kinds))]
            .into_iter()
            .try_for_each(|(tag, value)| rows.add("metadata", "tag, value", (tag, value.to_string())))
    }

    fn save_hosts_and_processes(&self, rows: &Rows, catalog: &Catalog, members: &Members) -> Result<()> {
        for (id, host @ Host { name, system, release, version, machine }) in (1..).zip(&self.hosts) {
            let hash = amd::host_hash(host);
            rows.add(
                "info_node",
                "id, hash, machine_id, system_name, hostname, release, version, hardware_name, domain_name",
                params![id, hash, format!("{hash:032x}"), system, name, release, version, machine, "(none)"],
            )?;
        }
        for (id, process) in catalog.processes.iter().filter(|(id, _)| members.has(*id)) {
            let ([node, row], Span { start, end }) = (self.processes[id], catalog.lifetime(process));
            let (start, end, mut more) = (start.0 as i64, end.0 as i64, Value::from(self.config.clone()));
            more["rank"] = process.rank.into();
            let (command, variables) = (process.command.join(" "), json!(process.variables).to_string());
            rows.add(
                "info_process",
                "id, nid, ppid, pid, init, fini, start, end, command, environment, extdata",
                (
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
                    more.to_string(),
                ),
            )?;
        }
        Ok(())
    }

    fn save_threads(&self, rows: &Rows, catalog: &Catalog, members: &Members) -> Result<()> {
        for (id, thread) in catalog.threads.iter().filter(|(_, thread)| members.has(thread.process)) {
            let ([node, process, row], owner) = (self.threads[id], &catalog.processes[thread.process]);
            let values = (row, node, owner.parent_pid, process, thread.tid, &thread.name);
            rows.add("info_thread", "id, nid, ppid, pid, tid, name", values)?;
        }
        self.tracks.iter().try_for_each(|(&(thread, name, is_hidden), id)| {
            let [node, process, thread] = self.threads[thread];
            let (thread, details) =
                if is_hidden { (None, json!({ "tid": thread })) } else { (Some(thread), json!({})) };
            rows.add(
                "track",
                "id, nid, pid, tid, name_id, extdata",
                (id, node, process, thread, name, details.to_string()),
            )
        })
    }

    fn save_queues_and_streams(&self, rows: &Rows) -> Result<()> {
        for (table, word, channels) in
            [("info_queue", "Queue", &self.queues), ("info_stream", "Stream", &self.streams)]
        {
            for (&(process, number, nvidia), &row) in &channels.rows {
                let name = if (number, nvidia) == (0, None) {
                    format!("Default {word}")
                } else {
                    format!("{word} {number}")
                };
                let [node, process] = self.processes[process];
                rows.add(table, "id, nid, pid, name", (row as i64, node, process, name))?;
            }
        }
        Ok(())
    }
}
