//! The commands that only look.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, bail};
use semel_core::machine::{Attention, Phase};
use semel_engine::{FailureView, KeyView, Listing, Runner, WaitView};
use serde::Serialize;

use crate::terminal::{count, inert, json_line, or_dash, say, table};

/// A table is built whole, and nobody reads more of one than this.
const MAX_ROWS: usize = 1000;

pub(crate) async fn outputs(runner: &dyn Runner, agent: Option<&str>) -> Result<()> {
    let (mut after, mut out) = (Some(0), BufWriter::new(io::stdout()));
    while let Some(position) = after {
        let page = runner.outputs(agent, position).await?;
        page.items.iter().try_for_each(|output| json_line(&mut out, output))?;
        after = page.more.then_some(page.next);
    }
    Ok(out.flush()?)
}

pub(crate) async fn status(runner: &dyn Runner, json: bool) -> Result<()> {
    let status = runner.status().await?;
    if json {
        return Ok(json_line(&mut io::stdout(), &status)?);
    }
    let counts = [
        ("queued", status.queued),
        ("running", status.running),
        ("waiting", status.waiting),
        ("completed", status.completed),
        ("failed", status.failed),
        ("stalled", status.stalled),
        ("cancelled", status.cancelled),
        ("approvals", status.approvals),
        ("unknown effects", status.unknown_effects),
    ];
    Ok(writeln!(
        io::stdout(),
        "{}",
        table(None, counts.map(|(name, count)| [name.into(), count.to_string()]))
    )?)
}

pub(crate) async fn approvals(runner: &dyn Runner, json: bool) -> Result<()> {
    let row = |wait: &WaitView| {
        [
            wait.id.to_string(),
            wait.key.to_string(),
            wait.tool.clone(),
            or_dash(wait.deadline),
            arguments(wait),
        ]
    };
    let header = ["ID", "KEY", "TOOL", "DEADLINE", "ARGUMENTS"];
    list(
        vec![Listing::waits(runner, Attention::Approval)],
        json,
        header,
        row,
        "No approvals are open.",
    )
    .await
}

/// What a person must read before deciding. It is never cut short.
pub(crate) fn arguments(wait: &WaitView) -> String {
    let notes = wait
        .question
        .then_some("a question: answer with --value")
        .into_iter()
        .chain(wait.note.as_deref());
    notes.fold(wait.arguments.to_string(), |text, note| format!("{text}  ({note})"))
}

pub(crate) async fn effects(runner: &dyn Runner, only_unknown: bool, json: bool) -> Result<()> {
    let lists =
        [Attention::Unknown].into_iter().chain((!only_unknown).then_some(Attention::Retrying));
    let row = |wait: &WaitView| {
        [
            wait.id.to_string(),
            wait.key.to_string(),
            wait.tool.clone(),
            wait.stage.name().into(),
            arguments(wait),
        ]
    };
    let (lists, header) = (
        lists.map(|list| Listing::waits(runner, list)),
        ["ID", "KEY", "TOOL", "STAGE", "ARGUMENTS"],
    );
    list(lists.collect(), json, header, row, "No effects are in doubt.").await
}

pub(crate) async fn failures(runner: &dyn Runner, json: bool) -> Result<()> {
    let row = |failure: &FailureView| {
        let FailureView { id, key, event, stalled, reason, message, .. } = failure;
        let state = if *stalled { "stalled" } else { "failed" };
        [
            id.to_string(),
            key.to_string(),
            or_dash(event.as_ref()),
            state.into(),
            format!("{reason}: {message}"),
        ]
    };
    let header = ["ID", "KEY", "EVENT", "STATE", "REASON"];
    list(vec![Listing::failures(runner)], json, header, row, "Nothing has failed or stalled.").await
}

