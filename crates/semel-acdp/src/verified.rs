use std::fmt;

use acdp_types::{Body, DataRefType, EmbeddedEncoding};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Draft, Previous, Visibility};

/// A published context whose hash and signature hold. Only verification makes one.
#[derive(Clone, Debug)]
pub struct Verified {
    pub(crate) json: Value,
    pub(crate) body: Body,
    pub(crate) status: Status,
    pub(crate) evidence: Evidence,
}

/// Where a context stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It is current.
    Active,
    /// It has a later version.
    Superseded,
    /// Its `expires_at` has passed.
    Expired,
    /// It is withdrawn.
    Retracted,
    /// No registry has said, or it used a word that this build does not know.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What was found of a registry's receipt, which alone vouches for a context's id and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    /// There is none.
    Absent,
    /// There is one, and the registry's key is not at hand.
    Unchecked,
    /// It holds.
    Verified,
}

/// What was checked beyond the hash and the signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The key that signed it.
    pub key_fingerprint: String,
    /// Whether that key has since been retired.
    pub key_retired: bool,
    /// Whether that key has since been revoked, as of a time after the receipt's.
    pub before_compromise: bool,
    /// The registry's receipt.
    pub receipt: Receipt,
    /// Its proven place in the registry's transparency log.
    pub log_index: Option<u64>,
    /// The trusted witnesses that have seen it in that log.
    pub witnesses: Vec<String>,
    /// For the head of a lineage, whether the registry's signed word on that is over five minutes old.
    pub head_stale: Option<bool>,
}

impl Verified {
    pub(crate) fn body_of(json: &Value) -> &Value {
        if json.get("content_hash").is_some() { json } else { &json["body"] }
    }

    /// All that was verified, as it was served.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The body, as it was served.
    pub fn body(&self) -> &Value {
        Self::body_of(&self.json)
    }

    /// Its id.
    pub fn ctx_id(&self) -> &str {
        self.body.ctx_id.as_str()
    }

    /// The registry that gave it that id.
    pub fn authority(&self) -> &str {
        self.body.ctx_id.authority()
    }

    /// Its lineage.
    pub fn lineage_id(&self) -> &str {
        self.body.lineage_id.as_str()
    }

    /// Its place in its lineage, from 1.
    pub fn version(&self) -> u32 {
        self.body.version
    }

    /// Its author's DID.
    pub fn agent_id(&self) -> &str {
        self.body.agent_id.as_str()
    }

    /// Its title.
    pub fn title(&self) -> &str {
        &self.body.title
    }

    /// The hash that its author signed.
    pub fn content_hash(&self) -> &str {
        self.body.content_hash.as_str()
    }

    /// When the registry took it.
    pub fn created_at(&self) -> DateTime<Utc> {
        self.body.created_at
    }

    /// The contexts that it builds on.
    pub fn derived_from(&self) -> impl Iterator<Item = &str> {
        self.body.derived_from.iter().map(|id| id.as_str())
    }

    /// Where it stands.
    pub fn status(&self) -> Status {
        self.status
    }

    /// What else was checked.
    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// Its embedded primary result as text or, if it has none, its summary.
    pub fn answer(&self) -> String {
        let results =
            self.body.data_refs.iter().filter(|data| data.ref_type == DataRefType::PrimaryResult);
        let text = results.filter_map(|data| data.embedded.as_ref()).find_map(|embedded| {
            match embedded.encoding {
                EmbeddedEncoding::Utf8 => embedded.content.as_str().map(Into::into),
                EmbeddedEncoding::Json => Some(embedded.content.to_string()),
                EmbeddedEncoding::Base64 => None,
            }
        });
        text.or_else(|| self.body.summary.clone()).unwrap_or_default()
    }

    /// What a later version names it by.
    pub fn as_previous(&self) -> Previous {
        Previous {
            ctx_id: self.ctx_id().into(),
            lineage_id: self.lineage_id().into(),
            version: self.version(),
        }
    }

    /// A draft of the next version. It keeps the title, type, readers, contributors, parents, tags,
    /// domain and anchors, and none of the content.
    pub fn next_version(&self) -> Draft {
        let body = self.body();
        fn field<'a, T: Deserialize<'a> + Default>(body: &'a Value, name: &str) -> T {
            T::deserialize(&body[name]).unwrap_or_default()
        }
        Draft {
            context_type: field(body, "type"),
            audience: field(body, "audience"),
            contributors: field(body, "contributors"),
            derived_from: field(body, "derived_from"),
            tags: field(body, "tags"),
            domain: field(body, "domain"),
            anchors: field(body, "anchors"),
            supersedes: Some(self.as_previous()),
            ..Draft::new(
                self.title(),
                Visibility::deserialize(&body["visibility"]).unwrap_or(Visibility::Private),
            )
        }
    }
}
