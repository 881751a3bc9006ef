//! What a program and the libraries that it links would get, found without running it.

use std::path::PathBuf;

use anyhow::Result;
use wavetap_instrument::{Choice, Entry, ModuleFile, Skip, Tally, list, unmatched};

use super::subject::unfit;
use super::{Subject, linked};

pub struct Preview {
    /// Each with its functions, or why it gets no probes.
    pub modules: Vec<(PathBuf, Result<Vec<Entry>, Skip>)>,
    pub tally: Tally,
    pub warnings: Vec<String>,
}

impl Preview {
    pub fn of(
        subject: &Subject,
        choice: &Choice,
        with_libraries: bool,
        with_blocks: bool,
    ) -> Result<Preview> {
        let linked = if with_libraries { linked(&subject.file.real_path) } else { Default::default() };
        let libraries: Vec<_> =
            linked.found.iter().filter_map(|path| ModuleFile::open(path, false).ok()).collect();
        let files: Vec<_> = [&subject.file].into_iter().chain(&libraries).collect();
        let (mut modules, mut tally) = (Vec::new(), Tally::default());
        let missing =
            |name| format!("{name} is linked but was not found. Put its folder on LD_LIBRARY_PATH.");
        let mut warnings: Vec<_> = linked.missing.iter().map(missing).collect();
        for file in &files {
            let outcome = list(file, choice, with_blocks);
            match &outcome {
                Ok((_, more)) => tally.add(more),
                Err(Skip::Unfit(error)) if file.is_main => return Err(unfit(&subject.path, error)),
                Err(Skip::Unfit(error)) => warnings.push(format!("{} {error}.", file.path.display())),
                Err(Skip::LeftAlone(_)) => {}
            }
            modules.push((file.path.clone(), outcome.map(|(entries, _)| entries)));
        }
        warnings.extend(unmatched(choice, || files));
        Ok(Preview { modules, tally, warnings })
    }

    /// Each with its module.
    pub fn entries(&self) -> impl Iterator<Item = (&PathBuf, &Entry)> + Clone {
        self.modules
            .iter()
            .flat_map(|(path, entries)| entries.iter().flatten().map(move |entry| (path, entry)))
    }
}
