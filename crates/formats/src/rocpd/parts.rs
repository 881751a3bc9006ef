//! The recordings in a database. A merged one has a set of tables for each.

use std::path::Path;

use crate::import::Fault;
use crate::import::sqlite::{Settings, Sqlite};
use crate::{Error, Result};

const METADATA: &str = "rocpd_metadata";
pub const LOST_TAG: &str = "wavetap_lost_events";
pub const NOTES_TAG: &str = "wavetap_notes";
pub const NOTE_KINDS_TAG: &str = "wavetap_note_kinds";
pub const COVERAGE_TAG: &str = "wavetap_coverage";
/// The last whose tables are known.
const NEWEST: [u32; 3] = [3, 0, 4];

pub struct Part {
    pub suffix: String,
    pub tags: Settings,
    pub version: [u32; 3],
}

impl Part {
    pub fn table(&self, base: &str) -> String {
        format!("rocpd_{base}{}", self.suffix)
    }

    /// rocprof-sys has left the template's placeholder in the tag.
    pub fn guid(&self) -> &str {
        self.tags
            .get("guid")
            .filter(|guid| !guid.contains('{'))
            .unwrap_or(self.suffix.trim_start_matches('_'))
    }

    /// Its suffix is 32 hex digits, where rocprofv3's is a UUID.
    pub fn is_by_rocprof_sys(&self) -> bool {
        self.suffix.matches('_').count() == 1
    }

    pub fn is_ours(&self) -> bool {
        self.tags.get(LOST_TAG).is_some()
    }

    pub fn is_newer_than_known(&self) -> bool {
        self.version > NEWEST
    }
}

pub fn parts(database: &Sqlite) -> Result<Vec<Part>> {
    let part = |suffix: &str| {
        let tags = database.settings(&format!("{METADATA}{suffix}"), "tag value")?;
        let text = tags.get("schema_version").unwrap_or("(none)");
        let mut numbers = text.trim().split('.').map(|number| number.parse().unwrap_or(0));
        let version = std::array::from_fn(|_| numbers.next().unwrap_or(0));
        if version[0] != NEWEST[0] {
            return Err(Fault::Refused(format!(
                "has rocpd schema version {text}, and wavetap reads version 3. Update wavetap, or give the \
                 CSV files that `rocpd convert` makes of it"
            )));
        }
        let part = Part { suffix: suffix.into(), tags, version };
        let needed = [
            "string",
            "event",
            "region",
            "kernel_dispatch",
            "memory_copy",
            "info_kernel_symbol",
            "info_process",
        ];
        match needed.iter().find(|base| !database.has(&part.table(base))) {
            Some(base) => Err(Fault::Broken(format!("its table rocpd_{base} is missing"))),
            None => Ok(part),
        }
    };
    let suffixes = database.tables.iter().filter_map(|table| table.strip_prefix(METADATA));
    let parts: Vec<_> =
        suffixes.map(part).collect::<Result<_, _>>().map_err(|fault| fault.into_error(&database.path))?;
    if parts.is_empty() { Err(Error::NotProfile(database.path.clone())) } else { Ok(parts) }
}

/// `None` unless the file is a rocpd database.
pub fn parts_at(path: &Path) -> Option<Vec<Part>> {
    parts(&Sqlite::open_plain(path, path, None).ok()?).ok()
}

pub fn is_by_another_tool(path: &Path) -> bool {
    parts_at(path).is_some_and(|parts| !parts.iter().any(Part::is_ours))
}
