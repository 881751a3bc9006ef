//! Reads another tool's SQLite file, and never writes to it or beside it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use wavetap_model::Span;

use super::Fault;
use crate::inputs::content::Content;
use crate::{Error, Result, Scratch};

pub struct Sqlite {
    pub connection: Connection,
    /// Of the user's file.
    pub path: PathBuf,
    /// By which another connection can attach it.
    pub uri: String,
    pub tables: BTreeSet<String>,
    _copy: Option<Scratch>,
}

/// Opens it with no lock and no files beside it.
pub fn immutable_uri(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or(path.into());
    format!("file://{}?immutable=1", percent_encoding::percent_encode(path.as_os_str().as_bytes(), ESCAPED))
}

const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'/');

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Sqlite {
    pub fn open(path: &Path, mut content: Content) -> Result<Sqlite> {
        let beside = |file: &Path, ending: &str| {
            PathBuf::from_iter([[file.as_os_str(), ending.as_ref()].join("".as_ref())])
        };
        let logs = ["-wal", "-journal"]
            .into_iter()
            .filter(|ending| beside(path, ending).metadata().is_ok_and(|log| log.len() > 0));
        let logs: Vec<_> = logs.collect();
        if content.is_plain && logs.is_empty() {
            return Sqlite::open_plain(path, path, None);
        }
        let scratch = Scratch::temporary()?;
        let copy = scratch.path().join("copy.db");
        let broken = |fault: Fault| fault.into_error(path);
        content
            .unpack(&File::create(&copy).map_err(Error::Temporary)?)?
            .map_err(|cause| broken(cause.into()))?;
        // A killed writer leaves its last changes in a log, which SQLite applies by writing.
        for ending in logs {
            fs::copy(beside(path, ending), beside(&copy, ending)).map_err(Error::Temporary)?;
            let apply = Connection::open(&copy)
                .and_then(|database| database.execute_batch("PRAGMA journal_mode = DELETE"));
            apply.map_err(|cause| broken(cause.into()))?;
        }
        Sqlite::open_plain(path, &copy, Some(scratch))
    }

    pub fn open_plain(path: &Path, file: &Path, copy: Option<Scratch>) -> Result<Sqlite> {
        let uri = immutable_uri(file);
        let open = || -> rusqlite::Result<_> {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
                | OpenFlags::SQLITE_OPEN_URI
                | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = Connection::open_with_flags(&uri, flags)?;
            let mut names = connection.prepare("SELECT name FROM sqlite_master WHERE type = 'table'")?;
            let tables = names.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
            drop(names);
            Ok((connection, tables))
        };
        let (connection, tables) = open().map_err(|cause| Fault::from(cause).into_error(path))?;
        Ok(Sqlite { connection, path: path.into(), uri, tables, _copy: copy })
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.contains(table)
    }

    pub fn columns(&self, table: &str) -> rusqlite::Result<Vec<String>> {
        self.connection
            .prepare("SELECT name FROM pragma_table_info(?)")?
            .query_map([table], |row| row.get(0))?
            .collect()
    }

    /// Visits these columns of each row, if the table is there. A column that ends in `?` may be missing, and
    /// `t` names the table in `rest`, which follows `FROM`.
    pub fn rows(
        &self,
        table: &str,
        columns: &str,
        rest: &str,
        mut visit: impl FnMut(Row) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !self.has(table) {
            return Ok(());
        }
        let present = self.columns(table)?;
        let column = |name: &str| match name.trim_end_matches('?') {
            joined if joined.contains('.') => Ok(joined.into()),
            bare if present.iter().any(|column| column.eq_ignore_ascii_case(bare)) => {
                Ok(format!("t.{}", quoted(bare)))
            }
            _ if name.ends_with('?') => Ok("NULL".into()),
            _ => Err(Fault::Refused(format!(
                "has no column {name} in {table}, so its version is one that wavetap does not know. Update wavetap"
            ))),
        };
        let columns: Vec<String> = columns.split_whitespace().map(column).collect::<Result<_, _>>()?;
        let mut statement = self.connection.prepare(&format!(
            "SELECT {} FROM {} t {rest}",
            columns.join(","),
            quoted(table)
        ))?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            visit(Row { row, next: 0 })?;
        }
        Ok(())
    }

    /// A table of names and values.
    pub fn settings(&self, table: &str, columns: &str) -> Result<Settings, Fault> {
        let mut settings = Vec::new();
        self.rows(table, columns, "", |mut row| {
            settings.push((row.text().into(), row.text().into()));
            Ok(())
        })?;
        Ok(Settings(settings))
    }

    /// The one value of a query with one parameter, or nothing.
    pub fn text(&self, sql: &str, id: u64) -> rusqlite::Result<String> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query([id as i64])?;
        Ok(rows.next()?.map(|row| Row { row, next: 0 }.text().into()).unwrap_or_default())
    }
}

pub struct Settings(Vec<(String, String)>);

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// Gives its columns one after another.
pub struct Row<'a> {
    row: &'a rusqlite::Row<'a>,
    next: usize,
}

impl<'a> Row<'a> {
    #[inline]
    fn value(&mut self) -> ValueRef<'a> {
        self.next += 1;
        self.row.get_ref(self.next - 1).unwrap_or(ValueRef::Null)
    }

    #[inline]
    pub fn optional(&mut self) -> Option<u64> {
        match self.value() {
            ValueRef::Integer(number) => Some(number as u64),
            ValueRef::Real(number) => Some(number as u64),
            _ => None,
        }
    }

    /// Zero for null.
    #[inline]
    pub fn number(&mut self) -> u64 {
        self.optional().unwrap_or(0)
    }

    #[inline]
    pub fn small<const N: usize>(&mut self) -> [u32; N] {
        std::array::from_fn(|_| self.number() as u32)
    }

    /// Impossible if either end is no number.
    #[inline]
    pub fn span(&mut self) -> Span {
        let (start, end) = (self.optional(), self.optional());
        Span::new(start.unwrap_or(u64::MAX), end.unwrap_or(u64::MAX))
    }

    #[inline]
    pub fn text(&mut self) -> Cow<'a, str> {
        match self.value() {
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes),
            ValueRef::Integer(number) => number.to_string().into(),
            _ => "".into(),
        }
    }

    /// Null unless it holds JSON with something in it.
    #[inline]
    pub fn json(&mut self) -> serde_json::Value {
        match self.value() {
            ValueRef::Text(bytes) if bytes.len() > "{}".len() => {
                serde_json::from_str(&String::from_utf8_lossy(bytes)).unwrap_or_default()
            }
            _ => serde_json::Value::Null,
        }
    }
}
