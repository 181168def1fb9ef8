//! A store that fails at a chosen point, which halts the runner just as a real failure would.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use semel_core::StepKind;
use semel_store::{Space, Store, StoreError, Write};

/// A point at which the process dies. Whatever is not synced by then is lost.
#[derive(Clone, Copy, Debug)]
pub enum Crash {
    /// A model has replied, and the reply is not on disk.
    BeforeReplyStored,
    /// A model's reply is on disk, and the agent has not seen it.
    AfterReplyStored,
    /// An attempt has finished, and its commit is not on disk.
    BeforeCommit,
    /// A commit is on disk, and nothing has been released.
    AfterCommit,
    /// An effect is marked as started, and has not been sent.
    BeforeEffect,
    /// An effect has happened, and its result is not on disk.
    AfterEffect,
    /// Just before the first step that matches is stored.
    BeforeStep(fn(&StepKind) -> bool),
    /// Just after the first step that matches is stored.
    AfterStep(fn(&StepKind) -> bool),
}

impl Crash {
    /// Whether the batch lands first, and how to know the batch.
    fn place(self) -> (bool, fn(&StepKind) -> bool) {
        let reply = |kind: &StepKind| matches!(kind, StepKind::ModelReplied { .. });
        let commit = |kind: &StepKind| {
            matches!(kind, StepKind::Suspended { .. } | StepKind::Completed { .. })
        };
        match self {
            Self::BeforeReplyStored => (false, reply),
            Self::AfterReplyStored => (true, reply),
            Self::BeforeCommit => (false, commit),
            Self::AfterCommit => (true, commit),
            Self::BeforeEffect => (true, |kind| matches!(kind, StepKind::EffectStarted { .. })),
            Self::AfterEffect => (false, |kind| matches!(kind, StepKind::EffectDone { .. })),
            Self::BeforeStep(matches) => (false, matches),
            Self::AfterStep(matches) => (true, matches),
        }
    }
}

pub(crate) struct CrashingStore {
    pub(crate) inner: Arc<dyn Store>,
    pub(crate) armed: Mutex<Option<Crash>>,
}

pub(crate) const CRASHED: &str = "the test's crash";

impl Store for CrashingStore {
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
        let mut armed = self.armed.lock();
        let hit = armed.map(Crash::place).and_then(|(lands, matches)| {
            let hit = |batch: &Vec<Write<'_>>| {
                semel_direct::steps_in(batch).iter().any(|step| matches(&step.kind))
            };
            Some(batches.iter().position(hit)? + usize::from(lands))
        });
        let Some(landed) = hit else { return self.inner.commit(batches) };
        *armed = None;
        self.inner.commit(&batches[..landed])?;
        Err(StoreError::Io(CRASHED.into()))
    }

    fn batch_size(&self) -> usize {
        self.inner.batch_size()
    }
}
