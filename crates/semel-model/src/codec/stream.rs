//! Puts a streamed reply together as the body that the provider would have sent whole, so that the
//! journal and the decoders know only one form.

use indexmap::IndexMap;
use semel_core::{Json, Object};
use serde::Serialize;

use super::wire::{Wire, wire};

pub(crate) trait Assembler: Send {
    /// Takes one event's data, and gives the text that it adds to the answer.
    fn push(&mut self, event: &Json) -> String;

    /// The body, or `None` if the stream ended before the reply did.
    fn finish(self: Box<Self>) -> Option<String>;
}

/// An object whose fields arrive in pieces.
#[derive(Default, Serialize)]
struct Growing(IndexMap<String, Field>);

#[derive(Serialize)]
#[serde(untagged)]
enum Field {
    Text(String),
    List(Vec<Json>),
    Whole(Json),
}

fn fields(json: Option<Json>) -> Object {
    json.and_then(|json| json.parse().ok()).unwrap_or_default()
}

fn items(json: Option<Json>) -> Vec<Json> {
    json.and_then(|json| json.parse().ok()).unwrap_or_default()
}

/// Some servers write an empty string where the format has `null`.
fn present(json: &Json, name: &str) -> Option<Json> {
    json.field(name).filter(|value| !matches!(value.as_str(), "null" | "\"\""))
}

fn text_part(text: &str) -> Option<Json> {
    (!text.is_empty()).then(|| serde_json::json!({ "type": "text", "text": text }).into())
}

impl Growing {
    /// A field that is `null` or empty says nothing new.
    fn set(&mut self, name: String, value: Json) {
        if !matches!(value.as_str(), "null" | "\"\"") || !self.0.contains_key(&name) {
            self.0.insert(name, Field::Whole(value));
        }
    }

    /// Text and lists are added to what is there.
    fn add(&mut self, name: String, value: Json) {
        let list = value.as_str().starts_with('[').then(|| items(Some(value.clone())));
        match (self.0.get_mut(&name), value.as_string(), list) {
            (Some(Field::Text(text)), Some(more), _) => text.push_str(&more),
            (Some(Field::List(list)), _, Some(more)) => list.extend(more),
            // A message's content can change between a string and a list of parts.
            (Some(Field::List(list)), Some(more), _) => list.extend(text_part(&more)),
            (Some(Field::Text(text)), _, Some(more)) => {
                let parts = text_part(text).into_iter().chain(more).collect();
                self.0.insert(name, Field::List(parts));
            }
            (_, Some(text), _) => drop(self.0.insert(name, Field::Text(text))),
            (_, _, Some(list)) => drop(self.0.insert(name, Field::List(list))),
            _ => self.set(name, value),
        }
    }

    fn json(&self) -> Json {
        Json::of(self).unwrap_or_else(|_| Json::null())
    }
}

#[derive(Default)]
pub(super) struct OpenAi {
    message: Growing,
    /// Each call's index and id, its fields, and its function's.
    calls: Vec<(Option<Json>, Option<Json>, Growing, Growing)>,
    finish_reason: Option<Json>,
    usage: Option<Json>,
    done: bool,
}

impl OpenAi {
    fn push_call(&mut self, piece: &Json) {
        let (index, id) = (present(piece, "index"), present(piece, "id"));
        // Some servers give every call the same index, or none, and then only a new id tells them apart.
        let is_same = |call: &(_, _, _, _)| call.0 == index && (id.is_none() || call.1 == id);
        let place = self.calls.iter().rposition(is_same).unwrap_or_else(|| {
            self.calls.push((index.clone(), id.clone(), Growing::default(), Growing::default()));
            self.calls.len() - 1
        });
        let (_, _, call, function) = &mut self.calls[place];
        for (name, value) in fields(Some(piece.clone()))
            .into_iter()
            .filter(|(name, _)| name != "index" && name != "function")
        {
            call.set(name, value);
        }
        for (name, value) in fields(piece.field("function")) {
            if name == "arguments" { function.add(name, value) } else { function.set(name, value) }
        }
    }
}

impl Assembler for OpenAi {
    fn push(&mut self, event: &Json) -> String {
        self.done |= event.as_str() == "\"[DONE]\"";
        self.usage = present(event, "usage").or(self.usage.take());
        let choices = items(event.field("choices"));
        let Some(choice) = choices
            .iter()
            .find(|choice| present(choice, "index").is_none_or(|index| index.as_str() == "0"))
        else {
            return String::new();
        };
        self.finish_reason = present(choice, "finish_reason").or(self.finish_reason.take());
        for (name, value) in fields(choice.field("delta")) {
            match &*name {
                "tool_calls" => items(Some(value)).iter().for_each(|piece| self.push_call(piece)),
                "role" | "channel" => self.message.set(name, value),
                _ => self.message.add(name, value),
            }
        }
        choice.field("delta.content").and_then(|text| text.as_string()).unwrap_or_default()
    }

