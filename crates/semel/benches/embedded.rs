//! The embedded runner with every default on: syncs, journal, steps and the duplicate check.
//!
//! It runs the one case that it is given, so that each has its own peak memory. `cargo xtask bench`
//! runs them all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use semel::direct::Direct;
use semel::model::{Message, Mock, Model, Reply, Request};
use semel::*;
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Default, Serialize, Deserialize)]
struct Recent {
    count: u64,
    ids: Vec<String>,
}

/// Record a decision.
#[tool]
async fn record(key: String) -> String {
    key
}

/// Record a decision that needs a person.
#[tool(approval)]
async fn escalate() {}

fn instant_model() -> Model {
    Model::mock(&Mock::new(|_| Reply::text("decided ".repeat(37))))
}

async fn ask(ctx: &Context, model: &Model, about: &impl Serialize) -> Result<String, Error> {
    let prompt =
        format!("{}{}{}", "You triage events. ".repeat(36), ctx.event().data, Json::of(about)?);
    Ok(model
        .ask(ctx, &Request { messages: &[Message::user(prompt)], ..Request::default() })
        .await?
        .text)
}

/// Reads the key's memory, asks the model, perhaps acts and asks again, and writes the memory.
async fn handle(ctx: Context, model: Model, act: bool) -> Result<(u64, String), Error> {
    let mut recent: Recent = ctx.memory().get("recent").await?.unwrap_or_default();
    let mut reply = ask(&ctx, &model, &recent.ids).await?;
    if act {
        let receipt =
            ctx.wait(ctx.act(&record(), RecordArgs { key: ctx.key().to_string() })?).await?;
        reply = ask(&ctx, &model, &receipt).await?;
    }
    recent.count += 1;
    recent.ids.extend(ctx.event().id.as_ref().map(ToString::to_string));
    recent.ids.drain(..recent.ids.len().saturating_sub(5));
    ctx.memory().set("recent", &recent)?;
    Ok((recent.count, reply))
}

fn event(number: u64, keys: u64) -> Event {
    let (key, body) = (format!("k{}", number % keys), "lorem ipsum ".repeat(22));
    let data: Json = format!(r#"{{"id":{number},"key":"{key}","body":"{body}"}}"#).parse().unwrap();
    Event::new(key, data).with_id(number)
}

/// A closed loop: each lane owns some keys, and waits for one outcome before it sends the next event.
async fn closed_loop(
    runner: &Arc<Direct>,
    rounds: std::ops::Range<u64>,
    keys: u64,
    lanes: u64,
) -> Vec<Duration> {
    let mut running = tokio::task::JoinSet::new();
    for lane in 0..lanes {
        let (runner, rounds) = (runner.clone(), rounds.clone());
        running.spawn(async move {
            let mut latencies = Vec::new();
            for number in rounds.flat_map(|round| {
                (lane..keys).step_by(lanes as usize).map(move |key| round * keys + key)
            }) {
                let sent = Instant::now();
                let outcome = runner.call("bench", event(number, keys)).await.unwrap();
                latencies.push(sent.elapsed());
                let Outcome::Completed { output, .. } = outcome else { panic!("{outcome:?}") };
                if let Ok((count, _)) = output.parse::<(u64, String)>() {
                    assert_eq!(count, number / keys + 1);
                }
            }
            latencies
        });
    }
    running.join_all().await.concat()
}

async fn bulk(runner: &Direct, events: u64, keys: u64) {
    for start in (0..events).step_by(500) {
        let batch = (start..events.min(start + 500)).map(|number| event(number, keys));
        runner.submit("bench", batch.collect(), None).await.unwrap();
        // As `semel run` does: with every slot busy, more keys would only wait in RAM.
        while runner.status().await.unwrap().running >= Limits::default().concurrency.get() as u64 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    runner.settle(Duration::ZERO).await.unwrap();
    let status = runner.status().await.unwrap();
    assert_eq!(status.completed + status.approvals, events);
}

/// A figure from Linux's account of this process, in MB.
fn memory(field: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok());
    kib.map_or("-".into(), |kib| (kib * 1024 / 1_000_000).to_string())
}

#[tokio::main]
async fn main() {
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [workload, backend, events, keys, lanes] = &arguments[..] else {
        return eprintln!(
            "give: decide|act|chat|suspend fjall|sled EVENTS KEYS IN_FLIGHT (0 to submit in bulk)"
        );
    };
    let [events, keys, lanes] = [events, keys, lanes].map(|number| number.parse::<u64>().unwrap());
    let (model, act) = (instant_model(), workload == "act");
    let agent = match workload.as_str() {
        "decide" | "act" => {
            Definition::from_fn("bench", move |ctx, _| handle(ctx, model.clone(), act))
                .effect(record())
        }
        "chat" => pydantic::Agent::new("bench", model)
            .instructions("You triage events. ".repeat(36))
            .build(),
        "suspend" => pydantic::Agent::new(
            "bench",
            Model::mock(&Mock::script([Reply::call("escalate", "{}")])),
        )
        .tool(escalate)
        .build(),
        other => panic!("there is no workload {other}"),
    };
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let store = store::open(folder.path(), backend.parse().unwrap()).unwrap();
    let runner = Arc::new(Direct::start(store, [agent], Default::default()).await.unwrap());

    if lanes > 0 {
        closed_loop(&runner, 0..1, keys, lanes).await;
    }
    let (start, mut latencies) = (Instant::now(), Vec::new());
    match lanes {
        0 => bulk(&runner, events, keys).await,
        _ => latencies = closed_loop(&runner, 1..1 + events / keys, keys, lanes).await,
    }
    let rate = events as f64 / start.elapsed().as_secs_f64();
    latencies.sort();
    let median = latencies
        .get(latencies.len() / 2)
        .map_or("-".into(), |median| format!("{:.2}", median.as_secs_f64() * 1000.0));
    let lanes = if lanes == 0 { "bulk".into() } else { lanes.to_string() };
    println!(
        "| {workload} | {backend} | {events} | {keys} | {lanes} | {rate:.0} | {median} | {} |",
        memory("VmHWM:")
    );
    runner.shutdown().await.unwrap();
}
