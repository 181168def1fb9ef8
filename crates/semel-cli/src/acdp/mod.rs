//! `semel acdp`.

mod args;
mod draw;
pub(crate) mod folder;
mod remote;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
pub(crate) use args::Acdp;
use args::{Change, Command, Search};
use semel_acdp::{
    Client, Code, Error, Graph, Identity, Match, Query, Receipt, Remote, SigningKey, Status,
};
use semel_registry::{Config, Registry};
use serde_json::json;

use crate::args::Args;
use crate::terminal::{inert, json_line, say, table};
use crate::{BadInput, Exit};

/// How many contexts a table has, unless told.
const ROWS: usize = 50;

pub(crate) async fn run(args: &Args, acdp: &Acdp) -> Result<Exit> {
    if args.url.is_some() {
        return remote::run(args, acdp).await.map(|()| Exit::Fine);
    }
    let (clients, out) = (|| acdp.clients(&args.data), &mut io::stdout());
    match &acdp.command {
        Command::Keygen { algorithm } => {
            let file = acdp
                .named_key(&args.data)
                .unwrap_or_else(|| folder::key_file(&args.data, "default"));
            let key = SigningKey::generate((*algorithm).into());
            let identity = folder::identity(key.clone(), acdp.did.as_deref())?;
            key.save(&file)?;
            say(format_args!(
                "The key is in {}, which only you can read. Back it up: it cannot be made again.",
                file.display()
            ));
            describe(&identity, &file, args.json)?;
        }
        Command::Whoami => {
            let identities = acdp.identities(&args.data)?;
            if identities.is_empty() {
                return Err(no_key(&args.data));
            }
            identities
                .iter()
                .try_for_each(|(file, identity)| describe(identity, file, args.json))?;
        }
        Command::Get { ctx_id } => {
            let context = as_any(&clients()?, async |client| client.inspect(ctx_id).await).await?;
            json_line(out, context.json())?;
            say(draw::verdict(context.status(), context.evidence()));
        }
        Command::Search(search) => find(&clients()?, search, args.json).await?,
        Command::Lineage { id } => {
            show_graph(
                &as_any(&clients()?, async |client| client.graph(id).await).await?,
                args.json,
            )?;
        }
        Command::Verify { file } => return verify(args, acdp, file).await,
        Command::Retract(Change { ctx_id, reason })
        | Command::Republish(Change { ctx_id, reason }) => {
            let clients = clients()?;
            if clients[0].identity().is_none() {
                return Err(no_key(&args.data));
            }
            let change = async |client: &Client| match acdp.command {
                Command::Retract(_) => client.retract(ctx_id, reason.as_deref()).await,
                _ => client.republish(ctx_id, reason.as_deref()).await,
            };
            say(format_args!("{ctx_id} is now {}.", as_any(&clients, change).await?.status()));
        }
    }
    Ok(Exit::Fine)
}

fn no_key(data: &Path) -> anyhow::Error {
    BadInput(anyhow!(
        "{} has no keys; name one with --key-file, or another folder with --data",
        data.display()
    ))
    .into()
}

impl Acdp {
    fn named_key(&self, data: &Path) -> Option<PathBuf> {
        self.key_file.clone().or_else(|| Some(folder::key_file(data, self.agent.as_ref()?)))
    }

    fn identities(&self, data: &Path) -> Result<Vec<(PathBuf, Identity)>> {
        let files = self.named_key(data).map_or_else(|| folder::key_files(data), |file| vec![file]);
        let load = |file: PathBuf| {
            Ok((file.clone(), folder::identity(SigningKey::load(&file)?, self.did.as_deref())?))
        };
        files.into_iter().map(load).collect()
    }

    /// A client for each identity that the command may act as, or else one with none.
    fn clients(&self, data: &Path) -> Result<Vec<Client>> {
        let (local, trust) =
            (folder::registry(data), folder::pinned(self.did_document.clone()).map_err(BadInput)?);
        let mut identities: Vec<_> =
            self.identities(data)?.into_iter().map(|(_, identity)| Some(identity)).collect();
        identities.resize(identities.len().max(1), None);
        let build = |identity: Option<Identity>| {
            let mut builder = match &*self.registry {
                folder::LOCAL if folder::registry_folder(data).exists() => {
                    Client::builder(local.clone().trusting(trust.clone()))
                }
                // Looking must not make a registry.
                folder::LOCAL => Client::builder(Registry::open(
                    Arc::new(semel_store::MemoryStore::default()),
                    Config::default(),
                )?),
                url => Client::builder(Remote::new(url)?),
            };
            for (authority, url) in &self.map {
                builder = builder.registry(authority, Remote::new(url)?);
            }
            builder = self.tenant.iter().fold(builder, |builder, tenant| builder.tenant(tenant));
            Ok(identity
                .into_iter()
                .fold(builder, semel_acdp::ClientBuilder::identity)
                .trust(trust.clone())
                .build())
        };
        identities.into_iter().map(build).collect()
    }
}