    fn finish(self: Box<Self>) -> Option<String> {
        let calls = self.calls.iter().map(|(_, _, call, function)| {
            Wire::from(call.json()).with("function", function.json())
        });
        let message = Wire::from(self.message.json()).with("tool_calls", Wire::some(calls));
        let ended = self.done || self.finish_reason.is_some();
        ended.then(|| wire! { "choices": vec![wire! { "message": message, "finish_reason": self.finish_reason }], "usage": self.usage }.to_string())
    }
}

#[derive(Default)]
pub(super) struct Anthropic {
    /// By index: each block, and the JSON text of its input.
    blocks: IndexMap<String, (Growing, String)>,
    stop_reason: Option<Json>,
    usage: Growing,
    done: bool,
}

impl Assembler for Anthropic {
    fn push(&mut self, event: &Json) -> String {
        let text = |name| event.field(name).map(|value| value.to_text()).unwrap_or_default();
        for (name, value) in fields(event.field("message.usage").or(event.field("usage"))) {
            self.usage.set(name, value);
        }
        match &*text("type") {
            "content_block_start" | "content_block_delta" => {
                let (block, input) = self.blocks.entry(text("index")).or_default();
                fields(event.field("content_block"))
                    .into_iter()
                    .for_each(|(name, value)| block.add(name, value));
                for (name, value) in fields(event.field("delta")) {
                    match &*name {
                        "type" => {}
                        "partial_json" => input.push_str(&value.to_text()),
                        "citation" => {
                            block.add("citations".into(), Json::or_string(&format!("[{value}]")))
                        }
                        _ => block.add(name, value),
                    }
                }
            }
            "message_delta" => {
                self.stop_reason = present(event, "delta.stop_reason").or(self.stop_reason.take())
            }
            "message_stop" => self.done = true,
            _ => {}
        }
        text("content_block.text") + &text("delta.text")
    }

    fn finish(self: Box<Self>) -> Option<String> {
        // Input that was cut off is not JSON. As a string, it goes back to the model to be mended.
        let block = |(block, input): &(Growing, String)| match input.is_empty() {
            true => Wire::from(block.json()),
            false => Wire::from(block.json()).with("input", Json::or_string(input)),
        };
        let content: Vec<_> = self.blocks.values().map(block).collect();
        self.done.then(|| wire! { "content": content, "stop_reason": self.stop_reason, "usage": self.usage.json() }.to_string())
    }
}

#[derive(Default)]
pub(super) struct Gemini {
    parts: Vec<Json>,
    /// Plain text that has not been made a part yet.
    text: String,
    finish_reason: Option<Json>,
    feedback: Option<Json>,
    usage: Option<Json>,
}

impl Gemini {
    fn close_text(&mut self) {
        if !self.text.is_empty() {
            self.parts.push(serde_json::json!({ "text": std::mem::take(&mut self.text) }).into());
        }
    }
}

impl Assembler for Gemini {
    fn push(&mut self, event: &Json) -> String {
        self.usage = present(event, "usageMetadata").or(self.usage.take());
        self.feedback = present(event, "promptFeedback").or(self.feedback.take());
        let (Some(candidate), mut added) =
            (items(event.field("candidates")).into_iter().next(), String::new())
        else {
            return String::new();
        };
        self.finish_reason = present(&candidate, "finishReason").or(self.finish_reason.take());
        for part in items(candidate.field("content.parts")) {
            let text = part.field("text").and_then(|text| text.as_string());
            let is_thought =
                part.field("thought").is_some_and(|thought| thought.as_str() == "true");
            added.extend(text.clone().filter(|_| !is_thought));
            // A part with a signature must go back just as it came, so only plain text is joined.
            match text.filter(|_| fields(Some(part.clone())).len() == 1) {
                Some(text) => self.text.push_str(&text),
                None => {
                    self.close_text();
                    self.parts.push(part);
                }
            }
        }
        added
    }

    fn finish(mut self: Box<Self>) -> Option<String> {
        self.close_text();
        let Self { parts, finish_reason, feedback, usage, .. } = *self;
        let blocked =
            feedback.as_ref().is_some_and(|feedback| feedback.field("blockReason").is_some());
        let content = wire! { "parts": Wire::some(parts.into_iter().map(Wire::from)) };
        let candidates =
            finish_reason.map(|reason| vec![wire! { "content": content, "finishReason": reason }]);
        (blocked || candidates.is_some()).then(|| wire! { "candidates": candidates, "promptFeedback": feedback, "usageMetadata": usage }.to_string())
    }
}
