//! Reads another tool's SQLite file, and never writes to it or beside it.

mod pages;
mod row;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use self::pages::{Cursor, Pages};
pub use self::row::Row;
use self::row::Values;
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
    pages: Option<Pages>,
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
        Ok(Sqlite {
            connection,
            path: path.into(),
            uri,
            tables,
            pages: File::open(file).ok().and_then(Pages::open),
            _copy: copy,
        })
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
                "has no column {name} in {table}, so its version is one that wavetap does not know. Update \
                 wavetap"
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
            visit(Row::new(Values::Queried(row)))?;
        }
        Ok(())
    }

    /// The same for a large table, with the row of `other` whose `id` is in its column `link` joined as `e`.
    pub fn joined_rows(
        &self,
        [table, link, other]: [&str; 3],
        columns: &str,
        mut visit: impl FnMut(Row) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let names = [self.columns(table)?, self.columns(other)?];
        let place =
            |side: usize, name: &str| Some((side, names[side].iter().position(|column| column == name)?));
        let column = |name: &str| match (name.strip_prefix("e."), name.strip_suffix('?')) {
            (Some(joined), _) => place(1, joined).map(Some),
            (_, Some(optional)) => Some(place(0, optional)),
            _ => place(0, name).map(Some),
        };
        let places: Option<Vec<_>> = columns.split_whitespace().map(column).collect();
        let (Some(pages), Some(places), Some((_, link)), [Some(root), Some(other_root)]) =
            (&self.pages, places, place(0, link), [self.root(table)?, self.root(other)?])
        else {
            return self.rows(
                table,
                columns,
                &format!("LEFT JOIN {} e ON e.id = t.{link}", quoted(other)),
                visit,
            );
        };
        let (mut cursors, mut next) =
            ([root, other_root].map(|root| Cursor::new(pages, root)), Some(i64::MIN));
        while let Some(key) = next.map_or(Ok(None), |key| cursors[0].seek(key))? {
            let joined = if let ValueRef::Integer(id) = cursors[0].value(link) { Some(id) } else { None };
            cursors[1].find(joined)?;
            visit(Row::new(Values::Stored(&cursors, &places)))?;
            next = key.checked_add(1);
        }
        Ok(())
    }

    /// The first page of a table that stores its columns in their order, with `id` for the key of its B-tree.
    fn root(&self, table: &str) -> rusqlite::Result<Option<u32>> {
        let sql = "SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name = ?1 AND rootpage > 1
            AND (SELECT group_concat(name) FROM pragma_table_xinfo(?1) WHERE pk OR hidden) = 'id'
            AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk')";
        self.connection.query_row(sql, [table], |row| row.get(0)).optional()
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
        Ok(rows.next()?.map(|row| Row::new(Values::Queried(row)).text().into()).unwrap_or_default())
    }
}

pub struct Settings(Vec<(String, String)>);

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}
