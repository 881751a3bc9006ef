//! A package: a folder of databases with an `index.yaml` that lists them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_norway::Value;

use crate::import::sqlite::Sqlite;
use crate::inputs::content::{Content, Syntax};
use crate::{Error, Result, Scratch};

pub const INDEX: &str = "index.yaml";
pub const EXTENSION: &str = "rpdb";

/// If `path` is a package, or its index.
pub(crate) fn index_of(path: &Path) -> Option<PathBuf> {
    match path.extension()?.to_str()? {
        "yaml" | "yml" => Some(path.into()),
        EXTENSION => Some(path.join(INDEX)).filter(|index| index.is_file()),
        _ => None,
    }
}

/// The paths that match, or the pattern itself if it is no pattern or names a file.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    let matches = pattern.to_str().filter(|_| !pattern.exists()).and_then(|pattern| glob::glob(pattern).ok());
    let matches: Vec<_> = matches.into_iter().flatten().flatten().collect();
    if matches.is_empty() { vec![pattern.into()] } else { matches }
}

/// The databases that patterns, folders and packages stand for. Anything else is refused.
pub fn databases(inputs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in inputs.iter().flat_map(|input| expand(input)) {
        match index_of(&path) {
            Some(index) => files.extend(read_index(&index)?),
            None if path.is_dir() => files.extend(
                expand(&Path::new(&glob::Pattern::escape(&path.to_string_lossy())).join("*.db"))
                    .into_iter()
                    .filter(|file| file.is_file()),
            ),
            None => files.push(path),
        }
    }
    let mut seen = std::collections::BTreeSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or(file.clone())));
    for file in &files {
        let content = Content::open(file, &Default::default())?;
        if content.syntax != Syntax::Sqlite || !content.is_plain {
            return Err(Error::refusing(
                file,
                "is not a plain rocpd database. Make one of it with `wavetap merge`",
            ));
        }
        super::parts(&Sqlite::open(file, content)?)?;
    }
    Ok(files)
}

pub(crate) fn read_index(index: &Path) -> Result<Vec<PathBuf>> {
    let document: Value =
        serde_norway::from_slice(&fs::read(index).map_err(Error::reading(index))?).unwrap_or_default();
    let listed = &document["rocprofiler-sdk"]["rocpd"]["files"];
    let names = listed
        .as_sequence()
        .map_or(std::slice::from_ref(listed), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str);
    let files: Vec<_> = names.flat_map(|name| expand(&index.with_file_name(name))).collect();
    match files.iter().find(|file| !file.is_file()) {
        _ if files.is_empty() => Err(Error::refusing(
            index,
            "lists no databases under rocprofiler-sdk, rocpd, files. Give the databases themselves",
        )),
        Some(missing) => Err(Error::refusing(
            index,
            format!("lists {}, which is missing. Copy the whole package again", missing.display()),
        )),
        None => Ok(files),
    }
}

/// `files` are relative to `folder`, or absolute.
pub fn write_index(folder: &Path, files: &[PathBuf]) -> Result<PathBuf> {
    let index = folder.join(INDEX);
    let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    let package = serde_json::json!({ "files": files, "path": ".", "rocpd_package_version": "1.0" });
    let text = serde_norway::to_string(&serde_json::json!({ "rocprofiler-sdk": { "rocpd": package } }))
        .expect("it is plain data");
    Scratch::publish(&index, |draft| fs::write(draft, text).map_err(Error::writing(&index)))?;
    Ok(index)
}
