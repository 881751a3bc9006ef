//! Joins profiles in one database. A rocpd input keeps its own tables, with all that our events have no place for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rusqlite::{Connection, OpenFlags};
use wavetap_model::NoteKind;
use xxhash_rust::xxh3::xxh3_64;

use super::parts::{Part, parts, parts_at};
use super::schema::DATA_VIEWS;
use super::{ENDING, FAST_DRAFT};
use crate::import::sqlite::{Sqlite, quoted};
use crate::{Destination, Error, Export, Format, Found, Inputs, Result, Routing, Scratch, Style};

/// SQLite allows no more in one compound query.
const MAX_UNION_TERMS: usize = 400;

/// Each profile as a database, and warnings of what is missing from them.
pub(super) fn databases(found: &Found, progress: &Arc<AtomicU64>) -> Result<(Vec<Sqlite>, Vec<String>)> {
    let (inputs, mut databases) = Inputs::load_keeping(found, progress, true)?;
    let (mut recording, scratch) = (inputs.open()?, Scratch::temporary()?);
    if !inputs.journals.is_empty() {
        let place = Destination { folder: scratch.path().into(), stem: "converted".into() };
        let mut export =
            Export::new(Format::Rocpd, Style::default(), Routing::One(place.clone()), recording.catalog())?;
        while let Some((catalog, events)) = recording.next_events()? {
            export.write(catalog, events)?;
        }
        export.finish_pass(recording.catalog())?;
        databases.push(Sqlite::open_plain(&inputs.journals[0].path, &place.file(ENDING), Some(scratch))?);
    }
    let warnings = recording.catalog().notes.iter().filter(|note| note.kind == NoteKind::Warning);
    Ok((databases, warnings.map(|note| note.text.clone()).collect()))
}

/// Gives warnings of what is missing from it.
pub fn merge(found: &Found, output: &Path, progress: &Arc<AtomicU64>) -> Result<Vec<String>> {
    found.protect_from(output)?;
    let old = match output.metadata() {
        Ok(file) if file.len() > 0 => parts_at(output).ok_or_else(|| Error::Occupied(output.into()))?,
        _ => Vec::new(),
    };
    let (databases, warnings) = databases(found, progress)?;
    if let [only] = &old[..]
        && !only.is_ours()
        && !databases.iter().flat_map(parts).flatten().any(|part| part.suffix == only.suffix)
    {
        return Err(Error::refusing(
            output,
            "holds another recording. Move it, or choose another name with -o",
        ));
    }
    Scratch::publish(output, |draft| write(&databases, draft, output))?;
    Ok(warnings)
}

/// SQLite folds a plain subquery into the joins around it, and then tries every pair of its tables, with no index.
pub(super) fn unflattened(select: &str) -> String {
    format!("{select} LIMIT -1")
}

struct Merger {
    connection: Connection,
    /// By the name of their view: each table with its columns.
    tables: BTreeMap<String, Vec<(String, Vec<String>)>>,
    /// Each recording's own suffix, and its totals.
    merged: BTreeSet<(String, String)>,
    suffixes: BTreeSet<String>,
}

/// `shown` stands for `draft` in an error.
pub(super) fn write(databases: &[Sqlite], draft: &Path, shown: &Path) -> Result<()> {
    let failure = |cause| Error::writing(shown)(std::io::Error::other::<rusqlite::Error>(cause));
    let connection = Connection::open_with_flags(draft, OpenFlags::default()).map_err(failure)?;
    connection
        .execute_batch(&format!("{FAST_DRAFT}; COMMIT; PRAGMA ignore_check_constraints = ON"))
        .map_err(failure)?;
    let mut merger =
        Merger { connection, tables: BTreeMap::new(), merged: BTreeSet::new(), suffixes: BTreeSet::new() };
    for database in databases {
        merger.add(database, &parts(database)?).map_err(|cause| match cause.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull | rusqlite::ErrorCode::SystemIoFailure) => failure(cause),
            _ => crate::import::Fault::from(cause).into_error(&database.path),
        })?;
    }
    merger.create_unions().map_err(failure)?;
    for view in data_views(databases)?.values() {
        merger.connection.execute(&format!("CREATE VIEW {view}"), []).map_err(failure)?;
    }
    merger.connection.close().map_err(|(_, cause)| failure(cause))
}

/// By name, what follows `CREATE VIEW`. Ours serve up to schema 3.0.1, whose early writers left columns out.
pub(super) fn data_views(databases: &[Sqlite]) -> Result<BTreeMap<String, String>> {
    let ours = DATA_VIEWS
        .split("CREATE VIEW ")
        .skip(1)
        .map(|view| view.rsplit_once(';').map_or(view, |(view, _)| view));
    let mut views: BTreeMap<String, _> =
        ours.filter_map(|view| Some((view.split_once(' ')?.0.into(), ([3, 0, 1], view.into())))).collect();
    for database in databases {
        let version = parts(database)?.iter().map(|part| part.version).max().unwrap_or_default();
        let mut stored = database.connection.prepare(
            "SELECT name, substr(sql, length('CREATE VIEW ') + 1) FROM sqlite_master WHERE type = 'view'",
        )?;
        for view in stored.query_map([], |row| Ok((row.get::<_, String>(0)?, row.get(1)?)))? {
            let (name, sql) = view?;
            if !name.starts_with("rocpd_") && views.get(&name).is_none_or(|(known, _)| *known < version) {
                views.insert(name, (version, sql));
            }
        }
    }
    Ok(views.into_iter().map(|(name, (_, sql))| (name, sql)).collect())
}

