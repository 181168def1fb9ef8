//! A conversation, in no provider's shape. These types are stored, as JSON, in memory and snapshots.

use semel_core::{Json, Schema, ToolSpec};
use serde::{Deserialize, Serialize};

use crate::Provider;

/// What a model is asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// The system prompt.
    pub instructions: &'a str,
    /// The conversation so far.
    pub messages: &'a [Message],
    /// The tools that it may call.
    pub tools: &'a [ToolSpec],
    /// The schema that its final text must fit. The caller checks that it does.
    pub output: Option<&'a Schema>,
}

impl Request<'_> {
    /// The latest user message, and the messages that have followed it.
    pub fn turn(&self) -> (&str, &[Message]) {
        let start = self.messages.iter().rposition(|message| matches!(message, Message::User(_)));
        match &self.messages[start.unwrap_or(0)..] {
            [Message::User(text), rest @ ..] => (text, rest),
            all => ("", all),
        }
    }

    /// How many replies the latest user message has had.
    pub fn replies_in_turn(&self) -> usize {
        self.turn().1.iter().filter(|message| matches!(message, Message::Assistant(_))).count()
    }
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// It starts a turn.
    User(String),
    /// A reply.
    Assistant(Reply),
    /// The results of the reply before it, one for each call, in the same order.
    Results(Vec<ToolResult>),
    /// Tells the model what was wrong with its reply. It is sent as from the user, within the turn.
    Correction(String),
    /// Tells the model what another agent did. It too is sent as from the user, within the turn.
    Aside(String),
}

impl Message {
    /// A user message.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User(text.into())
    }

    /// Whether this is a reply that the earlier turns had to be left out for.
    pub fn is_trimmed(&self) -> bool {
        matches!(self, Self::Assistant(reply) if reply.trimmed)
    }

    /// Asks the model to answer again, for this reason.
    pub fn correction(cause: &str) -> Self {
        Self::Correction(format!(
            "Your answer was not accepted: {cause}. Fix that and answer again."
        ))
    }
}

/// What a model said.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// Its text, without any thinking.
    pub text: String,
    /// The tools that it wants called.
    pub calls: Vec<ToolCall>,
    /// Why it stopped.
    pub finish: Finish,
    /// The provider's own form, kept when it holds more than text.
    pub native: Option<Native>,
    /// Whether the earlier turns had to be left out to get it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trimmed: bool,
}

impl Reply {
    /// A final reply, for a [`Mock`](crate::Mock).
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A reply that calls a tool, for a [`Mock`](crate::Mock). `arguments` is JSON text.
    pub fn call(tool: &str, arguments: impl ToString) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// Says, for the model, why a reply that stopped short is no answer.
    pub fn check_finish(&self) -> Result<(), &'static str> {
        match self.finish {
            Finish::CutOff => {
                Err("it was cut off at the token limit (`max_tokens`), so it must be shorter")
            }
            Finish::Garbled => Err("it held a tool call that could not be read"),
            Finish::Done | Finish::Refused(_) => Ok(()),
        }
    }

    /// The text as a final output: a string, or JSON that fits the schema. The error is for the model.
    pub fn output(&self, schema: Option<&Schema>) -> Result<Json, String> {
        self.check_finish()?;
        let Some(schema) = schema else { return Ok(Json::string(&self.text)) };
        // Models that are only asked for JSON, and not held to it, like to fence it.
        let text = self.text.trim();
        let fenced = text.strip_prefix("```").and_then(|text| text.strip_suffix("```"));
        let text = fenced.map_or(text, |text| text.trim_start_matches("json"));
        let json = text.parse().map_err(|error| {
            format!("it must be only JSON that fits {}, and is not JSON: {error}", schema.json())
        })?;
        schema.check(&json).map(|()| json)
    }

    /// Adds another call.
    #[must_use]
    pub fn and_call(mut self, tool: &str, arguments: impl ToString) -> Self {
        self.calls.push(ToolCall {
            id: String::new(),
            name: tool.into(),
            arguments: arguments.to_string(),
        });
        self
    }
}

/// Why a model stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// It had finished.
    #[default]
    Done,
    /// It ran out of tokens, so its text or a call is incomplete.
    CutOff,
    /// It tried to call a tool, and the provider could not read the call.
    Garbled,
    /// It, or the provider's filter, refused.
    Refused(String),
}

/// A reply as its provider wrote it. Thinking blocks, signatures and fields that we do not know go
/// back to that provider from here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Native {
    pub(crate) provider: Provider,
    pub(crate) json: Json,
}

/// A model's request to call a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The provider's id. It may be empty or repeated, so it identifies nothing.
    pub id: String,
    /// The tool's name, which may be one that does not exist.
    pub name: String,
    /// The arguments as the model wrote them, which may not be JSON.
    pub arguments: String,
}

impl ToolCall {
    /// The arguments as a JSON object. Empty text and `null` stand for no arguments.
    pub fn object(&self) -> Result<Json, String> {
        let text = match self.arguments.trim() {
            "" | "null" => "{}",
            text => text,
        };
        match text.parse::<Json>() {
            Ok(json) if json.is_object() => Ok(json),
            Ok(_) => Err("the arguments must be a JSON object".into()),
            Err(error) => {
                Err(format!("the arguments are not valid JSON, and may have been cut off: {error}"))
            }
        }
    }
}

/// What a model is told of one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The result, or why there is none.
    pub content: String,
    /// Whether there is none.
    pub failed: bool,
    /// Whether the call itself was at fault, so that nothing ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rejected: bool,
}

impl ToolResult {
    /// A result.
    pub fn of(result: &Json) -> Self {
        Self { content: result.to_text(), failed: false, rejected: false }
    }

    /// The lack of one. The text says so too, since OpenAI's format has no flag for it.
    pub fn error(cause: impl std::fmt::Display) -> Self {
        Self { content: format!("Error: {cause}"), failed: true, rejected: false }
    }
}
