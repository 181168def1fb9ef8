//! The keys that are in RAM: those changed in the open batch, and a bounded cache of others.

use std::collections::hash_map::Entry;
use std::num::NonZeroUsize;

use foldhash::HashMap;
use lru::LruCache;
use semel_core::Timestamp;

use crate::layout::{Address, Fault, KeyId, KeyRecord, TickRecord};
use crate::pending::{Pending, Release};

const CACHED_KEYS: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
/// For how many batches a busy key is only listed. Most are idle again by then, and cost no record.
const LISTED_BATCHES: u64 = 3;

/// A key's entries in the indexes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Indexed {
    recovery: bool,
    tick: Option<Timestamp>,
    work: Option<Timestamp>,
}

impl Indexed {
    fn of(KeyRecord { state, .. }: &KeyRecord) -> Self {
        Self { recovery: state.needs_recovery(), tick: state.next_tick(), work: state.next_work() }
    }
}

pub(super) struct Keys {
    /// A key is written once a batch, however many moves it made, and its indexes only if they differ.
    changed: HashMap<KeyId, (Box<KeyRecord>, Indexed)>,
    cache: LruCache<KeyId, Box<KeyRecord>>,
    /// The keys at [`Address::newly_busy`], each with the batch that put it there.
    newly_busy: HashMap<KeyId, u64>,
    /// Whether the last batch left any there.
    has_list: bool,
}

impl Keys {
    pub(super) fn new() -> Self {
        Self {
            changed: HashMap::default(),
            newly_busy: HashMap::default(),
            has_list: false,
            cache: LruCache::new(CACHED_KEYS),
        }
    }

    pub(super) fn changed(&self) -> usize {
        self.changed.len()
    }

    pub(super) fn get(
        &mut self,
        id: KeyId,
        pending: &Pending,
    ) -> Result<Option<&KeyRecord>, Fault> {
        if let Some((record, _)) = self.changed.get(&id) {
            return Ok(Some(record));
        }
        if !self.cache.contains(&id)
            && let Some(record) = pending.get(&Address::key(id))?
        {
            self.cache.put(id, record);
        }
        Ok(self.cache.get(&id).map(|record| &**record))
    }

    pub(super) fn change(
        &mut self,
        id: KeyId,
        pending: &Pending,
    ) -> Result<Option<&mut KeyRecord>, Fault> {
        let entry = match self.changed.entry(id) {
            Entry::Occupied(entry) => return Ok(Some(&mut entry.into_mut().0)),
            Entry::Vacant(entry) => entry,
        };
        let record = self
            .cache
            .pop(&id)
            .map_or_else(|| pending.get(&Address::key(id)), |record| Ok(Some(record)))?;
        Ok(record.map(|record| {
            let indexed = Indexed::of(&record);
            &mut *entry.insert((record, indexed)).0
        }))
    }

    pub(super) fn create(&mut self, id: KeyId, record: KeyRecord) {
        self.changed.insert(id, (Box::new(record), Indexed::default()));
    }

    pub(super) fn remove(&mut self, id: KeyId, pending: &mut Pending) {
        if let Some((record, before)) = self.changed.remove(&id) {
            reindex(id, &record, before, &mut self.newly_busy, pending);
        }
        self.cache.pop(&id);
        pending.delete(Address::key(id));
    }

    pub(super) fn write_changes(&mut self, pending: &mut Pending) {
        for (id, (record, before)) in self.changed.drain() {
            reindex(id, &record, before, &mut self.newly_busy, pending);
            pending.put(Address::key(id), &record);
            self.cache.put(id, record);
        }
        let batch = pending.number;
        for (id, _) in self.newly_busy.extract_if(|_, since| *since + LISTED_BATCHES <= batch) {
            pending.put(Address::recovery(id), &());
        }
        let mut listed: Vec<_> = self.newly_busy.keys().collect();
        listed.sort_unstable();
        match (std::mem::replace(&mut self.has_list, !listed.is_empty()), self.has_list) {
            (_, true) => pending.put(Address::newly_busy(), &listed),
            (true, false) => pending.delete(Address::newly_busy()),
            (false, false) => {}
        }
    }
}

fn reindex(
    id: KeyId,
    record: &KeyRecord,
    before: Indexed,
    newly_busy: &mut HashMap<KeyId, u64>,
    pending: &mut Pending,
) {
    let after = Indexed::of(record);
    match (before.recovery, after.recovery) {
        (false, true) => drop(newly_busy.insert(id, pending.number)),
        (true, false) if newly_busy.remove(&id).is_none() => pending.delete(Address::recovery(id)),
        _ => {}
    }
    if (before.tick, before.work) != (after.tick, after.work) {
        if let Some(at) = before.tick {
            pending.delete(Address::tick(at, id));
        }
        if let Some(at) = after.tick {
            pending.put(
                Address::tick(at, id),
                &TickRecord { agent: record.agent.clone(), next_work: after.work },
            );
            pending.hold(Release::Tick(at));
        }
    }
}
