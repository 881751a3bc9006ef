//! The modules that a recording has met. Each is planned once, however many processes ask.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use wavetap_instrument::{Choice, LeftAlone, ModuleFile, Skip, Tally, probe, read_rewritten, unmatched};
use wavetap_model::NoteKind;

use super::grant::Grant;
use super::socket::Request;
use crate::collector::Collector;
use crate::regions::Regions;

/// More are counted, not told.
const MAX_NOTES: usize = 12;

/// Device, inode, size and the time of the last write; and whether it is the program.
type Identity = ([u64; 5], bool);
type Slot = Arc<OnceLock<Option<Arc<Grant>>>>;

pub struct Ledger {
    choice: Option<Arc<Choice>>,
    regions: Regions,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: HashMap<Identity, Slot>,
    grants: Vec<Arc<Grant>>,
    /// Each as its process names it, where it is, and whether it is a program.
    seen: Vec<(PathBuf, PathBuf, bool)>,
    tally: Tally,
    warnings: BTreeSet<String>,
    too_large: BTreeSet<String>,
}

impl Ledger {
    /// Without a `choice`, only rewritten files get a grant.
    pub fn new(choice: Option<Arc<Choice>>, regions: Regions) -> Ledger {
        Ledger { choice, regions, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn warn(&self, sentence: String) {
        self.state().warnings.insert(sentence);
    }

    /// It waits if another thread is planning the same file.
    pub fn grant(&self, request: &Request) -> Option<Arc<Grant>> {
        let file = request.file.metadata().ok()?;
        let identity = [file.dev(), file.ino(), file.size(), file.mtime() as u64, file.mtime_nsec() as u64];
        let slot = self.state().slots.entry((identity, request.is_program)).or_default().clone();
        let plan = || {
            let fault = "was not instrumented, through a fault in wavetap. Please report it";
            let outcome = catch_unwind(AssertUnwindSafe(|| self.plan(request))).unwrap_or(Err(fault.into()));
            let explain = |cause: &String| self.warn(format!("{} {cause}.", request.path.display()));
            let grant = Arc::new(outcome.inspect_err(explain).ok()??);
            self.state().grants.push(grant.clone());
            Some(grant)
        };
        slot.get_or_init(plan).clone()
    }

    /// An error reads on from the module's name.
    fn plan(&self, Request { file, path, is_program }: &Request) -> Result<Option<Grant>, String> {
        let failed = |cause| format!("was not instrumented: {cause}");
        let file = ModuleFile::of(file, path, *is_program).map_err(failed)?;
        self.state().seen.push((file.path.clone(), file.real_path.clone(), file.is_main));
        let (image, contents) = match (read_rewritten(&file), &self.choice) {
            (Some(rewritten), _) => rewritten
                .map(|(image, contents)| (image.into(), contents))
                .map_err(|error| error.to_string())?,
            (None, Some(choice)) => match probe(&file, choice) {
                Ok(probes) => (probes.patches.image(), probes.contents),
                Err(Skip::Unfit(error)) => return Err(error.to_string()),
                Err(Skip::LeftAlone(why)) => {
                    self.state().too_large.extend((why == LeftAlone::TooLarge).then(|| file.name().into()));
                    return Ok(None);
                }
            },
            (None, None) => return Ok(None),
        };
        let tally = contents.tally.clone();
        let grant = (tally.probed > 0).then(|| Grant::new(&image, contents, &self.regions));
        let grant = grant.transpose().map_err(failed)?;
        self.state().tally.add(&tally);
        Ok(grant)
    }

    /// Writes the coverage, and says what was probed. True if there was coverage.
    pub fn write(&self, collector: &mut Collector) -> bool {
        let State { grants, seen, tally, warnings, too_large, .. } = &*self.state();
        let mut has_coverage = false;
        for coverage in grants.iter().filter_map(|grant| grant.coverage()) {
            collector.cover(coverage);
            has_coverage = true;
        }
        let reopen = |(path, real_path, is_main): &(PathBuf, PathBuf, bool)| {
            let mut file = ModuleFile::open(real_path, *is_main).ok()?;
            file.path = path.clone();
            Some(file)
        };
        let choice = self.choice.as_ref().filter(|_| !seen.is_empty());
        let search = |choice: &Arc<Choice>| {
            catch_unwind(AssertUnwindSafe(|| unmatched(choice, || seen.iter().filter_map(reopen).collect())))
                .ok()
        };
        let untold = warnings.len().checked_sub(MAX_NOTES).filter(|count| *count > 0);
        let untold = untold.map(|count| format!("{count} more modules were not instrumented."));
        let told = warnings.iter().take(MAX_NOTES).cloned().chain(untold);
        for sentence in choice.and_then(search).into_iter().flatten().chain(told) {
            collector.note(NoteKind::Warning, sentence);
        }
        if !too_large.is_empty() {
            let names = Vec::from_iter(too_large.iter().take(MAX_NOTES).map(String::as_str)).join(", ");
            collector.note(NoteKind::Remark, format!("Left alone for --max-library-functions: {names}."));
        }
        if !seen.is_empty() {
            let kind = if tally.probed == 0 { NoteKind::Warning } else { NoteKind::Remark };
            collector.note(kind, tally.describe());
        }
        has_coverage
    }
}
