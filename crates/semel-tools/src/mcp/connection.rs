//! One live session with a server, made again whenever it has ended.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, RoleClient, RunningService, serve_client_with_lifecycle};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use semel_core::{Secret, excerpt};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;

use crate::{Endpoint, Program};

/// A first start may have to install the server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_MESSAGE: usize = 64 << 20;
const LAST_WORDS: usize = 400;

#[derive(Clone, Debug)]
pub(super) enum Place {
    Stdio(Program),
    Http(Endpoint),
}

pub(super) type Session = Arc<RunningService<RoleClient, ()>>;

pub(super) struct Connection {
    place: Place,
    session: tokio::sync::Mutex<Option<Session>>,
}

impl Connection {
    pub(super) fn new(place: Place) -> Self {
        Self { place, session: None.into() }
    }

    pub(super) async fn list_tools(&self) -> Result<Vec<rmcp::model::Tool>, String> {
        let list = async {
            self.session()
                .await?
                .list_all_tools()
                .await
                .map_err(|error| format!("did not list its tools: {}", self.clean(error)))
        };
        tokio::time::timeout(START_TIMEOUT, list)
            .await
            .map_err(|_| format!("did not list its tools within {START_TIMEOUT:?}"))?
    }

    /// The live session. An error means that nothing was asked of the server. One that is slow to
    /// start goes on starting, for a later call.
    pub(super) async fn session_within(
        self: &Arc<Self>,
        patience: Duration,
    ) -> Result<Session, String> {
        let connection = self.clone();
        let starting = tokio::spawn(async move {
            tokio::time::timeout(START_TIMEOUT, connection.session()).await.ok()
        });
        let started =
            tokio::time::timeout(patience, starting).await.ok().and_then(Result::ok).flatten();
        started.unwrap_or_else(|| Err("has not started yet".into()))
    }

    async fn session(&self) -> Result<Session, String> {
        let mut session = self.session.lock().await;
        if let Some(live) = session.take().filter(|session| !session.is_transport_closed()) {
            return Ok(session.insert(live).clone());
        }
        let opened = self
            .open()
            .await
            .map_err(|cause| format!("cannot be reached: {}", self.clean(cause)))?;
        Ok(session.insert(opened).clone())
    }

    /// Makes the next call start a new session, unless another call has done so already.
    pub(super) async fn discard(&self, broken: &Session) {
        self.session.lock().await.take_if(|session| Arc::ptr_eq(session, broken));
    }

    async fn open(&self) -> Result<Session, String> {
        // The newest protocol, or the handshake of the earlier ones if the server knows no other.
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: None,
        };
        match &self.place {
            Place::Http(Endpoint { client, url, headers, .. }) => {
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(
                        headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
                    )
                    .max_sse_event_size(MAX_MESSAGE)
                    .max_json_response_size(MAX_MESSAGE);
                let transport = StreamableHttpClientTransport::with_client(client.clone(), config);
                serve_client_with_lifecycle((), transport, lifecycle)
                    .await
                    .map(Arc::new)
                    .map_err(|error| error.to_string())
            }
            Place::Stdio(program) => {
                let child = TokioChildProcess::builder(program.command())
                    .stderr(Stdio::piped())
                    .max_line_length(MAX_MESSAGE);
                let (transport, stderr) = child.spawn().map_err(|error| error.to_string())?;
                let last_words = tokio::spawn(last_words(stderr, program.secrets.clone()));
                let error = match serve_client_with_lifecycle((), transport, lifecycle).await {
                    Ok(session) => return Ok(Arc::new(session)),
                    Err(error) => error,
                };
                match tokio::time::timeout(Duration::from_secs(1), last_words).await {
                    Ok(Ok(words)) if !words.is_empty() => Err(format!("it said: {words}")),
                    _ => Err(error.to_string()),
                }
            }
        }
    }

    /// Text from the server, with no credential in it.
    pub(super) fn scrub(&self, text: String) -> String {
        match &self.place {
            Place::Stdio(program) => Secret::scrub(&program.secrets, text),
            Place::Http(endpoint) => Secret::scrub(&endpoint.secrets, text),
        }
    }

    /// An error as a short message, with no credential and no URL in it.
    pub(super) fn clean(&self, error: impl ToString) -> String {
        let text = match &self.place {
            Place::Http(Endpoint { url, .. }) => {
                error.to_string().replace(url.as_str(), &url.origin().ascii_serialization())
            }
            Place::Stdio(_) => error.to_string(),
        };
        excerpt(&self.scrub(text))
    }
}

/// Reads a server's log to its end, since a full pipe would stop it, and gives the last of it.
async fn last_words(stderr: Option<ChildStderr>, secrets: Vec<Secret>) -> String {
    let (Some(mut stderr), mut kept) = (stderr, Vec::new()) else { return String::new() };
    while stderr.read_buf(&mut kept).await.is_ok_and(|length| length > 0) {
        kept.drain(..kept.len().saturating_sub(16 * LAST_WORDS));
    }
    // Hidden before it is cut short, so that no half of a credential is left.
    let text = Secret::scrub(&secrets, String::from_utf8_lossy(&kept).into());
    let text = text.trim();
    text[text.floor_char_boundary(text.len().saturating_sub(LAST_WORDS))..].into()
}
