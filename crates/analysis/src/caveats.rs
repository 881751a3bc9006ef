//! What is missing from a recording, and why.

use std::collections::{BTreeMap, BTreeSet};

use wavetap_model::{Catalog, LossCause, NoteKind, units};

use crate::{Caveat, LossTotal, Lost};

pub fn losses(catalog: &Catalog) -> Lost {
    let mut totals: BTreeMap<LossCause, (u64, Option<u64>)> = BTreeMap::new();
    for loss in &catalog.losses {
        let (events, whole_until) = totals.entry(loss.cause).or_default();
        *events = events.saturating_add(loss.events);
        let started = loss.process.map(|process| catalog.runs[catalog.processes[process].run].started);
        let since = loss.since.zip(started).map(|(since, started)| since.since(started));
        *whole_until = [*whole_until, since].into_iter().flatten().min();
    }
    let by_cause: Vec<_> = totals
        .into_iter()
        .map(|(cause, (events, whole_until_ns))| {
            let until =
                whole_until_ns.map(|time| format!(" GPU records are whole up to {}.", units::duration(time)));
            let explanation = explain(cause, events) + &until.unwrap_or_default();
            LossTotal { cause, events, whole_until_ns, explanation }
        })
        .collect();
    Lost { events: by_cause.iter().fold(0, |sum, total| total.events.saturating_add(sum)), by_cause }
}

fn explain(cause: LossCause, count: u64) -> String {
    let (noun, why) = match cause {
        LossCause::BufferFull => (
            "event",
            "the buffer was full. Raise --buffer-size or trace less; without --lossy, the program waits for room",
        ),
        LossCause::Interrupted => {
            ("event", "a signal handler emitted them while its thread was storing another")
        }
        LossCause::TooManyOpenRanges => {
            ("range", "too many were open at once. Look for a missing pop or stop")
        }
        LossCause::DroppedByVendor => ("GPU record", "the GPU's tracing library ran out of buffers"),
        LossCause::DroppedByDriver => {
            ("page or queue event", "the driver made them faster than they were read")
        }
        LossCause::UnfinishedWork => {
            ("GPU record", "the work had not finished at the end. Synchronize before exit")
        }
        LossCause::MissingWork => (
            "GPU record",
            "none came for these launches or copies, as when a process is killed or another profiler takes over",
        ),
        LossCause::DamagedMemory => ("event", "or more, since the program wrote over wavetap's buffer"),
        LossCause::DamagedJournal => ("event", "their part of the journal is damaged"),
    };
    format!("Lost {}: {why}.", units::counted(count, noun))
}

/// The gravest first. What many processes have said stands once.
pub fn notes(catalog: &Catalog) -> Vec<Caveat> {
    let mut notes: BTreeSet<_> =
        catalog.notes.iter().map(|note| Caveat { kind: note.kind, text: note.text.clone() }).collect();
    let jobs: BTreeSet<_> = catalog.runs.values().iter().map(|run| &run.job).collect();
    if jobs.len() > 1 {
        let text =
            format!("This adds up {} separate runs. Give one run's folder to see it alone.", jobs.len());
        notes.insert(Caveat { kind: NoteKind::Warning, text });
    }
    if catalog.runs.values().iter().any(|run| run.intermittent) && !catalog.streams.values().is_empty() {
        let text = "Recording was off at times, and the GPU counts as idle then.".into();
        notes.insert(Caveat { kind: NoteKind::Remark, text });
    }
    notes.into_iter().collect()
}

/// Losses and the notes that tell of something missing, as sentences.
pub fn warnings(catalog: &Catalog) -> Vec<String> {
    let grave = notes(catalog).into_iter().filter(|note| note.kind.is_warning());
    losses(catalog)
        .by_cause
        .into_iter()
        .map(|loss| loss.explanation)
        .chain(grave.map(|note| note.text))
        .collect()
}
