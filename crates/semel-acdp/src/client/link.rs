//! One registry, and what a client has learned of it: its capabilities, its keys and a token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use acdp_did::DidDocument;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Response};
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::directory::{self, CACHED};
use super::{Client, Transport};
use crate::{Code, Error, EventType, Identity, Retry, StepEvent};

const MEDIA_TYPE: &str = "application/acdp+json";
const MAX_MESSAGE: usize = 500;

/// What a registry says that it can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Capabilities {
    /// The protocol's version.
    pub acdp_version: String,
    /// The DID that signs its receipts.
    pub registry_did: String,
    /// The parts of the protocol that it has, such as `acdp-registry-receipts`.
    pub profiles: Vec<String>,
    /// Whether it knows a repeated publish by its key.
    #[serde(default)]
    pub supports_idempotency_key: bool,
    /// Whether public contexts can be read with no token.
    #[serde(default)]
    pub anonymous_public_reads: bool,
    /// The rest, such as `limits`.
    #[serde(flatten)]
    pub other: serde_json::Map<String, Value>,
}

impl Capabilities {
    /// The host name in the ids that it gives.
    pub fn authority(&self) -> &str {
        self.registry_did.trim_start_matches("did:web:")
    }

    pub(super) fn offers(&self, profile: &str) -> bool {
        self.profiles.iter().any(|known| known.strip_prefix("acdp-registry-") == Some(profile))
    }
}

pub(super) struct Session {
    pub(super) transport: Arc<dyn Transport>,
    /// The authority that it must turn out to have.
    expected: Option<String>,
    pub(super) tenant: Option<String>,
    capabilities: Mutex<Option<(Instant, Arc<Capabilities>)>>,
    document: Mutex<Option<(Instant, Arc<DidDocument>)>>,
    /// When to get another, and the token. It has none if the registry gives us none.
    token: Mutex<Option<(Instant, Option<String>)>>,
}

pub(super) fn segment(id: &str) -> PercentEncode<'_> {
    utf8_percent_encode(id, NON_ALPHANUMERIC)
}

impl Session {
    pub(super) fn new(transport: Arc<dyn Transport>, expected: Option<String>) -> Self {
        let (capabilities, document, token) = Default::default();
        Self { transport, expected, tenant: None, capabilities, document, token }
    }

    pub(super) async fn send(
        &self,
        path: &str,
        body: Option<Vec<u8>>,
        headers: &[(&str, &str)],
    ) -> Result<Vec<u8>, Error> {
        let mut request = Request::builder().uri(path).header(ACCEPT, MEDIA_TYPE);
        if body.is_some() {
            request = request.method(Method::POST).header(CONTENT_TYPE, MEDIA_TYPE);
        }
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request
            .body(body.unwrap_or_default())
            .map_err(|error| Error::new(Code::Setup, error))?;
        success(self.transport.send(request).await?)
    }

    pub(super) async fn capabilities(&self) -> Result<Arc<Capabilities>, Error> {
        let mut known = self.capabilities.lock().await;
        if let Some((_, capabilities)) = known.as_ref().filter(|(at, _)| at.elapsed() < CACHED) {
            return Ok(capabilities.clone());
        }
        let served = self.send("/.well-known/acdp.json", None, &[]).await.map_err(|error| {
            match error.code {
                Code::NotFound => Error::new(
                    Code::Setup,
                    format_args!(
                        "{} is not an ACDP registry: it has no /.well-known/acdp.json",
                        self.transport.url().unwrap_or_default()
                    ),
                ),
                _ => error,
            }
        })?;
        let capabilities: Arc<Capabilities> = parse(&served)?;
        let claimed = capabilities.authority();
        // Otherwise any registry could speak for any other.
        if let Some(expected) = self.expected.as_ref().filter(|expected| *expected != claimed) {
            let message = format!(
                "the registry that should be {expected} calls itself {claimed:?}; if that is right, give its URL under that name in the map of registries"
            );
            return Err(Error::new(Code::Setup, message));
        }
        Ok(known.insert((Instant::now(), capabilities)).1.clone())
    }

    /// The registry's own DID document. It comes over the connection that is trusted to be the
    /// registry, which for its own host is just what did:web prescribes.
    pub(super) async fn document(&self, key_id: &str) -> Result<Arc<DidDocument>, Error> {
        let (mut known, fragment) =
            (self.document.lock().await, key_id.rsplit('#').next().unwrap_or_default());
        if let Some((_, document)) = known.as_ref().filter(|(at, document)| {
            at.elapsed() < CACHED && document.find_by_fragment(fragment).is_some()
        }) {
            return Ok(document.clone());
        }
        let served = self.send("/.well-known/did.json", None, &[]).await?;
        let document = directory::parse(&self.capabilities().await?.registry_did, &served)?;
        Ok(known.insert((Instant::now(), document)).1.clone())
    }
}

/// A client's line to one registry, for routes that [`Client`] has no method for. Nothing that
/// comes over it is verified.
pub struct Link<'a> {
    pub(super) client: &'a Client,
    pub(super) session: Arc<Session>,
}

