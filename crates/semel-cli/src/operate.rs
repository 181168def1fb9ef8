//! The commands that decide, settle, retry and cancel.

use anyhow::{Result, bail};
use semel_core::machine::Attention;
use semel_core::{ActivationId, Decision, IntentId, Json, Resolution, Verdict};
use semel_engine::{Decided, Listing, Runner};

use crate::args::Finding;
use crate::terminal::{count, inert, say};

pub(crate) async fn decide(runner: &dyn Runner, id: &str, decision: Decision) -> Result<()> {
    let verdict = Verdict::Decided(decision.clone());
    match runner.decide(id.parse()?, decision).await? {
        Decided::Now => say(format_args!("{id} is {verdict}.")),
        Decided::Earlier => {
            say(format_args!("{id} was already {verdict}, so nothing has changed."))
        }
    }
    Ok(())
}

pub(crate) async fn resolve(runner: &dyn Runner, id: &str, finding: &Finding) -> Result<()> {
    let resolution = match finding {
        Finding { done: Some(result), .. } => Resolution::Done(Json::or_string(result)),
        Finding { failed: true, .. } => Resolution::Failed,
        Finding { .. } => Resolution::Retry,
    };
    runner.resolve(id.parse()?, resolution).await?;
    say(format_args!("Resolved {id}."));
    Ok(())
}

/// Retries one activation or, with no `id`, all that have failed or stalled.
pub(crate) async fn retry(runner: &dyn Runner, id: Option<&str>, fresh: bool) -> Result<()> {
    let retried = match id {
        Some(id) => runner.retry(activation(runner, id).await?, fresh).await.map(|()| 1)?,
        None => Listing::retry_all(runner, fresh).await?,
    };
    say(format_args!("Queued {} again.", count(retried, "activation")));
    Ok(())
}

pub(crate) async fn cancel(runner: &dyn Runner, id: &str) -> Result<()> {
    let id = activation(runner, id).await?;
    let unknown = Listing::waits(runner, Attention::Unknown).all().await?;
    runner.cancel(id).await?;
    say(format_args!("Cancelled {id}."));
    for effect in unknown.iter().filter(|effect| effect.activation == id) {
        say(inert(format_args!(
            "It may still have caused {} {}; a repeat of that will need approval.",
            effect.tool, effect.arguments
        )));
    }
    Ok(())
}

/// The activation that an id names: its own, an open intent's, or a failed event's.
async fn activation(runner: &dyn Runner, id: &str) -> Result<ActivationId> {
    let error = match id.parse() {
        Ok(activation) => return Ok(activation),
        Err(error) => error,
    };
    if let Ok(intent) = id.parse::<IntentId>() {
        return Ok(runner.wait(intent).await?.activation);
    }
    let mut failures = Listing::failures(runner).all().await?;
    failures.retain(|failure| failure.event.as_ref().is_some_and(|event| event.as_str() == id));
    match &failures[..] {
        [] => bail!("{error}, and no failed event has that id"),
        [only] => Ok(only.id),
        _ => bail!(
            "several failed events have the id {id:?}; give the activation's id, as `failures` lists it"
        ),
    }
}
