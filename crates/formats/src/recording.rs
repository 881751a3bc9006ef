//! One or more journals, read as one recording.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use wavetap_model::{Catalog, Event, Loss, LossCause, Note, NoteKind, RunId, Timestamp, units};

use crate::journal::{Block, BlockBuffers, JournalReader};
use crate::renumber::{KnownNames, Renumbering};
use crate::{Error, Result};

struct Source {
    reader: JournalReader,
    ids: Renumbering,
    run: RunId,
    /// The end of the latest event read. Taking the source that lags keeps the stream near time order.
    reached: Timestamp,
}

#[derive(Default)]
pub struct Recording {
    sources: Vec<Source>,
    catalog: Catalog,
    known_names: KnownNames,
    buffers: BlockBuffers,
    events: Vec<Event>,
    bytes_in_closed_sources: u64,
}

impl Recording {
    /// A journal that is given twice, or with a copy of itself, counts once. One that holds nothing is
    /// left out with a warning, if others do hold something.
    pub fn open(paths: &[PathBuf]) -> Result<Recording> {
        let mut recording = Recording::default();
        let mut first_failure = None;
        for path in paths {
            match recording.add(path, Box::new(File::open(path).map_err(Error::reading(path))?)) {
                Err(error @ (Error::Empty(_) | Error::DamagedStart(_) | Error::NotJournal(_))) => {
                    recording.warn(format!("Left out: {error}."));
                    first_failure.get_or_insert(error);
                }
                outcome => outcome?,
            }
        }
        first_failure.filter(|_| recording.sources.is_empty()).map_or(Ok(recording), Err)
    }

    /// Reads the journal at `path` from `input`, which may wait for the file to grow.
    pub fn from_reader(path: &Path, input: Box<dyn Read>) -> Result<Recording> {
        let mut recording = Recording::default();
        recording.add(path, input)?;
        Ok(recording)
    }

    fn add(&mut self, path: &Path, input: Box<dyn Read>) -> Result<()> {
        let (reader, run) = JournalReader::open(path, input)?;
        let runs = self.catalog.runs.values();
        if runs
            .iter()
            .any(|other| (&other.job, other.rank, other.started) == (&run.job, run.rank, run.started))
        {
            return Ok(());
        }
        let mut ids = Renumbering::new(runs.len());
        let id = self.catalog.runs.next_id();
        let definition = wavetap_model::Definition::Run(RunId(0), Box::new(run));
        ids.define(definition, &mut self.catalog, &mut self.known_names)
            .map_err(|_| Error::DamagedStart(path.into()))?;
        self.sources.push(Source { reader, ids, run: id, reached: Timestamp(0) });
        Ok(())
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_in_closed_sources + self.sources.iter().map(|source| source.reader.position()).sum::<u64>()
    }

    /// The next events, with a catalog that defines all their ids. Damage is no error: it ends up in the
    /// catalog's notes and losses, and the rest is read.
    pub fn next_events(&mut self) -> Result<Option<(&Catalog, &[Event])>> {
        while let Some(index) = (0..self.sources.len()).min_by_key(|&index| self.sources[index].reached) {
            let source = &mut self.sources[index];
            let at = source.reader.position();
            let damaged = match source.reader.next_block(&mut self.buffers, &mut self.events)? {
                Block::Events { last }
                    if self.events.iter_mut().all(|event| source.ids.event(event).is_ok()) =>
                {
                    source.reached = source.reached.max(last);
                    return Ok(Some((&self.catalog, &self.events)));
                }
                Block::Events { .. } => {
                    self.skip_events(index, at, self.events.len() as u64);
                    continue;
                }
                Block::DamagedEvents { count } => {
                    self.skip_events(index, at, count);
                    continue;
                }
                Block::Definitions(definitions) => {
                    let mut define =
                        |definition| source.ids.define(definition, &mut self.catalog, &mut self.known_names);
                    if definitions.into_iter().all(|definition| define(definition).is_ok()) {
                        continue;
                    }
                    true
                }
                Block::Damaged => true,
                Block::End => false,
            };
            self.close(index, at, damaged);
        }
        Ok(None)
    }

    fn skip_events(&mut self, index: usize, at: u64, events: u64) {
        self.catalog.losses.push(Loss {
            process: None,
            cause: LossCause::DamagedJournal,
            events,
            since: None,
        });
        let path = self.sources[index].reader.path().display();
        self.warn(format!(
            "{path} is damaged at byte {at}; that block was skipped. If it is a copy, copy it again."
        ));
    }

    fn close(&mut self, index: usize, at: u64, damaged: bool) {
        let source = self.sources.remove(index);
        self.bytes_in_closed_sources += source.reader.position();
        let (path, run) = (source.reader.path().display(), &self.catalog.runs[source.run]);
        let covered = units::duration(source.reached.since(run.started));
        if damaged {
            self.warn(format!(
                "{path} is damaged at byte {at}, so only the first {covered} of the run are shown. \
                If it is a copy, copy it again."
            ));
        } else if run.ended.is_none() {
            self.warn(format!(
                "{path} is cut short, so only the first {covered} of the run are shown. Either it is still being \
                written, wavetap was killed, the disk was full, or this is a partial copy."
            ));
        }
    }

    fn warn(&mut self, text: String) {
        self.catalog.notes.push(Note { process: None, kind: NoteKind::Warning, text });
    }
}
