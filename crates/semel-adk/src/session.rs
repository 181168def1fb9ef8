//! One key's session: its events, and the state that they add up to.

use std::sync::Arc;

use semel_core::{Context, Error, Json, Object};
use semel_model::Message;
use serde::{Deserialize, Serialize};

use crate::State;
use crate::state::is_lasting;

pub(crate) const NAMESPACE: &str = "semel.adk";
pub(crate) const USER: &str = "user";

/// ADK's event: something that an agent said or changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    pub(crate) author: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<Message>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    pub(crate) state_delta: Object,
    /// An agent's final response. It is in a list, so that `null` is not read back as none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) output: Option<[Json; 1]>,
}

/// The session as one branch of one activation sees it.
#[derive(Clone)]
pub(crate) struct Session {
    /// Earlier turns.
    pub(crate) earlier: Arc<Vec<Entry>>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) state: State,
}

/// What the trace shows of an entry.
#[derive(Serialize)]
struct Note<'a> {
    author: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    text: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calls: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    results: Option<usize>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    state_delta: Object,
}

impl Session {
    /// Adds a new entry, with whatever has been set in the state since the last.
    pub(crate) fn emit(
        &mut self,
        ctx: &Context,
        author: &str,
        message: Option<Message>,
        output: Option<Json>,
    ) -> Result<(), Error> {
        let state_delta = std::mem::take(&mut self.state.delta);
        if message.is_none() && state_delta.is_empty() {
            return Ok(());
        }
        let mut note = Note {
            author,
            text: "",
            calls: Vec::new(),
            results: None,
            state_delta: state_delta.clone(),
        };
        note.state_delta.retain(|name, _| is_lasting(name));
        match &message {
            Some(Message::Assistant(reply)) => {
                (note.text, note.calls) =
                    (&reply.text, reply.calls.iter().map(|call| &*call.name).collect())
            }
            Some(Message::Results(results)) => note.results = Some(results.len()),
            Some(Message::Correction(text)) => note.text = text,
            _ => {}
        }
        ctx.note("adk.event", &note)?;
        self.entries.push(Entry {
            author: author.into(),
            message,
            state_delta,
            output: output.map(|output| [output]),
        });
        Ok(())
    }

    /// Adds entries that were made before a suspension, or in a branch.
    pub(crate) fn extend(&mut self, entries: Vec<Entry>) {
        entries.iter().for_each(|entry| self.state.apply(&entry.state_delta));
        self.entries.extend(entries);
    }

    /// The conversation as one agent is sent it. What other agents did comes as asides, since their
    /// calls are of tools that this one may not have.
    pub(crate) fn contents(&self, agent: &str, with_earlier: bool) -> Vec<Message> {
        let earlier = if with_earlier { &self.earlier[..] } else { &[] };
        let mut contents = Vec::with_capacity(earlier.len() + self.entries.len());
        for Entry { author, message, .. } in earlier.iter().chain(&self.entries) {
            let lines: Vec<String> = match message {
                Some(message) if author == agent || author == USER => {
                    contents.push(message.clone());
                    continue;
                }
                Some(Message::Assistant(reply)) => {
                    let said = Some(&reply.text)
                        .filter(|text| !text.is_empty())
                        .map(|text| format!("[{author}] said: {text}"));
                    said.into_iter()
                        .chain(reply.calls.iter().map(|call| {
                            format!("[{author}] called `{}` with {}", call.name, call.arguments)
                        }))
                        .collect()
                }
                Some(Message::Results(results)) => results
                    .iter()
                    .map(|result| format!("[{author}] got: {}", result.content))
                    .collect(),
                _ => continue,
            };
            if !lines.is_empty() {
                contents.push(Message::Aside(format!("For context:\n{}", lines.join("\n"))));
            }
        }
        contents
    }
}

/// The last final response among some entries.
pub(crate) fn output(entries: &[Entry]) -> Json {
    entries
        .iter()
        .rev()
        .find_map(|entry| entry.output.clone())
        .map_or_else(Json::null, |[output]| output)
}
