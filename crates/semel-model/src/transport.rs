//! Sends one request over HTTP, once.

use semel_core::{Error, Json, Reason, Secret, Usage};
use semel_http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use semel_http::{Client, Url};

use crate::codec::Codec;
use crate::config::variable;
use crate::fault::Fault;
use crate::{ConfigError, ModelConfig, Request};

const MAX_REPLY: u64 = 64 << 20;

/// A reply's raw text, and what it cost.
pub(crate) struct Paid {
    pub(crate) body: String,
    pub(crate) usage: Usage,
}

impl Paid {
    /// A count that is missing or zero is estimated at four bytes a token, so that no call is free.
    pub(crate) fn new(
        body: String,
        request_bytes: usize,
        (input, output): (Option<u64>, Option<u64>),
    ) -> Self {
        let (input, output) =
            (input.filter(|tokens| *tokens > 0), output.filter(|tokens| *tokens > 0));
        let estimate = |bytes: usize| bytes.div_ceil(4) as u64;
        let usage = Usage {
            input: input.unwrap_or(estimate(request_bytes)),
            output: output.unwrap_or(estimate(body.len())),
            estimated: input.is_none() || output.is_none(),
        };
        Self { body, usage }
    }
}

pub(crate) struct Http {
    pub(crate) codec: &'static dyn Codec,
    pub(crate) base_url: String,
    client: Client,
    url: Url,
    headers: HeaderMap,
    key: Option<Secret>,
}

impl Http {
    pub(crate) fn new(
        codec: &'static dyn Codec,
        config: &ModelConfig,
    ) -> Result<Self, ConfigError> {
        let api = codec.api();
        let (client, mut url) =
            semel_http::client(config.base_url.as_deref().unwrap_or(api.base_url))?;
        let base_url = url.to_string();
        url.set_path(&codec.path(url.path().trim_end_matches('/'), &config.name));

        let key_env = config.api_key_env.as_deref().unwrap_or(api.key_env);
        let key = variable(key_env).map(|key| Secret::new(&key));
        if key.is_none() && (config.base_url.is_none() || config.api_key_env.is_some()) {
            return Err(ConfigError::NoKey(key_env.into()));
        }
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in api.headers {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        if let Some(key) = &key {
            let (name, prefix) = api.key_header;
            let value = HeaderValue::try_from([prefix, key.expose()].concat());
            let mut value = value.map_err(|_| ConfigError::BadKey(key_env.into()))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Self { codec, base_url, client, url, headers, key })
    }

    pub(crate) async fn send(
        &self,
        config: &ModelConfig,
        request: &Request<'_>,
    ) -> Result<Paid, Fault> {
        let body = self.codec.encode(config, request).merged(&config.extra).to_string();
        let request_bytes = body.len();
        let post = self
            .client
            .post(self.url.clone())
            .headers(self.headers.clone())
            .timeout(config.timeout);
        let response = post.body(body).send().await.map_err(|error| match error.is_connect() {
            true => {
                Fault::Busy { cause: semel_http::describe(error), throttled: false, wait: None }
            }
            false => Fault::Broken { cause: semel_http::describe(error) },
        })?;

        let (status, headers) = (response.status(), response.headers().clone());
        let body = semel_http::text(response, MAX_REPLY)
            .await
            .map_err(|error| Fault::Broken { cause: semel_http::describe(error) })?;
        let body = body.map_err(|size| {
            let message = format!(
                "the model's reply is at least {size} bytes, over the limit of {MAX_REPLY}"
            );
            Fault::Final(Error::new(Reason::Model, message))
        })?;
        let body = Secret::scrub(&self.key, body);
        if !status.is_success() {
            return Err(Fault::of_response(status.as_u16(), &headers, &body));
        }

        let json = body.parse::<Json>().unwrap_or_else(|_| Json::null());
        // Some gateways send their headers early, and then report a fault under a 200.
        if json.field("error").is_some_and(|error| !error.is_null()) {
            let status = json
                .field("error.code")
                .and_then(|code| code.parse().ok())
                .filter(|code| (400..600).contains(code));
            return Err(Fault::of_response(status.unwrap_or(502), &headers, &body));
        }
        Ok(Paid::new(body, request_bytes, self.codec.usage(&json)))
    }
}
