//! The Agent Context Distribution Protocol: results that are signed, published, and checked by anyone.
//!
//! ```
//! use semel_acdp::{Algorithm, Draft, Identity, SigningKey, Trust, Visibility};
//!
//! let author = Identity::key(SigningKey::generate(Algorithm::Ed25519));
//! let draft = Draft::new("Disk usage", Visibility::Public).with_answer("db-1 is 91% full.")?;
//! let signed = author.sign(&draft)?;
//!
//! let request = serde_json::from_str(signed.as_str())?;
//! assert_eq!(Trust::default().verify_request(&request)?.fingerprint, author.public_key().fingerprint());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Brings |
//! |---|---|
//! | none | Keys, signing, and verification with no network |
//! | `client` | `Client`, which verifies all that it retrieves |
//! | `agent` (default) | `Publisher`, which makes any agent ground on contexts and publish its answer |

#[cfg(feature = "agent")]
mod agent;
#[cfg(feature = "client")]
mod client;
mod draft;
mod error;
mod hash;
mod identity;
mod key;
mod log;
#[cfg(feature = "client")]
mod step;
mod trust;
mod verified;

#[cfg(feature = "agent")]
pub use agent::{AgentOutput, AgentTask, Lineage, Publisher, Shape};
#[cfg(feature = "client")]
pub use client::{
    Capabilities, Client, ClientBuilder, Directory, Edge, Graph, Guard, Link, Match, Node, Page,
    Published, Query, Remote, Resolver, Transport, Witness,
};
pub use draft::{Draft, Period, Previous, Signed, Visibility};
pub use error::{Code, Error, Retry};
pub use hash::{canonical, content_hash, lineage_id, timestamp, verify_hash};
pub use identity::{Identity, Lifecycle, Signature};
pub use key::{Algorithm, PublicKey, Signer, SigningKey};
pub use log::Checkpoint;
#[cfg(feature = "client")]
pub use step::{EventType, StepEvent};
pub use trust::{KeyUse, Trust};
pub use verified::{Evidence, Receipt, Status, Verified};
