//! Fetches contexts, with all that it takes to verify them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use acdp_types::Location;
use serde_json::Value;

use super::directory::CACHED;
use super::link::segment;
use super::{Client, Link, Query};
use crate::{Code, Error, EventType, Receipt, Retry, Status, StepEvent, Trust, Verified};

/// More revocations than this from one DID are not read, so nothing of that DID's verifies.
const MAX_REVOCATIONS: usize = 200;
/// The time for all the requests that checking one context takes. Its registry decides how many those are.
const DEADLINE: Duration = Duration::from_secs(60);

fn key_id(signed: &Value) -> &str {
    signed["signature"]["key_id"].as_str().unwrap_or_default()
}

impl Client {
    /// A context, from the registry that its id names. It fails unless all of these hold: the hash,
    /// the signature, the id, that it is not retracted and its key not revoked, and whatever receipt
    /// and log proof the registry offers.
    pub async fn retrieve(&self, ctx_id: &str) -> Result<Verified, Error> {
        let context = self.inspect(ctx_id).await?;
        match context.status() {
            Status::Retracted => {
                Err(Error::new(Code::Retracted, format_args!("{ctx_id} has been retracted")))
            }
            _ => Ok(context),
        }
    }

    /// [`retrieve`](Self::retrieve), for a context that may be retracted.
    pub async fn inspect(&self, ctx_id: &str) -> Result<Verified, Error> {
        let link = self.link_of(ctx_id).await?;
        let json: Value = link.get(&format!("/contexts/{}", segment(ctx_id))).await?;
        self.emit(StepEvent::about(EventType::Retrieve, ctx_id));
        self.check(&link, json, Some(ctx_id)).await
    }

    /// Every version of a lineage in the home registry that this client may read, oldest first.
    pub async fn lineage(&self, lineage_id: &str) -> Result<Vec<Verified>, Error> {
        let (link, mut versions) = (self.home(), Vec::new());
        for json in link.get::<Vec<Value>>(&format!("/lineages/{}", segment(lineage_id))).await? {
            versions.push(self.check_member(&link, json, lineage_id).await?);
        }
        Ok(versions)
    }

    /// The version of a lineage in the home registry that is neither superseded nor retracted.
    pub async fn current(&self, lineage_id: &str) -> Result<Verified, Error> {
        let link = self.home();
        let json = link.get(&format!("/lineages/{}/current", segment(lineage_id))).await?;
        let mut head = self.check_member(&link, json, lineage_id).await?;
        if matches!(head.status(), Status::Retracted | Status::Superseded) {
            return Err(Error::new(
                Code::BadResponse,
                format_args!("the registry gave a {} context as the current one", head.status()),
            ));
        }
        let receipt = &head.json["lineage_head_receipt"];
        if !receipt.is_null() || link.session.capabilities().await?.offers("head-receipts") {
            let mut trust = self.inner.directory.pinned.clone();
            self.learn_registry(&link, &mut trust, receipt).await?;
            head.evidence.head_stale = Some(trust.verify_head(&head, receipt)?);
        }
        Ok(head)
    }

