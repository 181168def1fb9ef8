//! The requests that change a registry.

use acdp_types::{Body, PublishRequest, PublishResponse};
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::link::{parse, segment};
use super::{Client, Query};
use crate::{
    Code, Error, EventType, Lifecycle, Previous, Retry, Signed, Status, StepEvent, Verified,
};

/// What a registry made of a signed request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// The context's id.
    pub ctx_id: String,
    /// Its lineage.
    pub lineage_id: String,
    /// Its place there, from 1.
    pub version: u32,
    /// Its title.
    pub title: String,
    /// The hash that was signed.
    pub content_hash: String,
}

impl Published {
    /// What a later version names it by.
    pub fn as_previous(&self) -> Previous {
        Previous {
            ctx_id: self.ctx_id.clone(),
            lineage_id: self.lineage_id.clone(),
            version: self.version,
        }
    }

    fn of(body: &Body) -> Self {
        Self {
            ctx_id: body.ctx_id.to_string(),
            lineage_id: body.lineage_id.to_string(),
            version: body.version,
            title: body.title.clone(),
            content_hash: body.content_hash.to_string(),
        }
    }

    pub(crate) fn event(&self) -> StepEvent {
        let authority = acdp_types::CtxId(self.ctx_id.clone()).authority().into();
        StepEvent {
            title: Some(self.title.clone()),
            registry_authority: Some(authority),
            ..StepEvent::about(EventType::Publish, &self.ctx_id)
        }
    }
}

/// A registry would ignore a bad key, and say nothing.
pub(crate) fn check_idempotency_key(key: &str) -> Result<(), Error> {
    match (1..=256).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(()),
        false => Err(Error::new(
            Code::SchemaViolation,
            "an idempotency key has from 1 to 256 ASCII characters, and no space",
        )),
    }
}

impl Client {
    /// Publishes to the home registry, and checks its receipt. A draft that supersedes another
    /// context is published in the same way.
    ///
    /// For at least 24 hours, the same request under the same key gives the same context. With no
    /// key, each call makes a new one. If the future is dropped, it may have been published.
    pub async fn publish(
        &self,
        signed: &Signed,
        idempotency_key: Option<&str>,
    ) -> Result<Published, Error> {
        idempotency_key.map_or(Ok(()), check_idempotency_key)?;
        let request: PublishRequest = serde_json::from_str(signed.as_str())?;
        let unsent = |error: Error| {
            if error.retry() == Retry::InDoubt { error.with_code(Code::Unreachable) } else { error }
        };
        let (link, capabilities) = (self.home(), self.capabilities().await.map_err(unsent)?);
        if idempotency_key.is_some() && !capabilities.supports_idempotency_key {
            return Err(Error::new(
                Code::NotImplemented,
                "the registry ignores idempotency keys, so a retry could publish twice; it needs protocol 0.3.0 or later",
            ));
        }
        let headers: Vec<_> =
            idempotency_key.map(|key| ("idempotency-key", key)).into_iter().collect();
        let body = Some(signed.as_str().into());
        // The signature is the authentication. A token only tells a registry the tenant.
        let answer = match link.session.tenant {
            Some(_) => link.send("/contexts", body, &headers).await?,
            None => link.session.send("/contexts", body, &headers).await?,
        };

        let check = async {
            let PublishResponse { ctx_id, lineage_id, created_at, registry_receipt, .. } =
                parse(&answer)?;
            acdp_validation::validate_identifiers(&ctx_id, &lineage_id, &request.content_hash)?;
            let body = Body::from_publish_request(
                &request,
                ctx_id,
                lineage_id,
                capabilities.authority(),
                created_at,
            );
            acdp_verify::verify_registry_assigned_bindings(&body)?;
            if let Some(receipt) = self.receipt_of(&link, registry_receipt.as_ref()).await? {
                let mut trust = self.inner.directory.pinned.clone();
                self.learn_registry(&link, &mut trust, receipt).await?;
                let own =
                    self.identity().filter(|identity| identity.key_id() == body.signature.key_id);
                let fingerprint = own.map_or_else(
                    || receipt["key_fingerprint"].as_str().unwrap_or_default().into(),
                    |own| own.public_key().fingerprint(),
                );
                trust.verify_receipt(receipt, &body, &fingerprint)?;
            }
            Ok((Published::of(&body), registry_receipt.is_some()))
        };
        let (published, receipt_present) = check.await.map_err(|error: Error| {
            Error::new(
                Code::NoAnswer,
                format_args!(
                    "the registry took the context, but its answer does not hold: {error}"
                ),
            )
        })?;
        if request.context_type.is_key_revocation() {
            self.inner.revocations.lock().clear();
        }
        let derived_from = request.derived_from.into_iter().map(|id| id.0).collect();
        self.emit(StepEvent {
            derived_from,
            receipt_present: Some(receipt_present),
            ..published.event()
        });
        Ok(published)
    }

