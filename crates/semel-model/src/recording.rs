use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use semel_core::Digest;

use crate::{Model, Reply, Request};

/// The first line of each file.
const STAMP: &str = "semel-reply 1\n";

/// Records replies in a folder and replays them, with no runner.
///
/// A reply is found by its request and by how often this value has been asked that before, so a
/// program that runs again gets the same replies in any order, and asking twice gets two.
#[derive(Debug)]
pub struct Recording {
    folder: PathBuf,
    offline: bool,
    counts: Mutex<HashMap<Digest, u32>>,
}

/// Why a [`Recording`] has no reply.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordingError {
    /// The model gave none.
    #[error(transparent)]
    Model(#[from] semel_core::Error),
    /// It is offline, and this request was not recorded.
    #[error(
        "this request has no recorded reply ({0:?}); if the request has changed, record it again"
    )]
    Missing(PathBuf),
    /// The file is not one that this build wrote.
    #[error(
        "{0:?} is not a recorded reply that this build can read; upgrade Semel, or delete it to record it again"
    )]
    Format(PathBuf),
    /// The file cannot be read or written.
    #[error("cannot use {0:?}: {1}")]
    Io(PathBuf, #[source] io::Error),
}

impl Recording {
    /// Replays what the folder has, and records what it does not.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self { folder: folder.as_ref().into(), offline: false, counts: Mutex::default() }
    }

    /// Replays what the folder has, and never asks the model.
    pub fn offline(folder: impl AsRef<Path>) -> Self {
        Self { offline: true, ..Self::new(folder) }
    }

    /// The recorded reply, or else the model's, which is on disk before this returns. It waits out
    /// passing faults for as long as they last.
    pub async fn ask(&self, model: &Model, request: &Request<'_>) -> Result<Reply, RecordingError> {
        let digest = Digest::of(&(model.preamble(request), request.messages));
        let occurrence =
            *self.counts.lock().entry(digest).and_modify(|count| *count += 1).or_default();
        let path = self.folder.join(format!("{digest}-{occurrence}.reply"));
        let failed = |error| RecordingError::Io(path.clone(), error);
        match fs::read_to_string(&path) {
            Ok(text) => {
                return Ok(
                    model.decode(text.strip_prefix(STAMP).ok_or(RecordingError::Format(path))?)?
                );
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
            Err(_) if self.offline => return Err(RecordingError::Missing(path)),
            Err(_) => {}
        }
        // Before paying, so that a folder that cannot be written costs nothing.
        let draft = fs::create_dir_all(&self.folder)
            .and_then(|()| tempfile::NamedTempFile::new_in(&self.folder));
        let mut draft = draft.map_err(failed)?;
        let body = model.send(request, None).await?.body;
        let (text, target, folder) = ([STAMP, &body].concat(), path.clone(), self.folder.clone());
        let saved = tokio::task::spawn_blocking(move || {
            draft.write_all(text.as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(target)?;
            File::open(folder)?.sync_all()
        });
        saved.await.map_err(io::Error::from).flatten().map_err(failed)?;
        Ok(model.decode(&body)?)
    }
}
