//! The script that the mock provider follows.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use semel_core::Json;
use semel_model::{Message, Mock, Reply, Request};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::document::Document;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Script {
    #[serde(default, with = "humantime_serde")]
    delay: Duration,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    #[serde(default)]
    when: Map<String, Value>,
    replies: Vec<Line>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    #[serde(default)]
    text: String,
    call: Option<String>,
    #[serde(default)]
    arguments: Map<String, Value>,
    on_error: Option<String>,
}

pub(super) fn load(path: &Path) -> Result<Mock> {
    let script: Script = Document::read(path)?.parse(&[])?;
    let (shown, delay) = (path.display().to_string(), script.delay);
    let mock = Mock::fallible(move |request| {
        script.reply(request).ok_or_else(|| {
            (
                400,
                format!("{shown} has no reply for this event at this point; add a rule or a reply"),
            )
        })
    });
    Ok(mock.with_delay(delay))
}

impl Script {
    fn reply(&self, request: &Request<'_>) -> Option<Reply> {
        let (event, turn) = request.turn();
        let event = Json::or_string(event);
        let matches = |(name, value): (&String, &Value)| {
            event.field(name).and_then(|field| field.parse::<Value>().ok()).as_ref() == Some(value)
        };
        let line = self
            .rules
            .iter()
            .find(|rule| rule.when.iter().all(matches))?
            .replies
            .get(request.replies_in_turn())?;

        let last = match turn.last() {
            Some(Message::Results(results)) => results.last(),
            _ => None,
        };
        let result = Json::or_string(last.map_or("", |result| &result.content));
        let lookup = |name: &str| match name.strip_prefix("result.") {
            Some(field) => result.field(field),
            None if name == "result" => Some(result.clone()),
            None => event.field(name),
        };
        if let Some(text) =
            line.on_error.as_ref().filter(|_| last.is_some_and(|result| result.failed))
        {
            return Some(Reply::text(fill(text, &lookup)));
        }
        let reply = Reply::text(fill(&line.text, &lookup));
        let Some(tool) = &line.call else { return Some(reply) };
        let argument = |value: &Value| match value.as_str() {
            // A placeholder on its own keeps its type.
            Some(text) => text
                .strip_prefix("{{")
                .and_then(|text| lookup(text.strip_suffix("}}")?))
                .unwrap_or_else(|| Json::string(&fill(text, &lookup))),
            None => value.clone().into(),
        };
        let arguments: semel_core::Object =
            line.arguments.iter().map(|(name, value)| (name.clone(), argument(value))).collect();
        Some(reply.and_call(tool, Json::of(&arguments).ok()?))
    }
}

/// Replaces each `{{name}}` that `lookup` knows.
pub(super) fn fill(template: &str, lookup: &impl Fn(&str) -> Option<Json>) -> String {
    let mut pieces = template.split("{{");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        match piece.split_once("}}").and_then(|(name, rest)| Some((lookup(name)?, rest))) {
            Some((value, rest)) => text + &value.to_text() + rest,
            None => text + "{{" + piece,
        }
    })
}
