//! Asks the person at the terminal for approvals.

use std::collections::HashSet;
use std::io::{self, Write};

use anyhow::Result;
use semel_core::machine::Attention;
use semel_core::{Decision, IntentId, Json};
use semel_engine::{Listing, RunnerError, WaitView};

use super::Session;
use crate::inspect;
use crate::terminal::{inert, or_dash, say};

/// The approvals that have been put to the person already.
#[derive(Default)]
pub(super) struct Asked {
    ids: HashSet<IntentId>,
    enough: bool,
}

/// Asks about each open approval that has not been asked about. `true` if any was decided.
pub(super) async fn ask(session: &Session<'_>, asked: &mut Asked) -> Result<bool> {
    let (mut decided, mut approvals) = (false, Listing::waits(session.runner, Attention::Approval));
    while !asked.enough
        && let Some(page) = approvals.next_page().await?
    {
        for wait in page
            .into_iter()
            .filter(|wait| *wait.agent == *session.agent.name() && asked.ids.insert(wait.id))
        {
            session.catch_up().await?;
            session.asking.set(true);
            session.bar.finish_and_clear();
            let (id, (reply, replied)) = (wait.id, tokio::sync::oneshot::channel());
            std::thread::spawn(move || reply.send(prompt(&wait)));
            let decision = match replied.await?? {
                Reply::Decided(decision) => decision,
                Reply::Later => continue,
                Reply::AllLater => {
                    asked.enough = true;
                    break;
                }
            };
            match session.runner.decide(id, decision).await {
                Err(refusal @ RunnerError::Refused(_)) => say(refusal),
                other => _ = other?,
            }
            decided = true;
        }
    }
    if session.asking.replace(false) {
        session.bar.reset();
    }
    Ok(decided)
}

enum Reply {
    Decided(Decision),
    Later,
    AllLater,
}

fn prompt(wait: &WaitView) -> io::Result<Reply> {
    // A "y" typed before the question was on the screen must not answer it.
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush)?;
    let question = format_args!("{} wants {} {}", wait.key, wait.tool, inspect::arguments(wait));
    say(format_args!("\n{}\n{}, open until {}", inert(question), wait.id, or_dash(wait.deadline)));
    loop {
        let choices = if wait.question { "A JSON value" } else { "Approve? [y]es" };
        write!(io::stderr(), "{choices}, [n]o, Enter for later, [q] for all later: ")?;
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            return Ok(Reply::AllLater);
        }
        return Ok(match (&*line.trim().to_lowercase(), line.parse::<Json>()) {
            ("", _) => Reply::Later,
            ("q", _) => Reply::AllLater,
            ("n" | "no", _) => Reply::Decided(Decision::Deny),
            ("y" | "yes", _) if !wait.question => Reply::Decided(Decision::Approve),
            (_, Ok(value)) if wait.question => Reply::Decided(Decision::Value(value)),
            _ => continue,
        });
    }
}
