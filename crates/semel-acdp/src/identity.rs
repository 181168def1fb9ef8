use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Code, Error, PublicKey, Signer, hash, timestamp};

/// A DID, and the key that speaks for it.
#[derive(Clone)]
pub struct Identity {
    key_id: String,
    public_key: PublicKey,
    signer: Arc<dyn Signer>,
}

/// A signature as the protocol writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The algorithm's name.
    pub algorithm: String,
    /// The DID, `#`, and the key's fragment.
    pub key_id: String,
    /// In base64.
    pub value: String,
}

/// A change in whether an author stands by a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifecycle {
    /// It is withdrawn. Its body stays.
    Retracted,
    /// A retraction is undone.
    Republished,
}

impl Identity {
    /// A did:key. It needs no hosting, and its key can never change.
    pub fn key(signer: impl Signer) -> Self {
        let did = signer.public_key().did();
        let key_id = format!("{did}#{}", did.trim_start_matches("did:key:"));
        Self { key_id, public_key: signer.public_key(), signer: Arc::new(signer) }
    }

    /// A did:web, with its key's fragment after `#`, or else `key-1`. Host its
    /// [`document`](Self::document) where the DID says.
    pub fn web(did: &str, signer: impl Signer) -> Result<Self, Error> {
        let (did, fragment) = did.split_once('#').unwrap_or((did, "key-1"));
        if acdp_types::AgentDid::parse_web(did).is_err() || fragment.is_empty() {
            return Err(Error::new(
                Code::Setup,
                format_args!(
                    "{did:?} is not a did:web; those look like `did:web:example.com:agents:triage`"
                ),
            ));
        }
        Ok(Self {
            key_id: format!("{did}#{fragment}"),
            public_key: signer.public_key(),
            signer: Arc::new(signer),
        })
    }

    /// The DID.
    pub fn did(&self) -> &str {
        self.parts().0
    }

    /// The DID, `#`, and the key's fragment.
    pub fn key_id(&self) -> &str {
        &self.key_id
    }

    fn parts(&self) -> (&str, &str) {
        self.key_id.split_once('#').expect("both constructors add a fragment")
    }

    /// The public half of its key.
    pub fn public_key(&self) -> PublicKey {
        self.public_key
    }

    /// A DID document with this one key. [`PublicKey::document`] makes one with several.
    pub fn document(&self) -> Value {
        PublicKey::document(self.did(), &[(self.parts().1, self.public_key)], &[])
    }

    /// Signs some text. Never sign text that someone else chose: it could be the hash of a context.
    pub fn signature(&self, text: &str) -> Result<Signature, Error> {
        let value = BASE64_STANDARD.encode(self.signer.sign(text.as_bytes())?);
        Ok(Signature {
            algorithm: self.public_key.algorithm().to_string(),
            key_id: self.key_id.clone(),
            value,
        })
    }

    /// Adds a `signature` to an object, as receipts, checkpoints and lifecycle events are signed.
    pub fn seal(&self, mut object: Value) -> Result<Value, Error> {
        let signature = self.signature(&hash::seal_hash(&object)?)?;
        object["signature"] = json!(signature);
        Ok(object)
    }

    /// A signed lifecycle event. Sending the same one twice changes nothing.
    pub fn lifecycle_event(
        &self,
        ctx_id: &str,
        change: Lifecycle,
        reason: Option<&str>,
    ) -> Result<Value, Error> {
        let mut event = json!({
            "event_id": uuid::Uuid::new_v4().to_string(),
            "ctx_id": ctx_id,
            "event_type": change,
            "occurred_at": timestamp(Utc::now()),
            "actor": self.did(),
        });
        if let Some(reason) = reason {
            event["reason"] = reason.into();
        }
        self.seal(event)
    }

    /// What an agent signs to get a token from a registry.
    pub fn challenge(nonce: &str, did: &str, authority: &str, expires_at: i64) -> String {
        format!("acdp-registry-auth:v1:{nonce}:{did}:{authority}:{expires_at}")
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.key_id).finish()
    }
}
