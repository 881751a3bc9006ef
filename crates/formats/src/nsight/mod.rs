//! Reads the SQLite export of Nsight Systems. Its times count from the start of the session.

mod host;
mod work;

use foldhash::HashMap;
use wavetap_model::*;

use crate::import::sqlite::Sqlite;
use crate::import::{Fault, Import};

type Result<T> = std::result::Result<T, Fault>;

const NEWEST_SCHEMA: u32 = 3;

struct Reader<'a> {
    database: &'a Sqlite,
    import: &'a mut Import,
    strings: HashMap<u64, NameId>,
    /// Processes that see different GPUs give them the same numbers.
    gpus: HashMap<(u32, u32), u32>,
}

/// A global id holds the process in bits 24 to 47, and the thread below them.
fn pid_and_tid(global: u64) -> [u32; 2] {
    [global >> 24, global].map(|id| id as u32 & 0xff_ffff)
}

pub fn read(database: &Sqlite, import: &mut Import) -> Result<()> {
    for table in ["META_DATA_EXPORT", "EXPORT_META_DATA"] {
        let export = database.settings(table, "name value")?;
        let version = export.get("EXPORT_SCHEMA_VERSION").unwrap_or("1");
        if version
            .split('.')
            .next()
            .and_then(|major| major.parse::<u32>().ok())
            .is_none_or(|major| major > NEWEST_SCHEMA)
        {
            return Err(Fault::Refused(format!(
                "has Nsight Systems' schema version {version}, which wavetap does not know. Update wavetap"
            )));
        }
    }
    import.source.format = "Nsight Systems".into();
    let mut reader = Reader { database, import, strings: HashMap::default(), gpus: HashMap::default() };
    let mut read_events = || {
        database.rows("TARGET_INFO_CUDA_DEVICE", "pid? cudaId? gpuId?", "", |mut row| {
            let [pid, number, gpu] = row.small();
            reader.gpus.insert((pid, number), gpu);
            Ok(())
        })?;
        reader.work()?;
        reader.calls()?;
        reader.ranges()
    };
    let outcome = read_events();
    reader.import.set_vendor_by_calls(false);
    outcome.and(reader.describe())
}

impl Reader<'_> {
    #[inline]
    fn string(&mut self, id: u64, intern: fn(&mut Import, &str) -> NameId) -> Result<NameId> {
        if let Some(name) = self.strings.get(&id) {
            return Ok(*name);
        }
        let name = intern(self.import, &self.database.text("SELECT value FROM StringIds WHERE id = ?", id)?);
        self.strings.insert(id, name);
        Ok(name)
    }

    #[inline]
    fn thread(&mut self, global: u64) -> ThreadId {
        let [pid, tid] = pid_and_tid(global);
        let process = self.import.process(pid);
        self.import.thread(process, if tid == 0 { pid } else { tid })
    }

    fn gpu(&mut self, global: u64, number: u32) -> DeviceId {
        self.import.gpu(self.gpus.get(&(pid_and_tid(global)[0], number)).copied().unwrap_or(number))
    }

    /// Names what the events have used. The file lists every process of the machine.
    fn describe(&mut self) -> Result<()> {
        let first_event = self.import.extent().unwrap_or_default().start;
        let (database, Import { catalog, run, .. }) = (self.database, &mut *self.import);
        let capture = database.settings("META_DATA_CAPTURE", "name value")?;
        let arguments = (0..).map_while(|number| capture.get(&format!("PROCESS_0:ARGUMENT_{number}")));
        run.command =
            capture.get("PROCESS_0:COMMAND").into_iter().chain(arguments).map(String::from).collect();
        run.host.name = database
            .settings("TARGET_INFO_SYSTEM_ENV", "name value")?
            .get("Hostname")
            .unwrap_or_default()
            .into();
        database.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs?", "", |mut row| {
            run.started_unix_ns = row.optional().map_or(0, |session| session.saturating_add(first_event.0));
            Ok(())
        })?;
        database.rows("PROCESSES", "pid name", "", |mut row| {
            let [pid] = row.small();
            catalog
                .processes
                .values_mut()
                .iter_mut()
                .filter(|process| process.pid == pid)
                .for_each(|process| process.command = vec![row.text().into()]);
            Ok(())
        })?;
        let threads: HashMap<_, _> = catalog
            .threads
            .iter()
            .map(|(id, thread)| ([catalog.processes[thread.process].pid, thread.tid], id))
            .collect();
        database.rows(
            "ThreadNames",
            "globalTid s.value",
            "JOIN StringIds s ON s.id = t.nameId",
            |mut row| {
                threads
                    .get(&pid_and_tid(row.number()))
                    .into_iter()
                    .for_each(|id| catalog.threads[*id].name = row.text().into());
                Ok(())
            },
        )?;
        database.rows(
            "TARGET_INFO_GPU",
            "id? name? totalMemory? smCount? computeMajor? computeMinor?",
            "",
            |mut row| {
                let [id] = row.small();
                if let Some(device) =
                    catalog.devices.values_mut().iter_mut().find(|device| device.index == Some(id))
                {
                    (device.name, device.memory_bytes) = (row.text().into(), row.number());
                    let [units, major, minor] = row.small();
                    (device.compute_units, device.architecture) = (units, format!("sm_{major}{minor}"));
                }
                Ok(())
            },
        )
    }
}
