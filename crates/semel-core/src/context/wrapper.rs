//! Code that runs around an agent of any style.

use std::sync::Arc;

use async_trait::async_trait;

use super::Context;
use crate::{Agent, Definition, Error, Event, Flow, Input, Json};

/// Code around an agent. It gets each attempt first, and owns the snapshot.
#[async_trait]
pub trait Wrapper: Send + Sync + 'static {
    /// Makes one attempt, as [`Agent::run`] does.
    async fn run(&self, inner: &dyn Agent, ctx: &Context, input: Input) -> Result<Flow, Error>;
}

struct Wrapped<W>(W, Arc<dyn Agent>);

#[async_trait]
impl<W: Wrapper> Agent for Wrapped<W> {
    async fn run(&self, ctx: &Context, input: Input) -> Result<Flow, Error> {
        self.0.run(&*self.1, ctx, input).await
    }
}

impl Definition {
    /// The same agent, with the same name, effects and settings, inside a wrapper.
    #[must_use]
    pub fn wrap(mut self, wrapper: impl Wrapper) -> Self {
        self.agent = Arc::new(Wrapped(wrapper, self.agent));
        self
    }
}

impl Context {
    /// For wrappers: this attempt, with other data in its event. Give the same in every attempt.
    #[must_use]
    pub fn with_event_data(&self, data: Json) -> Self {
        Self { event: Some(Arc::new(Event { data, ..self.event().clone() })), ..self.clone() }
    }

    /// For wrappers: whether this attempt has staged an intent. An output is not final until those
    /// are answered, since one of them can cancel the activation.
    pub fn has_intents(&self) -> bool {
        !self.shared.staged.lock().commit.intents.is_empty()
    }

    /// For wrappers: whether a person has retried the activation since its last commit.
    pub fn is_retry(&self) -> bool {
        self.shared.start.retried
    }

    /// For wrappers: says, beside the output of this attempt, which ACDP context holds it.
    pub fn published_as(&self, context: Json) {
        self.shared.staged.lock().commit.context = Some(context);
    }
}
