//! Inserts many rows with each statement, which is about twice as fast as one at a time.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, Result, ToSql};

use super::schema::Schema;

const ROWS_PER_STATEMENT: usize = 128;

#[derive(Clone)]
pub enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(Arc<str>),
}

impl Cell {
    pub fn json(value: serde_json::Value) -> Cell {
        Cell::Text(value.to_string().into())
    }
}

impl ToSql for Cell {
    #[inline]
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Cell::Null => ValueRef::Null,
            Cell::Integer(number) => ValueRef::Integer(*number),
            Cell::Real(number) => ValueRef::Real(*number),
            Cell::Text(text) => ValueRef::Text(text.as_bytes()),
        }))
    }
}

pub struct BulkInsert {
    many: Arc<str>,
    one: Arc<str>,
    width: usize,
    cells: Vec<Cell>,
}

impl BulkInsert {
    pub fn new(schema: &Schema, table: &str, columns: &str) -> BulkInsert {
        let [many, one] = [ROWS_PER_STATEMENT, 1].map(|rows| schema.insert(table, columns, rows).into());
        BulkInsert { many, one, width: columns.split(',').count(), cells: Vec::new() }
    }

    /// Cells go in row after row, in the order of the columns.
    #[inline]
    pub fn integers<const N: usize>(&mut self, numbers: [u64; N]) -> &mut Self {
        self.cells.extend(numbers.map(|number| Cell::Integer(number as i64)));
        self
    }

    #[inline]
    pub fn cell(&mut self, cell: Cell) -> &mut Self {
        self.cells.push(cell);
        self
    }

    /// Rows that do not fill a statement wait for the next call, unless this is the `last`.
    pub fn take(&mut self, last: bool) -> Option<BulkInsert> {
        let waiting = if last { 0 } else { self.cells.len() % (ROWS_PER_STATEMENT * self.width) };
        let ready = Some(self.cells.len() - waiting).filter(|ready| *ready > 0)?;
        let mut rest = Vec::with_capacity(self.cells.len());
        rest.extend(self.cells.drain(ready..));
        let cells = std::mem::replace(&mut self.cells, rest);
        Some(BulkInsert { many: self.many.clone(), one: self.one.clone(), width: self.width, cells })
    }

    fn save(&self, connection: &Connection) -> Result<()> {
        let mut cells = &self.cells[..];
        for (sql, rows) in [(&self.many, ROWS_PER_STATEMENT), (&self.one, 1)] {
            let batches = cells.chunks_exact(rows * self.width);
            cells = batches.remainder();
            if batches.len() == 0 {
                continue;
            }
            let mut statement = connection.prepare_cached(sql)?;
            for batch in batches {
                for (index, cell) in batch.iter().enumerate() {
                    statement.raw_bind_parameter(index + 1, cell)?;
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}

/// Keeps SQLite at work on a thread of its own, while the next rows are made.
pub struct Inserter {
    queue: Option<SyncSender<Vec<BulkInsert>>>,
    thread: Option<JoinHandle<Result<Connection>>>,
}

impl Inserter {
    pub fn start(connection: Connection) -> Inserter {
        let (queue, batches) = sync_channel::<Vec<BulkInsert>>(0);
        let insert =
            move || batches.iter().flatten().try_for_each(|rows| rows.save(&connection)).map(|()| connection);
        Inserter { queue: Some(queue), thread: Some(thread::spawn(insert)) }
    }

    pub fn add(&mut self, rows: Vec<BulkInsert>) -> Result<()> {
        let is_taken = rows.is_empty() || self.queue.as_ref().is_some_and(|queue| queue.send(rows).is_ok());
        if is_taken { Ok(()) } else { self.finish().map(drop) }
    }

    pub fn finish(&mut self) -> Result<Connection> {
        self.queue = None;
        let thread = self.thread.take().ok_or(rusqlite::Error::InvalidQuery)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// A discarded draft must be closed, to free its space.
impl Drop for Inserter {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