async fn list<T: Clone + Serialize, const N: usize>(
    listings: Vec<Listing<'_, T>>,
    json: bool,
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
    none: &str,
) -> Result<()> {
    let (mut out, mut rows) = (BufWriter::new(io::stdout()), Vec::new());
    for mut listing in listings {
        while rows.len() <= MAX_ROWS
            && let Some(page) = listing.next_page().await?
        {
            match json {
                true => page.iter().try_for_each(|item| json_line(&mut out, item))?,
                false => rows.extend(page.iter().map(&row)),
            }
        }
    }
    let more = rows.len() > MAX_ROWS;
    if !rows.is_empty() {
        writeln!(out, "{}", table(Some(header), rows.into_iter().take(MAX_ROWS)))?;
    } else if !json {
        say(none);
    }
    out.flush()?;
    if more {
        say(format_args!("These are the first {MAX_ROWS}; --json prints them all."));
    }
    Ok(())
}

pub(crate) async fn show(runner: &dyn Runner, key: &str, json: bool) -> Result<()> {
    let (views, mut out) = (runner.show(&key.into()).await?, io::stdout());
    if views.is_empty() {
        bail!("no agent here has the key {key:?}");
    }
    for view in &views {
        if json { json_line(&mut out, view) } else { describe(&mut out, view) }?;
    }
    Ok(())
}

fn describe(out: &mut impl Write, view: &KeyView) -> io::Result<()> {
    writeln!(out, "{}", inert(format_args!("Key {} of agent {}", view.key, view.agent)))?;
    let mut section = |title: String, rows: Vec<[String; 3]>| {
        writeln!(out, "\n{}", inert(title))?;
        table(None, rows).lines().try_for_each(|line| writeln!(out, "  {line}"))
    };

    match &view.current {
        None => section("Idle".into(), Vec::new())?,
        Some(current) => {
            let doing = match &current.phase {
                Phase::Ready => "is next to run".into(),
                Phase::Waiting => "waits for".into(),
                Phase::Cancelling => "is cancelled, and waits for".into(),
                Phase::Delayed(until) => format!("waits for a daily budget until {until}"),
                Phase::Stalled(failure) => {
                    format!("is stalled, and needs a retry or a cancel ({failure})")
                }
            };
            let row = |wait: &WaitView| {
                let until = wait
                    .next_try
                    .or(wait.deadline)
                    .map(|time| format!(" until {time}"))
                    .unwrap_or_default();
                [
                    wait.id.to_string(),
                    format!("{}{until}", wait.stage.name()),
                    format!("{} {}", wait.tool, arguments(wait)),
                ]
            };
            let title = format!(
                "Activation {} (event {}) {doing}",
                current.id,
                or_dash(current.event.as_ref())
            );
            section(title, current.waits.iter().map(row).collect())?;
        }
    }
    if view.queued > 0 {
        let rows = view
            .queue
            .iter()
            .map(|queued| [queued.id.to_string(), or_dash(queued.event.as_ref()), String::new()]);
        section(format!("Queue: {}", count(view.queued, "event")), rows.collect())?;
    }
    if !view.timers.is_empty() {
        section(
            "Timers".into(),
            view.timers
                .iter()
                .map(|(name, at)| [name.clone(), at.to_string(), String::new()])
                .collect(),
        )?;
    }
    let values =
        view.memory.iter().map(|(name, value)| [name.clone(), "value".into(), glimpse(value)]);
    let lists = view.lists.iter().map(|(name, list)| {
        [
            name.clone(),
            count(list.length, "item"),
            list.last.last().map(|item| format!("last: {}", glimpse(item))).unwrap_or_default(),
        ]
    });
    section(format!("Memory: {}", count(view.memory_size, "byte")), values.chain(lists).collect())?;
    let steps = view
        .steps
        .iter()
        .map(|step| [step.at.to_string(), or_dash(step.event.as_ref()), glimpse(&step.kind)]);
    section("Steps".into(), steps.collect())
}

/// The start of a value. `--json` has all of it.
fn glimpse(value: &impl ToString) -> String {
    let text = value.to_string();
    text.char_indices()
        .nth(120)
        .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}
