//! The summary, which fits one screen: what ran, where the time went, what to change, and what is missing.

use nix::sys::signal::Signal;
use wavetap_analysis::{DeviceUse, Finding, Report};
use wavetap_model::units::{counted, duration, percent};
use wavetap_model::{CallClass, Exit, NoteKind};

use crate::layout::{abridge, paragraph};
use crate::tables;

const MAX_DEVICES: usize = 8;
const MAX_FINDINGS: usize = 2;
const MAX_NOTES: usize = 6;
/// The summary's tables give up rows until it is this short.
const SCREEN_LINES: usize = 40;

#[derive(Clone, Copy, Debug, Default)]
pub struct TextOptions {
    pub summary: bool,
    /// All kernels, with their resources.
    pub kernels: bool,
    /// All kinds of copy.
    pub transfers: bool,
    /// Rows in each table.
    pub top: Option<usize>,
}

pub fn text(report: &Report, options: TextOptions) -> String {
    let mut sections = Vec::new();
    let all = options.top.unwrap_or(usize::MAX);
    if options.summary || !(options.kernels || options.transfers) {
        let fitting = || {
            (3..=8).rev().map(|rows| summary(report, rows)).find(|text| text.lines().count() <= SCREEN_LINES)
        };
        sections.push(
            options.top.map_or_else(
                || fitting().unwrap_or_else(|| summary(report, 3)),
                |rows| summary(report, rows),
            ),
        );
    } else {
        sections.extend(caveats(report));
    }
    if options.kernels {
        sections.push(tables::kernels(report, all).unwrap_or("No kernels were recorded.".into()));
        sections.extend(
            [tables::kernel_resources(report, all), tables::graph_nodes(report, all)].into_iter().flatten(),
        );
    }
    if options.transfers {
        sections.push(tables::transfers(report, all).unwrap_or("No copies were recorded.".into()));
    }
    sections.join("\n\n") + "\n"
}

fn summary(report: &Report, rows: usize) -> String {
    let sections = [
        Some(overview(report)),
        tables::kernels(report, rows),
        tables::graph_nodes(report, rows),
        tables::transfers(report, rows),
        tables::ranges(report, rows),
        findings(report),
        caveats(report),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn overview(report: &Report) -> String {
    let run = &report.recording;
    let window = if run.delay_ns > 0 {
        format!(" after a delay of {}", duration(run.delay_ns))
    } else {
        String::new()
    };
    let ending = match run.exit {
        Some(Exit::Code(0) | Exit::Unknown) => String::new(),
        Some(Exit::Code(code)) => format!(", exit status {code}"),
        Some(Exit::Signal(signal)) => match Signal::try_from(signal) {
            Ok(name) => format!(", ended by {name}"),
            Err(_) => format!(", ended by signal {signal}"),
        },
        None if run.complete => ", still running".into(),
        None => ", cut short".into(),
    };
    let mut lines = vec![
        format!("{}: {} recorded{window}{ending}", abridge(&run.command, 40), duration(run.duration_ns)),
        tables::counts(report),
    ];
    lines.extend(report.devices.iter().take(MAX_DEVICES).map(device));
    if report.devices.len() > MAX_DEVICES {
        lines.push(format!("and {} more GPUs, which --json lists", report.devices.len() - MAX_DEVICES));
    }
    if let Some(worst) = report.api.by_name.iter().find(|call| call.waits) {
        let (waited, name) = (duration(report.api.waiting_ns), abridge(&worst.name, 32));
        lines.push(format!(
            "Host waited {waited} for the GPU, most in {name} ({})",
            counted(worst.timing.calls, "call")
        ));
    } else if report.api.by_name.iter().any(|call| call.class == CallClass::Launch.label()) {
        lines.push("Host made no call that waited for the GPU".into());
    }
    lines.join("\n")
}

fn device(device: &DeviceUse) -> String {
    let share = |time: u64| format!("{} ({})", duration(time), percent(time, device.steady_ns()));
    let (busy, idle) = (share(device.busy_ns), share(device.idle_ns - device.startup_ns));
    let startup = if device.startup_ns > 0 {
        format!(", plus {} in start-up", duration(device.startup_ns))
    } else {
        "".into()
    };
    format!("GPU {} {}: busy {busy}, idle {idle}{startup}", device.index, abridge(&device.name, 24))
}

fn findings(report: &Report) -> Option<String> {
    let describe = |(rank, Finding { headline, evidence, change, saving_ns, .. }): (usize, &Finding)| {
        let problem = paragraph(&format!("{rank}. "), &format!("{headline} {evidence}"));
        format!(
            "{problem}\n{}",
            paragraph("   ", &format!("To save up to {}: {change}", duration(*saving_ns)))
        )
    };
    let shown: Vec<_> = (1..).zip(&report.findings).take(MAX_FINDINGS).map(describe).collect();
    (!shown.is_empty()).then(|| shown.join("\n"))
}

fn caveats(report: &Report) -> Option<String> {
    let mut lines: Vec<_> =
        report.lost.by_cause.iter().map(|loss| paragraph("Warning: ", &loss.explanation)).collect();
    let notes: Vec<_> = report.notes.iter().filter(|note| note.kind != NoteKind::GpuBackend).collect();
    let label = |kind: NoteKind| if kind.is_warning() { "Warning: " } else { "Note: " };
    lines.extend(notes.iter().take(MAX_NOTES).map(|note| paragraph(label(note.kind), &note.text)));
    if notes.len() > MAX_NOTES {
        lines.push(format!("There are {} more notes, which --json lists.", notes.len() - MAX_NOTES));
    }
    if report.markers.unfinished > 0 {
        let ranges = counted(report.markers.unfinished, "range");
        lines.push(paragraph(
            "Note: ",
            &format!("{ranges} never closed. Such a range lasts until its thread or the recording ends."),
        ));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
