//! How a request reaches a registry.

use std::time::Duration;

use async_trait::async_trait;
use http::{Request, Response};
use semel_http::Url;

use crate::{Code, Error};

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
/// A context has at most 1 MiB, but a lineage comes whole.
pub(super) const MAX_RESPONSE: u64 = 32 << 20;

/// Carries requests to one registry. A request's URI is only a path and a query.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// The registry's URL, or `None` if it belongs to this data folder or process.
    fn url(&self) -> Option<&str>;

    /// Sends a request once. It fails only if no response came.
    async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error>;
}

/// A registry at an address that the user chose, so it may be a private one.
#[derive(Debug)]
pub struct Remote {
    client: semel_http::Client,
    url: String,
}

impl Remote {
    /// The registry at this URL. Plain HTTP is for this machine only, since it would carry tokens
    /// and the keys that receipts are checked with.
    pub fn new(url: &str) -> Result<Self, Error> {
        let (client, url) =
            semel_http::client(url).map_err(|error| Error::new(Code::Setup, error))?;
        if url.scheme() == "http" && !semel_http::is_loopback(&url) {
            return Err(Error::new(Code::Setup, "a registry on another machine needs https://"));
        }
        if url.password().is_some()
            || !url.username().is_empty()
            || url.query().is_some()
            || url.fragment().is_some()
        {
            return Err(Error::new(
                Code::Setup,
                "a registry's URL takes no user, password or query; agents sign in with their keys",
            ));
        }
        Ok(Self::with_client(client, url.as_str()))
    }

    /// The same, through a client that is set up already.
    pub fn with_client(client: semel_http::Client, url: &str) -> Self {
        Self { client, url: url.trim_end_matches('/').into() }
    }
}

#[async_trait]
impl Transport for Remote {
    fn url(&self) -> Option<&str> {
        Some(&self.url)
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error> {
        let url = Url::parse(&format!("{}{}", self.url, request.uri()))
            .map_err(|error| Error::new(Code::Setup, error))?;
        exchange(&self.client, url, request).await
    }
}

pub(super) async fn exchange(
    client: &semel_http::Client,
    url: Url,
    request: Request<Vec<u8>>,
) -> Result<Response<Vec<u8>>, Error> {
    let (head, body) = request.into_parts();
    let sending =
        client.request(head.method, url).headers(head.headers).body(body).timeout(TIMEOUT);
    let mut response = sending.send().await.map_err(failed)?;
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    let body = semel_http::bytes(response, MAX_RESPONSE).await.map_err(failed)?;
    let too_large = |size| {
        Error::new(
            Code::BadResponse,
            format_args!("the response is at least {size} bytes, over the limit of {MAX_RESPONSE}"),
        )
    };
    let mut response = Response::new(body.map_err(too_large)?);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

fn failed(error: reqwest::Error) -> Error {
    // The guard refuses from inside the client, as it resolves a name or meets a redirect.
    let mut causes =
        std::iter::successors(std::error::Error::source(&error), |cause| (*cause).source());
    match causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        Some(refusal) => refusal.clone(),
        None if error.is_connect() => Error::new(Code::Unreachable, semel_http::describe(error)),
        None => Error::new(Code::NoAnswer, semel_http::describe(error)),
    }
}
