use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use bytes::Bytes;
use parking_lot::RwLock;

use crate::{Space, Store, StoreError, Write};

/// A store that lasts as long as the value does. For tests.
#[derive(Debug, Default)]
pub struct MemoryStore(RwLock<[BTreeMap<Bytes, Bytes>; Space::ALL.len()]>);

impl Store for MemoryStore {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        Ok(self.0.read()[space as usize].get(key).cloned())
    }

    fn scan(
        &self,
        space: Space,
        range: Range<&[u8]>,
        limit: usize,
    ) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let bounds = (Bound::Included(range.start), Bound::Excluded(range.end.max(range.start)));
        let spaces = self.0.read();
        let found = spaces[space as usize].range::<[u8], _>(bounds).take(limit);
        Ok(found.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn commit(&self, batches: &[Vec<Write<'_>>]) -> Result<(), StoreError> {
        let mut spaces = self.0.write();
        for write in batches.iter().flatten() {
            let space = &mut spaces[write.space as usize];
            match write.value {
                Some(value) => {
                    space.insert(Bytes::copy_from_slice(write.key), Bytes::copy_from_slice(value))
                }
                None => space.remove(write.key),
            };
        }
        Ok(())
    }
}
