//! Chat Completions: <https://platform.openai.com/docs/api-reference/chat/create>.

use semel_core::{Json, JsonError, Object};
use semel_http::Url;
use serde::Deserialize;

use super::wire::{Wire, wire};
use super::{Api, Assembler, Codec, Exchange, Paired};
use crate::{Finish, ModelConfig, Provider, Reply, Request, ToolCall};

pub(super) struct OpenAi;

#[derive(Deserialize)]
struct Completion {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    message: Json,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<Json>,
    refusal: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<Json>,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<Json>,
}

impl Codec for OpenAi {
    fn api(&self) -> Api {
        Api {
            base_url: "https://api.openai.com/v1",
            key_env: "OPENAI_API_KEY",
            key_header: ("authorization", "Bearer "),
            headers: &[],
        }
    }

    fn path(&self, base: &str, _: &str) -> String {
        format!("{base}/chat/completions")
    }

    fn encode<'a>(&self, config: &'a ModelConfig, request: &Request<'a>) -> Wire<'a> {
        let mut messages = Vec::new();
        if !request.instructions.is_empty() {
            messages.push(wire! { "role": "system", "content": request.instructions });
        }
        for exchange in super::exchanges(Provider::OpenAi, request.messages) {
            match exchange {
                Exchange::User(text) => messages.push(wire! { "role": "user", "content": text }),
                Exchange::Assistant { text, native, calls } => {
                    messages.push(assistant(text, native, &calls));
                    let result = |call: Paired<'a>| wire! { "role": "tool", "tool_call_id": call.id, "content": call.result };
                    messages.extend(calls.into_iter().map(result));
                }
            }
        }
        let tools = request.tools.iter().map(|tool| {
            let function = wire! { "name": &*tool.name, "description": &*tool.description, "parameters": tool.parameters.json().clone() };
            wire! { "type": "function", "function": function }
        });
        // Not `strict`, which rejects any schema with an optional field.
        let format = request.output.map(|schema| {
            wire! { "type": "json_schema", "json_schema": wire! { "name": "output", "schema": schema.json().clone() } }
        });
        // OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
        let own = config
            .base_url
            .as_ref()
            .is_none_or(|url| url.contains("openai.com") || url.contains("azure.com"));
        let body = wire! {
            "model": &*config.name,
            "messages": messages,
            "tools": Wire::some(tools),
            "response_format": format,
            "temperature": config.temperature,
        };
        body.with(if own { "max_completion_tokens" } else { "max_tokens" }, config.max_tokens)
    }

    fn stream<'a>(&self, _: &mut Url, body: Wire<'a>) -> (Wire<'a>, Box<dyn Assembler>) {
        (
            body.with("stream", true).with("stream_options", wire! { "include_usage": true }),
            Box::<super::stream::OpenAi>::default(),
        )
    }

    fn decode(&self, body: &Json) -> Result<Reply, JsonError> {
        let choice = body
            .parse::<Completion>()?
            .choices
            .into_iter()
            .next()
            .ok_or_else(|| super::empty("choices"))?;
        let Message { content, refusal, tool_calls } = choice.message.parse()?;
        let calls = tool_calls.unwrap_or_default().into_iter().map(|call| ToolCall {
            id: call.id.map(|id| id.to_text()).unwrap_or_default(),
            name: call.function.name.unwrap_or_default(),
            arguments: super::arguments_text(call.function.arguments),
        });
        let finish =
            match (refusal.filter(|text| !text.is_empty()), choice.finish_reason.as_deref()) {
                (Some(refusal), _) => Finish::Refused(refusal),
                (_, Some("content_filter")) => {
                    Finish::Refused("the provider's content filter stopped it".into())
                }
                (_, Some("length")) => Finish::CutOff,
                _ => Finish::Done,
            };
        // Servers refuse some of their own fields when those come back empty.
        let mut fields: Object = choice.message.parse()?;
        fields.retain(|name, value| {
            !matches!(value.as_str(), "null" | "[]") && name != "annotations"
        });
        let more = fields.iter().any(|(name, value)| {
            name != "role" && !(name == "content" && value.as_str().starts_with('"'))
        });
        let native = super::native(Provider::OpenAi, Json::of(&fields)?, more);
        Ok(Reply {
            text: content.map(text).unwrap_or_default(),
            calls: calls.collect(),
            finish,
            native,
            trimmed: false,
        })
    }

    fn usage(&self, body: &Json) -> (Option<u64>, Option<u64>) {
        let usage = body.field("usage");
        (
            super::count(usage.as_ref(), &["prompt_tokens"]),
            super::count(usage.as_ref(), &["completion_tokens"]),
        )
    }
}

/// Content is a string or, from some servers, a list of parts.
fn text(content: Json) -> String {
    content.as_string().unwrap_or_else(|| {
        let parts: Vec<Json> = content.parse().unwrap_or_default();
        parts.iter().filter_map(|part| part.field("text")?.as_string()).collect()
    })
}

fn assistant<'a>(text: &'a str, native: Option<&Json>, calls: &[Paired<'a>]) -> Wire<'a> {
    let own: Vec<Json> =
        native.and_then(|message| message.field("tool_calls")?.parse().ok()).unwrap_or_default();
    let calls = calls.iter().enumerate().map(|(index, call)| {
        let own = own.get(index).cloned();
        let function = Wire::from(own.as_ref().and_then(|own| own.field("function")));
        let function =
            function.with("name", call.name).with("arguments", call.arguments.to_string());
        Wire::from(own)
            .with("id", call.id.clone())
            .with("type", "function")
            .with("function", function)
    });
    let content = native.and_then(|message| message.field("content"));
    let content =
        content.unwrap_or_else(|| if text.is_empty() { Json::null() } else { Json::string(text) });
    Wire::from(native.cloned())
        .with("role", "assistant")
        .with("content", content)
        .with("tool_calls", Wire::some(calls))
}
