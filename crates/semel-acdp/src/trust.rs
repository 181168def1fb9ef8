//! Whose keys are known, and the checks that need no network.

use std::collections::HashMap;
use std::sync::Arc;

use acdp_did::{DidDocument, DidKeyMaterial};
use acdp_types::receipt::LineageHeadReceipt;
use acdp_types::{
    Body, ContentHash, KeyRevocation, LifecycleEvent, PublishRequest, RegistryReceipt,
    RevocationTrustClass,
};
use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use serde_json::Value;

use crate::{Code, Error, Evidence, Receipt, Signature, Status, Verified, hash};

/// How far ahead of ours another party's clock may be.
pub(crate) const SKEW: TimeDelta = TimeDelta::seconds(120);
/// The age past which a registry's word on a lineage's head, or a witness's, is stale.
pub(crate) const FRESH: TimeDelta = TimeDelta::seconds(300);

/// The DID documents and revocations that verification goes by. A did:key needs no document.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    documents: HashMap<String, Arc<DidDocument>>,
    revocations: Vec<KeyRevocation>,
}

/// The key that made a signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyUse {
    /// Its fingerprint.
    pub fingerprint: String,
    /// Whether its DID still lists it, but no longer signs with it.
    pub retired: bool,
}

impl KeyUse {
    /// Refuses a retired key.
    pub fn current(self) -> Result<Self, Error> {
        match self.retired {
            false => Ok(self),
            true => Err(Error::new(
                Code::KeyNotAuthorized,
                format_args!(
                    "the key {} is retired, and no receipt shows that it signed this in its time",
                    self.fingerprint
                ),
            )),
        }
    }
}

impl Trust {
    /// Takes this DID document as its DID's, so that none is fetched.
    pub fn pin(&mut self, document: &Value) -> Result<&mut Self, Error> {
        let document = DidDocument::deserialize(document).map_err(|error| {
            Error::new(
                Code::KeyResolutionFailed,
                format_args!("this is not a DID document: {error}"),
            )
        })?;
        self.add(document.into());
        Ok(self)
    }

    pub(crate) fn add(&mut self, document: Arc<DidDocument>) {
        self.documents.insert(document.id.clone(), document);
    }

    pub(crate) fn knows(&self, did: &str) -> bool {
        did.starts_with("did:key:") || self.documents.contains_key(did)
    }

    /// Applies a `key-revocation` context from now on. A key cannot revoke itself.
    pub fn revoke(&mut self, revocation: &Verified) -> Result<&mut Self, Error> {
        let parsed = KeyRevocation::from_body(&revocation.body)?;
        parsed.check_not_self_signed(&revocation.evidence.key_fingerprint)?;
        self.revocations.push(parsed);
        Ok(self)
    }

    /// Checks that a key of this DID signed this text.
    pub fn verify_signature(
        &self,
        did: &str,
        signature: &Signature,
        text: &str,
    ) -> Result<KeyUse, Error> {
        let Signature { algorithm, key_id, value } = signature.clone();
        self.check(did, &acdp_types::Signature { algorithm, key_id, value }, text)
    }

    /// Checks an object that [`Identity::seal`](crate::Identity::seal) signed.
    pub fn verify_seal(&self, did: &str, object: &Value) -> Result<KeyUse, Error> {
        self.check(did, &Deserialize::deserialize(&object["signature"])?, &hash::seal_hash(object)?)
    }

