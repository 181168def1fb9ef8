//! The store, with the writes that are not on disk yet in front of it. Many requests share a sync.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use semel_acdp::{Code, Error};
use semel_store::{Store, Write};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::layout::At;

type Changes = BTreeMap<At, Bytes>;

pub(crate) struct Ledger {
    pub(crate) store: Arc<dyn Store>,
    unsynced: Mutex<Unsynced>,
    /// Held by whoever is deciding on a change.
    changing: Mutex<()>,
    /// Held by whoever is syncing.
    syncing: Arc<tokio::sync::Mutex<()>>,
    /// The number of the last change on disk.
    synced: AtomicU64,
    failure: OnceLock<String>,
}

#[derive(Default)]
struct Unsynced {
    open: Changes,
    sealed: Arc<Changes>,
    /// The number of the last change.
    last: u64,
}

pub(crate) fn internal(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::InternalError, cause)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|_| {
        internal("a record of the registry is damaged or missing; restore its folder from a backup")
    })
}

/// Something that records can be read from.
pub(crate) trait Source {
    fn bytes(&self, at: &At) -> Result<Option<Bytes>, Error>;

    fn get<T: DeserializeOwned>(&self, at: &At) -> Result<Option<T>, Error> {
        self.bytes(at)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// A record that must be there. If it is not, decoding it says so.
    fn expect(&self, at: &At) -> Result<Bytes, Error> {
        Ok(self.bytes(at)?.unwrap_or_default())
    }

    fn size(&self) -> Result<u64, Error> {
        Ok(self.get(&At::size())?.unwrap_or(0))
    }
}

impl Source for Ledger {
    fn bytes(&self, at: &At) -> Result<Option<Bytes>, Error> {
        let unsynced = self.unsynced.lock();
        if let Some(bytes) = unsynced.open.get(at).or_else(|| unsynced.sealed.get(at)) {
            return Ok(Some(bytes.clone()));
        }
        drop(unsynced);
        self.store.get(at.0, &at.1).map_err(internal)
    }
}

/// Writes that land together or not at all.
pub(crate) struct Change<'a> {
    ledger: &'a Ledger,
    writes: Changes,
}

impl Change<'_> {
    pub(crate) fn put(&mut self, at: At, value: &impl Serialize) {
        self.writes.insert(
            at,
            postcard::to_stdvec(value).expect("stored types have known lengths").into(),
        );
    }
}

impl Source for Change<'_> {
    fn bytes(&self, at: &At) -> Result<Option<Bytes>, Error> {
        self.writes.get(at).map_or_else(|| self.ledger.bytes(at), |bytes| Ok(Some(bytes.clone())))
    }
}

impl Ledger {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        let (unsynced, changing, syncing, synced, failure) = Default::default();
        Self { store, unsynced, changing, syncing, synced, failure }
    }

    /// Makes one change, with no other under way. Nobody may hear of it before [`sync`](Self::sync).
    pub(crate) fn change<T>(
        &self,
        decide: impl FnOnce(&mut Change<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _alone = self.changing.lock();
        self.check()?;
        let mut change = Change { ledger: self, writes: Changes::new() };
        let value = decide(&mut change)?;
        if !change.writes.is_empty() {
            let mut unsynced = self.unsynced.lock();
            unsynced.open.extend(change.writes);
            unsynced.last += 1;
        }
        Ok(value)
    }

    /// Returns once every change so far is on disk.
    pub(crate) async fn sync(self: &Arc<Self>) -> Result<(), Error> {
        let wanted = self.unsynced.lock().last;
        let is_synced = || self.synced.load(Ordering::Acquire) >= wanted;
        if !is_synced() {
            let (turn, ledger) = (self.syncing.clone().lock_owned().await, self.clone());
            if !is_synced() {
                // The turn goes along, so that a caller who gives up cannot let two writers in.
                tokio::task::spawn_blocking(move || (ledger.write(), turn).0)
                    .await
                    .map_err(|panic| self.fail(panic))??;
            }
        }
        self.check()
    }

    /// Syncs on this thread. There must be no other writer.
    pub(crate) fn write(&self) -> Result<(), Error> {
        self.check()?;
        let (sealed, last) = {
            let unsynced = &mut *self.unsynced.lock();
            unsynced.sealed = std::mem::take(&mut unsynced.open).into();
            (unsynced.sealed.clone(), unsynced.last)
        };
        let writes = sealed.iter().map(|(At(space, key), value)| Write {
            space: *space,
            key,
            value: Some(value),
        });
        self.store.commit(&[writes.collect()]).map_err(|error| self.fail(error))?;
        self.unsynced.lock().sealed = Arc::default();
        self.synced.store(last, Ordering::Release);
        Ok(())
    }

    fn fail(&self, cause: impl std::fmt::Display) -> Error {
        internal(self.failure.get_or_init(|| {
            format!("{cause}; the registry answers nothing until it is started again")
        }))
    }

    /// After a failed sync, what is in memory may never reach the disk.
    fn check(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |failure| Err(internal(failure)))
    }
}
