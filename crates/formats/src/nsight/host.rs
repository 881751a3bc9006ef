//! What the threads did.

use foldhash::HashMap;
use wavetap_model::*;

use super::{Reader, Result, pid_and_tid};
use crate::import::{self, Import};

/// The event class of a row that repeats a call to give it a backtrace.
const BACKTRACE: u64 = 67;
const MARKS: [u64; 2] = [34, 65];
const NESTED_RANGES: [u64; 2] = [59, 70];
const FREE_RANGES: [u64; 2] = [60, 71];
const DOMAIN_CREATED: u64 = 75;
const MPI_TABLES: [&str; 4] =
    ["MPI_P2P_EVENTS", "MPI_COLLECTIVES_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS"];
const TEXT: &str = "LEFT JOIN StringIds s ON s.id = t.textId";

impl Reader<'_> {
    pub(super) fn calls(&mut self) -> Result<()> {
        let columns = "start end globalTid nameId correlationId? eventClass? returnValue?";
        for table in ["CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER"] {
            self.database.rows(table, columns, "", |mut row| {
                let (span, thread, name) =
                    (row.span(), self.thread(row.number()), self.string(row.number(), Import::function)?);
                let id = Import::call_id(self.import.catalog.threads[thread].process, row.number());
                let call = if row.number() == BACKTRACE {
                    let name = self.import.name(&format!("{} (backtrace)", self.import.catalog.name(name)));
                    Call {
                        api: Api::Library,
                        class: CallClass::Other,
                        parent: id,
                        ..self.import.call(span, thread, name, None)
                    }
                } else {
                    Call { failed: row.number() != 0, ..self.import.call(span, thread, name, id) }
                };
                self.import.add(Event::Call(call));
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(super) fn ranges(&mut self) -> Result<()> {
        let (database, mut domains) = (self.database, HashMap::default());
        // Old exports have no registered strings.
        let has_ids = database.columns("NVTX_EVENTS")?.iter().any(|column| column == "textId");
        let (text, join) = if has_ids { ("text? s.value", TEXT) } else { ("text text", "") };
        database.rows(
            "NVTX_EVENTS",
            &format!("globalTid domainId? {text}"),
            &format!("{join} WHERE eventType = {DOMAIN_CREATED}"),
            |mut row| {
                let key = (pid_and_tid(row.number())[0], row.number());
                domains.insert(
                    key,
                    self.import.name(&Some(row.text()).filter(|text| !text.is_empty()).unwrap_or(row.text())),
                );
                Ok(())
            },
        )?;
        let mut unfinished = Vec::new();
        database.rows(
            "NVTX_EVENTS",
            &format!("eventType start end globalTid domainId? {text}"),
            join,
            |mut row| {
                let kind = match row.number() {
                    number if MARKS.contains(&number) => MarkerKind::Instant,
                    number if NESTED_RANGES.contains(&number) => MarkerKind::Nested,
                    number if FREE_RANGES.contains(&number) => MarkerKind::Free,
                    _ => return Ok(()),
                };
                // A range may have begun before the session did.
                let [start, end] =
                    [row.optional(), row.optional()].map(|time| time.map(|time| (time as i64).max(0) as u64));
                let (start, global, domain) = (start.unwrap_or(u64::MAX), row.number(), row.number());
                let domain = (domain != 0).then(|| {
                    *domains
                        .entry((pid_and_tid(global)[0], domain))
                        .or_insert_with(|| self.import.name(&format!("domain {domain}")))
                });
                let label = self
                    .import
                    .label(&Some(row.text()).filter(|text| !text.is_empty()).unwrap_or(row.text()), domain);
                let range = import::range(
                    Span::new(start, end.unwrap_or(start)),
                    self.thread(global),
                    label,
                    MarkerApi::Nvtx,
                );
                match (kind, end) {
                    (MarkerKind::Nested | MarkerKind::Free, None) => {
                        unfinished.push(Marker { kind, unfinished: true, ..range })
                    }
                    _ => self.import.add(Event::Marker(Marker { kind, ..range })),
                }
                Ok(())
            },
        )?;
        let end = self.import.extent().unwrap_or_default().end;
        for range in unfinished {
            self.import.add(Event::Marker(Marker {
                span: Span { end: end.max(range.span.start), ..range.span },
                ..range
            }));
        }
        MPI_TABLES.iter().try_for_each(|table| {
            database.rows(table, "start end globalTid s.value", TEXT, |mut row| {
                let (span, thread, domain) = (row.span(), self.thread(row.number()), self.import.name("MPI"));
                let range = import::range(
                    span,
                    thread,
                    self.import.label(&row.text(), Some(domain)),
                    MarkerApi::Nvtx,
                );
                self.import.add(Event::Marker(range));
                Ok(())
            })
        })
    }
}
