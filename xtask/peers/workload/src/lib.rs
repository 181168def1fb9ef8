//! What the peers that are written in Rust share. It mirrors `common.py`.
#![expect(missing_docs, reason = "`common.py` and the README explain each")]

mod drive;

pub use drive::{Load, Timings};
use serde::{Deserialize, Serialize};

pub type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub id: u64,
    pub key: String,
    pub body: String,
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub count: u64,
    pub recent: Vec<u64>,
    pub reply: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    pub count: u64,
    pub recent: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub ok: bool,
    pub event: u64,
}

impl Event {
    pub fn new(id: u64, keys: u64) -> Self {
        Self { id, key: format!("k{}", id % keys), body: "lorem ipsum ".repeat(22) }
    }
}

impl Memory {
    pub fn remember(&mut self, event: &Event) {
        self.count += 1;
        self.recent.push(event.id);
        self.recent.drain(..self.recent.len().saturating_sub(5));
    }
}

pub fn instructions() -> String {
    "You triage events. ".repeat(36)
}

pub fn prompt(event: &Event, context: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(&(instructions(), event, context))
}

/// The fake model's reply.
pub fn complete(prompt: &str) -> String {
    prompt[prompt.len().saturating_sub(300)..].replace('"', "'")
}
