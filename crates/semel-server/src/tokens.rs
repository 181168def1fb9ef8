//! Who may call, and as what.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The version that this build writes, and the newest that it reads.
const VERSION: u32 = 1;
/// The names that stand for the main token and for the folder's socket.
pub(crate) const ADMIN: &str = "admin";
pub(crate) const LOCAL: &str = "local";

/// What a token may do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Send events, and wait for their outputs.
    Send,
    /// See everything, and change nothing.
    Read,
    /// List and decide approvals and effects in doubt.
    Approve,
    /// All of those, and retry, cancel and retract.
    Admin,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for Role {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut known = [Self::Send, Self::Read, Self::Approve, Self::Admin].into_iter();
        known
            .find(|role| role.to_string() == name)
            .ok_or("the roles are send, read, approve and admin")
    }
}

/// Why a token cannot be read, made or revoked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TokenError(String);

fn in_file(path: &Path, cause: impl std::fmt::Display) -> TokenError {
    TokenError(format!("{}: {cause}", path.display()))
}

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) name: Arc<str>,
    pub(crate) roles: Arc<[Role]>,
}

impl Caller {
    pub(crate) fn owner(name: &str) -> Self {
        Self { name: name.into(), roles: [Role::Admin].into() }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Named {
    version: u32,
    tokens: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// BLAKE3, in hex. A token is random, so it needs no salt.
    hash: String,
    roles: BTreeSet<Role>,
}

/// The tokens of a data folder. Only the main one is kept in the clear.
#[derive(Clone, Debug)]
pub struct TokenFile(PathBuf);

fn new_token() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a random source");
    format!("semel_{}", hex::encode(bytes))
}

impl TokenFile {
    /// The tokens of this folder.
    pub fn new(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// Where the main token is.
    pub fn main_path(&self) -> PathBuf {
        self.0.join("token")
    }

    fn named_path(&self) -> PathBuf {
        self.0.join("tokens.json")
    }

    /// The main token, which is made if there is none.
    pub fn main(&self) -> Result<String, TokenError> {
        let (path, _lock) = (self.main_path(), self.lock()?);
        if !path.exists() {
            self.write(&path, &format!("{}\n", new_token()))?;
        }
        let token = fs::read_to_string(&path).map_err(|error| in_file(&path, error))?;
        Some(token.trim().to_owned())
            .filter(|token| !token.is_empty())
            .ok_or_else(|| in_file(&path, "it is empty; delete it, and another token is made"))
    }

    /// Makes a named token, and gives it. It cannot be read again.
    pub fn add(
        &self,
        name: &str,
        roles: impl IntoIterator<Item = Role>,
    ) -> Result<String, TokenError> {
        let token = new_token();
        self.change(|tokens| {
            if [ADMIN, LOCAL, ""].contains(&name) || tokens.contains_key(name) {
                return Err(TokenError(format!("the name {name:?} is taken; choose another")));
            }
            tokens.insert(
                name.into(),
                Entry {
                    hash: blake3::hash(token.as_bytes()).to_string(),
                    roles: roles.into_iter().collect(),
                },
            );
            Ok(token)
        })
    }

    /// Revokes a named token. A running server refuses it from its next request.
    pub fn revoke(&self, name: &str) -> Result<(), TokenError> {
        self.change(|tokens| {
            tokens
                .remove(name)
                .map(drop)
                .ok_or_else(|| TokenError(format!("there is no named token {name:?}")))
        })
    }

    /// Each named token's roles.
    pub fn list(&self) -> Result<BTreeMap<String, BTreeSet<Role>>, TokenError> {
        Ok(self.read()?.tokens.into_iter().map(|(name, entry)| (name, entry.roles)).collect())
    }

    fn read(&self) -> Result<Named, TokenError> {
        let path = self.named_path();
        let named: Named = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Named::default(),
            read => serde_json::from_slice(&read.map_err(|error| in_file(&path, error))?)
                .map_err(|error| in_file(&path, error))?,
        };
        match named.version {
            ..=VERSION => Ok(named),
            newer => Err(in_file(
                &path,
                format_args!(
                    "it has format {newer}, and this build reads up to {VERSION}; upgrade Semel"
                ),
            )),
        }
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&mut BTreeMap<String, Entry>) -> Result<T, TokenError>,
    ) -> Result<T, TokenError> {
        let _lock = self.lock()?;
        let mut named = Named { version: VERSION, ..self.read()? };
        let value = change(&mut named.tokens)?;
        self.write(
            &self.named_path(),
            &serde_json::to_string_pretty(&named).expect("it is plain data"),
        )
        .map(|()| value)
    }

    /// Without this, an `add` beside a `revoke` could bring the revoked token back.
    fn lock(&self) -> Result<File, TokenError> {
        let lock = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let file = File::create(self.0.join("tokens.lock"))?;
            file.lock().map(|()| file)
        };
        lock().map_err(|error: io::Error| in_file(&self.0, error))
    }

    /// Whole, synced, and for the owner alone.
    fn write(&self, path: &Path, text: &str) -> Result<(), TokenError> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(&self.0)?.sync_all()
        };
        write().map_err(|error: io::Error| in_file(path, error))
    }
}

/// The tokens that a server takes.
pub struct Tokens {
    main: (blake3::Hash, Caller),
    file: Option<TokenFile>,
    named: Mutex<Loaded>,
}

#[derive(Default)]
struct Loaded {
    /// Which file this was read from: its inode, and when that last changed.
    stamp: Option<(u64, i64, i64)>,
    tokens: Vec<(blake3::Hash, Caller)>,
}

impl Tokens {
    /// One token, which may do everything.
    pub fn new(main: &str) -> Self {
        Self {
            main: (blake3::hash(main.as_bytes()), Caller::owner(ADMIN)),
            file: None,
            named: Mutex::default(),
        }
    }

    /// Also takes the named tokens of a folder, as they are at each request.
    pub fn with_named(self, file: TokenFile) -> Result<Self, TokenError> {
        file.read().map(|_| Self { file: Some(file), ..self })
    }

    /// Only hashes are compared, and `blake3::Hash` compares in constant time.
    pub(crate) fn find(&self, token: &[u8]) -> Option<Caller> {
        let hash = blake3::hash(token);
        if hash == self.main.0 {
            return Some(self.main.1.clone());
        }
        let (file, mut named) = (self.file.as_ref()?, self.named.lock());
        let stamp = fs::metadata(file.named_path())
            .ok()
            .map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
        if named.stamp != stamp {
            let read = file.read().inspect_err(
                |error| tracing::error!(%error, "no named token is taken until this is mended"),
            );
            let parse = |(name, entry): (String, Entry)| {
                Some((
                    entry.hash.parse().ok()?,
                    Caller { name: name.into(), roles: entry.roles.into_iter().collect() },
                ))
            };
            *named = Loaded {
                stamp,
                tokens: read.unwrap_or_default().tokens.into_iter().filter_map(parse).collect(),
            };
        }
        named.tokens.iter().find(|(known, _)| *known == hash).map(|(_, caller)| caller.clone())
    }
}
