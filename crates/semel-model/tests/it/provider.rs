use std::collections::VecDeque;
use std::sync::Arc;

use axum::http::{HeaderMap, Response, Uri};
use parking_lot::Mutex;
use semel_model::{
    Message, Model, ModelConfig, Provider, Recording, RecordingError, Reply, Request,
};
use tokio::time::Instant;

/// Cargo sets this for every test, so it can stand in for an API key's variable.
const KEY_VARIABLE: &str = "CARGO_PKG_NAME";
pub(crate) const KEY: &str = env!("CARGO_PKG_NAME");

pub(crate) struct Seen {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
    pub(crate) at: Instant,
}

/// A server that gives the responses that it is handed, and notes the requests.
pub(crate) struct Server {
    pub(crate) config: ModelConfig,
    pub(crate) seen: Arc<Mutex<Vec<Seen>>>,
    responses: Arc<Mutex<VecDeque<Response<String>>>>,
}

impl Server {
    pub(crate) async fn start(provider: Provider) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = ModelConfig::new(provider, "test-model");
        let version = if provider == Provider::OpenAi { "/v1" } else { "" };
        config.base_url = Some(format!("http://{}{version}", listener.local_addr().unwrap()));
        config.api_key_env = Some(KEY_VARIABLE.into());
        let server = Self { config, seen: Arc::default(), responses: Arc::default() };
        let (seen, responses) = (server.seen.clone(), server.responses.clone());
        let app = axum::Router::new().fallback(
            async move |uri: Uri, headers: HeaderMap, body: String| {
                seen.lock().push(Seen { path: uri.to_string(), headers, body, at: Instant::now() });
                responses.lock().pop_front().expect("a response is queued")
            },
        );
        tokio::spawn(axum::serve(listener, app).into_future());
        server
    }

    pub(crate) fn respond(&self, status: u16, headers: &[(&str, &str)], body: &str) {
        let response =
            headers.iter().fold(Response::builder().status(status), |response, (name, value)| {
                response.header(*name, *value)
            });
        self.responses.lock().push_back(response.body(body.into()).unwrap());
    }

    pub(crate) async fn ask(&self, request: &Request<'_>) -> Result<Reply, RecordingError> {
        let folder = tempfile::tempdir().unwrap();
        Recording::new(&folder).ask(&Model::new(self.config.clone()).unwrap(), request).await
    }

    pub(crate) async fn say(&self, text: &str) -> Result<Reply, RecordingError> {
        self.ask(&Request { messages: &[Message::user(text)], ..Request::default() }).await
    }

    pub(crate) fn last_body(&self) -> String {
        self.seen.lock().last().unwrap().body.clone()
    }
}

pub(crate) const FINE: &str =
    r#"{"choices":[{"message":{"role":"assistant","content":"fine"},"finish_reason":"stop"}]}"#;
