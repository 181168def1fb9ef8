//! The records that a key's next attempt is likely to read: its activation's, and its memory.
//!
//! An attempt that finds them here takes no turn at the scheduler's lock, and asks the store nothing.

use std::sync::Arc;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use semel_core::record::{self, List, Slot};

use crate::layout::KeyId;

const ALL_BYTES: usize = 24 << 20;
const KEY_BYTES: usize = 256 << 10;
const KEY_RECORDS: usize = 128;
/// What a record or a key takes beside its value.
const OVERHEAD: usize = 160;

/// Some of one key's records, each as it was last written.
#[derive(Clone, Default)]
pub(crate) struct Warm(Arc<Mutex<Vec<(Slot, Bytes)>>>);

impl Warm {
    pub(crate) fn get(&self, slot: &Slot) -> Option<Bytes> {
        self.0.lock().iter().find(|(known, _)| known == slot).map(|(_, value)| value.clone())
    }

    pub(crate) fn put(&self, slot: &Slot, value: Option<&Bytes>) {
        let mut records = self.0.lock();
        records.retain(|(known, _)| known != slot);
        if let (Slot::List(_, list), Some(Ok(List { start, .. }))) = (
            slot,
            value.filter(|_| matches!(slot, Slot::List(..))).map(|value| record::decode(value)),
        ) {
            records.retain(|(known, _)| !matches!(known, Slot::Item(_, name, index) if *index < start && name == list));
        }
        let fits = |value: &&Bytes| {
            records.len() < KEY_RECORDS && size(&records) + value.len() <= KEY_BYTES
        };
        if let Some(value) = value.filter(fits) {
            records.push((slot.clone(), value.clone()));
        }
    }
}

fn size(records: &[(Slot, Bytes)]) -> usize {
    records.iter().map(|(_, value)| OVERHEAD + value.len()).sum()
}

/// The records of the keys that ran last.
pub(super) struct WarmKeys {
    /// Each with its size when it was last counted.
    keys: LruCache<KeyId, (Warm, usize)>,
    bytes: usize,
}

impl WarmKeys {
    pub(super) fn new() -> Self {
        Self { keys: LruCache::unbounded(), bytes: 0 }
    }

    pub(super) fn of(&mut self, key: KeyId) -> &Warm {
        &self.keys.get_or_insert_mut(key, Default::default).0
    }

    /// Every write of a record that an attempt may read must come here.
    pub(super) fn note(&mut self, key: KeyId, slot: &Slot, value: Option<&Bytes>) {
        let is_read = !matches!(
            slot,
            Slot::Reads(..)
                | Slot::Trimmed(..)
                | Slot::Intent(_)
                | Slot::Verdict(_)
                | Slot::Queued(_)
                | Slot::Timer(_)
        );
        if let Some((warm, _)) = self.keys.peek(&key).filter(|_| is_read) {
            warm.put(slot, value);
            self.recount(key);
        }
    }

    /// Keeps only a key's memory.
    pub(super) fn end_activation(&mut self, key: KeyId) {
        if let Some((warm, _)) = self.keys.peek(&key) {
            warm.0.lock().retain(|(slot, _)| {
                matches!(slot, Slot::Value(..) | Slot::List(..) | Slot::Item(..))
            });
        }
    }

    /// An attempt that still has the key's records can then change only its own copy.
    pub(super) fn forget(&mut self, key: KeyId) {
        self.bytes -= self.keys.pop(&key).map_or(0, |(_, bytes)| bytes);
    }

    /// Counts a key's records, and drops the coldest keys if there are too many.
    pub(super) fn recount(&mut self, key: KeyId) {
        if let Some((warm, counted)) = self.keys.peek_mut(&key) {
            let bytes = 4 * OVERHEAD + size(&warm.0.lock());
            self.bytes = self.bytes + bytes - std::mem::replace(counted, bytes);
        }
        while self.bytes > ALL_BYTES
            && let Some((_, (_, bytes))) = self.keys.pop_lru()
        {
            self.bytes -= bytes;
        }
    }
}
