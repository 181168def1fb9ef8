//! A registry client that verifies what it is given.

mod directory;
mod graph;
mod guard;
mod link;
mod publish;
mod retrieve;
mod search;
mod transport;
mod witness;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use directory::CACHE_SIZE;
pub use directory::Directory;
pub use graph::{Edge, Graph, Node};
use guard::Foreign;
pub use guard::{Guard, Resolver};
use link::Session;
pub use link::{Capabilities, Link};
use lru::LruCache;
use parking_lot::Mutex;
pub use publish::Published;
#[cfg(feature = "agent")]
pub(crate) use publish::check_idempotency_key;
pub use search::{Match, Page, Query};
pub use transport::{Remote, Transport};
pub use witness::Witness;

use crate::{Code, Error, Identity, StepEvent, Trust, Verified};

/// A client of one home registry, which it publishes to, and of any other that an id names.
/// Clones share tokens and caches. Each method makes one try: see [`Error::retry`].
#[derive(Clone)]
pub struct Client {
    inner: Arc<Inner>,
    observer: Option<Arc<dyn Fn(StepEvent) + Send + Sync>>,
}

/// When they were found, and the revocations, by the authority that holds them and their author.
type Revocations = LruCache<(String, String), (Instant, Arc<[Verified]>)>;

struct Inner {
    home: Arc<Session>,
    mapped: HashMap<String, Arc<Session>>,
    foreign: Mutex<LruCache<String, Arc<Session>>>,
    identity: Option<Identity>,
    directory: Directory,
    revocations: Mutex<Revocations>,
    witnesses: Vec<String>,
    quorum: usize,
}

/// Sets up a [`Client`].
#[must_use]
pub struct ClientBuilder {
    home: Arc<dyn Transport>,
    mapped: HashMap<String, Arc<dyn Transport>>,
    identity: Option<Identity>,
    tenant: Option<String>,
    trust: Trust,
    guard: Guard,
    witnesses: Vec<String>,
    quorum: usize,
}

impl ClientBuilder {
    /// Signs, and signs in, as this identity. Without one, the client can only read what is public.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Names the tenant that the home registry must take this client for.
    pub fn tenant(self, tenant: &str) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Says how to reach the registry or witness of an authority. Any other is looked for at
    /// `https://` and its authority, through the guard.
    pub fn registry(mut self, authority: &str, transport: impl Transport) -> Self {
        self.mapped.insert(authority.into(), Arc::new(transport));
        self
    }

    /// Starts from these documents and revocations.
    pub fn trust(self, trust: Trust) -> Self {
        Self { trust, ..self }
    }

    /// Replaces the guard.
    pub fn guard(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    /// Accepts a context only if `quorum` of these did:web witnesses have seen it in its registry's log.
    pub fn witnesses(
        self,
        witnesses: impl IntoIterator<Item = impl Into<String>>,
        quorum: usize,
    ) -> Self {
        let distinct: std::collections::BTreeSet<_> =
            witnesses.into_iter().map(Into::into).collect();
        Self { witnesses: distinct.into_iter().collect(), quorum, ..self }
    }

    /// The client. It connects to nothing yet.
    pub fn build(self) -> Client {
        let Self { home, mapped, identity, tenant, trust, guard, witnesses, quorum } = self;
        // A registry elsewhere is who its certificate says, unless the map gives it another name.
        let url = home
            .url()
            .and_then(|url| semel_http::Url::parse(url).ok())
            .filter(|url| !semel_http::is_loopback(url));
        let renamed = mapped
            .iter()
            .find(|(_, other)| url.is_some() && other.url() == home.url())
            .map(|(name, _)| name.clone());
        let mut home = Session::new(home, renamed.or_else(|| Some(url?.host_str()?.into())));
        home.tenant = tenant;
        let mapped = mapped
            .into_iter()
            .map(|(name, transport)| (name.clone(), Session::new(transport, Some(name)).into()));
        let inner = Inner {
            home: home.into(),
            mapped: mapped.collect(),
            foreign: LruCache::new(CACHE_SIZE).into(),
            identity,
            directory: Directory::new(trust, guard),
            revocations: LruCache::new(CACHE_SIZE).into(),
            witnesses,
            quorum,
        };
        Client { inner: inner.into(), observer: None }
    }
}

impl Client {
    /// Starts on a client whose home is this registry.
    pub fn builder(home: impl Transport) -> ClientBuilder {
        let (mapped, identity, tenant, trust, guard, witnesses, quorum) = Default::default();
        ClientBuilder {
            home: Arc::new(home),
            mapped,
            identity,
            tenant,
            trust,
            guard,
            witnesses,
            quorum,
        }
    }

    /// The same client, which reports each action to this function.
    #[must_use]
    pub fn observed(&self, observer: impl Fn(StepEvent) + Send + Sync + 'static) -> Self {
        Self { inner: self.inner.clone(), observer: Some(Arc::new(observer)) }
    }

    /// Who it acts as.
    pub fn identity(&self) -> Option<&Identity> {
        self.inner.identity.as_ref()
    }

    /// The home registry's URL, or `None` if that is a local one.
    pub fn url(&self) -> Option<&str> {
        self.inner.home.transport.url()
    }

    /// What the home registry can do.
    pub async fn capabilities(&self) -> Result<Arc<Capabilities>, Error> {
        self.inner.home.capabilities().await
    }

    /// The line to the home registry.
    pub fn home(&self) -> Link<'_> {
        Link { client: self, session: self.inner.home.clone() }
    }

    pub(crate) fn signer(&self) -> Result<&Identity, Error> {
        self.identity()
            .ok_or_else(|| Error::new(Code::Setup, "this needs a client with an identity"))
    }

    pub(crate) fn emit(&self, event: StepEvent) {
        if let Some(observer) = &self.observer {
            let agent_id = self.identity().map(|identity| identity.did().into());
            observer(StepEvent {
                agent_id,
                ts: Some(crate::timestamp(chrono::Utc::now())),
                ..event
            });
        }
    }

    async fn link(&self, authority: &str) -> Result<Link<'_>, Error> {
        let Inner { home, mapped, foreign, directory, .. } = &*self.inner;
        let session = match mapped.get(authority) {
            Some(session)
                if session.transport.url().is_none() || session.transport.url() != self.url() =>
            {
                session.clone()
            }
            _ if home.capabilities().await?.authority() == authority => home.clone(),
            _ => {
                let transport =
                    Foreign { guard: directory.guard.clone(), url: format!("https://{authority}") };
                let new = || Session::new(Arc::new(transport), Some(authority.into())).into();
                foreign.lock().get_or_insert(authority.into(), new).clone()
            }
        };
        Ok(Link { client: self, session })
    }

    /// The line to the registry that gave an id.
    async fn link_of(&self, ctx_id: &str) -> Result<Link<'_>, Error> {
        let malformed = |_| {
            Error::new(
                Code::SchemaViolation,
                format_args!(
                    "{ctx_id:?} is not a context's id; those are `acdp://`, a host, `/` and a UUID"
                ),
            )
        };
        let link =
            self.link(acdp_types::CtxId::parse(ctx_id).map_err(malformed)?.authority()).await?;
        link.session.capabilities().await.map(|_| link)
    }
}
