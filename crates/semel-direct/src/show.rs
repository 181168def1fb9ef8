//! Gathers all there is to see of one key.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_core::machine::Ticket;
use semel_core::record::{self, List, Slot};
use semel_core::{Key, Step};
use semel_engine::{ActivationView, KeyView, ListView, QueuedView, RunnerError};
use semel_store::Store;
use serde::de::DeserializeOwned;

use crate::layout::{self, Address, Fault, KeyRecord, Trail};
use crate::shared::Shared;

const STEPS: usize = 100;
const QUEUED: usize = 20;
const ITEMS: u64 = 20;

impl Shared {
    pub(crate) async fn show(
        self: &Arc<Self>,
        agent: &str,
        key: &Key,
    ) -> Result<Option<KeyView>, RunnerError> {
        let found = self.durably(|scheduler| {
            let id = scheduler.key_id(agent, key);
            let Some(record) = scheduler.key(id)?.cloned() else { return Ok(None) };
            let mut waits = Vec::new();
            for wait in record.state.current.iter().flat_map(|activation| &activation.waits) {
                waits.extend(scheduler.find_wait(wait.id)?);
            }
            let ticket = |position| {
                scheduler.pending.get(&Address::slot(id, &Slot::Queued(position))).transpose()
            };
            let queue: Vec<Ticket> = record
                .state
                .queue
                .clone()
                .filter_map(ticket)
                .take(QUEUED)
                .collect::<Result<_, _>>()?;
            Ok(Some((record, waits, queue)))
        });
        let Some((KeyRecord { agent, key, state, last_step }, waits, queue)) = found.await? else {
            return Ok(None);
        };

        let mut view = KeyView {
            agent,
            key,
            current: state.current.map(|activation| {
                let Ticket { id, event, .. } = activation.ticket;
                ActivationView { id, event, phase: activation.phase, waits }
            }),
            queued: state.queued,
            queue: queue
                .into_iter()
                .map(|Ticket { id, event, .. }| QueuedView { id, event })
                .collect(),
            timers: state.timers,
            memory_size: state.memory.map_or(0, |memory| memory.bytes),
            memory: BTreeMap::new(),
            lists: BTreeMap::new(),
            steps: self.on_store(|store| latest_steps(store, last_step))?,
        };
        if let Some(memory) = state.memory {
            view.memory =
                self.on_store(|store| named(store, Address::values(memory.generation)))?;
            view.lists = self.on_store(|store| lists(store, memory.generation))?;
        }
        // Memory was read after the key, and may be from a batch that is still being synced.
        self.flush().await?;
        Ok(Some(view))
    }
}

fn named<T: DeserializeOwned>(
    store: &dyn Store,
    prefix: Address,
) -> Result<BTreeMap<String, T>, Fault> {
    let (mut found, start) = (BTreeMap::new(), prefix.key.len());
    layout::visit_all(store, prefix, |at, value| {
        found.insert(String::from_utf8_lossy(&at.key[start..]).into(), record::decode(&value)?);
        Ok(())
    })?;
    Ok(found)
}

fn lists(store: &dyn Store, generation: u64) -> Result<BTreeMap<String, ListView>, Fault> {
    let mut views = BTreeMap::new();
    for (name, List { start, end }) in named(store, Address::lists(generation))? {
        let mut last = Vec::new();
        for index in start.max(end.saturating_sub(ITEMS))..end {
            let at = Address::of(&Slot::Item(generation, name.clone(), index));
            last.extend(layout::decode::<semel_core::Json>(store.get(at.space, &at.key)?)?);
        }
        views.insert(name, ListView { length: end - start, last });
    }
    Ok(views)
}

fn latest_steps(store: &dyn Store, position: u64) -> Result<Vec<Step>, Fault> {
    let mut steps = Trail::new(store, position).take(STEPS).collect::<Result<Vec<_>, _>>()?;
    steps.reverse();
    Ok(steps)
}