    fn check(
        &self,
        did: &str,
        signature: &acdp_types::Signature,
        text: &str,
    ) -> Result<KeyUse, Error> {
        let acdp_types::Signature { algorithm, key_id, value } = signature;
        let Some(fragment) = key_id.strip_prefix(did).and_then(|rest| rest.strip_prefix('#'))
        else {
            return Err(Error::new(
                Code::KeyNotAuthorized,
                format_args!("{key_id} is not a key of {did}"),
            ));
        };
        if did.starts_with("did:key:") {
            let key = acdp_did::resolve_did_key_url(key_id)?;
            match &key {
                _ if key.algorithm() != algorithm => {
                    return Err(Error::new(
                        Code::InvalidSignature,
                        format_args!("{did} is not a key for {algorithm}"),
                    ));
                }
                DidKeyMaterial::Ed25519(bytes) => acdp_crypto::verify_ed25519(bytes, value, text)?,
                DidKeyMaterial::EcdsaP256(bytes) => {
                    acdp_crypto::verify_ecdsa_p256(bytes, value, text)?
                }
            }
            return Ok(KeyUse {
                fingerprint: acdp_crypto::fingerprint_did_key_material(&key)?,
                retired: false,
            });
        }
        let unresolved = |cause| Error::new(Code::KeyResolutionFailed, cause);
        let document = self.documents.get(did).ok_or_else(|| {
            unresolved(format!("the DID document of {did} is not at hand; pin a copy"))
        })?;
        let method = document.find_by_fragment(fragment).ok_or_else(|| {
            unresolved(format!("the DID document of {did} does not list `#{fragment}`"))
        })?;
        acdp_verify::verify_signature_with_method(method, signature, &ContentHash(text.into()))?;
        let fingerprint = acdp_crypto::fingerprint_verification_method(method, algorithm)?;
        Ok(KeyUse { fingerprint, retired: !document.is_assertion_method(&method.id) })
    }

    /// Checks a request to publish: its shape, its hash, and that a current key signed it.
    pub fn verify_request(&self, request: &Value) -> Result<KeyUse, Error> {
        let typed = PublishRequest::deserialize(request)?;
        acdp_validation::validate_publish_request(&typed)?;
        hash::verify_hash(request)?;
        let key =
            self.check(typed.agent_id.as_str(), &typed.signature, typed.content_hash.as_str())?;
        self.compromised(typed.agent_id.as_str(), "", &key, None)?;
        key.current()
    }

    /// Checks a context as a registry serves it, or its body alone.
    ///
    /// A receipt that is there must hold, unless its registry's document is not known; then it
    /// counts for nothing. A retracted context passes, with that status.
    pub fn verify(&self, json: Value) -> Result<Verified, Error> {
        let raw = Verified::body_of(&json);
        let body = Body::deserialize(raw).map_err(|error| {
            Error::new(Code::SchemaViolation, format_args!("this is not a context: {error}"))
        })?;
        acdp_validation::validate_body(&body)?;
        acdp_verify::verify_registry_assigned_bindings(&body)?;
        hash::verify_hash(raw)?;
        let (author, registry) =
            (body.agent_id.as_str(), acdp_did::authority_to_did_web(&body.origin_registry));
        let key = self.check(author, &body.signature, body.content_hash.as_str())?;

        // Beside a body alone these would be fields of the author's, and no word of a registry's.
        let envelope = if std::ptr::eq(raw, &json) { &Value::Null } else { &json };
        let receipt = match envelope.get("registry_receipt") {
            None => Receipt::Absent,
            Some(_) if !self.knows(&registry) => Receipt::Unchecked,
            Some(receipt) => {
                self.verify_receipt(receipt, &body, &key.fingerprint).map(|()| Receipt::Verified)?
            }
        };
        let attested = (receipt == Receipt::Verified).then_some(body.created_at);
        let compromised = self.compromised(author, &registry, &key, attested)?;
        let key = if attested.is_some() { key } else { key.current()? };
        let status = self.status(&envelope["registry_state"], &body, &registry)?;
        let evidence = Evidence {
            key_fingerprint: key.fingerprint,
            key_retired: key.retired,
            before_compromise: compromised,
            receipt,
            log_index: None,
            witnesses: Vec::new(),
            head_stale: None,
        };
        Ok(Verified { json, body, status, evidence })
    }

    pub(crate) fn verify_receipt(
        &self,
        raw: &Value,
        body: &Body,
        fingerprint: &str,
    ) -> Result<(), Error> {
        let check = || {
            let receipt = RegistryReceipt::from_value(raw)?;
            RegistryReceipt::validate_created_at_form(raw)?;
            receipt.cross_check(&body.ctx_id, &body.content_hash, fingerprint)?;
            receipt.cross_check_body(body)?;
            let registry = acdp_did::authority_to_did_web(body.ctx_id.authority());
            if receipt.registry_did != registry {
                return Err(Error::new(
                    Code::InvalidReceipt,
                    format_args!(
                        "the receipt is from {}, and not {registry}",
                        receipt.registry_did
                    ),
                ));
            }
            self.verify_seal(&registry, raw)
        };
        check().map(drop).map_err(|error| error.with_code(Code::InvalidReceipt))
    }

