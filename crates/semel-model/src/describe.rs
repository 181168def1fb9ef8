//! A request in words: for a replay's diff, and for a trace's span.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use semel_core::{Context, Error, Usage};
use serde_json::json;
use tracing::Span;
use tracing::field::Empty;

use crate::{Message, ModelConfig, Provider, Reply, Request};

/// OpenTelemetry's own switch. Prompts and replies are in no span or log without it.
static CAPTURES_CONTENT: LazyLock<bool> = LazyLock::new(|| {
    std::env::var("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
        .is_ok_and(|value| value.eq_ignore_ascii_case("true"))
});

/// All of a request but its messages.
pub(crate) fn preamble(config: &ModelConfig, request: &Request<'_>) -> String {
    let ModelConfig { provider, name, max_tokens, temperature, extra, .. } = config;
    let mut text = format!("model: {provider} {name}\n");
    let settings = [
        ("max_tokens", max_tokens.map(|most| most.to_string())),
        ("temperature", temperature.map(|value| value.to_string())),
    ];
    let settings = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
    for (name, value) in
        settings.chain(extra.iter().map(|(name, value)| (&**name, value.to_string())))
    {
        writeln!(text, "{name}: {value}").ok();
    }
    for tool in request.tools {
        writeln!(text, "tool {}: {}\n  {}", tool.name, tool.description, tool.parameters.json())
            .ok();
    }
    if let Some(schema) = request.output {
        writeln!(text, "output: {}", schema.json()).ok();
    }
    text + "instructions:\n" + request.instructions
}

fn texts(message: &Message) -> Vec<&str> {
    match message {
        Message::User(text) | Message::Correction(text) | Message::Aside(text) => vec![text],
        Message::Assistant(reply) => vec![&reply.text],
        Message::Results(results) => results.iter().map(|result| &*result.content).collect(),
    }
}

/// What has been added since the model last spoke.
pub(crate) fn latest<'a>(request: &Request<'a>) -> Cow<'a, str> {
    match request
        .messages
        .rsplit(|message| matches!(message, Message::Assistant(_)))
        .next()
        .unwrap_or_default()
    {
        [Message::User(text)] => text.into(),
        messages => messages.iter().flat_map(texts).collect::<Vec<_>>().join("\n").into(),
    }
}

/// A span in OpenTelemetry's GenAI conventions.
pub(crate) fn span(config: &ModelConfig, ctx: &Context, request: &Request<'_>) -> Span {
    let span = tracing::info_span!(
        "chat",
        otel.name = %format_args!("chat {}", config.name),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = %if config.provider == Provider::Gemini { "gcp.gemini".into() } else { config.provider.to_string() },
        gen_ai.request.model = config.name,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.system_instructions = Empty,
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        error.r#type = Empty,
        semel.activation = %ctx.id(),
        semel.replayed = Empty,
    );
    if !span.is_disabled() && *CAPTURES_CONTENT {
        span.record(
            "gen_ai.system_instructions",
            json!([{ "type": "text", "content": request.instructions }]).to_string(),
        );
        span.record(
            "gen_ai.input.messages",
            request.messages.iter().map(message).collect::<serde_json::Value>().to_string(),
        );
    }
    span
}

/// A replayed call has no usage, so that nothing counts its tokens twice.
pub(crate) fn close(span: &Span, usage: Option<Usage>, reply: &Result<Reply, Error>) {
    if span.is_disabled() {
        return;
    }
    span.record("semel.replayed", usage.is_none() && reply.is_ok());
    if let Some(Usage { input, output, .. }) = usage {
        span.record("gen_ai.usage.input_tokens", input.cast_signed())
            .record("gen_ai.usage.output_tokens", output.cast_signed());
    }
    match reply {
        Ok(reply) if *CAPTURES_CONTENT => {
            _ = span.record(
                "gen_ai.output.messages",
                json!([message(&Message::Assistant(reply.clone()))]).to_string(),
            )
        }
        Ok(_) => {}
        Err(error) => {
            _ = span.record("otel.status_code", "error").record(
                "error.type",
                error.reason().map_or("stopped".into(), |reason| reason.to_string()),
            )
        }
    }
}

fn message(message: &Message) -> serde_json::Value {
    let (role, kind, field, calls) = match message {
        Message::Assistant(reply) => ("assistant", "text", "content", &reply.calls[..]),
        Message::Results(_) => ("tool", "tool_call_response", "response", &[][..]),
        _ => ("user", "text", "content", &[][..]),
    };
    let calls = calls.iter().map(|call| json!({ "type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments }));
    json!({ "role": role, "parts": texts(message).iter().map(|text| json!({ "type": kind, field: text })).chain(calls).collect::<serde_json::Value>() })
}