impl Link<'_> {
    /// Gets a path, signed in if the client has an identity.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        parse(&self.send(path, None, &[]).await?)
    }

    pub(super) async fn send(
        &self,
        path: &str,
        body: Option<Vec<u8>>,
        headers: &[(&str, &str)],
    ) -> Result<Vec<u8>, Error> {
        let mut refused = None;
        loop {
            let token = self.token_other_than(refused.as_deref()).await?;
            let bearer = token.as_ref().map(|token| format!("Bearer {token}"));
            let own = [(AUTHORIZATION.as_str(), &bearer), ("x-tenant-id", &self.session.tenant)];
            let own = own.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
            match self
                .session
                .send(path, body.clone(), &own.chain(headers.iter().copied()).collect::<Vec<_>>())
                .await
            {
                // A registry refuses a token that has expired or been revoked just as it refuses a request.
                Err(error)
                    if error.code == Code::NotAuthorized
                        && token.is_some()
                        && refused.is_none() =>
                {
                    refused = token
                }
                answered => return answered,
            }
        }
    }

    /// Whether the registry gives out tokens, and so may show this client less without one.
    pub(super) async fn has_tokens(&self) -> bool {
        let asked = self.session.send("/auth/challenge", Some(b"{}".into()), &[]).await;
        !asked.is_err_and(|error| matches!(error.code, Code::NotFound | Code::NotImplemented))
    }

    /// The client's token for this registry, obtained or renewed if need be.
    pub async fn token(&self) -> Result<Option<String>, Error> {
        self.token_other_than(None).await
    }

    async fn token_other_than(&self, refused: Option<&str>) -> Result<Option<String>, Error> {
        let Some(identity) = self.client.identity() else { return Ok(None) };
        let mut known = self.session.token.lock().await;
        if let Some((_, token)) = known.as_ref().filter(|(until, token)| {
            Instant::now() < *until && (refused.is_none() || token.as_deref() != refused)
        }) {
            return Ok(token.clone());
        }
        let capabilities = self.session.capabilities().await?;
        let (life, token) = match self.sign_in(identity, capabilities.authority()).await {
            Ok((life, token)) => (life, Some(token)),
            // The protocol leaves tokens to each registry, and not all give them out in this way.
            Err(error)
                if matches!(error.code, Code::NotFound | Code::NotImplemented)
                    || error.retry() == Retry::Never && capabilities.anonymous_public_reads =>
            {
                (CACHED, None)
            }
            Err(error) => return Err(error),
        };
        Ok(known.insert((Instant::now() + life, token)).1.clone())
    }

    async fn sign_in(
        &self,
        identity: &Identity,
        authority: &str,
    ) -> Result<(Duration, String), Error> {
        #[derive(Deserialize)]
        struct Challenge {
            nonce: String,
            expires_at: i64,
        }
        #[derive(Deserialize)]
        struct Issued {
            token: String,
            expires_at: i64,
        }
        let post = async |path, body: Value| {
            self.session.send(path, Some(body.to_string().into()), &[]).await
        };
        let did = identity.did();
        let Challenge { nonce, expires_at } =
            parse(&post("/auth/challenge", json!({ "agent_id": did })).await?)?;
        // With a colon in it, the text could be read as another registry's challenge.
        if nonce.contains(':') {
            return Err(Error::new(Code::BadResponse, "the registry's nonce has a colon in it"));
        }
        // The registry's own `signing_input` is never used: it could be the hash of a forged context.
        let signature =
            identity.signature(&Identity::challenge(&nonce, did, authority, expires_at))?;
        let proof = json!({
            "agent_id": did, "key_id": signature.key_id, "nonce": nonce, "expires_at": expires_at,
            "algorithm": signature.algorithm, "signature": signature.value,
        });
        let Issued { token, expires_at } = parse(&post("/auth/token", proof).await?)?;
        self.client.emit(StepEvent {
            registry_authority: Some(authority.into()),
            ..StepEvent::new(EventType::Token)
        });
        let seconds = expires_at.saturating_sub(chrono::Utc::now().timestamp()).clamp(0, 86_400);
        Ok((Duration::from_secs(seconds.unsigned_abs()).mul_f32(0.9), token))
    }

    /// Revokes the client's token. The next request gets a new one.
    pub async fn revoke_token(&self) -> Result<(), Error> {
        let Some((_, Some(token))) = self.session.token.lock().await.clone() else { return Ok(()) };
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(token.split('.').nth(1).unwrap_or_default())
            .unwrap_or_default();
        let body = json!({ "jti": parse::<Value>(&claims)?["jti"] }).to_string();
        self.session
            .send(
                "/auth/token/revoke",
                Some(body.into()),
                &[(AUTHORIZATION.as_str(), &format!("Bearer {token}"))],
            )
            .await?;
        *self.session.token.lock().await = None;
        self.client.emit(StepEvent::new(EventType::Revoke));
        Ok(())
    }
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        Error::new(
            Code::BadResponse,
            format_args!("the registry's answer is not what the protocol says: {error}"),
        )
    })
}

/// The body of a 2xx, or the error that any other response stands for.
pub(super) fn success(response: Response<Vec<u8>>) -> Result<Vec<u8>, Error> {
    let status = response.status();
    if status.is_success() {
        return Ok(response.into_body());
    }
    let envelope = serde_json::from_slice::<Value>(response.body()).unwrap_or_default();
    let error = &envelope["error"];
    let code = match (Code::deserialize(&error["code"]), status.as_u16()) {
        (Ok(code), _) if code != Code::Other => code,
        (_, 429) => Code::RateLimited,
        (_, 401 | 403) => Code::NotAuthorized,
        (_, 404) => Code::NotFound,
        (_, 501) => Code::NotImplemented,
        (_, 300..=399 | 408 | 500..) => Code::NoAnswer,
        _ => Code::Other,
    };
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    Err(Error {
        code,
        message: error["message"].as_str().map_or_else(
            || format!("the answer was {status}"),
            |message| message.chars().take(MAX_MESSAGE).collect(),
        ),
        reason: error["details"]["reason"].as_str().map(Into::into),
        retry_after: retry_after
            .and_then(|value| acdp_primitives::time::parse_retry_after(value, chrono::Utc::now())),
    })
}
