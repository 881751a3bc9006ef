//! Writes a recording in another format, under one name or under one for each process.

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use wavetap_model::{Catalog, Event, IdList, Process, ProcessId};

use crate::output::{Members, Output};
use crate::{Destination, Format, Result, Style};

/// Each holds a few descriptors and megabytes. Further ones wait for another pass over the recording.
const MAX_OPEN: usize = 32;

#[derive(Clone)]
pub enum Routing {
    One(Destination),
    /// Processes with the same destination share its files. One with no events gets none.
    ByProcess(Arc<dyn Fn(&Process) -> Destination + Send + Sync>),
}

#[derive(Default)]
pub struct Written {
    pub files: Vec<PathBuf>,
    /// To be printed.
    pub text: String,
}

/// Dropping it removes the files that are not whole.
pub struct Export {
    format: Format,
    style: Style,
    routing: Routing,
    /// Numbered in the order of their first events. Those of this pass start at `first_open`.
    numbers: HashMap<Destination, usize>,
    of_process: IdList<ProcessId, Option<(usize, Destination)>>,
    first_open: usize,
    open: Vec<Output>,
    pub written: Written,
}

impl Export {
    pub fn new(format: Format, style: Style, routing: Routing, catalog: &Catalog) -> Result<Export> {
        let open = match &routing {
            Routing::One(only) => vec![Output::create(format, &style, only.clone(), Members::All, catalog)?],
            Routing::ByProcess(_) => Vec::new(),
        };
        let (numbers, of_process, written) = Default::default();
        Ok(Export { format, style, routing, numbers, of_process, first_open: 0, open, written })
    }

    pub fn write(&mut self, catalog: &Catalog, events: &[Event]) -> Result<()> {
        let Routing::ByProcess(route) = &self.routing else { return self.open[0].write(catalog, events) };
        if self.is_of_coverage() {
            return Ok(());
        }
        for events in events.chunk_by(|one, next| catalog.process_of(one) == catalog.process_of(next)) {
            let process = catalog.process_of(&events[0]);
            let (number, destination) = self.of_process.entry(process).get_or_insert_with(|| {
                let (destination, next) = (route(&catalog.processes[process]), self.numbers.len());
                (*self.numbers.entry(destination.clone()).or_insert(next), destination)
            });
            let Some(place @ ..MAX_OPEN) = number.checked_sub(self.first_open) else { continue };
            if place >= self.open.len() {
                let members = Members::Only([process].into());
                self.open.push(Output::create(
                    self.format,
                    &self.style,
                    destination.clone(),
                    members,
                    catalog,
                )?);
            }
            let Some(output) = self.open.get_mut(place) else { continue };
            if let Members::Only(members) = &mut output.members {
                members.insert(process);
            }
            output.write(catalog, events)?;
        }
        Ok(())
    }

    /// That needs no events and is of all processes, so it goes under the name of the first.
    fn is_of_coverage(&self) -> bool {
        matches!(self.format, Format::Lcov | Format::Coverage)
    }

    /// Gives the files their names. True if the recording must be read again, for more files.
    pub fn finish_pass(&mut self, catalog: &Catalog) -> Result<bool> {
        if let (true, Routing::ByProcess(route), Some(first)) =
            (self.is_of_coverage(), &self.routing, catalog.processes.values().first())
        {
            self.open.push(Output::create(self.format, &self.style, route(first), Members::All, catalog)?);
        }
        self.first_open += MAX_OPEN;
        self.open.drain(..).try_for_each(|output| output.finish(catalog, &mut self.written))?;
        Ok(self.first_open < self.numbers.len())
    }
}