/// Acts as the first identity that the registry lets.
async fn as_any<T>(
    clients: &[Client],
    act: impl AsyncFn(&Client) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut result = act(&clients[0]).await;
    for client in &clients[1..] {
        if result
            .as_ref()
            .is_err_and(|error| matches!(error.code, Code::NotFound | Code::NotAuthorized))
        {
            result = act(client).await;
        }
    }
    result
}

fn describe(identity: &Identity, file: &Path, json: bool) -> io::Result<()> {
    let (out, key) = (&mut io::stdout(), identity.public_key());
    if identity.did().starts_with("did:web:") {
        say(format_args!("Host this as the DID document of {}:", identity.did()));
        return json_line(out, &identity.document());
    }
    match json {
        true => json_line(
            out,
            &json!({ "did": identity.did(), "algorithm": key.algorithm(), "fingerprint": key.fingerprint(), "file": file.to_string_lossy() }),
        ),
        false => writeln!(out, "{}", identity.did()),
    }
}

fn show_graph(graph: &Graph, json: bool) -> io::Result<()> {
    let out = &mut io::stdout();
    if json { json_line(out, graph) } else { write!(out, "{}", draw::graph(graph)) }?;
    if graph.truncated {
        say(format_args!(
            "These are the nearest {}; ask about one at the edge to go further.",
            graph.nodes.len()
        ));
    }
    Ok(())
}

impl Search {
    fn query(&self) -> Query {
        let joined = |parts: &[String], between| (!parts.is_empty()).then(|| parts.join(between));
        Query {
            q: joined(&self.words, " "),
            context_type: self.context_type.clone(),
            tags: joined(&self.tag, ","),
            domain: self.domain.clone(),
            agent_id: self.author.clone(),
            derived_from: self.derived_from.clone(),
            created_after: self.since,
            status: Some(self.status),
            ..Query::default()
        }
    }

    fn most(&self, json: bool) -> usize {
        self.limit.unwrap_or(if json { usize::MAX } else { ROWS })
    }
}

async fn find(clients: &[Client], search: &Search, json: bool) -> Result<()> {
    let (most, mut matches) = (search.most(json), Vec::new());
    for client in clients {
        matches.extend(client.search_up_to(&search.query(), most.saturating_add(1)).await?);
    }
    list(matches, most, json)
}

fn list(matches: Vec<Match>, most: usize, json: bool) -> Result<()> {
    let mut found: indexmap::IndexMap<_, _> =
        matches.into_iter().map(|found| (found.ctx_id.clone(), found)).collect();
    found.sort_by(|_, a, _, b| b.created_at.cmp(&a.created_at));
    let (out, shown) = (&mut io::BufWriter::new(io::stdout()), found.values().take(most));
    if json {
        shown.into_iter().try_for_each(|found| json_line(out, found))?;
    } else if found.is_empty() {
        say("Nothing matches.");
    } else {
        let rows = shown
            .map(|found| [found.ctx_id.clone(), found.created_at.clone(), found.title.clone()]);
        writeln!(out, "{}", table(Some(["CONTEXT", "PUBLISHED", "TITLE"]), rows))?;
    }
    out.flush()?;
    if found.len() > most {
        say(format_args!("These are the newest {most}; --limit lists more."));
    }
    Ok(())
}

async fn verify(args: &Args, acdp: &Acdp, file: &Path) -> Result<Exit> {
    let json = folder::read_json(if file == "-" { Path::new("/dev/stdin") } else { file })
        .map_err(BadInput)?;
    let mut trust = folder::pinned(acdp.did_document.clone()).map_err(BadInput)?;
    if folder::registry_folder(&args.data).exists() {
        trust.pin(
            &Client::builder(folder::registry(&args.data))
                .build()
                .home()
                .get("/.well-known/did.json")
                .await?,
        )?;
    }
    let context = trust.verify(json)?;
    let (out, evidence) = (&mut io::stdout(), context.evidence());
    if args.json {
        let report = json!({ "ctx_id": context.ctx_id(), "agent_id": context.agent_id(), "content_hash": context.content_hash(), "status": context.status(), "evidence": evidence });
        json_line(out, &report)?;
    } else {
        writeln!(
            out,
            "{}\n{}",
            inert(format_args!("{:?}, by {}", context.title(), context.agent_id())),
            draw::verdict(context.status(), evidence)
        )?;
    }
    if evidence.receipt == Receipt::Unchecked {
        say("To check the receipt, give the registry's /.well-known/did.json as --did-document.");
    }
    say("A file cannot show a later retraction or revocation; `acdp get` does.");
    Ok(if context.status() == Status::Retracted { Exit::Trouble } else { Exit::Fine })
}
