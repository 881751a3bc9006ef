//! The variables that the options give a run, or store in a copy.

use std::path::{self, PathBuf};

use anyhow::{Context, Result, ensure};
use wavetap_instrument::Stored;

use super::options::{InstrumentOptions, Mode};
use crate::instrument::find_library;
use crate::rocprof_sys::variables::Variables;

/// Each source overrides those before it.
pub fn stored(options: &InstrumentOptions) -> Result<Stored> {
    let mut settings = Variables::default();
    let of_mode: &[_] = match options.mode {
        Mode::Trace => &[],
        Mode::Sampling => &[("MODE", "sampling"), ("USE_SAMPLING", "ON")],
        Mode::Coverage => &[("MODE", "coverage"), ("TRACE", "OFF"), ("PROFILE", "OFF")],
    };
    of_mode.iter().for_each(|(name, value)| settings.set(name, value));
    options.config.iter().try_for_each(|file| settings.load(file))?;
    if options.mpi {
        settings.set("USE_MPIP", "ON");
    }
    let libraries: Vec<_> = options.load.iter().map(|name| library(name)).collect::<Result<_>>()?;
    let lists = [
        ("WAVETAP_LOAD", &libraries),
        ("WAVETAP_INIT_FUNCTIONS", &options.init_functions),
        ("WAVETAP_FINI_FUNCTIONS", &options.fini_functions),
    ];
    let mut variables = Vec::from_iter(settings.entries().chain(options.env.iter().cloned()));
    for (name, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
        if let Some(item) = list.iter().find(|item| item.contains(':')) {
            ensure!(
                name != "WAVETAP_LOAD",
                "{item} has a colon in its path. Move it to a folder without one"
            );
            anyhow::bail!("{item} is no symbol's name. Give it as `nm` does, mangled");
        }
        variables.push((name.into(), list.join(":")));
    }
    Ok(Stored { is_of_rocprof_sys: true, variables: variables.into_iter().collect(), ..Stored::default() })
}

/// Its whole path, since the program may run from any folder.
fn library(name: &str) -> Result<String> {
    let (folder, file) =
        name.rsplit_once('/').map_or((String::new(), name), |(folder, file)| (format!("{folder}/"), file));
    let spellings = [format!("{folder}{file}.so"), format!("{folder}lib{file}.so"), name.into()];
    let near = spellings.iter().map(PathBuf::from).find(|path| path.is_file());
    let found = near.or_else(|| spellings.iter().find_map(|spelling| find_library(spelling.as_ref())));
    let found = found
        .with_context(|| format!("cannot find the library {name}. Give its path, or set LD_LIBRARY_PATH"))?;
    Ok(path::absolute(found)?.to_string_lossy().into())
}
