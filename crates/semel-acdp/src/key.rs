//! Keys on the protocol's two curves.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::{fmt, fs};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ed25519_dalek::Signer as _;
use p256::pkcs8::{DecodePrivateKey, EncodePrivateKey, LineEnding};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Code, Error};

/// A signature algorithm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    /// Every registry accepts it.
    #[default]
    #[serde(rename = "ed25519")]
    Ed25519,
    /// ECDSA on P-256, with SHA-256.
    #[serde(rename = "ecdsa-p256")]
    P256,
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that holds a private key. Implement it to keep the key in a vault or a device.
pub trait Signer: Send + Sync + 'static {
    /// The public half.
    fn public_key(&self) -> PublicKey;

    /// Signs a message. For P-256 the result is r and then s, and not DER.
    fn sign(&self, message: &[u8]) -> Result<[u8; 64], Error>;
}

/// The public half of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublicKey {
    /// An Ed25519 key.
    Ed25519(ed25519_dalek::VerifyingKey),
    /// A P-256 key.
    P256(p256::ecdsa::VerifyingKey),
}

impl PublicKey {
    /// What it verifies.
    pub fn algorithm(&self) -> Algorithm {
        match self {
            Self::Ed25519(_) => Algorithm::Ed25519,
            Self::P256(_) => Algorithm::P256,
        }
    }

    /// What receipts and revocations know it by.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::Ed25519(key) => acdp_crypto::fingerprint_ed25519(key.as_bytes()),
            Self::P256(key) => acdp_crypto::fingerprint_p256_sec1(&key.to_sec1_bytes())
                .expect("it is on the curve"),
        }
    }

    /// The did:key that it is.
    pub fn did(&self) -> String {
        match self {
            Self::Ed25519(key) => acdp_did::did_key_from_ed25519(key.as_bytes()),
            Self::P256(key) => {
                acdp_did::did_key_from_p256_sec1(&key.to_sec1_bytes()).expect("it is on the curve")
            }
        }
    }

    /// The DID document of a did:web. Each key has its fragment. What a retired key signed still
    /// verifies, if a receipt shows that it was published.
    pub fn document(did: &str, current: &[(&str, Self)], retired: &[(&str, Self)]) -> Value {
        let id = |(fragment, _): &(&str, Self)| format!("{did}#{fragment}");
        let method = |key: &(&str, Self)| json!({ "id": id(key), "type": "JsonWebKey2020", "controller": did, "publicKeyJwk": key.1.jwk() });
        json!({
            "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1"],
            "id": did,
            "verificationMethod": current.iter().chain(retired).map(method).collect::<Value>(),
            "assertionMethod": current.iter().map(id).collect::<Value>(),
        })
    }

    fn jwk(&self) -> Value {
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        match self {
            Self::Ed25519(key) => {
                json!({ "kty": "OKP", "crv": "Ed25519", "x": encode(key.as_bytes()) })
            }
            Self::P256(key) => {
                let point = key.to_sec1_point(false);
                let (x, y) = point.as_bytes()[1..].split_at(32);
                json!({ "kty": "EC", "crv": "P-256", "x": encode(x), "y": encode(y) })
            }
        }
    }
}

/// A private key in this process.
#[derive(Clone)]
pub struct SigningKey(Secret);

#[derive(Clone)]
enum Secret {
    Ed25519(ed25519_dalek::SigningKey),
    P256(p256::ecdsa::SigningKey),
}

impl SigningKey {
    /// A new key from the system's random source.
    pub fn generate(algorithm: Algorithm) -> Self {
        loop {
            let mut bytes = [0; 32];
            getrandom::fill(&mut bytes).expect("the system has a random source");
            if let Ok(key) = Self::from_bytes(algorithm, &bytes) {
                return key;
            }
        }
    }

