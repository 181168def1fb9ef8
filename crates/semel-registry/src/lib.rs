//! An ACDP registry on a Semel store. Whatever it answers is on disk by then.
//!
//! ```
//! use std::sync::Arc;
//!
//! use semel_acdp::{Algorithm, Client, Draft, Identity, SigningKey, Visibility};
//! use semel_registry::{Config, Registry};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), semel_acdp::Error> {
//! let registry = Registry::open(Arc::new(semel_store::MemoryStore::default()), Config::default())?;
//! let author = Identity::key(SigningKey::generate(Algorithm::Ed25519));
//! let signed = author.sign(&Draft::new("Hello", Visibility::Public))?;
//!
//! let client = Client::builder(registry).identity(author).build();
//! let published = client.publish(&signed, Some("hello-1")).await?;
//! assert_eq!(client.retrieve(&published.ctx_id).await?.evidence().log_index, Some(0));
//! # Ok(())
//! # }
//! ```
//!
//! A [`Registry`] is itself a [`Transport`](semel_acdp::Transport), and [`Registry::serve`] puts it
//! on a socket. [`Local`] shares the one in a folder between processes.

mod auth;
mod config;
mod layout;
mod ledger;
mod local;
mod log;
mod publish;
mod read;
mod registry;
mod routes;
mod search;

pub use config::{Access, Config};
pub use local::Local;
pub use registry::Registry;
