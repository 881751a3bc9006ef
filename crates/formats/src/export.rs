//! Writes a recording in another format, whole or not at all.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use wavetap_model::{Catalog, Event};

use crate::{Error, Result, perfetto, rocpd};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Rocpd,
    Perfetto,
}

impl Format {
    pub const ALL: [Format; 2] = [Format::Rocpd, Format::Perfetto];
    /// Names the files that are made from several journals.
    pub const MERGED_STEM: &str = "merged";

    pub fn file_name(self, stem: &str) -> String {
        match self {
            Format::Rocpd => format!("{stem}_results.db"),
            Format::Perfetto => format!("{stem}_results.pftrace"),
        }
    }
}

pub(crate) trait Writer: Send {
    fn write(&mut self, catalog: &Catalog, events: &[Event]) -> io::Result<()>;
    fn finish(self: Box<Self>, catalog: &Catalog) -> io::Result<()>;
}

/// The file gets its name only in `finish`. Dropping the export removes it.
pub struct Export {
    writer: Box<dyn Writer>,
    draft: TempPath,
    path: PathBuf,
}

impl Export {
    pub fn create(format: Format, folder: &Path, stem: &str, catalog: &Catalog) -> Result<Export> {
        let path = folder.join(format.file_name(stem));
        let start = || -> io::Result<(Box<dyn Writer>, TempPath)> {
            let (file, draft) =
                tempfile::Builder::new().prefix(".wavetap-partial-").tempfile_in(folder)?.into_parts();
            let writer: Box<dyn Writer> = match format {
                Format::Rocpd => {
                    Box::new(rocpd::Database::create(&draft, catalog).map_err(io::Error::other)?)
                }
                Format::Perfetto => Box::new(perfetto::Trace::new(file)),
            };
            Ok((writer, draft))
        };
        let (writer, draft) = start().map_err(Error::writing(&path))?;
        Ok(Export { writer, draft, path })
    }

    pub fn write(&mut self, catalog: &Catalog, events: &[Event]) -> Result<()> {
        self.writer.write(catalog, events).map_err(Error::writing(&self.path))
    }

    pub fn finish(self, catalog: &Catalog) -> Result<PathBuf> {
        let Export { writer, draft, path } = self;
        writer.finish(catalog).and_then(|()| Ok(draft.persist(&path)?)).map_err(Error::writing(&path))?;
        Ok(path)
    }
}
