//! One request to a model, from the look in the journal to the stored reply.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::Context;
use super::journal::{Place, Tally};
use crate::host::Live;
use crate::record::{self, Asked, Slot};
use crate::{Digest, Error, StepKind, Usage};

/// The most of a request's latest messages that is kept to show in a replay's diff.
const MAX_LATEST: usize = 8 << 10;

/// What the journal has for a model request.
pub enum Lookup<'a> {
    /// The reply's raw bytes.
    Replayed(Bytes),
    /// Nothing, so the provider must be asked.
    Missing(ModelCall<'a>),
}

/// Whether repeating a model call would cost anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// It goes to a provider.
    Billed,
    /// It is answered in this process. It still counts towards budgets.
    Free,
}

/// A model call that has no reply yet. While it exists, the attempt's timeout does not run.
pub struct ModelCall<'a> {
    ctx: &'a Context,
    place: Place,
    /// How many calls of this attempt came before it.
    order: u32,
    asked: Option<Asked>,
    _call: Tally<'a>,
    paying: Option<Tally<'a>>,
    delayed: bool,
}

impl Context {
    /// For model clients: looks in the journal for the reply to the request with this digest.
    pub async fn model_call(&self, request: Digest) -> Result<Lookup<'_>, Error> {
        let (place, order) =
            (self.place(&("model", request), None), self.shared.asked.fetch_add(1, Relaxed));
        if let Some(reply) = self.find_entry(&place).await? {
            self.shared.host.step(StepKind::ModelReplayed);
            return Ok(Lookup::Replayed(reply));
        }
        if place.committed
            && let Some(failure) = self.find_entry(&place.of_failure()).await?
        {
            return Err(Error::Failed(record::decode(&failure)?));
        }
        let _call = Tally::new(&self.shared.calls);
        Ok(Lookup::Missing(ModelCall {
            ctx: self,
            place,
            order,
            asked: None,
            _call,
            paying: None,
            delayed: false,
        }))
    }
}

impl ModelCall<'_> {
    /// Says what is asked, so that a replay can show how a request has changed.
    ///
    /// The preamble is the part that many requests share (settings, instructions, tools): its digest,
    /// and a way to write it out. `latest` is what has been added since the model last spoke.
    pub fn describe(
        &mut self,
        preamble: (Digest, &dyn Fn() -> String),
        messages: usize,
        latest: &str,
    ) -> Result<(), Error> {
        let host = &self.ctx.shared.host;
        let day = host.now().day();
        host.keep(Slot::Preamble(day, preamble.0), preamble.1);
        let event = self.ctx.shared.start.event.data.as_str();
        let start = |text: &str| text[..text.floor_char_boundary(MAX_LATEST / 2)].to_owned();
        // Preparing to search for all of a long text costs more than the search.
        let found =
            memchr::memmem::find(latest.as_bytes(), &event.as_bytes()[..event.len().min(16)]);
        let latest = match found.filter(|at| latest[*at..].starts_with(event)) {
            Some(at) => vec![start(&latest[..at]), start(&latest[at + event.len()..])],
            None => vec![latest[..latest.floor_char_boundary(MAX_LATEST)].into()],
        };
        let asked = self.asked.insert(Asked {
            order: self.order,
            preamble: (day, preamble.0),
            messages,
            latest,
        });
        self.ctx.go_live(Live::Model(asked))
    }

    /// Call this right before each send. It fails if a budget is spent: pass that to [`fail`](Self::fail).
    pub async fn permit(&mut self, cost: Cost) -> Result<(), Error> {
        self.ctx.shared.host.permit_model_call(cost).await?;
        self.paying = Some(Tally::new(&self.ctx.shared.paying));
        Ok(())
    }

    /// Whether the runner wants to be told a reply's text as it is written.
    pub fn streams(&self) -> bool {
        self.ctx.shared.host.streams()
    }

    /// Passes on more of a reply that is being written.
    pub fn delta(&self, text: &str) {
        if !text.is_empty() {
            self.ctx.shared.host.delta(self.order, Some(text));
        }
    }

    /// Reports a passing fault. Only the first becomes a step, so an outage does not fill the trace.
    pub fn delayed(&mut self, cause: &str) {
        self.paying = None;
        self.ctx.shared.host.delta(self.order, None);
        if !std::mem::replace(&mut self.delayed, true) {
            self.ctx.shared.host.step(StepKind::ModelDelayed { cause: cause.into() });
        }
    }

    /// Ends the call with no reply, and gives the error back.
    ///
    /// If the agent gets past a failure and commits, code that runs again must meet the same failure.
    /// It is stored only with that commit, so that a failed attempt can be retried.
    pub fn fail(self, error: Error) -> Error {
        let Error::Failed(failure) = &error else { return self.ctx.latch(error) };
        self.ctx.stage_entry(&self.place.of_failure(), failure);
        error
    }

    /// Stores the reply and charges it. Call this before parsing, so that a bad reply is kept too.
    pub async fn record(self, reply: &[u8], usage: Usage) -> Result<(), Error> {
        self.ctx.shared.host.delta(self.order, None);
        self.ctx.record(&self.place, reply, Some(usage), self.asked).await
    }
}
