//! The transparency log: an RFC 6962 tree with a leaf for each context.
//!
//! Every full subtree's hash is stored, so a root or a proof takes a number of reads that grows with
//! the logarithm of the size. The official functions take all the leaves each time.

use std::ops::Range;

use acdp_crypto::{merkle_tree_hash, node_hash};
use acdp_types::log::{LOG_CHECKPOINT_VERSION, encode_sha256_hex};
use acdp_types::{Body, LogLeaf};
use chrono::Utc;
use semel_acdp::{Code, Error, timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::Reader;
use crate::layout::At;
use crate::ledger::{Change, Source, decode};
use crate::read::Stored;
use crate::registry::Inner;

const MAX_ENTRIES: u64 = 256;

type Hash = [u8; 32];

/// Adds a leaf, and gives its index.
pub(crate) fn append(change: &mut Change<'_>, leaf: Hash) -> Result<u64, Error> {
    let (index, mut hash) = (change.size()?, leaf);
    change.put(At::node(0, index), &hash);
    for level in 0..index.trailing_ones() {
        hash = node_hash(&decode(&change.expect(&At::node(level, (index >> level) - 1))?)?, &hash);
        change.put(At::node(level + 1, index >> (level + 1)), &hash);
    }
    change.put(At::size(), &(index + 1));
    Ok(index)
}

/// Where two or more leaves are split: after the largest power of two that leaves some over.
fn split(leaves: &Range<u64>) -> (Range<u64>, Range<u64>) {
    let middle = leaves.start + (1 << (leaves.end - leaves.start - 1).ilog2());
    (leaves.start..middle, middle..leaves.end)
}

fn root(source: &impl Source, leaves: Range<u64>) -> Result<Hash, Error> {
    match leaves.end - leaves.start {
        0 => Ok(merkle_tree_hash(&[])),
        count if count.is_power_of_two() => {
            decode(&source.expect(&At::node(count.ilog2(), leaves.start / count))?)
        }
        _ => {
            let (left, right) = split(&leaves);
            Ok(node_hash(&root(source, left)?, &root(source, right)?))
        }
    }
}

/// The subtrees beside the way from a leaf up to the root.
fn inclusion(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut leaves, mut path) = (0..size, Vec::new());
    while leaves.end - leaves.start > 1 {
        let (left, right) = split(&leaves);
        let (within, beside) = if left.contains(&index) { (left, right) } else { (right, left) };
        leaves = within;
        path.insert(0, beside);
    }
    path
}

/// The subtrees that show a tree to start with a smaller one.
fn consistency(first: u64, second: u64) -> Vec<Range<u64>> {
    let (mut leaves, mut path) = (0..second, Vec::new());
    while leaves.end != first {
        let (left, right) = split(&leaves);
        let (within, beside) = if first <= left.end { (left, right) } else { (right, left) };
        leaves = within;
        path.insert(0, beside);
    }
    // The verifier has the smaller tree's root, and needs only a part of it that is not the whole.
    if leaves.start > 0 {
        path.insert(0, leaves);
    }
    path
}

#[derive(Deserialize)]
pub(crate) struct ProofQuery {
    ctx_id: Option<String>,
    leaf_index: Option<u64>,
    tree_size: Option<u64>,
    first: Option<u64>,
    second: Option<u64>,
}

#[derive(Deserialize)]
pub(crate) struct EntriesQuery {
    start: u64,
    end: u64,
}

fn out_of_range(size: u64) -> Error {
    Error::new(
        Code::SchemaViolation,
        format_args!("the parameters do not go together, or do not fit a log of {size} entries"),
    )
}

impl Inner {
    fn log_id(&self) -> String {
        format!("{}/log/1", self.identity.did())
    }

    pub(crate) fn checkpoint(&self, size: u64) -> Result<Value, Error> {
        self.identity.seal(json!({
            "checkpoint_version": LOG_CHECKPOINT_VERSION,
            "log_id": self.log_id(),
            "tree_size": size,
            "root_hash": encode_sha256_hex(&root(&*self.ledger, 0..size)?),
            "timestamp": timestamp(Utc::now()),
        }))
    }

    fn hashes(&self, path: Vec<Range<u64>>) -> Result<Vec<String>, Error> {
        path.into_iter()
            .map(|leaves| Ok(encode_sha256_hex(&root(&*self.ledger, leaves)?)))
            .collect()
    }

    pub(crate) fn proof(&self, reader: &Reader, query: ProofQuery) -> Result<Value, Error> {
        let found = query
            .ctx_id
            .map(|ctx_id| self.context(reader, &ctx_id))
            .transpose()?
            .map(|stored| stored.index);
        let now = self.ledger.size()?;
        match (found, query.leaf_index, query.tree_size, query.first, query.second) {
            (Some(index), None, size, None, None) | (None, Some(index), size, None, None) => {
                let size = Some(size.unwrap_or(now))
                    .filter(|size| index < *size && *size <= now)
                    .ok_or_else(|| out_of_range(now))?;
                Ok(json!({
                    "log_id": self.log_id(), "leaf_index": index, "tree_size": size,
                    "inclusion_path": self.hashes(inclusion(index, size))?, "log_checkpoint": self.checkpoint(size)?,
                }))
            }
            (None, None, None, Some(first), Some(second))
                if 0 < first && first <= second && second <= now =>
            {
                Ok(json!({
                    "log_id": self.log_id(), "first_tree_size": first, "second_tree_size": second,
                    "consistency_path": self.hashes(consistency(first, second))?, "log_checkpoint": self.checkpoint(second)?,
                }))
            }
            _ => Err(out_of_range(now)),
        }
    }

    pub(crate) fn entries(
        &self,
        reader: &Reader,
        EntriesQuery { start, end }: EntriesQuery,
    ) -> Result<Value, Error> {
        let size = self.ledger.size()?;
        if start >= end || end > size {
            return Err(out_of_range(size));
        }
        let entry = |index| {
            let mut entry = json!({ "leaf_index": index, "leaf_hash": encode_sha256_hex(&root(&*self.ledger, index..index + 1)?) });
            if let Some(stored) = Stored::load(&*self.ledger, index)?.visible_to(reader)? {
                let (body, receipt): (Body, Value) = (
                    serde_json::from_str(stored.record()?.body)?,
                    stored.record()?.receipt.parse()?,
                );
                entry["leaf"] = json!(LogLeaf::for_publish(
                    &body,
                    &body.content_hash,
                    receipt["key_fingerprint"].as_str().unwrap_or_default(),
                    &receipt
                )?);
            }
            Ok(entry)
        };
        let entries =
            (start..end.min(start + MAX_ENTRIES)).map(entry).collect::<Result<Value, Error>>()?;
        Ok(json!({ "log_id": self.log_id(), "start": start, "entries": entries }))
    }
}