    /// Whether the key is revoked. It fails unless a receipt puts the signature before the compromise.
    fn compromised(
        &self,
        author: &str,
        registry: &str,
        key: &KeyUse,
        attested: Option<DateTime<Utc>>,
    ) -> Result<bool, Error> {
        // Anyone can publish a revocation of any fingerprint. It counts from the key's own DID, or
        // from the registry that holds the context, which could have withheld that anyway.
        let counts = |revocation: &&KeyRevocation| {
            revocation.revoked_key_controller.as_str() == author
                && match revocation.trust_class {
                    RevocationTrustClass::ProducerSigned => revocation.publisher.as_str() == author,
                    RevocationTrustClass::RegistryAttested => {
                        revocation.publisher.as_str() == registry
                    }
                }
        };
        let revocations = self
            .revocations
            .iter()
            .filter(counts)
            .filter(|revocation| revocation.revokes(&key.fingerprint));
        match revocations.min_by_key(|revocation| revocation.compromised_since) {
            None => Ok(false),
            Some(revocation) if attested.is_some_and(|at| at < revocation.compromised_since) => {
                Ok(true)
            }
            Some(KeyRevocation { publisher, compromised_since, .. }) => Err(Error::new(
                Code::KeyRevoked,
                format_args!(
                    "{publisher} has revoked the key {} as of {}, and no receipt shows that this was signed earlier",
                    key.fingerprint,
                    hash::timestamp(*compromised_since)
                ),
            )),
        }
    }

    /// The registry's status, unless the signed events or the body's own expiry say worse.
    fn status(&self, state: &Value, body: &Body, registry: &str) -> Result<Status, Error> {
        let mut events = Vec::new();
        for raw in state["lifecycle_events"].as_array().into_iter().flatten() {
            let event = LifecycleEvent::from_value(raw)?;
            // A registry need not sign its own events. A retraction is heeded whoever made it, since
            // a registry could as well withhold the context; undoing one takes a signature.
            if event.event_type.as_str() == "republished"
                && (event.actor.as_str() != registry || event.is_signed() && self.knows(registry))
            {
                acdp_verify::lifecycle_event_prechecks(
                    raw,
                    &body.ctx_id,
                    &body.agent_id,
                    Some(registry),
                )?;
                let key = self.verify_seal(event.actor.as_str(), raw)?;
                if self.compromised(event.actor.as_str(), registry, &key, None).is_err() {
                    continue;
                }
            }
            events.push(event);
        }
        let claimed =
            state.get("status").map(Status::deserialize).transpose()?.unwrap_or(Status::Unknown);
        Ok(match claimed {
            _ if acdp_types::lifecycle::retraction_state(&events) => Status::Retracted,
            Status::Active | Status::Unknown
                if body.expires_at.is_some_and(|at| at <= Utc::now()) =>
            {
                Status::Expired
            }
            claimed => claimed,
        })
    }

    /// Checks a registry's signed word that this context is the head of its lineage, and says
    /// whether that word is stale.
    pub fn verify_head(&self, context: &Verified, receipt: &Value) -> Result<bool, Error> {
        let check = || {
            let (head, body, now) =
                (LineageHeadReceipt::from_value(receipt)?, &context.body, Utc::now());
            let registry = acdp_did::authority_to_did_web(context.authority());
            LineageHeadReceipt::validate_as_of_form(receipt)?;
            head.cross_check_registry_binding(context.authority(), &registry)?;
            head.cross_check_lineage(&body.lineage_id)?;
            let served = Deserialize::deserialize(&context.json["registry_state"]["status"])?;
            head.cross_check_head(&body.ctx_id, body.version, &served, true)?;
            head.check_as_of_skew(now, SKEW)?;
            self.verify_seal(&registry, receipt).map(|_| head.age_at(now) > FRESH)
        };
        check().map_err(|error: Error| error.with_code(Code::InvalidReceipt))
    }
}
