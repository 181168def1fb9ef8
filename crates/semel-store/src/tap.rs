use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::{Space, Store, StoreError, Write};

type Commit = dyn Fn(&dyn Store, &[Vec<Write<'_>>]) -> Result<(), StoreError> + Send + Sync;

/// A store whose commits go through a function, which can watch them, lose them or fail. For tests.
pub struct Tap {
    inner: Arc<dyn Store>,
    batch_size: usize,
    commit: Box<Commit>,
}

impl Tap {
    /// `commit` is given the inner store and the batches, and writes what it chooses.
    pub fn new(
        inner: Arc<dyn Store>,
        commit: impl Fn(&dyn Store, &[Vec<Write<'_>>]) -> Result<(), StoreError> + Send + Sync + 'static,
    ) -> Self {
        Self { batch_size: inner.batch_size(), inner, commit: Box::new(commit) }
    }

    /// Asks writers for batches of another size.
    #[must_use]
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }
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

    fn compact(&self) -> Result<(), StoreError> {
        self.inner.compact()
    }
}
