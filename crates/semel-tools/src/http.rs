use semel_core::{Call, Handler, Json, Secret, ToolError, async_trait, excerpt};
use semel_http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use semel_http::{Client, Url};

use crate::SetupError;

/// A URL, and the credentials that go with every request to it.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) client: Client,
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) secrets: Vec<Secret>,
}

impl Endpoint {
    /// A URL with no credentials.
    pub fn new(url: &str) -> Result<Self, SetupError> {
        let (client, url) = semel_http::client(url)?;
        let secrets = url.password().map(Secret::new).into_iter().collect();
        Ok(Self { client, url, headers: HeaderMap::new(), secrets })
    }

    /// Adds a header whose value is in an environment variable. The value is a credential: it is
    /// hidden in whatever comes back.
    pub fn header_from_env(mut self, name: &str, variable: &str) -> Result<Self, SetupError> {
        let secret = crate::secret_from_env(variable)?;
        let bad = || SetupError::Header(name.into());
        let mut value = HeaderValue::try_from(secret.expose()).map_err(|_| bad())?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name).map_err(|_| bad())?, value);
        self.secrets.push(secret);
        Ok(self)
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Endpoint").field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}

/// Posts a tool's arguments, as JSON, to a URL. An effect also gets an `Idempotency-Key` header.
///
/// | What happens | What it means for an effect |
/// |---|---|
/// | 2xx | Done. The body is the result. |
/// | 408, 409, 425, 429 | Sent again if it is idempotent, and otherwise failed. |
/// | Any other 4xx | Failed. |
/// | No connection | Unsent. |
/// | 3xx, 5xx, a timeout, a lost connection | In doubt. |
#[derive(Debug)]
pub struct HttpTool(pub Endpoint);

#[async_trait]
impl Handler for HttpTool {
    async fn call(&self, arguments: Json, call: Call) -> Result<Json, ToolError> {
        let Endpoint { client, url, headers, secrets } = &self.0;
        let mut post = client
            .post(url.clone())
            .header(CONTENT_TYPE, "application/json")
            .headers(headers.clone());
        if let Some(intent) = call.intent {
            post = post.header("idempotency-key", intent.to_string());
        }
        let response =
            post.body(arguments.to_string()).send().await.map_err(|error| {
                match error.is_connect() {
                    true => ToolError::Unsent(semel_http::describe(error)),
                    false => ToolError::InDoubt(semel_http::describe(error)),
                }
            })?;

        let status = response.status();
        let body = semel_http::text(response, call.max_result.as_u64()).await;
        let body = body
            .map_err(semel_http::describe)
            .map(|body| body.map(|text| Secret::scrub(secrets, text)));
        if status.is_success() {
            return Ok(crate::result(
                &body.map_err(ToolError::InDoubt)?.map_err(ToolError::TooLarge)?,
            ));
        }
        let detail = body.ok().and_then(Result::ok).unwrap_or_default();
        let cause = format!("the tool answered {status}: {}", excerpt(&detail))
            .trim_end_matches([':', ' '])
            .to_owned();
        Err(match status.as_u16() {
            // 409 is how a server says that an earlier try under this key is still running.
            408 | 409 | 425 | 429 => ToolError::Busy(cause),
            400..500 => ToolError::Failed(cause),
            _ => ToolError::InDoubt(cause),
        })
    }
}
