//! A rewritten file's manifest, which is JSON. Later releases must read it, so a field may be added with a default but
//! never renamed, and `VERSION` rises only if this release would misread the file.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wavetap_model::{Coverage, Function, FunctionKind};
use wavetap_patch::{Error, Rewritten};

use crate::study::{Extent, study};
use crate::{Choice, Contents, ModuleFile, Skip, Tally};

const VERSION: u32 = 1;

/// How a file records when it runs alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    /// With rocprof-sys's settings and files, and not wavetap's.
    pub is_of_rocprof_sys: bool,
    /// Those of `wavetap run`.
    pub options: Vec<String>,
    /// Defaults for the environment.
    pub variables: BTreeMap<String, String>,
}

/// A name, whether that is only an address, a file and a line.
type Region = (String, bool, String, u32);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Manifest {
    version: u32,
    stored: Stored,
    tally: Tally,
    regions: Vec<Region>,
    coverage: Option<Coverage>,
}

/// The start of a manifest.
#[derive(Deserialize)]
struct Head {
    version: u32,
    stored: Stored,
}

/// Gives the new file's bytes. `command` is what the file asks a shell for the agent.
pub fn rewrite(
    file: &ModuleFile,
    choice: &Choice,
    is_program: bool,
    stored: Stored,
    command: &[u8],
) -> Result<(Vec<u8>, Tally), Skip> {
    study(file, choice, Extent::Possible, |study| {
        let Contents { regions, coverage, tally } = study.contents();
        let region =
            |(Function { kind, name, file, .. }, line)| (name, kind == FunctionKind::Nameless, file, line);
        let regions = regions.into_iter().map(region).collect();
        let manifest = Manifest { version: VERSION, stored, tally, regions, coverage };
        let json = serde_json::to_vec(&manifest).expect("its keys are all text");
        Ok((wavetap_patch::rewrite(&study.plan, is_program, &json, command)?, manifest.tally))
    })
}

/// The bytes of its image, and what its numbers stand for. `None` if it was not rewritten.
pub fn read_rewritten(file: &ModuleFile) -> Option<Result<(&[u8], Contents), Error>> {
    let read = |rewritten: Rewritten| {
        let Manifest { version, tally, regions, mut coverage, .. } =
            parse(rewritten.manifest).map_err(|error| head(rewritten.manifest).err().unwrap_or(error))?;
        if version > VERSION {
            return Err(Error::LaterFormat);
        } else if coverage.as_ref().is_some_and(|coverage| !coverage.is_sound()) {
            return Err(Error::Damaged("its manifest lacks a source file".into()));
        }
        let module = file.path.to_string_lossy();
        coverage.iter_mut().for_each(|coverage| coverage.module = module.to_string());
        let region = |(name, is_nameless, file, line)| {
            let kind = if is_nameless { FunctionKind::Nameless } else { FunctionKind::Native };
            (Function { kind, name, module: module.to_string(), file }, line)
        };
        Ok(Contents { regions: regions.into_iter().map(region).collect(), coverage, tally })
    };
    Some(Rewritten::of(file.bytes())?.and_then(|rewritten| Ok((rewritten.image, read(rewritten)?))))
}

/// `None` if it was not rewritten.
pub fn read_stored(file: &ModuleFile) -> Option<Result<Stored, Error>> {
    Some(Rewritten::of(file.bytes())?.and_then(|rewritten| Ok(head(rewritten.manifest)?.stored)))
}

fn head(manifest: &[u8]) -> Result<Head, Error> {
    Some(parse::<Head>(manifest)?).filter(|head| head.version <= VERSION).ok_or(Error::LaterFormat)
}

fn parse<T: DeserializeOwned>(manifest: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(manifest).map_err(|error| Error::Damaged(format!("in its manifest: {error}")))
}
