//! The registry in a folder, which any number of processes can use at once.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use http::{Request, Response};
use semel_acdp::{Code, Error, Remote, Transport, Trust};
use semel_http::Socket;
use semel_store::{Backend, StoreError};
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Config, Registry};

/// The registry in a folder. The first process to need it holds it, and answers the others on the
/// folder's socket. If that one ends, the next to need it takes over.
#[derive(Clone)]
pub struct Local {
    folder: PathBuf,
    trust: Trust,
    reached: Arc<Mutex<Option<Arc<Reach>>>>,
}

enum Reach {
    Held { registry: Registry, _serving: DropGuard },
    Beside { remote: Remote, _socket: Socket },
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Setup, format_args!("the local registry: {cause}"))
}

impl Local {
    /// The registry in this folder. It is opened, or made, at the first request.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), trust: Trust::default(), reached: Arc::default() }
    }

    /// If this process is the one to hold the registry, it knows these did:web agents.
    #[must_use]
    pub fn trusting(self, trust: Trust) -> Self {
        Self { trust, ..self }
    }

    /// Opens the registry now, with these settings, and holds it for as long as the `Local` lives.
    /// It fails if another process has it.
    pub async fn hold(folder: &Path, config: Config) -> Result<(Self, Registry), Error> {
        let local = Self::new(folder);
        let (reach, registry) =
            local.open(config).await?.ok_or_else(|| unusable(StoreError::Held(folder.into())))?;
        *local.reached.lock().await = Some(reach.into());
        Ok((local, registry))
    }

    /// `None` if another process holds it.
    async fn open(&self, config: Config) -> Result<Option<(Reach, Registry)>, Error> {
        let folder = self.folder.clone();
        let open = move || match semel_store::open(&folder, Backend::Fjall) {
            Err(StoreError::Held(_)) => Ok(None),
            store => Registry::open(store.map_err(unusable)?, config).map(Some),
        };
        let Some(registry) = tokio::task::spawn_blocking(open).await.map_err(unusable)?? else {
            return Ok(None);
        };
        let socket = Socket::of(&self.folder).map_err(unusable)?;
        let (listener, stop, served) =
            (socket.listen().map_err(unusable)?, CancellationToken::new(), registry.clone());
        let _serving = stop.clone().drop_guard();
        tokio::spawn(async move {
            served.serve(listener, stop.cancelled()).await;
            socket.remove();
        });
        Ok(Some((Reach::Held { registry: registry.clone(), _serving }, registry)))
    }

    async fn reach(&self) -> Result<Arc<Reach>, Error> {
        let mut reached = self.reached.lock().await;
        // Its holder may be opening it, and not listening yet. Each try waits a moment for the lock.
        for _ in 0..60 {
            if let Some(reach) = &*reached {
                return Ok(reach.clone());
            }
            *reached = match Socket::of(&self.folder).ok().filter(Socket::answers) {
                Some(socket) => Some(
                    Reach::Beside {
                        remote: Remote::with_client(
                            socket.client().map_err(unusable)?,
                            Socket::URL,
                        ),
                        _socket: socket,
                    }
                    .into(),
                ),
                None => self
                    .open(Config { trust: self.trust.clone(), ..Config::default() })
                    .await?
                    .map(|(reach, _)| reach.into()),
            };
        }
        Err(Error::new(Code::Unreachable, StoreError::Held(self.folder.clone())))
    }
}

#[async_trait]
impl Transport for Local {
    fn url(&self) -> Option<&str> {
        None
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error> {
        let reach = self.reach().await?;
        let remote = match &*reach {
            Reach::Held { registry, .. } => return registry.send(request).await,
            Reach::Beside { remote, .. } => remote,
        };
        let sent = remote.send(request.clone()).await;
        let Err(error) = &sent else { return sent };
        // The holder has gone.
        self.reached.lock().await.take_if(|current| Arc::ptr_eq(current, &reach));
        if error.code != Code::Unreachable && request.method() != "GET" {
            return sent;
        }
        match &*self.reach().await? {
            Reach::Held { registry, .. } => registry.send(request).await,
            Reach::Beside { remote, .. } => remote.send(request).await,
        }
    }
}
