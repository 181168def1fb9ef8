use std::fmt;
use std::time::Duration;

use acdp_primitives::AcdpError;
use serde::{Deserialize, Serialize};

/// Why something was refused, did not verify, or could not be done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
#[non_exhaustive]
pub struct Error {
    /// What kind of error it is.
    pub code: Code,
    /// What happened. A registry may have written it.
    pub message: String,
    /// For [`Code::SupersededTarget`], which rule was broken, such as `already_superseded`.
    pub reason: Option<String>,
    /// How long the registry asks to be left alone.
    pub retry_after: Option<Duration>,
}

/// The protocol's error codes, and then those that only a client meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the specification defines its own codes")]
pub enum Code {
    SchemaViolation,
    HashMismatch,
    DataRefHashMismatch,
    InvalidSignature,
    UnsupportedAlgorithm,
    KeyResolutionFailed,
    InvalidCursor,
    CursorExpired,
    ImmutableField,
    SupersededTarget,
    NotAuthorized,
    KeyNotAuthorized,
    NotFound,
    DuplicatePublish,
    InvalidLifecycleTransition,
    PayloadTooLarge,
    EmbeddedTooLarge,
    UnsupportedMediaType,
    RateLimited,
    InternalError,
    NotImplemented,
    KeyResolutionUnreachable,
    CrossRegistryResolutionFailed,
    InvalidReceipt,
    InvalidLogProof,
    InvalidWitnessCosignature,
    /// The request was never sent.
    Unreachable,
    /// The request may have arrived, and no answer of any use came back.
    NoAnswer,
    /// The answer is not what the protocol says, or is about something else.
    BadResponse,
    /// Its author or its registry has withdrawn the context.
    Retracted,
    /// The context was signed with a revoked key, and not provably before its compromise.
    KeyRevoked,
    /// An address from someone else's document is not a public HTTPS one.
    ForbiddenAddress,
    /// A key, an address or another setting is of no use.
    Setup,
    /// A code that this build does not know.
    #[serde(other)]
    Other,
}

/// Whether to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// It would fail in the same way.
    Never,
    /// Nothing was done, and the fault may pass.
    Safe,
    /// The fault may pass, but the request may have taken effect. Send it again only under the same
    /// idempotency key.
    InDoubt,
}

impl Error {
    /// An error of this kind.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), reason: None, retry_after: None }
    }

    /// Whether to try again.
    pub fn retry(&self) -> Retry {
        match self.code {
            Code::Unreachable
            | Code::RateLimited
            | Code::KeyResolutionUnreachable
            | Code::CrossRegistryResolutionFailed => Retry::Safe,
            Code::NoAnswer | Code::InternalError => Retry::InDoubt,
            _ => Retry::Never,
        }
    }

    /// The same message under another code.
    pub(crate) fn with_code(self, code: Code) -> Self {
        Self { code, ..self }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(Code::SchemaViolation, error)
    }
}

#[doc(hidden)]
impl From<AcdpError> for Error {
    fn from(error: AcdpError) -> Self {
        use AcdpError as Official;
        let (code, message) = match error {
            Official::SupersededTarget { reason, message } => {
                let reason = serde_json::to_value(reason)
                    .ok()
                    .and_then(|reason| Some(reason.as_str()?.into()));
                return Self { reason, ..Self::new(Code::SupersededTarget, message) };
            }
            Official::HashMismatch { stored, recomputed } => (
                Code::HashMismatch,
                format!("the content hashes to {recomputed}, and claims {stored}"),
            ),
            Official::DataRefHashMismatch(message) => (Code::DataRefHashMismatch, message),
            Official::InvalidSignature(message) => (Code::InvalidSignature, message),
            Official::UnsupportedAlgorithm(message) => (Code::UnsupportedAlgorithm, message),
            Official::KeyResolution(message) => (Code::KeyResolutionFailed, message),
            Official::KeyNotAuthorized(message) => (Code::KeyNotAuthorized, message),
            Official::NotAuthorized(message) => (Code::NotAuthorized, message),
            Official::ImmutableField(message) => (Code::ImmutableField, message),
            Official::PayloadTooLarge(message) => (Code::PayloadTooLarge, message),
            Official::EmbeddedTooLarge(message) => (Code::EmbeddedTooLarge, message),
            Official::InvalidReceipt(message) => (Code::InvalidReceipt, message),
            Official::InvalidLogProof(message) => (Code::InvalidLogProof, message),
            Official::InvalidWitnessCosignature(message) => {
                (Code::InvalidWitnessCosignature, message)
            }
            Official::SchemaViolation(message) => (Code::SchemaViolation, message),
            other => (Code::SchemaViolation, other.to_string()),
        };
        Self::new(code, message)
    }
}
