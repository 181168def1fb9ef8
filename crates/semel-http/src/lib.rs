//! The HTTP set-up that Semel's crates share, so that there is one TLS stack and one set of rules.

#[cfg(feature = "serve")]
mod coalesced;
#[cfg(feature = "serve")]
mod serve;
mod socket;
#[cfg(feature = "serve")]
mod watch;

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

pub use reqwest::{Client, ClientBuilder, Response, StatusCode, Url, header};
#[cfg(feature = "serve")]
pub use serve::serve;
pub use socket::Socket;

/// An address that no client can be made for.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The text is not an HTTP address. It is left out of the message, since it may hold a credential.
    #[error("the URL is not valid ({0}); it must start with http:// or https://")]
    Url(String),
    /// TLS could not be set up.
    #[error("cannot set up HTTPS: {0}; check that this machine has CA certificates")]
    Setup(String),
}

/// A client for one address.
///
/// It follows no redirect, which would carry credentials elsewhere, and repeats no request. It uses
/// the proxy in the environment, except for loopback.
pub fn client(url: &str) -> Result<(Client, Url), ClientError> {
    let url = Url::parse(url).map_err(|error| ClientError::Url(error.to_string()))?;
    let mut builder = builder();
    match url.scheme() {
        "https" => {}
        // Loading the system's certificates is slow, and fails where there are none.
        "http" => builder = builder.tls_certs_only([]),
        other => return Err(ClientError::Url(format!("it starts with `{other}:`"))),
    }
    if is_loopback(&url) {
        builder = builder.no_proxy();
    }
    Ok((builder.build().map_err(|error| ClientError::Setup(describe(error)))?, url))
}

/// The settings that every client starts from.
pub fn builder() -> ClientBuilder {
    Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(10))
        // A request sent just as the server closes an idle connection is in doubt. Closing first avoids that.
        .pool_idle_timeout(Duration::from_secs(1))
        .user_agent(concat!("semel/", env!("CARGO_PKG_VERSION")))
}

/// Whether an address is on this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// What went wrong, with its causes and without the URL, whose path or query may be a credential.
pub fn describe(error: reqwest::Error) -> String {
    let place = error
        .url()
        .and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?)));
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    let cause = root.map_or_else(|| error.to_string(), ToString::to_string);
    match place {
        Some(place) if error.is_connect() => format!("cannot connect to {place}: {cause}"),
        Some(place) => format!("no answer from {place}: {cause}"),
        None => cause,
    }
}

/// A response's body. Past `limit` it stops reading, and gives the size as far as it is known.
pub async fn bytes(mut response: Response, limit: u64) -> reqwest::Result<Result<Vec<u8>, u64>> {
    if let Some(size) = response.content_length().filter(|size| *size > limit) {
        return Ok(Err(size));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() as u64 > limit {
            return Ok(Err(body.len() as u64));
        }
    }
    Ok(Ok(body))
}

/// [`bytes`] as text, with U+FFFD for what is not UTF-8.
pub async fn text(response: Response, limit: u64) -> reqwest::Result<Result<String, u64>> {
    let lossy =
        |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into();
    Ok(bytes(response, limit).await?.map(|body| String::from_utf8(body).unwrap_or_else(lossy)))
}