    /// One of a context's `data_refs`: decoded if it is embedded, and else fetched through the guard.
    /// It is checked against its hash, if it has one.
    pub async fn data(&self, context: &Verified, index: usize) -> Result<Vec<u8>, Error> {
        let missing = |cause| {
            Error::new(Code::NotFound, format_args!("data {index} of {} {cause}", context.ctx_id()))
        };
        let data = context.body.data_refs.get(index).ok_or_else(|| missing("does not exist"))?;
        let bytes = match (&data.embedded, &data.location) {
            (Some(embedded), _) => return Ok(acdp_validation::embedded_decoded_bytes(embedded)?),
            (None, Some(Location::Uri(url))) => self.inner.directory.guard.fetch(url).await?,
            _ => return Err(missing("has no URL")),
        };
        let hash =
            || format!("sha256:{}", hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&bytes)));
        match data.content_hash.as_ref().is_none_or(|claimed| claimed.0 == hash()) {
            true => Ok(bytes),
            false => Err(Error::new(
                Code::DataRefHashMismatch,
                "what is at the address is not what the author signed",
            )),
        }
    }

    async fn check_member(
        &self,
        link: &Link<'_>,
        json: Value,
        lineage_id: &str,
    ) -> Result<Verified, Error> {
        let context = self.check(link, json, None).await?;
        match context.lineage_id() == lineage_id {
            true => Ok(context),
            false => Err(Error::new(
                Code::BadResponse,
                format_args!("{} is not in the lineage that was asked for", context.ctx_id()),
            )),
        }
    }

    pub(super) async fn check(
        &self,
        link: &Link<'_>,
        json: Value,
        asked: Option<&str>,
    ) -> Result<Verified, Error> {
        let served = json["body"]["ctx_id"].as_str().map(String::from);
        let checked = async {
            let (mut trust, capabilities) =
                (self.trust_for(link, &json, asked).await?, link.session.capabilities().await?);
            // A did:key has no second key to revoke its first with, but its registry may speak for it.
            let author =
                json["body"]["agent_id"].as_str().filter(|did| !did.starts_with("did:key:"));
            for publisher in author
                .into_iter()
                .chain([&*capabilities.registry_did])
                .filter(|_| capabilities.offers("discovery"))
            {
                for revocation in self.revocations(link, publisher).await?.iter() {
                    // One that is signed by the key that it revokes says nothing.
                    trust.revoke(revocation).ok();
                }
            }
            // Whoever stole a key can choose a registry that has not heard of that.
            if let Some(author) = author.filter(|_| !Arc::ptr_eq(&link.session, &self.inner.home))
                && self.capabilities().await?.offers("discovery")
            {
                self.revocations(&self.home(), author)
                    .await?
                    .iter()
                    .for_each(|revocation| _ = trust.revoke(revocation));
            }
            let mut context = trust.verify(json)?;
            self.check_log(link, &mut trust, &mut context).await.map(|()| context)
        };
        let too_slow = |_| {
            Error::new(
                Code::BadResponse,
                format_args!(
                    "the registry took more than {DEADLINE:?} to give what verifying needs"
                ),
            )
        };
        let checked = tokio::time::timeout(DEADLINE, checked).await.map_err(too_slow).flatten();
        let event = StepEvent {
            ctx_id: asked.map(Into::into).or(served),
            ..StepEvent::new(EventType::Verify)
        };
        self.emit(match &checked {
            Ok(context) => StepEvent {
                title: Some(context.title().into()),
                status: Some(context.status().to_string()),
                derived_from: context.derived_from().map(Into::into).collect(),
                key_fingerprint: Some(context.evidence.key_fingerprint.clone()),
                receipt_present: Some(context.evidence.receipt == Receipt::Verified),
                ..event
            },
            Err(error) => {
                StepEvent { status: Some("failed".into()), error: Some(error.to_string()), ..event }
            }
        });
        checked
    }

    /// Checks that an answer is about the right context, and finds the keys that it needs.
    async fn trust_for(
        &self,
        link: &Link<'_>,
        json: &Value,
        asked: Option<&str>,
    ) -> Result<Trust, Error> {
        let (body, capabilities) = (&json["body"], link.session.capabilities().await?);
        let served = body["ctx_id"].as_str().unwrap_or_default();
        let whole =
            json["registry_state"]["status"].is_string() && json.get("content_hash").is_none();
        if !whole
            || asked.is_some_and(|asked| asked != served)
            || body["origin_registry"] != capabilities.authority()
        {
            return Err(Error::new(
                Code::BadResponse,
                "the registry answered with something other than the context that was asked for",
            ));
        }
        let mut trust = self.inner.directory.pinned.clone();
        if let Some(receipt) = self.receipt_of(link, json.get("registry_receipt")).await? {
            self.learn_registry(link, &mut trust, receipt).await?;
        }
        if body["agent_id"] == *capabilities.registry_did {
            self.learn_registry(link, &mut trust, body).await?;
        }
        self.inner.directory.learn(&mut trust, key_id(body)).await.map(|()| trust)
    }

    /// A registry that promises receipts cannot leave one out.
    pub(super) async fn receipt_of<'a>(
        &self,
        link: &Link<'_>,
        receipt: Option<&'a Value>,
    ) -> Result<Option<&'a Value>, Error> {
        match receipt.is_none() && link.session.capabilities().await?.offers("receipts") {
            true => Err(Error::new(
                Code::InvalidReceipt,
                "the registry promises receipts, and gave none",
            )),
            false => Ok(receipt),
        }
    }

    pub(super) async fn learn_registry(
        &self,
        link: &Link<'_>,
        trust: &mut Trust,
        signed: &Value,
    ) -> Result<(), Error> {
        if !trust.knows(&link.session.capabilities().await?.registry_did) {
            trust.add(link.session.document(key_id(signed)).await?);
        }
        Ok(())
    }

    /// The revocations that a DID has published to a registry. They stand whatever their status.
    async fn revocations(
        &self,
        link: &Link<'_>,
        publisher: &str,
    ) -> Result<Arc<[Verified]>, Error> {
        let name =
            (link.session.capabilities().await?.authority().to_owned(), publisher.to_owned());
        if let Some((_, known)) =
            self.inner.revocations.lock().get(&name).filter(|(at, _)| at.elapsed() < CACHED)
        {
            return Ok(known.clone());
        }
        let (mut ids, mut found) = (Vec::new(), Vec::new());
        // The second is what registries before protocol 0.3.0 call it.
        for context_type in ["key-revocation", "acdp:key-revocation"] {
            let query = Query {
                agent_id: Some(publisher.into()),
                context_type: Some(context_type.into()),
                ..Query::default()
            };
            ids.extend(link.search_every_status(query, MAX_REVOCATIONS, |_| true).await?);
        }
        for ctx_id in ids {
            let json = link.get(&format!("/contexts/{}", segment(&ctx_id))).await?;
            match self
                .trust_for(link, &json, Some(&ctx_id))
                .await
                .and_then(|trust| trust.verify(json))
            {
                Ok(mut revocation) => {
                    // These are cached, and could be padded to any size.
                    (revocation.json, revocation.body.data_refs, revocation.body.extensions) =
                        Default::default();
                    found.push(revocation);
                }
                Err(error) if error.retry() != Retry::Never => return Err(error),
                Err(_) => {}
            }
        }
        let found: Arc<[_]> = found.into();
        self.inner.revocations.lock().put(name, (Instant::now(), found.clone()));
        Ok(found)
    }
}
