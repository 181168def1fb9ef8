//! The requests that change contexts.

use acdp_server::registry::validator::check_revocation_supersession;
use acdp_server::registry::{PublishValidator, parse_lifecycle_request};
use acdp_types::{Body, CtxId, KeyRevocation, LineageId, LogLeaf, PublishRequest};
use chrono::{TimeDelta, Utc};
use http::{HeaderMap, StatusCode};
use semel_acdp::{Code, Error, timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::{Reader, denied};
use crate::layout::{At, Record, Row};
use crate::ledger::{Change, Source, decode};
use crate::read::{Stored, not_found};
use crate::registry::{IDEMPOTENCY_SECONDS, Inner};
use crate::{log, search};

/// A context's lifecycle events are served with it, and clients read 1 MiB at most.
const MAX_EVENTS: usize = 100;

fn bad_target(reason: &str, message: impl std::fmt::Display) -> Error {
    let mut error = Error::new(Code::SupersededTarget, message);
    error.reason = Some(reason.into());
    error
}

fn violation(message: &str) -> Error {
    Error::new(Code::SchemaViolation, message)
}

/// The first answer to a publish, which a repeat gets too.
fn response(receipt: Value, version: u32) -> Value {
    json!({
        "ctx_id": receipt["ctx_id"], "lineage_id": receipt["lineage_id"], "version": version,
        "created_at": receipt["created_at"], "status": "active", "registry_receipt": receipt,
    })
}

impl Inner {
    pub(crate) async fn publish(
        &self,
        headers: &HeaderMap,
        bytes: &[u8],
    ) -> Result<(StatusCode, Value), Error> {
        let raw: Value = serde_json::from_slice(bytes)?;
        let request = PublishRequest::deserialize(&raw)?;
        let agent = request.agent_id.as_str();
        // What is stored is the JSON as it came, so the hash must be of that.
        let checked = PublishValidator::for_authority(&self.capabilities, &self.authority)
            .validate_post_schema_raw(&request, &raw, bytes.len());
        checked.map_err(|error| match Error::from(error) {
            mismatch if mismatch.code == Code::HashMismatch => {
                semel_acdp::verify_hash(&raw).err().unwrap_or(mismatch)
            }
            other => other,
        })?;
        let author = self.agent(agent)?;
        let trust = self.trust(agent, &request.signature.key_id).await?;
        let key = trust
            .verify_signature(
                agent,
                &Deserialize::deserialize(&raw["signature"])?,
                request.content_hash.as_str(),
            )?
            .current()?;
        if request.context_type.is_key_revocation() {
            KeyRevocation::check_not_self_signed_lenient(&request, &key.fingerprint)?;
        }
        let author = author.claiming(headers)?;
        self.count_write(agent)?;
        // The protocol has a malformed key ignored.
        let idempotency = headers
            .get("idempotency-key")
            .and_then(|key| key.to_str().ok())
            .filter(|key| (1..=256).contains(&key.len()));
        let idempotency = idempotency.map(|key| At::idempotency(agent, key));

        // All that takes time is done before the lock. If the request turns out to be a repeat, it is thrown away.
        let ctx_id = CtxId(format!("acdp://{}/{}", self.authority, uuid::Uuid::new_v4()));
        let previous = request
            .supersedes
            .as_ref()
            .map(|id| self.predecessor(id, &request, &author))
            .transpose()?;
        let lineage_id = previous.as_ref().map_or_else(
            || LineageId(semel_acdp::lineage_id(&ctx_id.0)),
            |(_, body)| body.lineage_id.clone(),
        );
        let body =
            Body::from_publish_request(&request, ctx_id, lineage_id, &self.authority, Utc::now());
        let assigned = json!({ "ctx_id": body.ctx_id, "lineage_id": body.lineage_id, "origin_registry": self.authority, "created_at": timestamp(body.created_at) });
        let receipt = merged(
            assigned.clone(),
            json!({ "registry_did": self.identity.did(), "content_hash": body.content_hash, "key_fingerprint": key.fingerprint }),
        );
        let receipt = self.identity.seal(receipt)?;
        let leaf = LogLeaf::for_publish(&body, &body.content_hash, &key.fingerprint, &receipt)?
            .leaf_hash()?;
        let (served, text) = (merged(raw, assigned), search::text_of(&body));
        let row = Row::of(
            &body,
            served["type"].as_str().unwrap_or_default(),
            author.tenant.as_deref(),
            &text,
        );
        let record = Record {
            body: &served.to_string(),
            receipt: &receipt.to_string(),
            previous: previous.as_ref().map(|(index, _)| *index),
        };

        self.ledger.change(|change| {
            if let Some(first) =
                idempotency.as_ref().map(|at| repeated(change, at, &request)).transpose()?.flatten()
            {
                return Ok((StatusCode::OK, first));
            }
            if let Some((index, previous)) = &previous {
                let mut standing = Stored::load(change, *index)?.standing;
                if std::mem::replace(&mut standing.superseded, true) {
                    return Err(bad_target(
                        "already_superseded",
                        format_args!("{} already has a later version", previous.ctx_id),
                    ));
                }
                change.put(At::standing(*index), &standing);
            }
            let index = log::append(change, leaf)?;
            change.put(At::record(index), &record);
            change.put(At::row(index), &row);
            row.terms()
                .for_each(|(field, value)| change.put(At::posting(field, value, index), &()));
            let names = [At::id(body.ctx_id.as_str()), At::lineage(body.lineage_id.as_str())];
            names.into_iter().chain(idempotency).for_each(|at| change.put(at, &index));
            Ok((StatusCode::CREATED, response(receipt, body.version)))
        })
    }

    /// The context that a request supersedes, if it may.
    fn predecessor(
        &self,
        ctx_id: &CtxId,
        request: &PublishRequest,
        author: &Reader,
    ) -> Result<(u64, Body), Error> {
        // To a stranger, a context that exists and one that does not must look the same.
        let missing = || {
            bad_target(
                "not_found",
                format_args!("{ctx_id} is not here, or is not this agent's to supersede"),
            )
        };
        let stored = Stored::find(&*self.ledger, ctx_id.as_str())?.ok_or_else(missing)?;
        let body: Body = serde_json::from_str(stored.record()?.body)?;
        if stored.row()?.tenant != author.tenant.as_deref()
            || body.agent_id != request.agent_id && !body.contributors.contains(&request.agent_id)
        {
            return Err(missing());
        }
        if request.lineage_id.as_ref().is_some_and(|claimed| *claimed != body.lineage_id) {
            return Err(bad_target(
                "lineage_mismatch",
                format_args!("{ctx_id} is in the lineage {}", body.lineage_id),
            ));
        }
        if body.version.checked_add(1) != Some(request.version) {
            return Err(bad_target(
                "version_mismatch",
                format_args!("{ctx_id} is version {}, and this is not the next", body.version),
            ));
        }
        check_revocation_supersession(&body, request, &self.capabilities.acdp_version)?;
        Ok((stored.index, body))
    }

    /// Retracts or republishes, as `kind` says.
    pub(crate) async fn change_standing(
        &self,
        headers: &HeaderMap,
        ctx_id: &str,
        kind: &str,
        request: &Value,
    ) -> Result<String, Error> {
        let (event, raw) = parse_lifecycle_request(request)?;
        if event.ctx_id.as_str() != ctx_id || event.event_type.as_str() != kind {
            return Err(violation("the event is for another context or another route"));
        }
        if event.occurred_at > Utc::now() + TimeDelta::seconds(120) {
            return Err(violation("the event's time is in the future"));
        }
        // The signature says who is asking, so it comes before anything that shows what exists.
        let (actor, signature) = (event.actor.as_str(), event.actor_bound_signature()?);
        let reader = self.agent(actor)?;
        self.trust(actor, &signature.key_id).await?.verify_seal(actor, &raw)?.current()?;
        let reader = reader.claiming(headers)?;
        self.count_write(actor)?;

        self.ledger.change(|change| {
            let mut stored = Stored::find(change, ctx_id)?.ok_or_else(not_found)?.visible_to(&reader)?.ok_or_else(not_found)?;
            if stored.row()?.agent != actor {
                return Err(denied("only its author can retract or republish a context"));
            }
            let standing = &mut stored.standing;
            let earlier = standing.events.iter().filter_map(|text| text.parse::<Value>().ok()).find(|earlier| earlier["event_id"] == raw["event_id"]);
            match earlier {
                Some(earlier) if earlier == raw => {}
                Some(_) => return Err(violation("another event has this `event_id`")),
                None if standing.retracted == (kind == "retracted") => {
                    let state = if standing.retracted { "already" } else { "not" };
                    return Err(Error::new(Code::InvalidLifecycleTransition, format_args!("the context is {state} retracted")));
                }
                // A retraction is never refused.
                None if standing.retracted && standing.events.len() >= MAX_EVENTS => {
                    return Err(Error::new(Code::InvalidLifecycleTransition, format_args!("the context has had {MAX_EVENTS} lifecycle events; publish a new version")));
                }
                None => {
                    standing.retracted ^= true;
                    standing.events.push(raw.to_string());
                    change.put(At::standing(stored.index), standing);
                }
            }
            stored.envelope(None)
        })
    }
}

/// The answer that this key was first given, if it is still remembered.
fn repeated(
    change: &Change<'_>,
    key: &At,
    request: &PublishRequest,
) -> Result<Option<Value>, Error> {
    let Some(index) = change.get(key)? else { return Ok(None) };
    let stored = Stored::load(change, index)?;
    if decode::<Row>(&stored.row)?.created / 1000 + IDEMPOTENCY_SECONDS < Utc::now().timestamp() {
        return Ok(None);
    }
    let receipt: Value = stored.record()?.receipt.parse()?;
    match receipt["content_hash"] == request.content_hash.as_str() {
        true => Ok(Some(response(receipt, request.version))),
        false => Err(Error::new(
            Code::DuplicatePublish,
            format_args!("this idempotency key was used for other content, {}", receipt["ctx_id"]),
        )),
    }
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
