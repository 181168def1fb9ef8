//! What one event costs, in counts that a noisy machine does not change.

use std::alloc::System;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use peers_workload::Error;
use semel::direct::{Direct, Options, Simulation};
use semel::store::{MemoryStore, Tap};
use semel::{Event, Json, Outcome, Runner, Timestamp};
use semel_bench::{NAME, agent};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// A name, an agent, and which of one key's events are counted.
const CASES: [(&str, &str, Range<u64>); 10] = [
    ("`decide`", "decide", 100..200),
    ("`act`", "act", 100..200),
    ("Pydantic AI style, turn 10", "pydantic+chat", 9..10),
    ("The same, turn 30", "pydantic+chat", 29..30),
    ("The same, turn 1,000", "pydantic+chat", 999..1000),
    ("LangGraph style, turn 30", "langgraph+chat", 29..30),
    ("ADK style, turn 30", "adk+chat", 29..30),
    ("Pydantic AI style with an effect", "pydantic+effect", 30..50),
    ("LangGraph style with an effect", "langgraph+effect", 30..50),
    ("ADK style with an effect", "adk+effect", 30..50),
];

async fn count(kind: &str, counted: Range<u64>) -> Result<[usize; 5], Error> {
    let stored = Arc::<[AtomicUsize; 3]>::default();
    let totals = stored.clone();
    let store = Tap::new(Arc::new(MemoryStore::default()), move |store, batches| {
        let writes = || batches.iter().flatten();
        let bytes =
            writes().map(|write| write.key.len() + write.value.map_or(0, <[u8]>::len)).sum();
        for (total, more) in totals.iter().zip([writes().count(), bytes, 1]) {
            total.fetch_add(more, Relaxed);
        }
        store.commit(batches)
    });
    let mut options = Options::default();
    let origin = (Timestamp::from_millis(1 << 41), tokio::time::Instant::now());
    options.simulation =
        Some(Simulation { origin, seed: 0, lockstep: false, sync_time: Duration::ZERO });
    let runner =
        Direct::start(Arc::new(store), [agent(kind, ".".as_ref()).await?], options).await?;
    let run = async |ids: Range<u64>| {
        for id in ids {
            let event = Event::new("k", Json::of(&peers_workload::Event::new(id, 1))?).with_id(id);
            let outcome = runner.call(NAME, event).await?;
            assert!(matches!(outcome, Outcome::Completed { .. }), "{outcome:?}");
        }
        let (heap, [records, bytes, syncs]) =
            (ALLOCATOR.stats(), stored.each_ref().map(|total| total.load(Relaxed)));
        Ok::<_, Error>([
            heap.allocations + heap.reallocations,
            heap.bytes_allocated,
            records,
            bytes,
            syncs,
        ])
    };
    let (before, after) = (run(0..counted.start).await?, run(counted.clone()).await?);
    let events = (counted.end - counted.start) as usize;
    Ok(std::array::from_fn(|at| (after[at] - before[at] + events / 2) / events))
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), Error> {
    println!(
        "| One event | Allocations | Bytes allocated | Records written | Bytes written | Syncs |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, kind, counted) in CASES {
        println!(
            "| {name} | {} |",
            count(kind, counted).await?.map(|count| count.to_string()).join(" | ")
        );
    }
    Ok(())
}
