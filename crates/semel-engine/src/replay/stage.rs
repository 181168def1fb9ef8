//! The host of a replay: it answers from the case, and keeps what the agent writes in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use semel_core::host::{Host, Live};
use semel_core::record::{self, Asked, Slot};
use semel_core::{Cost, Definition, Digest, Error, Json, Reason, StepKind, Timestamp, Tool, Usage};

use super::difference::spread;
use super::{Case, Difference, Mode};
use crate::effector::Effector;

pub(super) const GENERATION: u64 = 0;

pub(super) struct Stage {
    pub(super) case: Case,
    effector: Effector,
    mode: Mode,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    records: BTreeMap<Slot, Option<Bytes>>,
    /// The journal entries that have been used.
    told: BTreeSet<Digest>,
    preambles: BTreeMap<Digest, String>,
    live_calls: u32,
    unknown_memory: Option<String>,
    difference: Option<Difference>,
}

impl Stage {
    pub(super) fn new(agent: Arc<Definition>, case: Case, mode: Mode) -> Self {
        let seen = Seen { records: case.records(GENERATION), ..Seen::default() };
        Self { case, effector: Effector::new(agent), mode, seen: seen.into() }
    }

    pub(super) fn write(&self, writes: Vec<(Slot, Option<Bytes>)>) {
        self.seen.lock().records.extend(writes);
    }

    pub(super) fn take_difference(&self) -> Option<Difference> {
        self.seen.lock().difference.take()
    }

    pub(super) fn unknown_memory(&self) -> Option<String> {
        self.seen.lock().unknown_memory.clone()
    }

    pub(super) fn has_told_all(&self) -> bool {
        self.next_request(&self.seen.lock()).is_none()
    }

    /// The first recorded model request whose reply has not been used, and how many were.
    fn next_request(&self, seen: &Seen) -> Option<(&Asked, usize)> {
        let requests =
            self.case.journal.iter().filter_map(|told| Some((told, told.asked.as_ref()?)));
        let (used, unused): (Vec<_>, Vec<_>) =
            requests.partition(|(told, _)| seen.told.contains(&told.entry));
        Some((
            unused.into_iter().min_by_key(|(told, asked)| (told.commits, asked.order))?.1,
            used.len(),
        ))
    }

    fn compare(&self, seen: &Seen, now: &Asked) -> Difference {
        let latest = |asked: &Asked| {
            spread(&Json::or_string(&asked.latest.join(self.case.event.data.as_str())))
        };
        let Some((was, before)) = self.next_request(seen) else {
            return Difference::new("a model request that was not made before", "", latest(now));
        };
        let what = format!("model request {}", before + 1);
        let show = |asked: &Asked| {
            let (_, digest) = asked.preamble;
            let preamble =
                seen.preambles.get(&digest).or(self.case.preambles.get(&digest.to_string()));
            let preamble = preamble
                .map_or("(the settings, instructions and tools are past retention)", |text| text);
            format!("{preamble}\nmessages: {}\nlatest:\n{}\n", asked.messages, latest(asked))
        };
        match (show(was), show(now)) {
            (was, now) if was == now => {
                Difference::new(what, "(an earlier or a long message, as it was)", "(as it is now)")
            }
            (was, now) => Difference::new(what, was, now),
        }
    }
}

#[async_trait]
impl Host for Stage {
    fn now(&self) -> Timestamp {
        self.case.at
    }

    async fn read(&self, slot: &Slot) -> Result<Option<Bytes>, Error> {
        let mut seen = self.seen.lock();
        match (seen.records.get(slot).cloned(), slot) {
            (Some(found), Slot::Entry(_, entry)) => {
                seen.told.insert(*entry);
                Ok(found)
            }
            (Some(found), _) => Ok(found),
            (None, Slot::Value(_, name) | Slot::List(_, name) | Slot::Item(_, name, _)) => {
                seen.unknown_memory.get_or_insert_with(|| name.clone());
                Ok(matches!(slot, Slot::Item(..)).then(|| record::encode(&Json::null())))
            }
            (None, _) => Ok(None),
        }
    }

    async fn record(&self, slot: Slot, entry: Bytes, _: Option<Usage>) -> Result<(), Error> {
        self.write(vec![(slot, Some(entry))]);
        Ok(())
    }

    fn keep(&self, slot: Slot, text: &dyn Fn() -> String) {
        if let Slot::Preamble(_, digest) = slot {
            self.seen.lock().preambles.entry(digest).or_insert_with(text);
        }
    }

    fn go_live(&self, live: Live<'_>) -> Result<(), Error> {
        if self.mode == Mode::Live {
            return Ok(());
        }
        let mut seen = self.seen.lock();
        let difference = match live {
            Live::Model(asked) => self.compare(&seen, asked),
            Live::Read(tool, arguments) => Difference::new(
                "a read that was not made before",
                "",
                format_args!("{tool} {}", spread(arguments)),
            ),
            Live::Pin(name) => Difference::new("something that was not looked up before", "", name),
        };
        seen.difference.get_or_insert(difference);
        Err(Error::Stopped)
    }

    async fn permit_model_call(&self, _: Cost) -> Result<(), Error> {
        // A client that does not describe its request has not been stopped yet.
        self.go_live(Live::Pin("a model's reply"))?;
        let (mut seen, limit) =
            (self.seen.lock(), self.effector.definition().settings.limits.model_turns);
        seen.live_calls += 1;
        match seen.live_calls <= limit {
            true => Ok(()),
            false => Err(Error::new(
                Reason::Limit,
                format_args!("it made more than {limit} model calls (`limits.model_turns`)"),
            )),
        }
    }

    async fn run_tool(&self, tool: &Tool, arguments: Json) -> Result<Json, String> {
        self.effector.read(tool, self.case.event.key.clone(), arguments).await
    }

    // Sends go nowhere, so any name will do.
    fn agent(&self, _: &str) -> Option<Arc<Definition>> {
        Some(self.effector.definition().clone())
    }

    fn step(&self, _: StepKind) {}
}
