use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Period, Published, Visibility};

/// What to ask, and how to publish the answer. As an event, it may also have its key and its id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentTask {
    /// What the model is asked.
    pub prompt: String,
    /// The context's title.
    pub title: String,
    /// Default `data_snapshot`.
    #[serde(default = "data_snapshot")]
    pub context_type: String,
    /// Default: public in a local registry. For any other, the task or its publisher must say.
    #[serde(default)]
    pub visibility: Option<Visibility>,
    /// How much of the answer is also the summary. Default 500 characters.
    #[serde(default = "five_hundred")]
    pub summary_chars: usize,
    /// Words to find it by.
    #[serde(default)]
    pub tags: Vec<String>,
    /// Its parents. The first few are put before the prompt.
    #[serde(default)]
    pub derived_from: Vec<String>,
    /// The DIDs that may read it if it is not public.
    #[serde(default)]
    pub audience: Vec<String>,
    /// The DIDs that may also supersede it.
    #[serde(default)]
    pub contributors: Vec<String>,
    /// Data to publish beside the answer.
    #[serde(default)]
    pub data_refs: Vec<Value>,
    /// Its subject area.
    #[serde(default)]
    pub domain: Option<String>,
    /// It is laid over `agent_framework` and `run_id`, and under `agent_slug`.
    #[serde(default)]
    pub metadata: Option<Map<String, Value>>,
    /// The time that its data covers.
    #[serde(default)]
    pub data_period: Option<Period>,
    /// When it stops being current.
    #[serde(default)]
    pub expires_at: Option<DateTime<Utc>>,
    /// The schema of its metadata.
    #[serde(default)]
    pub schema_uri: Option<String>,
    /// Makes tasks with the same key and answer one context. Default: the publishing intent's id.
    #[serde(default)]
    pub idempotency_key: Option<String>,
    /// An answer to publish in place of asking the model. It may be empty.
    #[serde(default)]
    pub override_response: Option<String>,
}

fn data_snapshot() -> String {
    "data_snapshot".into()
}

fn five_hundred() -> usize {
    500
}

impl AgentTask {
    /// A task with every default.
    pub fn new(prompt: impl Into<String>, title: impl Into<String>) -> Self {
        Self {
            prompt: prompt.into(),
            title: title.into(),
            context_type: data_snapshot(),
            visibility: None,
            summary_chars: five_hundred(),
            tags: Vec::new(),
            derived_from: Vec::new(),
            audience: Vec::new(),
            contributors: Vec::new(),
            data_refs: Vec::new(),
            domain: None,
            metadata: None,
            data_period: None,
            expires_at: None,
            schema_uri: None,
            idempotency_key: None,
            override_response: None,
        }
    }
}

/// What came of an [`AgentTask`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentOutput {
    /// The context's id.
    pub ctx_id: String,
    /// Its lineage.
    pub lineage_id: String,
    /// Its place there, from 1.
    pub version: u32,
    /// Its title.
    pub title: String,
    /// The whole answer.
    pub llm_response: String,
    /// The hash that was signed.
    pub content_hash: String,
}

impl AgentOutput {
    pub(super) fn new(published: Published, llm_response: String) -> Self {
        let Published { ctx_id, lineage_id, version, title, content_hash } = published;
        Self { ctx_id, lineage_id, version, title, llm_response, content_hash }
    }
}
