//! A context before a registry has it.

use acdp_primitives::time::trunc_ms;
use acdp_types::{AgentDid, ContentHash, CtxId, DataPeriod, LineageId, PublishRequest};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Code, Error, Identity, Signature, hash};

/// The protocol's limit on embedded data.
const MAX_EMBEDDED: usize = 65_536;

/// Who may read a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Visibility {
    /// Anyone whom the registry serves.
    Public,
    /// Its author and its audience.
    Restricted,
    /// Its author. Its audience can retrieve it by id, but cannot find it.
    Private,
}

/// The time that a context's data covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Period {
    /// From.
    pub start: DateTime<Utc>,
    /// To.
    pub end: DateTime<Utc>,
}

/// The version that a draft follows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Previous {
    /// Its id.
    pub ctx_id: String,
    /// Its lineage. The registry refuses the draft if the context is in another.
    pub lineage_id: String,
    /// Its version.
    pub version: u32,
}

/// What an author has to say. Whatever is empty is left out of the signed body.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Draft {
    /// From 1 to 500 characters.
    pub title: String,
    /// `data_snapshot` (the default), `analysis`, `prediction`, `alert` or `namespace:name`.
    pub context_type: String,
    /// Who may read it.
    pub visibility: Visibility,
    /// The DIDs that may read it if it is not public.
    pub audience: Vec<String>,
    /// The DIDs that may also supersede it.
    pub contributors: Vec<String>,
    /// The contexts that it builds on.
    pub derived_from: Vec<String>,
    /// Up to 1,000 characters.
    pub summary: String,
    /// Up to 5,000 characters.
    pub description: String,
    /// Words to find it by, with no spaces.
    pub tags: Vec<String>,
    /// Its subject area.
    pub domain: String,
    /// Its data, embedded or by address, in the protocol's JSON.
    pub data_refs: Vec<Value>,
    /// Anything else, up to 64 KiB.
    pub metadata: Map<String, Value>,
    /// The schema of its metadata.
    pub schema_uri: String,
    /// The time that its data covers.
    pub data_period: Option<Period>,
    /// When it stops being current.
    pub expires_at: Option<DateTime<Utc>>,
    /// Hashes of things outside ACDP, in the protocol's JSON. They are signed, and never fetched.
    pub anchors: Vec<Value>,
    /// The version that it replaces.
    pub supersedes: Option<Previous>,
}

impl Draft {
    /// A first version with nothing else in it.
    pub fn new(title: &str, visibility: Visibility) -> Self {
        Self {
            title: title.into(),
            context_type: "data_snapshot".into(),
            visibility,
            audience: Vec::new(),
            contributors: Vec::new(),
            derived_from: Vec::new(),
            summary: String::new(),
            description: String::new(),
            tags: Vec::new(),
            domain: String::new(),
            data_refs: Vec::new(),
            metadata: Map::new(),
            schema_uri: String::new(),
            data_period: None,
            expires_at: None,
            anchors: Vec::new(),
            supersedes: None,
        }
    }

    /// Says that a key was in other hands from this time. Sign it with another key of the same DID.
    pub fn revocation(fingerprint: &str, since: DateTime<Utc>) -> Self {
        let mut draft = Self::new("Key revocation", Visibility::Public);
        draft.context_type = "key-revocation".into();
        draft.metadata.insert("revoked_key_fingerprint".into(), fingerprint.into());
        draft.metadata.insert("compromised_since".into(), hash::timestamp(since).into());
        draft
    }

    /// Embeds this text, whole, as the first of its data.
    pub fn with_answer(mut self, answer: &str) -> Result<Self, Error> {
        if answer.len() > MAX_EMBEDDED {
            let message = format!(
                "the answer is {} bytes, and a context can embed {MAX_EMBEDDED}; ask for a shorter one, or store it elsewhere and name it in `data_refs`",
                answer.len()
            );
            return Err(Error::new(Code::EmbeddedTooLarge, message));
        }
        let embedded = json!({ "encoding": "utf8", "content": answer });
        self.data_refs.insert(0, json!({ "type": "primary_result", "embedded": embedded }));
        Ok(self)
    }

    fn request(&self, author: &str) -> Result<PublishRequest, Error> {
        let dids = |dids: &[String]| dids.iter().map(AgentDid::new).collect::<Vec<_>>();
        let text = |text: &String| (!text.is_empty()).then(|| text.clone());
        let metadata = (!self.metadata.is_empty()).then(|| Value::Object(self.metadata.clone()));
        metadata.iter().try_for_each(|metadata| hash::check_portable("`metadata`", metadata))?;
        let previous = self.supersedes.as_ref();
        Ok(PublishRequest {
            // It is hashed, so it must not follow a library's default.
            acdp_version: Some(if self.anchors.is_empty() { "0.4.0" } else { "0.5.0" }.into()),
            version: previous.map_or(1, |previous| previous.version.saturating_add(1)),
            supersedes: previous.map(|previous| CtxId(previous.ctx_id.clone())),
            lineage_id: previous.map(|previous| LineageId(previous.lineage_id.clone())),
            agent_id: AgentDid::new(author),
            contributors: dids(&self.contributors),
            title: self.title.clone(),
            context_type: serde_json::from_value(json!(self.context_type))?,
            data_refs: parse_each("`data_refs`", &self.data_refs)?,
            derived_from: self.derived_from.iter().cloned().map(CtxId).collect(),
            visibility: serde_json::from_value(json!(self.visibility))?,
            audience: Some(dids(&self.audience)).filter(|audience| !audience.is_empty()),
            description: text(&self.description),
            summary: text(&self.summary),
            tags: Some(self.tags.clone()).filter(|tags| !tags.is_empty()),
            domain: text(&self.domain),
            expires_at: self.expires_at.map(trunc_ms),
            data_period: self.data_period.map(|Period { start, end }| DataPeriod {
                start: trunc_ms(start),
                end: trunc_ms(end),
            }),
            metadata,
            schema_uri: text(&self.schema_uri),
            anchors: Some(parse_each("`anchors`", &self.anchors)?)
                .filter(|anchors| !anchors.is_empty()),
            key_attestation: None,
            content_hash: ContentHash(String::new()),
            signature: acdp_types::Signature {
                algorithm: String::new(),
                key_id: String::new(),
                value: String::new(),
            },
        })
    }
}

fn parse_each<T: DeserializeOwned>(what: &str, values: &[Value]) -> Result<Vec<T>, Error> {
    let parse = |value| {
        hash::check_portable(what, value)?;
        T::deserialize(value)
            .map_err(|error| Error::new(Code::SchemaViolation, format_args!("{what}: {error}")))
    };
    values.iter().map(parse).collect()
}

/// A signed request to publish. Store it before sending it, and send these same bytes every time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    content_hash: String,
    text: String,
}

impl Signed {
    /// The request's JSON.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The hash that was signed.
    pub fn content_hash(&self) -> &str {
        &self.content_hash
    }
}

impl Identity {
    /// Checks a draft against the protocol's limits, and signs it.
    pub fn sign(&self, draft: &Draft) -> Result<Signed, Error> {
        let mut request = draft.request(self.did())?;
        request.content_hash.0 = hash::content_hash(&serde_json::to_value(&request)?)?;
        let Signature { algorithm, key_id, value } = self.signature(&request.content_hash.0)?;
        request.signature = acdp_types::Signature { algorithm, key_id, value };
        acdp_validation::validate_publish_request(&request)?;
        Ok(Signed { text: serde_json::to_string(&request)?, content_hash: request.content_hash.0 })
    }
}
