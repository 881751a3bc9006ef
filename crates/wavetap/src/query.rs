//! `wavetap query`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::Result;
use wavetap_formats::rocpd::{Filter, Session};
use wavetap_formats::{Bound, Edges, Error, Found};

use crate::cli::{self, QueryFormat};
use crate::reading;
use crate::rows::{Layout, Rows};
use crate::terminal::say;

const KERNEL_RUNS: &str = "SELECT name, pid, stream_id, start, duration, grid_x, grid_y, grid_z, \
                           workgroup_x, workgroup_y,
    workgroup_z, vgpr_count, lds_size, scratch_size, region FROM kernels ORDER BY start";
const VIEWS: &str = "SELECT name AS view, (SELECT group_concat(name, ' ') FROM \
                     pragma_table_info(listed.name)) AS columns
    FROM (SELECT name FROM sqlite_temp_master UNION SELECT name FROM sqlite_master WHERE type = 'view') \
                     listed
    ORDER BY name LIKE 'rocpd%', name";

pub fn query(options: &cli::Query) -> Result<()> {
    let (found, kernel) = (Found::search(&options.paths)?, options.kernel.as_deref());
    let session = open(&found, kernel, options.window.bounds(), Edges::Keep)?;
    if let Some(name) =
        kernel.filter(|_| session.is_empty("SELECT 1 FROM rocpd_kernel_dispatch").unwrap_or(false))
    {
        say(&format!("No kernel has \"{name}\" in its name. `wavetap analyze --kernels` lists them."));
    }
    let layout = match options.format {
        QueryFormat::Table => {
            Layout::Table { cut: io::stdout().is_terminal() && (options.sql.is_some() || kernel.is_some()) }
        }
        QueryFormat::Csv => Layout::Csv,
        QueryFormat::Json => Layout::Json,
    };
    print(
        &session,
        options.sql.as_deref().unwrap_or(if kernel.is_some() { KERNEL_RUNS } else { VIEWS }),
        layout,
    )
}

pub fn open(
    found: &Found,
    kernel: Option<&str>,
    bounds: [Option<&Bound>; 2],
    edges: Edges,
) -> Result<Session> {
    let window = if bounds == [None; 2] { None } else { reading::load(found, bounds, edges)?.window() };
    let session =
        reading::with_progress(found, |progress| Session::open(found, &Filter { kernel, window }, progress))?;
    session.warnings.iter().for_each(|warning| say(warning));
    Ok(session)
}

/// A closed pipe is no failure.
pub fn print(session: &Session, sql: &str, layout: Layout) -> Result<()> {
    match write(
        session,
        sql,
        BufWriter::new(io::stdout().lock()),
        "standard output".as_ref(),
        layout,
        str::to_owned,
    ) {
        Err(Error::Write { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(Error::Write { cause, .. }) => {
            Err(anyhow::Error::new(cause).context("cannot write to standard output"))
        }
        Err(error @ Error::Sql(_)) => {
            anyhow::bail!("{error}. `wavetap query PATH` lists the views and their columns")
        }
        outcome => Ok(outcome?),
    }
}

/// `heading` spells each column's name.
pub fn write(
    session: &Session,
    sql: &str,
    out: impl Write,
    name: &Path,
    layout: Layout,
    heading: fn(&str) -> String,
) -> Result<(), Error> {
    let (mut out, mut rows) = (Some(out), None);
    session.run(sql, |columns, row| {
        if let Some(out) = out.take() {
            let columns: Vec<_> = columns.iter().map(|column| heading(column)).collect();
            rows = Some(Rows::start(out, layout, &columns).map_err(Error::writing(name))?);
        }
        rows.as_mut().zip(row).map_or(Ok(()), |(rows, row)| rows.add(row)).map_err(Error::writing(name))
    })?;
    rows.map_or(Ok(()), Rows::finish).map_err(Error::writing(name))
}
