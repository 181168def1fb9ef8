//! The protocol's routes, the same in this process as over a socket.

use std::time::Duration;

use async_trait::async_trait;
use axum::serve::Listener;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Request, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use semel_acdp::{Code, Error, Transport};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::Registry;
use crate::ledger::{Source, internal};
use crate::registry::MAX_REQUEST;

const MEDIA_TYPE: &str = "application/acdp+json";
/// With a request's limit, this bounds what clients can make the registry hold.
const CONNECTIONS: usize = 512;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

impl Registry {
    /// Answers HTTP until `stop` is ready, and then finishes the requests under way.
    pub async fn serve(&self, listener: impl Listener, stop: impl Future<Output = ()>) {
        let registry = self.clone();
        let routes = axum::Router::new().fallback(async move |request: axum::extract::Request| {
            let (head, body) = request.into_parts();
            let response =
                match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_REQUEST))
                    .await
                {
                    Ok(Ok(body)) => registry.answer(Request::from_parts(head, body.into())).await,
                    _ => respond(Err(too_large())),
                };
            response.map(axum::body::Body::from)
        });
        semel_http::serve(listener, routes, CONNECTIONS, stop).await;
    }

    async fn answer(&self, request: Request<Vec<u8>>) -> Response<Vec<u8>> {
        let answer = self.route(&request).await;
        // Even a refusal may rest on a change that is not on disk yet.
        respond(self.0.ledger.sync().await.and(answer))
    }

    async fn route(&self, request: &Request<Vec<u8>>) -> Result<(StatusCode, String), Error> {
        let (inner, headers, body) = (&*self.0, request.headers(), request.body());
        let segments: Vec<_> = request
            .uri()
            .path()
            .split('/')
            .skip(1)
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .collect();
        let mut segments: Vec<&str> = segments.iter().map(|segment| &**segment).collect();
        // A proxy may have decoded the slashes in an id.
        let whole_id = segments.get(1..5).filter(|id| id[0] == "acdp:").map(|id| id.join("/"));
        whole_id.iter().for_each(|id| drop(segments.splice(1..5, [&**id])));
        let media_type = headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok()?.split(';').next())
            .unwrap_or_default();
        if body.len() > MAX_REQUEST {
            return Err(too_large());
        }
        if request.method() == "POST"
            && ![MEDIA_TYPE, "application/json"]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(media_type.trim()))
        {
            return Err(Error::new(Code::UnsupportedMediaType, format_args!("send {MEDIA_TYPE}")));
        }
        let (reader, sent) = (|| inner.reader(headers), || serde_json::from_slice(body));
        let text = match (request.method().as_str(), &segments[..]) {
            ("GET", [".well-known", "acdp.json"]) => json!(inner.capabilities).to_string(),
            ("GET", [".well-known", "did.json"]) => inner.document.to_string(),

            ("POST", ["auth", "challenge"]) => inner.challenge(&sent()?)?.to_string(),
            ("POST", ["auth", "token"]) => {
                inner.token(serde_json::from_slice(body)?).await?.to_string()
            }
            ("POST", ["auth", "token", "revoke"]) => {
                return inner
                    .revoke(&reader()?, &sent()?)
                    .map(|()| (StatusCode::NO_CONTENT, String::new()));
            }

            ("POST", ["contexts"]) => {
                return inner
                    .publish(headers, body)
                    .await
                    .map(|(status, answer)| (status, answer.to_string()));
            }
            ("POST", ["contexts", id, "retract"]) => {
                inner.change_standing(headers, id, "retracted", &sent()?).await?
            }
            ("POST", ["contexts", id, "republish"]) => {
                inner.change_standing(headers, id, "republished", &sent()?).await?
            }

            ("GET", ["contexts", "search"]) => {
                let (registry, reader, query) = (self.0.clone(), reader()?, query(request)?);
                json!(
                    tokio::task::spawn_blocking(move || registry.search(&reader, &query))
                        .await
                        .map_err(internal)??
                )
                .to_string()
            }
            ("GET", ["contexts", id]) => inner.context(&reader()?, id)?.envelope(None)?,
            ("GET", ["contexts", id, "body"]) => {
                inner.context(&reader()?, id)?.record()?.body.into()
            }
            ("GET", ["lineages", id]) => {
                let (registry, reader, id) = (self.0.clone(), reader()?, id.to_string());
                tokio::task::spawn_blocking(move || registry.lineage(&reader, &id))
                    .await
                    .map_err(internal)??
            }
            ("GET", ["lineages", id, "current"]) => inner.current(&reader()?, id)?,

            ("GET", ["log", "checkpoint"]) => inner.checkpoint(inner.ledger.size()?)?.to_string(),
            ("GET", ["log", "proof"]) => inner.proof(&reader()?, query(request)?)?.to_string(),
            ("GET", ["log", "entries"]) => inner.entries(&reader()?, query(request)?)?.to_string(),
            _ => {
                return Err(Error::new(Code::NotFound, "there is no such route"));
            }
        };
        Ok((StatusCode::OK, text))
    }
}

#[async_trait]
impl Transport for Registry {
    fn url(&self) -> Option<&str> {
        None
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error> {
        Ok(self.answer(request).await)
    }
}

fn too_large() -> Error {
    Error::new(
        Code::PayloadTooLarge,
        format_args!(
            "the request must come whole within {BODY_TIMEOUT:?}, and have at most {MAX_REQUEST} bytes"
        ),
    )
}

fn query<T: DeserializeOwned>(request: &Request<Vec<u8>>) -> Result<T, Error> {
    serde_urlencoded::from_str(request.uri().query().unwrap_or_default())
        .map_err(|error| Error::new(Code::SchemaViolation, format_args!("the query: {error}")))
}

fn status(error: &Error) -> StatusCode {
    match error.code {
        Code::SupersededTarget
            if matches!(
                error.reason.as_deref(),
                Some("version_mismatch" | "already_superseded")
            ) =>
        {
            StatusCode::CONFLICT
        }
        Code::NotAuthorized | Code::KeyNotAuthorized => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::DuplicatePublish | Code::InvalidLifecycleTransition => StatusCode::CONFLICT,
        Code::PayloadTooLarge | Code::EmbeddedTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::UnsupportedMediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        Code::InternalError => StatusCode::INTERNAL_SERVER_ERROR,
        Code::KeyResolutionUnreachable => StatusCode::BAD_GATEWAY,
        _ => StatusCode::BAD_REQUEST,
    }
}

fn respond(answer: Result<(StatusCode, String), Error>) -> Response<Vec<u8>> {
    let retry_after = answer.as_ref().err().and_then(|error| error.retry_after);
    let (status, text) = answer.unwrap_or_else(|error| {
        let mut envelope = json!({ "error": { "code": error.code, "message": error.message } });
        if let Some(reason) = &error.reason {
            envelope["error"]["details"] = json!({ "reason": reason });
        }
        (status(&error), envelope.to_string())
    });
    let created =
        (status == StatusCode::CREATED).then(|| text.parse::<serde_json::Value>().ok()).flatten();
    let location = created.and_then(|created| {
        format!("/contexts/{}", utf8_percent_encode(created["ctx_id"].as_str()?, NON_ALPHANUMERIC))
            .parse()
            .ok()
    });
    let mut response = Response::new(text.into_bytes());
    response.headers_mut().extend(location.map(|location| (LOCATION, location)));
    *response.status_mut() = status;
    let fixed = [
        (CONTENT_TYPE, MEDIA_TYPE),
        (CACHE_CONTROL, "private, no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response.headers_mut().extend(retry_after.map(|wait| (RETRY_AFTER, wait.as_secs().into())));
    response
}
