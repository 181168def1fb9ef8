use std::fmt::Display;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use semel_core::{ActivationId, EventError};
use semel_engine::RunnerError;
use serde::{Deserialize, Serialize};

use crate::wire::Taken;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// An error, as RFC 9457 writes it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Problem {
    /// Always `about:blank`: the status says what kind of error it is.
    #[serde(rename = "type")]
    kind: Box<str>,
    title: Box<str>,
    pub(crate) status: u16,
    /// What happened, and what to do about it.
    pub(crate) detail: String,
    /// The activation that did not complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) activation: Option<ActivationId>,
    /// What became of each event of a request that had a conflict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) items: Option<Box<[Taken]>>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self {
            kind: "about:blank".into(),
            title,
            status: status.as_u16(),
            detail: detail.to_string(),
            activation: None,
            items: None,
        }
    }

    pub(crate) fn bad(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub(crate) fn too_large(detail: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    }

    pub(crate) fn busy(cause: impl Display) -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            format_args!("{cause}; nothing was taken, so send this again later"),
        )
    }

    pub(crate) fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}

impl From<RunnerError> for Problem {
    fn from(error: RunnerError) -> Self {
        let status = match error {
            RunnerError::UnknownAgent(_) | RunnerError::NotFound(_) => StatusCode::NOT_FOUND,
            RunnerError::Event(EventError::Limit(_)) => StatusCode::PAYLOAD_TOO_LARGE,
            RunnerError::Event(_) => StatusCode::BAD_REQUEST,
            RunnerError::Conflict { .. }
            | RunnerError::Refused(_)
            | RunnerError::SourceMoved(_) => StatusCode::CONFLICT,
            RunnerError::QueueFull { .. } => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(CONTENT_TYPE, MEDIA_TYPE)], serde_json::to_vec(&self).unwrap_or_default())
                .into_response();
        response.headers_mut().extend(match self.status {
            401 => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            429 | 503 => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        });
        response
    }
}
