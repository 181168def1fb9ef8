//! What a runner gives an attempt.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

pub use crate::context::{Activity, Attempt};
use crate::record::{Asked, Slot};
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

    /// Stores text that many activations share, unless it is there already.
    fn keep(&self, slot: Slot, text: &dyn Fn() -> String);

    /// Hears that the journal has no answer, so the world is about to be asked. A replay says no.
    fn go_live(&self, _: Live<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Whether it wants [`delta`](Self::delta)s.
    fn streams(&self) -> bool {
        false
    }

    /// Hears more of the reply to one of this attempt's model calls or, with `None`, that the text
    /// so far is done with.
    fn delta(&self, _call: u32, _text: Option<&str>) {}
}

/// What an attempt is about to ask of the world.
#[derive(Clone, Copy, Debug)]
pub enum Live<'a> {
    /// A model's reply.
    Model(&'a Asked),
    /// The result of this read-only tool, with these arguments.
    Read(&'a str, &'a Json),
    /// The value of this [`pin`](crate::Context::pin).
    Pin(&'a str),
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
