use std::path::PathBuf;

use chrono::{DateTime, Utc};
use clap::{Args, Subcommand, ValueEnum};
use semel_acdp::{Algorithm, Status};

use super::folder::LOCAL;

#[derive(Debug, Args)]
pub(crate) struct Acdp {
    #[command(subcommand)]
    pub(super) command: Command,
    /// The registry: the data folder's, or a URL
    #[arg(long, global = true, value_name = "local|URL", default_value = LOCAL)]
    pub(super) registry: String,
    /// Where another registry is, if not at https:// and its authority
    #[arg(long, global = true, value_name = "AUTHORITY=URL", value_parser = pair)]
    pub(super) map: Vec<(String, String)>,
    /// Act as this agent of the data folder [default: whichever may]
    #[arg(long, global = true, value_name = "NAME")]
    pub(super) agent: Option<String>,
    /// Act with the key in this file
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "agent")]
    pub(super) key_file: Option<PathBuf>,
    /// Act as this did:web, and not as the key's own did:key
    #[arg(long, global = true)]
    pub(super) did: Option<String>,
    /// The tenant that the registry must take the agent for
    #[arg(long, global = true)]
    pub(super) tenant: Option<String>,
    /// A DID document to go by, in place of the one that its host serves
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) did_document: Vec<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Make a key, for --agent or in --key-file, and print its DID
    Keygen {
        #[arg(long, value_enum, default_value = "ed25519")]
        algorithm: Curve,
    },
    /// Print the DID of a key, or with --did the document to host
    Whoami,
    /// Verify a context, and print it as the registry serves it
    Get { ctx_id: String },
    /// List contexts, newest first
    Search(Search),
    /// Draw what a context came from and what came of it, verifying each
    Lineage {
        /// A context or a lineage
        id: String,
    },
    /// Check a context in a file, with no network
    Verify {
        /// What `get` printed, or - for standard input
        file: PathBuf,
    },
    /// Withdraw a context; its body stays
    Retract(Change),
    /// Undo a retraction
    Republish(Change),
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Curve {
    Ed25519,
    #[value(alias = "ecdsa-p256")]
    P256,
}

impl From<Curve> for Algorithm {
    fn from(curve: Curve) -> Self {
        match curve {
            Curve::Ed25519 => Self::Ed25519,
            Curve::P256 => Self::P256,
        }
    }
}

#[derive(Debug, Args)]
pub(super) struct Change {
    pub(super) ctx_id: String,
    /// Why; whoever reads the context sees this
    #[arg(long)]
    pub(super) reason: Option<String>,
}

#[derive(Debug, Args)]
pub(super) struct Search {
    /// Words that must all be in its title, summary, tags or other descriptions
    pub(super) words: Vec<String>,
    #[arg(long = "type", value_name = "TYPE")]
    pub(super) context_type: Option<String>,
    #[arg(long)]
    pub(super) tag: Vec<String>,
    #[arg(long)]
    pub(super) domain: Option<String>,
    #[arg(long, value_name = "DID")]
    pub(super) author: Option<String>,
    #[arg(long, value_name = "CTX_ID")]
    pub(super) derived_from: Option<String>,
    /// Published at or after this time, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    pub(super) since: Option<DateTime<Utc>>,
    #[arg(long, value_name = "active|superseded|expired|retracted", default_value = "active", value_parser = status)]
    pub(super) status: Status,
    /// The most to list [default: 50 in a table, and all with --json]
    #[arg(long, value_name = "COUNT")]
    pub(super) limit: Option<usize>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (authority, url) =
        text.split_once('=').ok_or("write it as registry.example=http://127.0.0.1:7272")?;
    Ok((authority.into(), url.into()))
}

fn status(word: &str) -> Result<Status, &'static str> {
    let known = [Status::Active, Status::Superseded, Status::Expired, Status::Retracted];
    known.into_iter().find(|status| status.to_string() == word).ok_or("that is not a status")
}
