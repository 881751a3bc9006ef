//! Inserts many rows with each statement, which is about twice as fast as one at a time.

use std::sync::Arc;

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, Result, ToSql};

use super::schema::Schema;

const ROWS_PER_STATEMENT: usize = 128;

#[derive(Clone)]
pub enum Cell {
    Null,
    Integer(i64),
    Text(Arc<str>),
}

impl ToSql for Cell {
    #[inline]
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Cell::Null => ValueRef::Null,
            Cell::Integer(number) => ValueRef::Integer(*number),
            Cell::Text(text) => ValueRef::Text(text.as_bytes()),
        }))
    }
}

pub struct BulkInsert {
    many: String,
    one: String,
    width: usize,
    cells: Vec<Cell>,
}

impl BulkInsert {
    pub fn new(schema: &Schema, table: &str, columns: &str) -> BulkInsert {
        let [many, one] = [ROWS_PER_STATEMENT, 1].map(|rows| schema.insert(table, columns, rows));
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
    pub fn save(&mut self, connection: &Connection, last: bool) -> Result<()> {
        let mut saved = 0;
        for (sql, rows) in
            [(&self.many, ROWS_PER_STATEMENT), (&self.one, 1)].into_iter().take(1 + usize::from(last))
        {
            let batches = self.cells[saved..].chunks_exact(rows * self.width);
            if batches.len() == 0 {
                continue;
            }
            let mut statement = connection.prepare_cached(sql)?;
            for batch in batches {
                for (index, cell) in batch.iter().enumerate() {
                    statement.raw_bind_parameter(index + 1, cell)?;
                }
                statement.raw_execute()?;
                saved += batch.len();
            }
        }
        self.cells.drain(..saved);
        Ok(())
    }
}
