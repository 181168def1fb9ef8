//! What each adapter costs over the plain reference agent: embedded, on fjall, with an instant model.

use std::sync::Arc;
use std::time::Instant;

use semel::direct::Direct;
use semel::model::{Mock, Model, Reply, Toolset};
use semel::{Event, Outcome, Runner, json, store, tool};
use semel_conformance::{ADAPTERS, Adapter, Blueprint};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEYS: u64 = 256;
const ROUNDS: usize = 3;

/// Record a decision.
#[tool]
async fn record(note: String) -> usize {
    note.len()
}

/// Events a second, with one event in flight for each key. Each key gets `turns` events in a row.
async fn rate(adapter: &Adapter, acts: bool, keys_each: u64, turns: u64) -> f64 {
    let call = acts.then(|| Reply::call("record", json!({ "note": "seen" })));
    let model =
        Model::mock(&Mock::script(call.into_iter().chain([Reply::text("decided ".repeat(37))])));
    let (instructions, tools) =
        ("You triage events. ".repeat(36), Toolset::new([record().into()]).unwrap());
    let agent = (adapter.build)(Blueprint { name: "bench".into(), model, instructions, tools });
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let runner = Arc::new(
        Direct::start(
            store::open(folder.path(), Default::default()).unwrap(),
            [agent],
            Default::default(),
        )
        .await
        .unwrap(),
    );

    let (start, mut lanes) = (Instant::now(), tokio::task::JoinSet::new());
    for lane in 0..KEYS {
        let runner = runner.clone();
        lanes.spawn(async move {
            for number in 0..keys_each * turns {
                let event = Event::new(
                    lane + KEYS * (number / turns),
                    json!({ "body": "lorem ipsum ".repeat(22) }),
                )
                .with_id(number);
                assert!(matches!(
                    runner.call("bench", event).await.unwrap(),
                    Outcome::Completed { .. }
                ));
            }
        });
    }
    lanes.join_all().await;
    let rate = (KEYS * keys_each * turns) as f64 / start.elapsed().as_secs_f64();
    runner.shutdown().await.unwrap();
    rate
}

#[tokio::main]
async fn main() {
    let names: Vec<_> = ADAPTERS.iter().map(|adapter| adapter.name).collect();
    println!("| Each event | {} |\n|---|{}", names.join(" | "), "--:|".repeat(names.len()));
    let cases = [
        ("One call, new key", false, 60, 1),
        ("One call, 40 turns a key", false, 1, 40),
        ("Call, effect, call, new key", true, 30, 1),
        ("Call, effect, call, 40 turns a key", true, 1, 40),
    ];
    for (case, acts, keys_each, turns) in cases {
        // In turn, so that a slow spell of the machine falls on all of them.
        let mut rates = vec![Vec::new(); ADAPTERS.len()];
        for _ in 0..ROUNDS {
            for (adapter, rates) in ADAPTERS.iter().zip(&mut rates) {
                rates.push(rate(adapter, acts, keys_each, turns).await);
            }
        }
        let medians: Vec<_> = rates
            .iter_mut()
            .map(|rates| *rates.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1)
            .collect();
        let overheads: Vec<_> = medians[1..]
            .iter()
            .map(|rate| format!("{:+.0}%", (medians[0] / rate - 1.0) * 100.0))
            .collect();
        println!("| {case} | {:.0}/s | {} |", medians[0], overheads.join(" | "));
    }
}
