//! What an agent and its client report of each action.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a [`StepEvent`] is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum EventType {
    /// An event was accepted.
    #[default]
    #[serde(rename = "run.started")]
    RunStarted,
    /// Its activation completed or was cancelled.
    #[serde(rename = "run.complete")]
    RunComplete,
    /// Its activation failed or stalled.
    #[serde(rename = "run.error")]
    RunError,
    /// An agent took up a task.
    #[serde(rename = "agent.started")]
    AgentStarted,
    /// It is about to ask its model.
    #[serde(rename = "llm.thinking")]
    Thinking,
    /// A context was published.
    #[serde(rename = "acdp.publish")]
    Publish,
    /// A context was fetched.
    #[serde(rename = "acdp.retrieve")]
    Retrieve,
    /// A registry was searched.
    #[serde(rename = "acdp.search")]
    Search,
    /// A context was checked.
    #[serde(rename = "acdp.verify")]
    Verify,
    /// A context was retracted.
    #[serde(rename = "acdp.retract")]
    Retract,
    /// A retraction was undone.
    #[serde(rename = "acdp.republish")]
    Republish,
    /// A token was obtained.
    #[serde(rename = "auth.token")]
    Token,
    /// A token was revoked.
    #[serde(rename = "auth.revoke")]
    Revoke,
}

impl fmt::Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One action, in the shape that ACDP's reference tools read. A field that does not apply is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StepEvent {
    /// What happened.
    #[serde(rename = "type")]
    pub kind: EventType,
    /// The activation, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// When it happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ts: Option<String>,
    /// The parents of the task or the context.
    pub derived_from: Vec<String>,
    /// The DID that acted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<String>,
    /// The style that the agent is written in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub framework: Option<String>,
    /// The context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ctx_id: Option<String>,
    /// Its title, or a search's filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The first 100 characters of a prompt or an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// How it came out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry_authority: Option<String>,
    /// The key that signed the context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_fingerprint: Option<String>,
    /// Whether the registry gave a receipt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt_present: Option<bool>,
}

impl StepEvent {
    pub(crate) fn new(kind: EventType) -> Self {
        Self { kind, ..Self::default() }
    }

    pub(crate) fn about(kind: EventType, ctx_id: &str) -> Self {
        Self { ctx_id: Some(ctx_id.into()), ..Self::new(kind) }
    }

    /// What a runner's step is in these terms, if it is anything.
    #[cfg(feature = "agent")]
    pub fn of(step: &semel_core::Step) -> Option<Self> {
        use semel_core::StepKind;
        let ended = |kind, status: &str| Self { status: Some(status.into()), ..Self::new(kind) };
        let event = match &step.kind {
            StepKind::Accepted => Self::new(EventType::RunStarted),
            StepKind::Completed { context, .. } => {
                let ctx_id =
                    context.as_ref().and_then(|context| context.field("ctx_id")?.as_string());
                Self { ctx_id, ..ended(EventType::RunComplete, "complete") }
            }
            StepKind::Cancelled => ended(EventType::RunComplete, "failed"),
            StepKind::Failed { failure } | StepKind::Stalled { failure } => {
                Self { error: Some(failure.to_string()), ..ended(EventType::RunError, "failed") }
            }
            StepKind::Note { name, data } => data.parse().ok().filter(|event: &Self| {
                data.field("type").is_some() && event.kind.to_string() == *name
            })?,
            _ => return None,
        };
        Some(Self {
            run_id: Some(step.activation?.to_string()),
            ts: Some(step.at.to_string()),
            ..event
        })
    }
}