    /// Looks for the context that a request became, for when its idempotency key may be forgotten.
    /// `since` is when the request was made.
    pub async fn find(
        &self,
        signed: &Signed,
        since: DateTime<Utc>,
    ) -> Result<Option<Published>, Error> {
        let request: PublishRequest = serde_json::from_str(signed.as_str())?;
        let link = self.home();
        // To anyone else, a context that is there could look as if it were not.
        let is_author =
            request.agent_id.as_str() == self.signer()?.did() && link.token().await?.is_some();
        if !is_author
            && (request.visibility != acdp_types::Visibility::Public || link.has_tokens().await)
        {
            return Err(Error::new(
                Code::NotAuthorized,
                format_args!(
                    "only {}, signed in, can look for what it published",
                    request.agent_id
                ),
            ));
        }
        // Search has no filter for a hash. The margin is for a registry whose clock is behind.
        let query = Query {
            agent_id: Some(request.agent_id.to_string()),
            created_after: Some(since.min(Utc::now()) - TimeDelta::days(1)),
            ..Query::default()
        };
        let mut candidates = link
            .search_every_status(query, usize::MAX, |found| {
                found.title == request.title && found.summary == request.summary
            })
            .await?;
        while let Some(ctx_id) = candidates.pop() {
            let body: Body = link.get(&format!("/contexts/{}/body", segment(&ctx_id))).await?;
            if body.content_hash == request.content_hash {
                let found = Published::of(&self.inspect(&ctx_id).await?.body);
                let changed = || {
                    Error::new(
                        Code::BadResponse,
                        format_args!("the registry serves two bodies as {ctx_id}"),
                    )
                };
                return Some(found)
                    .filter(|found| found.content_hash == signed.content_hash())
                    .map(Some)
                    .ok_or_else(changed);
            }
        }
        Ok(None)
    }

    /// Withdraws a context that this identity wrote. Its body stays, and search no longer finds it.
    pub async fn retract(&self, ctx_id: &str, reason: Option<&str>) -> Result<Verified, Error> {
        self.change(ctx_id, Lifecycle::Retracted, reason).await
    }

    /// Undoes a retraction.
    pub async fn republish(&self, ctx_id: &str, reason: Option<&str>) -> Result<Verified, Error> {
        self.change(ctx_id, Lifecycle::Republished, reason).await
    }

    async fn change(
        &self,
        ctx_id: &str,
        change: Lifecycle,
        reason: Option<&str>,
    ) -> Result<Verified, Error> {
        let (route, kind) = match change {
            Lifecycle::Retracted => ("retract", EventType::Retract),
            Lifecycle::Republished => ("republish", EventType::Republish),
        };
        let (link, event) =
            (self.link_of(ctx_id).await?, self.signer()?.lifecycle_event(ctx_id, change, reason)?);
        let body = json!({ "event": event }).to_string().into();
        let answer: Value = parse(
            &link.send(&format!("/contexts/{}/{route}", segment(ctx_id)), Some(body), &[]).await?,
        )?;
        self.emit(StepEvent::about(kind, ctx_id));
        let context = self.check(&link, answer, Some(ctx_id)).await?;
        match (context.status() == Status::Retracted) == (change == Lifecycle::Retracted) {
            true => Ok(context),
            false => Err(Error::new(
                Code::BadResponse,
                format_args!(
                    "the registry took the event, and still has the context as {}",
                    context.status()
                ),
            )),
        }
    }
}
