//! A store that fails at a chosen point, which halts the runner just as a real failure would.

use std::sync::Arc;

use parking_lot::Mutex;
use semel_core::StepKind;
use semel_store::{Store, StoreError, Tap, Write};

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

pub(crate) const CRASHED: &str = "the test's crash";

/// A store that fails once at the point in `armed`, whenever there is one.
pub(crate) fn crashing(store: Arc<dyn Store>, armed: Arc<Mutex<Option<Crash>>>) -> Tap {
    Tap::new(store, move |store, batches| {
        let mut armed = armed.lock();
        let hit = armed.map(Crash::place).and_then(|(lands, matches)| {
            let hit = |batch: &Vec<Write<'_>>| {
                semel_direct::steps_in(batch).iter().any(|step| matches(&step.kind))
            };
            Some(batches.iter().position(hit)? + usize::from(lands))
        });
        let Some(landed) = hit else { return store.commit(batches) };
        *armed = None;
        store.commit(&batches[..landed])?;
        Err(StoreError::Io(CRASHED.into()))
    })
}
