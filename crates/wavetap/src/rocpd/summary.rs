//! `rocpd summary`: a table of totals by name for each kind of record.

use std::collections::BTreeMap;

use anyhow::Result;
use wavetap_formats::rocpd::Session;

use super::csv::REGION_NAME;
use super::options::Summary;
use super::save;
use crate::query;
use crate::terminal::{say, to_stdout};

/// Each view, with the column that names its rows.
const VIEWS: [(&str, &str); 6] = [
    ("kernels", "name"),
    ("memory_copies", "name"),
    ("memory_allocations", "type"),
    ("scratch_memory", "operation"),
    ("graph_launches", "name"),
    ("hip_events", "name"),
];

pub fn summary(options: &Summary) -> Result<()> {
    let ((layout, extension), found) = (options.format.layout(), options.common.input.find()?);
    let session = options.span.open(&found)?;
    let mut kinds = kinds(&session, options)?;
    if kinds.is_empty() {
        say("There are no such records to sum up.");
    } else if options.domain_summary {
        let named = |(kind, rows): &(String, String)| {
            format!("SELECT guid, pid, '{}' AS name, duration FROM ({rows})", kind.to_uppercase())
        };
        kinds.push(("domain".into(), Vec::from_iter(kinds.iter().map(named)).join(" UNION ALL ")));
    }
    for (kind, rows) in kinds {
        for by_rank in [false, true].into_iter().filter(|by_rank| !by_rank || options.summary_by_rank) {
            let (name, sql) =
                (format!("{kind}_summary{}", if by_rank { "_by_rank" } else { "" }), totals(&rows, by_rank));
            let prefix = options.common.output_file.as_deref().unwrap_or("out");
            match extension {
                Some(extension) => save(
                    &session,
                    &sql,
                    layout,
                    &options.common.output_path.join(format!("{prefix}_{name}.{extension}")),
                    &found,
                )?,
                None => to_stdout(&format!("\n{}:\n", name.to_uppercase()))
                    .and_then(|()| query::print(&session, &sql, layout))?,
            }
        }
    }
    Ok(())
}

/// Those that were asked for and have records, each with a query for their guid, pid, name and duration.
fn kinds(session: &Session, options: &Summary) -> Result<Vec<(String, String)>> {
    let asked: Vec<_> = options.region_categories.iter().map(|kind| kind.to_lowercase()).collect();
    let is_asked = |kind: &str| {
        asked.is_empty()
            || asked.iter().any(|word| kind.trim_start_matches("rocm_").starts_with(word) || kind == word)
    };
    let mut kinds = Vec::new();
    for (view, name) in VIEWS.into_iter().filter(|(view, _)| is_asked(view) || asked == ["none"]) {
        let of_symbol = |column| {
            format!(
                "coalesce((SELECT {column} FROM kernel_symbols symbol WHERE (symbol.guid, symbol.id) = \
                 (kernels.guid, kernels.kernel_id)), name)"
            )
        };
        let name = match view {
            "kernels" if options.mangled_kernels => of_symbol("kernel_name"),
            "kernels" if options.truncate_kernels => of_symbol("truncated_kernel_name"),
            _ => name.into(),
        };
        let rows = format!("SELECT guid, pid, {name} AS name, duration FROM {view}");
        if !session.is_empty(&format!("SELECT 1 FROM pragma_table_info('{view}')"))?
            && !session.is_empty(&rows)?
        {
            kinds.push((view.into(), rows));
        }
    }
    let mut regions: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for category in session.texts("SELECT DISTINCT category FROM regions_and_samples")? {
        let lower = category.to_lowercase();
        let (prefix, rest) = lower.split_at(if lower.starts_with("rocm_") { "rocm_".len() } else { 0 });
        let word: String = rest.chars().take_while(char::is_ascii_alphanumeric).take(64).collect();
        let kind = if word == "marker" { "markers".into() } else { format!("{prefix}{word}") };
        regions.entry(kind).or_default().push(format!("'{}'", category.replace('\'', "''")));
    }
    let rows = |categories: Vec<String>| {
        format!(
            "SELECT guid, pid, {REGION_NAME} AS name, duration FROM regions_and_samples WHERE category IN \
             ({})",
            categories.join(", ")
        )
    };
    kinds.extend(
        regions
            .into_iter()
            .filter(|(kind, _)| is_asked(kind))
            .map(|(kind, categories)| (kind, rows(categories))),
    );
    Ok(kinds)
}

fn totals(rows: &str, by_rank: bool) -> String {
    let (owner, process, partition) = match by_rank {
        true => (
            "pid AS ProcessID, (SELECT hostname FROM processes p WHERE (p.guid, p.pid) = (records.guid, \
             records.pid)) AS Hostname,",
            "pid, guid,",
            "PARTITION BY pid, guid",
        ),
        false => ("", "", ""),
    };
    format!(
        r#"SELECT {owner} name AS Name, count(*) AS Calls, sum(duration) AS "DURATION (nsec)", avg(duration) AS "AVERAGE (nsec)",
        total(duration) / sum(total(duration)) OVER ({partition}) * 100 AS "PERCENT (INC)", min(duration) AS "MIN (nsec)",
        max(duration) AS "MAX (nsec)", stddev(duration) AS STD_DEV
        FROM ({rows}) records GROUP BY {process} name ORDER BY {process} sum(duration) DESC"#
    )
}
