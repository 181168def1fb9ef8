//! What is stored, and where. A context is known by its index in the transparency log.
//!
//! Values are postcard, so the order of fields is the format.

use semel_acdp::Visibility;
use semel_store::Space;
use serde::{Deserialize, Serialize};

use crate::Access;

/// The version that this build writes, and the newest that it reads.
pub(crate) const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct At(pub(crate) Space, pub(crate) Vec<u8>);

fn at(space: Space, tag: u8, rest: &[&[u8]]) -> At {
    At(space, [&[tag][..]].iter().chain(rest).copied().flatten().copied().collect())
}

fn digest(parts: &[&str]) -> [u8; 20] {
    let hash = blake3::hash(&postcard::to_stdvec(parts).expect("strings can be written"));
    std::array::from_fn(|index| hash.as_bytes()[index])
}

impl At {
    /// The [`FORMAT`].
    pub(crate) fn format() -> Self {
        at(Space::State, b'F', &[])
    }

    /// The [`Charter`].
    pub(crate) fn charter() -> Self {
        at(Space::State, b'K', &[])
    }

    /// The number of contexts.
    pub(crate) fn size() -> Self {
        at(Space::State, b'N', &[])
    }

    /// A [`Record`].
    pub(crate) fn record(index: u64) -> Self {
        at(Space::History, b'c', &[&index.to_be_bytes()])
    }

    /// A [`Row`]. The newest sorts first.
    pub(crate) fn row(index: u64) -> Self {
        at(Space::Log, b'r', &[&(!index).to_be_bytes()])
    }

    /// Nothing but the fact that a context has this value in this field. The newest sorts first.
    pub(crate) fn posting(field: &str, value: &str, index: u64) -> Self {
        at(Space::Work, b'p', &[&digest(&[field, value]), &(!index).to_be_bytes()])
    }

    /// A [`Standing`], if anything has happened to the context.
    pub(crate) fn standing(index: u64) -> Self {
        at(Space::State, b's', &[&index.to_be_bytes()])
    }

    /// The hash of the `2^level` leaves from `position * 2^level` on.
    pub(crate) fn node(level: u32, position: u64) -> Self {
        at(Space::State, b'n', &[&[level as u8], &position.to_be_bytes()])
    }

    /// A context's index.
    pub(crate) fn id(ctx_id: &str) -> Self {
        at(Space::Seen, b'i', &[&digest(&[ctx_id])])
    }

    /// The index of a lineage's latest version. Each [`Record`] leads to the one before.
    pub(crate) fn lineage(lineage_id: &str) -> Self {
        at(Space::Seen, b'l', &[&digest(&[lineage_id])])
    }

    /// The index of the context that an agent published under an idempotency key.
    pub(crate) fn idempotency(agent: &str, key: &str) -> Self {
        at(Space::Seen, b'k', &[&digest(&[agent, key])])
    }

    /// That an agent has revoked a token.
    pub(crate) fn revoked(agent: &str, jti: &str) -> Self {
        at(Space::Seen, b't', &[&digest(&[agent, jti])])
    }
}

/// The index in the key of a row or a posting.
pub(crate) fn index_in(key: &[u8]) -> u64 {
    !key.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// Who the registry is, and whom it serves.
#[derive(Serialize, Deserialize)]
pub(crate) struct Charter {
    pub(crate) authority: String,
    /// The keys that have signed receipts, in PEM. The last is current.
    pub(crate) keys: Vec<String>,
    pub(crate) token_secret: [u8; 32],
    pub(crate) access: Access,
}

/// A context as JSON text, just as it is served.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record<'a> {
    pub(crate) body: &'a str,
    pub(crate) receipt: &'a str,
    /// The index of the version that it supersedes.
    pub(crate) previous: Option<u64>,
}

/// What search and access go by. Times are in milliseconds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row<'a> {
    pub(crate) tenant: Option<&'a str>,
    /// Whether it is the registry's own revocation, which every tenant must see.
    pub(crate) for_all: bool,
    pub(crate) visibility: Visibility,
    pub(crate) agent: &'a str,
    pub(crate) audience: Vec<&'a str>,
    pub(crate) context_type: &'a str,
    pub(crate) domain: Option<&'a str>,
    pub(crate) schema_uri: Option<&'a str>,
    pub(crate) tags: Vec<&'a str>,
    pub(crate) parents: Vec<&'a str>,
    pub(crate) created: i64,
    pub(crate) expires: Option<i64>,
    pub(crate) period: Option<(i64, i64)>,
    /// Every field that `q` looks in, in lower case. As bytes, a scan need not check its UTF-8.
    pub(crate) text: &'a [u8],
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) superseded: bool,
    pub(crate) retracted: bool,
    /// Its lifecycle events, as JSON text.
    pub(crate) events: Vec<String>,
}
