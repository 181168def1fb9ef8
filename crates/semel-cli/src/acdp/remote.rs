//! `semel acdp --url`: a server's agents read, verify and sign, with their own keys and registries.

use std::io;

use anyhow::{Result, anyhow};
use semel_engine::RunnerError;

use super::args::{Acdp, Change, Command};
use super::folder::LOCAL;
use crate::args::Args;
use crate::terminal::{inert, json_line, say};
use crate::{BadInput, reach};

pub(super) async fn run(args: &Args, acdp: &Acdp) -> Result<()> {
    let Acdp { command, registry, map, agent, key_file, did, tenant, did_document } = acdp;
    let refuse = |cause: &str| Err(BadInput(anyhow!("with --url, {cause}")).into());
    if registry != LOCAL
        || !map.is_empty()
        || key_file.is_some()
        || did.is_some()
        || tenant.is_some()
        || !did_document.is_empty()
    {
        return refuse(
            "the server's own keys and registries are used, so only --agent can be given",
        );
    }
    let server = reach::server(args)?;
    let agents = match agent {
        Some(agent) => vec![agent.clone()],
        None => server.publishers().await?,
    };
    match command {
        Command::Keygen { .. } | Command::Whoami | Command::Verify { .. } => {
            return refuse(
                "there is no `keygen`, `whoami` or `verify`, which work on this machine's files",
            );
        }
        _ if agents.is_empty() => {
            return refuse("an agent of the server must publish, and none does");
        }
        Command::Get { ctx_id } => {
            let context =
                as_any(&agents, async |agent| server.context(agent, ctx_id).await).await?;
            json_line(&mut io::stdout(), &context)?;
            say("The server has verified it.");
        }
        Command::Lineage { id } => {
            super::show_graph(
                &as_any(&agents, async |agent| server.lineage(agent, id).await).await?,
                args.json,
            )?;
        }
        Command::Search(search) => {
            let (most, mut matches) = (search.most(args.json), Vec::new());
            for agent in &agents {
                let (mut query, before) = (search.query(), matches.len());
                loop {
                    let page = server.contexts(agent, &query).await?;
                    matches.extend(page.matches);
                    query.cursor = page.next_cursor;
                    if query.cursor.is_none() || matches.len() - before > most {
                        break;
                    }
                }
            }
            super::list(matches, most, args.json)?;
        }
        Command::Retract(Change { ctx_id, reason })
        | Command::Republish(Change { ctx_id, reason }) => {
            let retracted = matches!(command, Command::Retract(_));
            let change = async |agent: &str| {
                server.set_retracted(agent, ctx_id, retracted, reason.as_deref()).await
            };
            let status = as_any(&agents, change).await?.field("registry_state.status");
            say(inert(format_args!(
                "{ctx_id} is now {}.",
                status.map(|status| status.to_text()).unwrap_or_default()
            )));
        }
    }
    Ok(())
}

/// Acts as the first agent that can.
async fn as_any<T>(
    agents: &[String],
    act: impl AsyncFn(&str) -> Result<T, RunnerError>,
) -> Result<T, RunnerError> {
    let mut result = act(&agents[0]).await;
    for agent in &agents[1..] {
        if result.is_err() {
            result = act(agent).await;
        }
    }
    result
}
