//! The tables and views of schema 3. Strict importers compare column order, declared types, defaults,
//! checks and foreign keys with AMD's, so none of those may vary.

use rusqlite::{Connection, Params, Result};

pub const DATA_VIEWS: &str = include_str!("views.sql");

/// A column is `name type`, then any of: `!` not null, `U` unique, `=default`, `{allowed|values}`, and
/// `>table` for a foreign key. `OWNER` and `JSON` abbreviate what most tables share.
const TABLES: [(&str, &str); 19] = [
    ("string", "string TEXT ! U ON CONFLICT ABORT"),
    (
        "info_node",
        "hash BIGINT ! U, machine_id TEXT ! U, system_name TEXT, hostname TEXT, release TEXT, version TEXT,
        hardware_name TEXT, domain_name TEXT",
    ),
    (
        "info_process",
        "nid INTEGER ! >info_node, ppid INTEGER, pid INTEGER !, init BIGINT, fini BIGINT, start BIGINT, end BIGINT,
        command TEXT, environment JSON, extdata JSON",
    ),
    (
        "info_thread",
        "nid INTEGER ! >info_node, ppid INTEGER, pid INTEGER ! >info_process, tid INTEGER !, name TEXT, start BIGINT,
        end BIGINT, extdata JSON",
    ),
    (
        "info_agent",
        "OWNER, type TEXT {CPU|GPU}, absolute_index INTEGER, logical_index INTEGER, type_index INTEGER, uuid INTEGER,
        name TEXT, model_name TEXT, vendor_name TEXT, product_name TEXT, user_name TEXT, extdata JSON",
    ),
    ("info_queue", "OWNER, name TEXT, extdata JSON"),
    ("info_stream", "OWNER, name TEXT, extdata JSON"),
    (
        "info_pmc",
        r#"OWNER, agent_id INTEGER >info_agent, target_arch TEXT {CPU|GPU}, event_code INT, instance_id INTEGER,
        name TEXT !, symbol TEXT !, description TEXT, long_description TEXT ="", component TEXT, units TEXT ="",
        value_type TEXT {ABS|ACCUM|RELATIVE}, block TEXT, expression TEXT, is_constant INTEGER, is_derived INTEGER,
        extdata JSON"#,
    ),
    (
        "info_code_object",
        "OWNER, agent_id INTEGER >info_agent, uri TEXT, load_base BIGINT, load_size BIGINT, load_delta BIGINT,
        storage_type TEXT {FILE|MEMORY}, extdata JSON",
    ),
    (
        "info_kernel_symbol",
        "OWNER, code_object_id INTEGER ! >info_code_object, kernel_name TEXT, display_name TEXT, kernel_object INTEGER,
        kernarg_segment_size INTEGER, kernarg_segment_alignment INTEGER, group_segment_size INTEGER,
        private_segment_size INTEGER, sgpr_count INTEGER, arch_vgpr_count INTEGER, accum_vgpr_count INTEGER,
        extdata JSON",
    ),
    (
        "track",
        "nid INTEGER ! >info_node, pid INTEGER >info_process, tid INTEGER >info_thread, name_id INTEGER >string,
        extdata JSON",
    ),
    (
        "event",
        "category_id INTEGER >string, stack_id INTEGER, parent_stack_id INTEGER, correlation_id INTEGER,
        call_stack JSON, line_info JSON, extdata JSON",
    ),
    ("arg", "event_id INTEGER ! >event, position INTEGER !, type TEXT !, name TEXT !, value TEXT, extdata JSON"),
    ("pmc_event", r#"event_id INTEGER >event, pmc_id INTEGER ! >info_pmc, value REAL =0.0, extdata JSONB ="{}""#),
    (
        "region",
        "OWNER, tid INTEGER ! >info_thread, start BIGINT !, end BIGINT !, name_id INTEGER ! >string,
        event_id INTEGER >event, extdata JSON",
    ),
    ("sample", "track_id INTEGER ! >track, timestamp BIGINT !, event_id INTEGER >event, extdata JSON"),
    (
        "kernel_dispatch",
        "OWNER, tid INTEGER >info_thread, agent_id INTEGER ! >info_agent, kernel_id INTEGER ! >info_kernel_symbol,
        dispatch_id INTEGER !, queue_id INTEGER ! >info_queue, stream_id INTEGER ! >info_stream, start BIGINT !,
        end BIGINT !, private_segment_size INTEGER, group_segment_size INTEGER, workgroup_size_x INTEGER !,
        workgroup_size_y INTEGER !, workgroup_size_z INTEGER !, grid_size_x INTEGER !, grid_size_y INTEGER !,
        grid_size_z INTEGER !, region_name_id INTEGER >string, event_id INTEGER >event, extdata JSON",
    ),
    (
        "memory_copy",
        "OWNER, tid INTEGER >info_thread, start BIGINT !, end BIGINT !, name_id INTEGER ! >string,
        dst_agent_id INTEGER >info_agent, dst_address INTEGER, src_agent_id INTEGER >info_agent, src_address INTEGER,
        size INTEGER !, queue_id INTEGER >info_queue, stream_id INTEGER >info_stream, region_name_id INTEGER >string,
        event_id INTEGER >event, extdata JSON",
    ),
    (
        "memory_allocate",
        "OWNER, tid INTEGER >info_thread, agent_id INTEGER >info_agent, type TEXT {ALLOC|FREE|REALLOC|RECLAIM},
        level TEXT {REAL|VIRTUAL|SCRATCH}, start BIGINT !, end BIGINT !, address INTEGER, size INTEGER !,
        queue_id INTEGER >info_queue, stream_id INTEGER >info_stream, event_id INTEGER >event, extdata JSON",
    ),
];

pub struct Schema {
    guid: String,
    suffix: String,
}

impl Schema {
    pub fn new(guid: &str) -> Schema {
        Schema { guid: guid.into(), suffix: format!("_{}", guid.replace('-', "_")) }
    }

    /// The quoted name of a physical table.
    pub fn table(&self, base: &str) -> String {
        format!("`rocpd_{base}{}`", self.suffix)
    }

    /// A statement that adds `rows` rows with these comma-separated columns.
    pub fn insert(&self, base: &str, columns: &str, rows: usize) -> String {
        let row = format!("({})", vec!["?"; columns.split(',').count()].join(","));
        format!("INSERT INTO {} ({columns}) VALUES {}", self.table(base), vec![row; rows].join(","))
    }

    pub fn create(&self, connection: &Connection) -> Result<()> {
        connection.execute_batch(&self.definition("metadata", "tag TEXT !, value TEXT !"))?;
        for (base, columns) in TABLES {
            connection.execute_batch(
                &self.definition(base, &format!("guid TEXT =\"{}\" !, {columns}", self.guid)),
            )?;
        }
        connection.execute_batch(DATA_VIEWS)?;
        for tag in [("schema_version", "3"), ("uuid", &self.suffix), ("guid", &self.guid)] {
            connection.execute(&self.insert("metadata", "tag, value", 1), tag)?;
        }
        Ok(())
    }

    fn definition(&self, base: &str, columns: &str) -> String {
        let columns = columns.replace("OWNER", "nid INTEGER ! >info_node, pid INTEGER ! >info_process");
        let mut lines = vec![r#""id" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT"#.to_string()];
        let mut keys = Vec::new();
        for column in columns.split(',') {
            let mut words = column.split_whitespace();
            let name = words.next().unwrap_or_default();
            let mut line = format!("\"{name}\"");
            for word in words {
                match word.split_at(1) {
                    ("!", "") => line += " NOT NULL",
                    ("U", "") => line += " UNIQUE",
                    ("J", "SON") => line += r#" JSONB DEFAULT "{}" NOT NULL"#,
                    ("=", default) => line += &format!(" DEFAULT {default}"),
                    ("{", values) => {
                        let values = values.trim_end_matches('}').replace('|', "', '");
                        line += &format!(" CHECK (\"{name}\" IN ('{values}'))");
                    }
                    (">", table) => keys.push((name, self.table(table))),
                    _ => line += &format!(" {word}"),
                }
            }
            lines.push(line);
        }
        // In these tables, one key changes places with the next.
        let swapped =
            [("pmc_event", "event_id"), ("memory_copy", "queue_id"), ("memory_allocate", "queue_id")];
        if let Some(key) = keys.iter().position(|key| swapped.contains(&(base, key.0))) {
            keys.swap(key, key + 1);
        }
        lines.extend(
            keys.iter().map(|(name, table)| {
                format!("FOREIGN KEY ({name}) REFERENCES {table} (id) ON UPDATE CASCADE")
            }),
        );
        let table = self.table(base);
        format!(
            "CREATE TABLE {table} (\n  {}\n); CREATE VIEW `rocpd_{base}` AS SELECT * FROM {table};",
            lines.join(",\n  ")
        )
    }
}

/// Inserts single rows.
pub struct Rows<'a> {
    pub connection: &'a Connection,
    pub schema: &'a Schema,
}

impl Rows<'_> {
    pub fn add(&self, table: &str, columns: &str, values: impl Params) -> Result<()> {
        self.connection.prepare_cached(&self.schema.insert(table, columns, 1))?.execute(values).map(drop)
    }
}
