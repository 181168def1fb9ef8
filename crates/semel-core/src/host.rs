//! What a runner gives an attempt.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

pub use crate::context::{Activity, Attempt};
use crate::record::Slot;
use crate::{ActivationId, Cost, Definition, Error, Event, Json, StepKind, Timestamp, Tool, Usage};

/// An attempt's way to the world. One is made for each attempt, and once that attempt is over or
/// cancelled it must change nothing.
#[async_trait]
pub trait Host: Send + Sync + 'static {
    /// The wall-clock time.
    fn now(&self) -> Timestamp;

    /// Reads a record, which may not be on disk yet.
    async fn read(&self, slot: &Slot) -> Result<Option<Bytes>, Error>;

    /// Stores a journal entry apart from any commit, and charges its usage in the same write.
    async fn record(&self, slot: Slot, entry: Bytes, usage: Option<Usage>) -> Result<(), Error>;

    /// Returns once a model call may be sent. Budgets must allow it and, if it is billed, the key's
    /// earlier replies must be on disk, so that a crash costs a chain of calls its last link at most.
    async fn permit_model_call(&self, cost: Cost) -> Result<(), Error>;

    /// Runs a read-only tool, within its concurrency and timeout.
    async fn run_tool(&self, tool: &Tool, arguments: Json) -> Result<Json, String>;

    /// The agent of this name, if the runner hosts it.
    fn agent(&self, name: &str) -> Option<Arc<Definition>>;

    /// Adds a step to the trace.
    fn step(&self, kind: StepKind);
}

/// Where an attempt starts from.
#[derive(Debug)]
pub struct Start {
    /// The activation.
    pub id: ActivationId,
    /// Its event.
    pub event: Event,
    /// How many times it has committed.
    pub commits: u32,
    /// The key's memory, if it has any.
    pub memory: Option<crate::machine::MemoryState>,
    /// Whether an earlier attempt may have left journal entries. If not, looking is skipped.
    pub journaled: bool,
    /// Whether a person has retried it since its last commit.
    pub retried: bool,
}
