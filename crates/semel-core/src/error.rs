use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JsonError, LimitError, Timestamp};

/// Why an activation failed or stalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The agent's code returned an error.
    Agent,
    /// The agent's code panicked.
    Panic,
    /// The agent's code ran past `limits.attempt_timeout`.
    Timeout,
    /// Something was over one of the [`Limits`](crate::Limits).
    Limit,
    /// The activation used up its token budget.
    Budget,
    /// The provider rejected the request, or its reply was of no use.
    Model,
    /// The conversation does not fit the model's context window.
    ContextOverflow,
    /// A tool was given arguments that it does not accept, too many times.
    BadArguments,
    /// The model's output was not valid, too many times.
    BadOutput,
    /// Stored memory or a snapshot does not fit the running code.
    Unreadable,
    /// Code that ran again did not reach an intent that it had committed.
    Diverged,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What ended an attempt without a commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Failure {
    /// The kind of failure.
    pub reason: Reason,
    /// What happened, and what to do about it.
    pub message: String,
}

/// Why an agent's code cannot go on. Pass it up with `?`: the runner knows what each one needs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The activation is set aside or, if it has committed, stalls its key.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// [`Context::wait`](crate::Context::wait) has no answer yet.
    #[error("waiting for an answer")]
    Waiting,
    /// A daily token budget is spent. The attempt starts again at this time.
    #[error("a daily token budget is spent until {0}")]
    Delayed(Timestamp),
    /// No event can succeed until a person fixes this, so the agent pauses and keeps its queue.
    #[error("{0}")]
    Paused(String),
    /// The runner is stopping, or the activation was cancelled.
    #[error("the attempt was stopped")]
    Stopped,
}

impl Error {
    /// A failure for the given reason.
    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        Self::Failed(Failure { reason, message: message.to_string() })
    }

    /// A failure of the agent's own logic.
    pub fn agent(message: impl fmt::Display) -> Self {
        Self::new(Reason::Agent, message)
    }

    /// The reason, if this is a failure.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Failed(failure) => Some(failure.reason),
            _ => None,
        }
    }

    /// Stored state that does not fit the running code. It stalls the key, intact.
    pub fn unreadable(what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        let fix = "deploy code that can read it, then retry";
        Self::new(Reason::Unreadable, format_args!("cannot read {what}: {cause}; {fix}"))
    }
}

impl From<JsonError> for Error {
    fn from(error: JsonError) -> Self {
        Self::agent(error)
    }
}

impl From<LimitError> for Error {
    fn from(error: LimitError) -> Self {
        Self::new(Reason::Limit, error)
    }
}

/// The start of some text from outside, cut to a size that suits a message.
pub fn excerpt(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(500) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
