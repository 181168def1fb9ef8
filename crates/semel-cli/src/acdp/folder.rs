//! What ACDP keeps in the data folder, and the files that users give it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use semel_acdp::{Error, Identity, SigningKey, Trust};
use semel_core::Json;
use semel_registry::Local;
use serde_json::Value;

use crate::document::Document;

/// What stands for the data folder's registry where a URL could.
pub(crate) const LOCAL: &str = "local";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(crate) fn registry_folder(data: &Path) -> PathBuf {
    data.join("registry")
}

pub(crate) fn registry(data: &Path) -> Local {
    Local::new(&registry_folder(data))
}

pub(crate) fn key_file(data: &Path, agent: &str) -> PathBuf {
    data.join("keys").join(format!("{}.pem", utf8_percent_encode(agent, ESCAPED)))
}

pub(crate) fn key_files(data: &Path) -> Vec<PathBuf> {
    let files =
        data.join("keys").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|kind| kind == "pem")).collect();
    files.sort();
    files
}

pub(crate) fn identity(key: SigningKey, did: Option<&str>) -> Result<Identity, Error> {
    match did {
        Some(did) => Identity::web(did, key),
        None => Ok(Identity::key(key)),
    }
}

pub(crate) fn read_json(path: &Path) -> Result<Value> {
    let (text, shown) = (Document::read(path)?.text, path.display());
    let json: Json = text.parse().with_context(|| format!("{shown} is not JSON"))?;
    // What is verified must be what any other reader of the file would see.
    if let Some(name) = json.repeated_field() {
        bail!("{shown} has the field {name} twice in one object");
    }
    Ok(json.parse()?)
}

pub(crate) fn pinned(documents: impl IntoIterator<Item = PathBuf>) -> Result<Trust> {
    let mut trust = Trust::default();
    for file in documents {
        trust.pin(&read_json(&file)?).with_context(|| file.display().to_string())?;
    }
    Ok(trust)
}
