//! Reads rocprofv3's JSON.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use wavetap_model::*;

use super::shapes::{KernelSymbol, Record};
use crate::amd::category::{self, Category};
use crate::amd::reading::{self, AllocationRecord, CopyRecord, DispatchRecord, Head, KnownKernel, Reader};
use crate::import::json::{JsonStream, parse};
use crate::import::{self, Fault, Import, Label};

type Result<T> = std::result::Result<T, Fault>;

#[derive(Deserialize)]
struct Kind {
    kind: String,
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct MarkerText {
    key: u64,
    value: String,
}

/// One process's object.
struct Part<'a> {
    import: &'a mut Import,
    process: ProcessId,
    amd: Reader,
    kinds: Vec<(Category, Vec<String>)>,
    markers: HashMap<u64, Label>,
    symbols: HashMap<u64, KernelSymbol>,
    kernels: HashMap<u64, KnownKernel>,
    /// A run for counters may have its kernels only among those.
    counted: Vec<Record>,
    has_kernels: bool,
}

pub fn read(stream: &mut JsonStream, import: &mut Import) -> Result<()> {
    import.source.format = "rocprofv3 JSON".into();
    import.source.derived = true;
    stream.array(|stream| {
        let (amd, kinds, markers, symbols, kernels, counted, has_kernels) = Default::default();
        Part {
            process: import.new_process(0),
            import,
            amd,
            kinds,
            markers,
            symbols,
            kernels,
            counted,
            has_kernels,
        }
        .read(stream)
    })
}

fn each<T: DeserializeOwned>(stream: &mut JsonStream, mut take: impl FnMut(Option<T>)) -> Result<()> {
    stream.array(|stream| stream.value().map(&mut take))
}

