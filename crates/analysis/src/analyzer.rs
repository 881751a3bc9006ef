//! Hands each event to the part that sums it, and puts the report together.

use wavetap_model::{Catalog, Event, Exit, IdList, ProcessId, Run, Span, Timestamp};

use crate::gpu::GpuTotals;
use crate::host::HostTotals;
use crate::{ProcessInfo, RecordingInfo, Report, caveats, findings};

const SCHEMA: u32 = 1;

#[derive(Default)]
pub struct Analyzer {
    gpu: GpuTotals,
    host: HostTotals,
    /// Kernels and markers.
    by_process: IdList<ProcessId, [u64; 2]>,
    latest: Timestamp,
}

impl Analyzer {
    pub fn add(&mut self, catalog: &Catalog, events: &[Event]) {
        for event in events {
            self.latest = self.latest.max(event.span().end);
            match event {
                Event::Marker(marker) => {
                    self.by_process.entry(catalog.threads[marker.thread].process)[1] += 1;
                    self.host.marker(marker);
                }
                Event::Call(call) => self.host.call(call),
                Event::Kernel(kernel) => {
                    self.by_process.entry(catalog.streams[kernel.work.stream].process)[0] += 1;
                    self.host.credit(&kernel.work, 1);
                    self.gpu.kernel(kernel, catalog);
                }
                Event::Copy(copy) => {
                    self.host.credit(&copy.work, 0);
                    self.gpu.copy(copy, catalog);
                }
                Event::Fill(fill) => {
                    self.host.credit(&fill.work, 0);
                    self.gpu.fill(fill, catalog);
                }
                Event::Allocation(allocation) => self.gpu.allocation(allocation),
                Event::Paging(paging) => self.gpu.paging(paging),
            }
        }
    }

    pub fn finish(self, catalog: &Catalog) -> Report {
        let processes = catalog.processes.iter().map(|(id, process)| {
            let [kernels, markers] = self.by_process.get(id).copied().unwrap_or_default();
            ProcessInfo {
                pid: process.pid,
                command: process.command.join(" "),
                rank: process.rank,
                kernels,
                markers,
            }
        });
        let mut report = Report {
            schema: SCHEMA,
            recording: describe(catalog.runs.values(), self.latest),
            processes: processes.collect(),
            lost: caveats::losses(catalog),
            notes: caveats::notes(catalog),
            ..Report::default()
        };
        self.host.finish(catalog, &mut report);
        self.gpu.finish(catalog, &mut report);
        report.findings = findings::find(&report);
        report
    }
}

/// Hosts have clocks of their own, so the duration of many runs is that of the longest.
fn describe(runs: &[Run], latest_event: Timestamp) -> RecordingInfo {
    let Some(first) = runs.first() else { return RecordingInfo::default() };
    let recorded = |run: &Run| Span {
        start: run.window.start,
        end: run.ended.unwrap_or(latest_event).min(run.window.end),
    };
    let failure =
        runs.iter().filter_map(|run| run.exit).find(|exit| !matches!(exit, Exit::Code(0) | Exit::Unknown));
    RecordingInfo {
        command: first.command.join(" "),
        duration_ns: runs.iter().map(|run| recorded(run).nanoseconds()).max().unwrap_or(0),
        delay_ns: first.window.start.since(first.started),
        intermittent: runs.iter().any(|run| run.intermittent),
        exit: failure.or(first.exit),
        complete: runs.iter().all(|run| run.ended.is_some()),
    }
}
