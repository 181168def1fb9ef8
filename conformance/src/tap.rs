use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use semel::store::{Space, Store, StoreError, Write};

type Commit = dyn Fn(&dyn Store, &[Vec<Write<'_>>]) -> Result<(), StoreError> + Send + Sync;

/// A store whose commits go through a function, which can watch them, lose them or fail.
pub(crate) struct Tap {
    pub(crate) inner: Arc<dyn Store>,
    pub(crate) batch_size: usize,
    pub(crate) commit: Box<Commit>,
}

impl Store for Tap {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.inner.get(space, key)
    }

    fn scan(
        &self,
        space: Space,
        range: Range<&[u8]>,
        limit: usize,
    ) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        self.inner.scan(space, range, limit)
    }

    fn commit(&self, batches: &[Vec<Write<'_>>]) -> Result<(), StoreError> {
        (self.commit)(&*self.inner, batches)
    }

    fn batch_size(&self) -> usize {
        self.batch_size
    }
}