impl Part<'_> {
    fn read(mut self, stream: &mut JsonStream) -> Result<()> {
        let (mut agents, mut early_records, mut seen) = (Vec::<Value>::new(), None, 0);
        stream.object(|stream, key| {
            seen += u32::from(["metadata", "agents", "strings", "kernel_symbols"].contains(&key));
            match key {
                "metadata" => stream.value().map(|metadata| self.describe(&metadata.unwrap_or_default())),
                "agents" => each(stream, |agent| agents.extend(agent)),
                "strings" => stream.object(|stream, key| self.strings(stream, key)),
                "kernel_symbols" => each(stream, |symbol: Option<KernelSymbol>| {
                    self.symbols.extend(symbol.map(|symbol| (symbol.kernel_id, symbol)))
                }),
                "callback_records" => stream.object(|stream, key| match key {
                    "counter_collection" => each(stream, |record: Option<Record>| {
                        self.counted.extend(record.and_then(|outer| {
                            Some(Record {
                                thread_id: outer.thread_id,
                                stream_id: outer.stream_id,
                                ..*outer.dispatch_data?
                            })
                        }));
                    }),
                    _ => stream.skip(),
                }),
                "buffer_records" if seen < 4 => set_aside(stream).map(|file| early_records = Some(file)),
                "buffer_records" => self.records(stream, &agents),
                _ => stream.skip(),
            }
        })?;
        early_records.map_or(Ok(()), |file| self.records(&mut JsonStream::new(Box::new(file)), &agents))?;
        self.import.source.serialised |= !self.counted.is_empty();
        if !self.has_kernels {
            std::mem::take(&mut self.counted).iter().for_each(|record| self.kernel(record));
        }
        Ok(())
    }

    fn describe(&mut self, metadata: &Value) {
        let (import, number) = (&mut *self.import, |key| metadata[key].as_u64().unwrap_or(0));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_string();
        let [name, system, release, version, machine] =
            ["hostname", "system_name", "release", "version", "hardware_name"]
                .map(|key| text(&metadata["node"][key]));
        self.amd.host = name.clone();
        import.run.host = Host { name, system, release, version, machine };
        import.identify(self.process, number("pid") as u32);
        let process = &mut import.catalog.processes[self.process];
        process.command = metadata["command"].as_array().into_iter().flatten().map(text).collect();
        (process.started, process.ended) =
            (Timestamp(number("init_time")), Some(Timestamp(number("fini_time"))).filter(|end| end.0 > 0));
        // Each process has the whole run's count.
        if let (events @ 1.., ProcessId(0)) = (number(super::LOST_KEY), self.process) {
            import.catalog.losses.push(Loss {
                process: None,
                cause: LossCause::BeforeExport,
                events,
                since: None,
            });
        }
    }

    fn strings(&mut self, stream: &mut JsonStream, key: &str) -> Result<()> {
        match key {
            "buffer_records" => each(stream, |kind: Option<Kind>| {
                self.kinds.push(kind.map_or((Category::Redundant, Vec::new()), |kind| {
                    (Category::of(&kind.kind, self.import), kind.operations)
                }));
            }),
            "marker_api" => each(stream, |text: Option<MarkerText>| {
                self.markers.extend(text.map(|text| (text.key, self.import.label(&text.value, None))))
            }),
            _ => stream.skip(),
        }
    }

    fn records(&mut self, stream: &mut JsonStream, agents: &[Value]) -> Result<()> {
        for agent in agents {
            self.amd.define_agent(self.import, agent["id"]["handle"].as_u64().unwrap_or(0), agent);
        }
        stream.object(|stream, key| match key {
            _ if key.starts_with("pc_sample") => stream.skip(),
            // Each kind has fields of its own.
            "kfd" | "page_migration" => each(stream, |details: Option<Value>| {
                let details = details.unwrap_or_default();
                self.add(Record::deserialize(&details).ok(), &details);
            }),
            _ => each(stream, |record| self.add(record, &Value::Null)),
        })
    }

    fn call_id(&self, correlation: u64) -> Option<CallId> {
        Import::call_id(self.process, reading::call_id(correlation)?.0)
    }

    fn head(&mut self, record: &Record) -> Head {
        let thread = if record.thread_id == 0 {
            self.import.main_thread(self.process)
        } else {
            self.import.thread(self.process, record.thread_id as u32)
        };
        let [start, end] = [record.start_timestamp, record.end_timestamp]
            .map(|time| time.or(record.timestamp).unwrap_or(u64::MAX));
        Head {
            span: Span::new(start, end),
            origin: Origin {
                thread,
                call: self.call_id(record.correlation_id.internal),
                scope: None,
                stack: None,
            },
        }
    }

    fn add(&mut self, record: Option<Record>, details: &Value) {
        let Some((head, record)) =
            record.filter(|record| record.kind < self.kinds.len()).map(|record| (self.head(&record), record))
        else {
            self.import.malformed += 1;
            return;
        };
        let ((category, operations), stream) = (&self.kinds[record.kind], record.stream_id.handle as u32);
        let operation = usize::try_from(record.operation)
            .ok()
            .and_then(|number| operations.get(number))
            .map_or("", String::as_str);
        match *category {
            Category::Kernel => self.kernel(&record),
            Category::Copy => {
                let (direction, agents) = (
                    category::direction(operation),
                    [record.src_agent_id, record.dst_agent_id].map(|agent| Some(agent?.handle)),
                );
                self.amd.copy(
                    self.import,
                    head,
                    CopyRecord { direction, agents, stream, bytes: record.bytes, ..CopyRecord::default() },
                );
            }
            Category::Fill => self.amd.fill(
                self.import,
                head,
                record.agent_id.map(|agent| agent.handle),
                stream,
                record.bytes,
            ),
            Category::Allocation => {
                let address = record
                    .address
                    .as_str()
                    .and_then(|text| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok())
                    .unwrap_or(0);
                let (operation, agent) =
                    (category::allocation(operation), record.agent_id.map(|agent| agent.handle));
                let (bytes, queue, flags) = (
                    record.allocation_size,
                    record.queue_id.handle,
                    record.flags.as_u64().unwrap_or(0) as u16,
                );
                self.amd.allocation(
                    self.import,
                    head,
                    AllocationRecord { operation, agent, address, bytes, memory: None, queue, flags },
                );
            }
            Category::Marker(domain) => {
                let label = self
                    .markers
                    .get(&record.correlation_id.internal)
                    .copied()
                    .unwrap_or_else(|| self.import.label(operation, domain));
                let kind =
                    if operation.starts_with("roctxMark") { MarkerKind::Instant } else { MarkerKind::Nested };
                self.import.add(Event::Marker(Marker {
                    kind,
                    id: head.origin.call,
                    ..import::range(head.span, head.origin.thread, label, MarkerApi::Roctx)
                }));
            }
            category => {
                let (name, parent) =
                    (self.import.name(operation), self.call_id(record.correlation_id.ancestor));
                self.amd.region(self.import, head, category, name, parent, details);
            }
        }
    }

    fn kernel(&mut self, record: &Record) {
        let (head, info) = (self.head(record), &record.dispatch_info);
        let kernel =
            *self.kernels.entry(info.kernel_id).or_insert_with(|| match self.symbols.get(&info.kernel_id) {
                Some(known) => reading::define_kernel(
                    self.import,
                    &known.formatted_kernel_name,
                    &known.kernel_name,
                    known.symbol(),
                ),
                None => reading::nameless_kernel(self.import, info.kernel_id),
            });
        let dispatch = DispatchRecord {
            kernel,
            agent: info.agent_id.handle,
            queue: info.queue_id.handle,
            stream: record.stream_id.handle as u32,
            number: info.dispatch_id,
            scratch_bytes: info.private_segment_size,
            shared_bytes: info.group_segment_size,
            workgroup: info.workgroup_size.axes().map(|size| size as u32),
            grid: info.grid_size.axes(),
            node: None,
        };
        self.amd.kernel(self.import, head, dispatch);
        self.has_kernels = true;
    }
}

/// Copies the records to a temporary file. In a document whose keys were sorted, they come before their names.
fn set_aside(stream: &mut JsonStream) -> Result<File> {
    let mut out = BufWriter::new(tempfile::tempfile()?);
    out.write_all(b"{")?;
    stream.object(|stream, key| {
        write!(out, "{}:[", Value::from(key))?;
        stream.array(|stream| {
            let mut written = Ok(());
            stream.take(|bytes| {
                parse(bytes, |IgnoredAny| {}).inspect(|length| written = out.write_all(&bytes[..*length]))
            })?;
            Ok(written.and_then(|()| out.write_all(b","))?)
        })?;
        Ok(out.write_all(b"],")?)
    })?;
    out.write_all(b"}")?;
    let mut file = out.into_inner().map_err(|error| error.into_error())?;
    file.rewind()?;
    Ok(file)
}