    /// The key with this Ed25519 seed or P-256 scalar.
    pub fn from_bytes(algorithm: Algorithm, bytes: &[u8; 32]) -> Result<Self, Error> {
        Ok(Self(match algorithm {
            Algorithm::Ed25519 => Secret::Ed25519(bytes.into()),
            Algorithm::P256 => Secret::P256(
                p256::ecdsa::SigningKey::from_slice(bytes)
                    .map_err(|_| Error::new(Code::Setup, "the bytes are not a P-256 key"))?,
            ),
        }))
    }

    /// Reads PKCS#8, in PEM.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        let pem = pem.trim_start_matches('\u{feff}').trim();
        let secret = ed25519_dalek::SigningKey::from_pkcs8_pem(pem)
            .map(Secret::Ed25519)
            .or_else(|_| p256::ecdsa::SigningKey::from_pkcs8_pem(pem).map(Secret::P256));
        secret.map(Self).map_err(|_| {
            Error::new(
                Code::Setup,
                "this is not an Ed25519 or P-256 key in unencrypted PKCS#8, which starts with `-----BEGIN PRIVATE KEY-----`; `openssl pkey` converts other forms",
            )
        })
    }

    /// Writes PKCS#8, in PEM.
    pub fn to_pem(&self) -> String {
        let pem = match &self.0 {
            // With the public key in it, OpenSSL and Python would not read it.
            Secret::Ed25519(key) => {
                let pair = ed25519_dalek::pkcs8::KeypairBytes {
                    secret_key: key.to_bytes(),
                    public_key: None,
                };
                pair.to_pkcs8_pem(LineEnding::LF)
            }
            Secret::P256(key) => key.to_pkcs8_pem(LineEnding::LF),
        };
        pem.expect("a key can always be written").to_string()
    }

    /// Reads a key's file. One that other users can read is refused.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let metadata = fs::metadata(path).map_err(|error| file_error(path, error))?;
        if !metadata.is_file() || metadata.len() > 16 << 10 {
            return Err(file_error(path, "it is not a key's file"));
        }
        if metadata.permissions().mode() & 0o007 != 0 {
            return Err(file_error(
                path,
                "every user can read or change it; run `chmod 600` on it",
            ));
        }
        let pem = fs::read(path).map_err(|error| file_error(path, error))?;
        Self::from_pem(&String::from_utf8_lossy(&pem))
            .map_err(|error| file_error(path, error.message))
    }

    /// Writes a file that only its owner can read, whole and synced. It replaces no file.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let write = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(self.to_pem().as_bytes())?;
            file.as_file().sync_all()?;
            file.persist_noclobber(path)?;
            // The folder may be new too.
            fs::File::open(folder)?.sync_all()?;
            fs::File::open(folder.join("..")).map_or(Ok(()), |parent| parent.sync_all())
        };
        write().map_err(|error: std::io::Error| match error.kind() {
            ErrorKind::AlreadyExists => {
                file_error(path, "it exists, and a key is never replaced; choose another name")
            }
            _ => file_error(path, error),
        })
    }

    /// The key in a file, which is made first if it is missing.
    pub fn load_or_generate(path: &Path) -> Result<Self, Error> {
        if !path.exists() {
            let saved = Self::generate(Algorithm::default()).save(path);
            // Another process may have got there first.
            saved.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
        }
        Self::load(path)
    }
}

fn file_error(path: &Path, cause: impl fmt::Display) -> Error {
    Error::new(Code::Setup, format_args!("the key file {}: {cause}", path.display()))
}

impl Signer for SigningKey {
    fn public_key(&self) -> PublicKey {
        match &self.0 {
            Secret::Ed25519(key) => PublicKey::Ed25519(key.verifying_key()),
            Secret::P256(key) => PublicKey::P256(*key.verifying_key()),
        }
    }

    fn sign(&self, message: &[u8]) -> Result<[u8; 64], Error> {
        Ok(match &self.0 {
            Secret::Ed25519(key) => key.sign(message).to_bytes(),
            Secret::P256(key) => {
                let signature: p256::ecdsa::Signature = key.sign(message);
                signature.normalize_s().to_bytes().into()
            }
        })
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SigningKey").field(&self.public_key().fingerprint()).finish()
    }
}
