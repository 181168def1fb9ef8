use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acdp_did::DidDocument;
use lru::LruCache;
use parking_lot::Mutex;

use crate::{Code, Error, Guard, Retry, Trust};

/// How long a fetched document, a registry's capabilities or a list of revocations is gone by.
pub(super) const CACHED: Duration = Duration::from_secs(60);
pub(super) const CACHE_SIZE: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// Finds DID documents: a pinned one, or else the one that a did:web's host serves.
pub struct Directory {
    pub(super) pinned: Trust,
    pub(super) guard: Guard,
    fetched: Mutex<LruCache<String, (Instant, Arc<DidDocument>)>>,
}

impl Directory {
    /// A directory that knows what `pinned` does, and fetches through this guard.
    pub fn new(pinned: Trust, guard: Guard) -> Self {
        Self { pinned, guard, fetched: LruCache::new(CACHE_SIZE).into() }
    }

    /// What is pinned, and the document that should list this key.
    pub async fn trust(&self, key_id: &str) -> Result<Trust, Error> {
        let mut trust = self.pinned.clone();
        self.learn(&mut trust, key_id).await.map(|()| trust)
    }

    pub(super) async fn learn(&self, trust: &mut Trust, key_id: &str) -> Result<(), Error> {
        let (did, fragment) = key_id.split_once('#').unwrap_or((key_id, ""));
        if trust.knows(did) {
            return Ok(());
        }
        let cached = self.fetched.lock().get(did).cloned();
        let document = match cached.filter(|(at, document)| {
            at.elapsed() < CACHED && document.find_by_fragment(fragment).is_some()
        }) {
            Some((_, document)) => document,
            None => {
                let fetched =
                    async { parse(did, &self.guard.fetch(&acdp_did::did_web_to_url(did)?).await?) };
                let document = fetched.await.map_err(|error| {
                    let code = if error.retry() == Retry::Never {
                        Code::KeyResolutionFailed
                    } else {
                        Code::KeyResolutionUnreachable
                    };
                    Error::new(
                        code,
                        format_args!(
                            "cannot get the DID document of {did} ({error}); host it, or pin a copy"
                        ),
                    )
                })?;
                self.fetched.lock().put(did.into(), (Instant::now(), document.clone()));
                document
            }
        };
        trust.add(document);
        Ok(())
    }
}

pub(super) fn parse(did: &str, bytes: &[u8]) -> Result<Arc<DidDocument>, Error> {
    let document = (bytes.len() <= acdp_safe_http::MAX_METADATA_BYTES)
        .then(|| serde_json::from_slice::<DidDocument>(bytes).ok())
        .flatten();
    let wrong = || {
        Error::new(
            Code::KeyResolutionFailed,
            format_args!("what was served is not the DID document of {did}"),
        )
    };
    document.filter(|document| document.id == did).map(Arc::new).ok_or_else(wrong)
}