impl Merger {
    fn add(&mut self, database: &Sqlite, parts: &[Part]) -> rusqlite::Result<()> {
        self.connection.execute("ATTACH ? AS input", [&database.uri])?;
        self.connection.execute_batch("BEGIN")?;
        for part in parts {
            let total = |base| {
                let sql = format!(
                    "SELECT count(*) || ' ' || total(\"end\" - start) FROM {}",
                    quoted(&part.table(base))
                );
                database.connection.query_row(&sql, [], |row| row.get::<_, String>(0))
            };
            let totals =
                format!("{} {} {}", total("kernel_dispatch")?, total("memory_copy")?, total("region")?);
            let spare = format!("{}_{:08x}", part.suffix, xxh3_64(totals.as_bytes()) as u32);
            if self.merged.insert((part.suffix.clone(), totals)) {
                let is_taken = part.suffix.is_empty() || !self.suffixes.insert(part.suffix.clone());
                let is_of_longer = |table: &&String| {
                    parts
                        .iter()
                        .any(|other| other.suffix.len() > part.suffix.len() && table.ends_with(&other.suffix))
                };
                for table in
                    database.tables.iter().filter(|table| table.starts_with("rocpd_") && !is_of_longer(table))
                {
                    self.copy(database, part, table, if is_taken { &spare } else { &part.suffix })?;
                }
            }
        }
        self.connection.execute_batch("COMMIT; DETACH input")
    }

    fn copy(&mut self, database: &Sqlite, part: &Part, table: &str, suffix: &str) -> rusqlite::Result<()> {
        let Some(base) = table.strip_suffix(&part.suffix) else { return Ok(()) };
        let sql = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?";
        let definition: String = database.connection.query_row(sql, [table], |row| row.get(0))?;
        let body = definition.split_once('(').map_or("", |(_, body)| body);
        let body = if part.suffix.is_empty() { body.into() } else { body.replace(&part.suffix, suffix) };
        let (columns, target) = (database.columns(table)?, format!("{base}{suffix}"));
        self.connection.execute(&format!("CREATE TABLE main.{} ({body}", quoted(&target)), [])?;
        let [from, to] = [table, &target].map(quoted);
        self.connection.execute(&format!("INSERT INTO main.{to} SELECT * FROM input.{from}"), [])?;

        // Joins match on the guid, so no two recordings may share one.
        let guid = if suffix == part.suffix { part.guid() } else { suffix.trim_start_matches('_') };
        if part.tags.get("guid") != Some(guid) && columns.iter().any(|column| column == "guid") {
            self.connection
                .execute(&format!("UPDATE main.{to} SET guid = ?1 WHERE guid IS NOT ?1"), [guid])?;
        } else if base == "rocpd_metadata" {
            for tag in [("guid", guid), ("uuid", suffix)] {
                if self.connection.execute(&format!("UPDATE main.{to} SET value = ?2 WHERE tag = ?1"), tag)?
                    == 0
                {
                    self.connection
                        .execute(&format!("INSERT INTO main.{to} (tag, value) VALUES (?1, ?2)"), tag)?;
                }
            }
        }
        self.tables.entry(base.into()).or_default().push((target, columns));
        Ok(())
    }

    /// Where schema versions differ, the older tables give null for the newer columns.
    fn create_unions(&self) -> rusqlite::Result<()> {
        for (view, tables) in &self.tables {
            let mut all = tables
                .iter()
                .map(|(_, columns)| columns)
                .max_by_key(|columns| columns.len())
                .cloned()
                .unwrap_or_default();
            for column in tables.iter().flat_map(|(_, columns)| columns) {
                all.extend((!all.contains(column)).then(|| column.clone()));
            }
            let select = |(table, columns): &(String, Vec<String>)| {
                let value = |column: &String| {
                    if columns.contains(column) {
                        quoted(column)
                    } else {
                        format!("NULL AS {}", quoted(column))
                    }
                };
                let values = if *columns == all {
                    "*".into()
                } else {
                    Vec::from_iter(all.iter().map(value)).join(", ")
                };
                format!("SELECT {values} FROM {}", quoted(table))
            };
            let unions = tables
                .chunks(MAX_UNION_TERMS)
                .map(|tables| Vec::from_iter(tables.iter().map(select)).join(" UNION ALL "));
            let nested = |union| {
                if tables.len() > MAX_UNION_TERMS { format!("SELECT * FROM ({union})") } else { union }
            };
            let sql = Vec::from_iter(unions.map(nested)).join(" UNION ALL ");
            let sql = if tables.len() > 1 { unflattened(&sql) } else { sql };
            self.connection.execute(&format!("CREATE VIEW {} AS {sql}", quoted(view)), [])?;
        }
        Ok(())
    }
}
