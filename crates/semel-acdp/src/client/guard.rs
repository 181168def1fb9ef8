//! Fetches addresses that someone else chose, without letting them reach a private network.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use acdp_safe_http::{MAX_REDIRECTS, SsrfPolicy};
use async_trait::async_trait;
use http::{Request, Response};
use semel_http::Url;
use tokio::sync::OnceCell;

use super::Transport;
use super::transport::exchange;
use crate::{Code, Error};

/// Looks up host names.
#[async_trait]
pub trait Resolver: Send + Sync + 'static {
    /// Every address of a host.
    async fn resolve(&self, host: &str) -> std::io::Result<Vec<IpAddr>>;
}

struct System;

#[async_trait]
impl Resolver for System {
    async fn resolve(&self, host: &str) -> std::io::Result<Vec<IpAddr>> {
        Ok(tokio::net::lookup_host((host, 0)).await?.map(|address| address.ip()).collect())
    }
}

/// Allows only HTTPS, to a name whose every address is public, with no redirect to another host or port.
#[derive(Clone)]
pub struct Guard {
    names: Names,
    client: Arc<OnceCell<semel_http::Client>>,
}

#[derive(Clone)]
struct Names(Arc<dyn Resolver>);

fn forbidden(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::ForbiddenAddress, cause)
}

impl Names {
    async fn public(&self, host: &str) -> Result<Vec<IpAddr>, Error> {
        let found = self.0.resolve(host).await;
        let addresses = found.map_err(|error| {
            Error::new(Code::Unreachable, format_args!("cannot look up {host}: {error}"))
        })?;
        for address in &addresses {
            SsrfPolicy::default().classify_ip(*address).map_err(|refusal| {
                forbidden(format_args!("{host} is not a public host: {refusal}"))
            })?;
        }
        Ok(addresses)
    }
}

// The check is made on the very answer that is connected to, so a name cannot change in between.
impl reqwest::dns::Resolve for Names {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let names = self.clone();
        Box::pin(async move {
            let addresses =
                names.public(name.as_str()).await?.into_iter().map(|ip| SocketAddr::new(ip, 0));
            Ok(Box::new(addresses) as reqwest::dns::Addrs)
        })
    }
}

impl Default for Guard {
    fn default() -> Self {
        Self::new(System)
    }
}

impl Guard {
    /// A guard that looks names up in this way.
    pub fn new(resolver: impl Resolver) -> Self {
        Self { names: Names(Arc::new(resolver)), client: Arc::default() }
    }

    /// The addresses that a fetch of this URL would connect to. It connects to none.
    pub async fn admit(&self, url: &str) -> Result<Vec<IpAddr>, Error> {
        self.names.public(Self::parse(url)?.host_str().unwrap_or_default()).await
    }

    /// Checks that a redirect stays where it was.
    pub fn admit_redirect(from: &str, to: &str) -> Result<(), Error> {
        SsrfPolicy::default().classify_redirect(from, to).map_err(forbidden)
    }

    fn parse(url: &str) -> Result<Url, Error> {
        SsrfPolicy::default().classify_url(url).map_err(forbidden)?;
        Url::parse(url).map_err(forbidden)
    }

    pub(super) async fn send(
        &self,
        url: &str,
        request: Request<Vec<u8>>,
    ) -> Result<Response<Vec<u8>>, Error> {
        let url = Self::parse(url)?;
        let redirects = reqwest::redirect::Policy::custom(|next| {
            match Self::admit_redirect(next.previous()[0].as_str(), next.url().as_str()) {
                Err(refusal) => next.error(refusal),
                Ok(()) if next.previous().len() > MAX_REDIRECTS => next.stop(),
                Ok(()) => next.follow(),
            }
        });
        // A proxy would look the name up itself.
        let build = async || {
            semel_http::builder()
                .no_proxy()
                .dns_resolver(self.names.clone())
                .redirect(redirects)
                .build()
        };
        let client = self.client.get_or_try_init(build).await;
        exchange(
            client.map_err(|error| Error::new(Code::Setup, semel_http::describe(error)))?,
            url,
            request,
        )
        .await
    }

    /// What is at an address.
    pub async fn fetch(&self, url: &str) -> Result<Vec<u8>, Error> {
        super::link::success(self.send(url, Request::default()).await?)
    }
}

/// A registry that is known only from an id.
pub(super) struct Foreign {
    pub(super) guard: Guard,
    pub(super) url: String,
}

#[async_trait]
impl Transport for Foreign {
    fn url(&self) -> Option<&str> {
        Some(&self.url)
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error> {
        self.guard.send(&format!("{}{}", self.url, request.uri()), request).await.map_err(
            |mut error| {
                if matches!(error.code, Code::ForbiddenAddress | Code::Unreachable) {
                    error.message +=
                        "; if this registry is yours, give its URL in the map of registries";
                }
                error
            },
        )
    }
}
