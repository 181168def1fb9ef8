//! Writes that are not on disk yet, and what is held back until they are.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashMapExt, HashSet};
use semel_core::machine::Outcome;
use semel_core::{Timestamp, record};
use semel_store::{Store, Write};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::layout::{self, Address, Fault, KeyId, Logged};
use crate::pack;
use crate::tasks::EffectJob;

const BATCH_BYTES: usize = 8 << 20;
/// Past this many unsynced batches no attempt starts, which bounds memory when the disk is slow.
const MAX_SEALED: usize = 4;
/// Steps are stored in runs of about this size: one write for many, and still quick to search.
const LOG_RECORD_BYTES: usize = 16 << 10;

/// Something that the outside would see.
pub(crate) enum Release {
    Wake(oneshot::Sender<()>),
    Outcome(oneshot::Sender<Outcome>, Outcome),
    Effect(EffectJob),
    /// The tick index has a new entry at this time.
    Tick(Timestamp),
    /// Some memory is ready to be deleted.
    Erasure,
}

struct Change {
    value: Option<Bytes>,
    /// Whether the store is known to have nothing here, so that a delete can simply undo this.
    created: bool,
}

#[derive(Default)]
pub(crate) struct Batch {
    changes: HashMap<Address, Change>,
    /// The keys that have a billed reply in it.
    billed: HashSet<KeyId>,
}

impl Batch {
    /// In key order, which is the quickest for every back end.
    pub(crate) fn writes(&self) -> Vec<Write<'_>> {
        let writes = self.changes.iter().map(|(at, change)| Write {
            space: at.space,
            key: &at.key,
            value: change.value.as_deref(),
        });
        let mut writes: Vec<_> = writes.collect();
        writes.sort_unstable_by_key(|write| (write.space, write.key));
        writes
    }
}

pub(crate) struct Sealed {
    pub(crate) batch: Arc<Batch>,
    pub(crate) last_step: u64,
    pub(crate) releases: Vec<Release>,
}

/// The store as it will be once everything is synced.
pub(crate) struct Pending {
    pub(crate) store: Arc<dyn Store>,
    open: Batch,
    bytes: usize,
    log: Vec<u8>,
    releases: Vec<Release>,
    pub(crate) sealed: VecDeque<Sealed>,
    /// How many batches have been sealed.
    pub(crate) number: u64,
}

impl Pending {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        let (open, bytes, log, releases, sealed, number) = Default::default();
        Self { store, open, bytes, log, releases, sealed, number }
    }

    fn newest_first(&self) -> impl Iterator<Item = &Batch> {
        [&self.open].into_iter().chain(self.sealed.iter().rev().map(|sealed| &*sealed.batch))
    }

    /// The unsynced value at an address, or `None` if the store must be asked.
    pub(crate) fn peek(&self, at: &Address) -> Option<Option<Bytes>> {
        self.newest_first()
            .find_map(|batch| batch.changes.get(at))
            .map(|change| change.value.clone())
    }

    pub(crate) fn note_billed_reply(&mut self, key: KeyId) {
        self.open.billed.insert(key);
    }

    pub(crate) fn has_billed_reply(&self, key: KeyId) -> bool {
        self.newest_first().any(|batch| batch.billed.contains(&key))
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, at: &Address) -> Result<Option<T>, Fault> {
        layout::decode(self.peek(at).map_or_else(|| pack::get(&*self.store, at), Ok)?)
    }

    /// Reads a record that must be there.
    pub(crate) fn expect<T: DeserializeOwned>(&self, at: &Address) -> Result<T, Fault> {
        self.get(at)?.ok_or_else(|| record::RecordError::Damaged.into())
    }

    pub(crate) fn put(&mut self, at: Address, value: &impl Serialize) {
        self.write(at, Some(record::encode(value)), false);
    }

    /// Puts a record where there is known to be none.
    pub(crate) fn create(&mut self, at: Address, value: &impl Serialize) {
        self.write(at, Some(record::encode(value)), true);
    }

    pub(crate) fn delete(&mut self, at: Address) {
        self.write(at, None, false);
    }

    pub(crate) fn write(&mut self, at: Address, value: Option<Bytes>, created: bool) {
        self.bytes += value.as_ref().map_or(0, Bytes::len);
        match self.open.changes.entry(at) {
            Entry::Occupied(entry) if entry.get().created && value.is_none() => {
                drop(entry.remove())
            }
            Entry::Occupied(mut entry) => entry.get_mut().value = value,
            Entry::Vacant(entry) => drop(entry.insert(Change { value, created })),
        }
    }

    pub(crate) fn log(&mut self, logged: &Logged) {
        record::push(&mut self.log, logged);
        if self.log.len() >= LOG_RECORD_BYTES {
            self.close_log(logged.step.position);
        }
    }

    fn close_log(&mut self, last_step: u64) {
        if !self.log.is_empty() {
            let record = Bytes::copy_from_slice(&self.log);
            self.log.clear();
            self.write(Address::log(last_step), Some(record), true);
        }
    }

    /// Holds something back until all that has been written so far is on disk.
    pub(crate) fn hold(&mut self, release: Release) {
        self.releases.push(release);
    }

    pub(crate) fn is_open_empty(&self) -> bool {
        self.open.changes.is_empty() && self.log.is_empty() && self.releases.is_empty()
    }

    /// Whether the open batch is as large as it should get, with `more` writes to come.
    pub(crate) fn is_open_full(&self, more: usize) -> bool {
        self.bytes >= BATCH_BYTES || self.open.changes.len() + more >= self.store.batch_size()
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.sealed.len() > MAX_SEALED
    }

    pub(crate) fn seal(&mut self, last_step: u64) {
        self.close_log(last_step);
        let next =
            Batch { changes: HashMap::with_capacity(self.open.changes.len()), ..Batch::default() };
        let batch = Arc::new(std::mem::replace(&mut self.open, next));
        self.sealed.push_back(Sealed {
            batch,
            last_step,
            releases: std::mem::take(&mut self.releases),
        });
        self.bytes = 0;
        self.number += 1;
    }
}
