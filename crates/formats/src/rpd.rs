//! Reads the `.rpd` files of rocmProfileData. Its tables are named as rocpd's are, but laid out otherwise.

use wavetap_model::*;

use crate::import::sqlite::{Row, Sqlite};
use crate::import::{self, Fault, Import};

const KNOWN_VERSIONS: [&str; 3] = ["1", "2", "3"];
/// Ranges, whose text is in their arguments.
const MARKER: &str = "UserMarker";

pub fn read(database: &Sqlite, import: &mut Import) -> Result<(), Fault> {
    let tags = database.settings("rocpd_metadata", "tag value")?;
    if let Some(version) = tags.get("schema_version").filter(|version| !KNOWN_VERSIONS.contains(version)) {
        return Err(Fault::Refused(format!(
            "has .rpd schema version {version}, which wavetap does not know. Update wavetap"
        )));
    }
    import.source.format = "rpd".into();
    let outcome = calls(database, import).and_then(|()| operations(database, import));
    import.set_vendor_by_calls(false);
    outcome
}

fn thread(row: &mut Row, import: &mut Import) -> ThreadId {
    let [pid, tid] = row.small();
    let process = if pid == 0 && import.catalog.processes.get(ProcessId(0)).is_some() {
        ProcessId(0)
    } else {
        import.process(pid)
    };
    if tid == 0 { import.main_thread(process) } else { import.thread(process, tid) }
}

fn calls(database: &Sqlite, import: &mut Import) -> Result<(), Fault> {
    let arguments = if database.has("rocpd_ustring") { "rocpd_ustring" } else { "rocpd_string" };
    let joins = format!(
        "LEFT JOIN rocpd_string n ON n.id = t.apiName_id LEFT JOIN {arguments} a ON a.id = t.args_id AND \
         n.string = '{MARKER}'"
    );
    database.rows("rocpd_api", "start end pid tid id n.string a.string", &joins, |mut row| {
        let (span, thread, id, name) =
            (row.span(), thread(&mut row, import), CallId(row.number()), row.text());
        let event = if name == MARKER {
            Event::Marker(import::range(span, thread, import.label(&row.text(), None), MarkerApi::Roctx))
        } else {
            let name = import.function(&name);
            Event::Call(import.call(span, thread, name, Some(id)))
        };
        import.add(event);
        Ok(())
    })
}

fn operations(database: &Sqlite, import: &mut Import) -> Result<(), Fault> {
    let mut columns = "start end c.pid c.tid c.id gpuId queueId y.string d.string".to_string();
    let mut joins = "LEFT JOIN (SELECT op_id, min(api_id) api FROM rocpd_api_ops GROUP BY op_id) link ON \
                     link.op_id = t.id
        LEFT JOIN rocpd_api c ON c.id = link.api LEFT JOIN rocpd_string n ON n.id = c.apiName_id
        LEFT JOIN rocpd_string y ON y.id = t.opType_id LEFT JOIN rocpd_string d ON d.id = t.description_id"
        .to_string();
    if database.has("rocpd_copyapi") && database.has("rocpd_kernelapi") {
        columns += " m.size m.pinned n.string k.gridX k.gridY k.gridZ k.workgroupX k.workgroupY \
                    k.workgroupZ k.groupSegmentSize k.privateSegmentSize";
        joins += " LEFT JOIN rocpd_copyapi m ON m.api_ptr_id = c.id LEFT JOIN rocpd_kernelapi k ON \
                  k.api_ptr_id = c.id";
    }
    database.rows("rocpd_op", &columns, &joins, |mut row| {
        let (span, thread, call) = (row.span(), thread(&mut row, import), row.optional().map(CallId));
        let ([device, queue], kind, description) = (row.small(), row.text(), row.text());
        let (bytes, host) = (row.number(), if row.number() != 0 { Memory::Pinned } else { Memory::Unknown });
        let (process, device) = (import.catalog.threads[thread].process, import.gpu(device));
        let work = Work {
            span,
            stream: import.stream(process, device, queue, None),
            origin: Origin { thread, call, scope: None, stack: None },
            node: None,
        };
        let event = if kind.starts_with("Copy") || kind.starts_with("Memcpy") {
            Event::Copy(import::copy(work, device, import::direction_in(&kind), bytes, host))
        } else if kind.starts_with("Fill") || kind.starts_with("Memset") {
            Event::Fill(Fill { work, bytes })
        } else if ["KernelExecution", "Task"].contains(&&*kind)
            || !(description.is_empty() || kind.contains("Barrier") || kind.contains("Marker"))
        {
            let (counts_threads, grid, block) =
                (row.text().contains("ExtModuleLaunch"), row.small::<3>(), row.small::<3>());
            let grid = [0, 1, 2].map(|axis| {
                if counts_threads { grid[axis].div_ceil(block[axis].max(1)) } else { grid[axis] }
            });
            let [static_shared_bytes, local_bytes] = row.small();
            let resources = Resources { static_shared_bytes, local_bytes, ..Resources::default() };
            Event::Kernel(Kernel {
                work,
                name: import.name(&description),
                grid,
                block,
                resources,
                dispatch: None,
            })
        } else {
            return Ok(());
        };
        import.add(event);
        Ok(())
    })
}
