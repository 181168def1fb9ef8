use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use semel_core::record::{self, Asked, Entry, List, Reads, RecordError, Slot};
use semel_core::{ActivationId, Answer, Digest, Event, Intent, IntentId, Json, Timestamp};
use serde::{Deserialize, Serialize};

/// The version that this build writes, and the newest that it reads.
const VERSION: u32 = 1;
/// How much of a list a case has beyond what was read, for code that now trims or reads more of it.
const SPARE_ITEMS: u64 = 100;

/// All that one activation was told and did. It holds the event, memory and replies in the clear.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Case {
    version: u32,
    /// Its agent.
    pub agent: Arc<str>,
    /// The activation.
    pub id: ActivationId,
    /// When its event was accepted.
    pub at: Timestamp,
    /// Its event.
    pub event: Event,
    /// Its output, if it has completed.
    pub output: Option<Json>,
    /// Whether a person retried it.
    pub retried: bool,
    pub(super) intents: Vec<(Intent, Option<Answer>)>,
    values: BTreeMap<String, Option<Json>>,
    lists: BTreeMap<String, (List, Vec<Json>)>,
    pub(super) preambles: BTreeMap<String, String>,
    pub(super) journal: Vec<Told>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct Told {
    pub(super) entry: Digest,
    pub(super) commits: u32,
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    bytes: Vec<u8>,
    pub(super) asked: Option<Asked>,
}

/// Text that is not a case that this build can read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CaseError(String);

impl std::str::FromStr for Case {
    type Err = CaseError;

    fn from_str(text: &str) -> Result<Self, CaseError> {
        let not_a_case =
            |cause| CaseError(format!("this is not a case that `replay --export` wrote: {cause}"));
        let json: Json = text.trim_start_matches('\u{feff}').parse().map_err(not_a_case)?;
        match json.field("version").and_then(|version| version.parse::<u32>().ok()) {
            Some(version) if version > VERSION => Err(CaseError(format!(
                "the case has format {version}, and this build reads up to {VERSION}; upgrade Semel"
            ))),
            _ => json.parse().map_err(not_a_case),
        }
    }
}

impl Case {
    /// For runners: a case that has only its event so far.
    pub fn new(agent: Arc<str>, id: ActivationId, at: Timestamp, event: Event) -> Self {
        let (output, retried, intents, values, lists, preambles, journal) = Default::default();
        Self {
            version: VERSION,
            agent,
            id,
            at,
            event,
            output,
            retried,
            intents,
            values,
            lists,
            preambles,
            journal,
        }
    }

    /// For runners: adds an intent.
    pub fn add_intent(&mut self, intent: Intent, answer: Option<Answer>) {
        self.intents.push((intent, answer));
    }

    /// For runners: adds a journal entry. `read` gives the record in a slot.
    pub fn add_entry<E: From<RecordError>>(
        &mut self,
        entry: Digest,
        stored: &[u8],
        read: impl Fn(Slot) -> Result<Option<Bytes>, E>,
    ) -> Result<(), E> {
        let Entry { commits, bytes, asked } = record::decode(stored)?;
        if let Some((day, digest)) = asked.as_ref().map(|asked| asked.preamble)
            && let Some(text) = read(Slot::Preamble(day, digest))?
        {
            self.preambles.insert(digest.to_string(), record::decode(&text)?);
        }
        self.journal.push(Told { entry, commits, bytes: bytes.into(), asked });
        Ok(())
    }

    /// For runners: adds what one attempt read of memory. Give the attempts in order.
    pub fn add_reads<E: From<RecordError>>(
        &mut self,
        reads: Reads,
        read: impl Fn(Slot) -> Result<Option<Bytes>, E>,
    ) -> Result<(), E> {
        for (name, value) in reads.values {
            self.values.entry(name).or_insert(value);
        }
        for (name, list, lowest) in reads.lists {
            let (list, items) = self.lists.entry(name.clone()).or_insert((list, Vec::new()));
            let from = lowest.min(list.end.saturating_sub(SPARE_ITEMS)).max(list.start);
            for index in (from..list.end - items.len() as u64).rev() {
                let Some(item) = read(Slot::Item(reads.generation, name.clone(), index))? else {
                    break;
                };
                items.push(record::decode(&item)?);
            }
        }
        Ok(())
    }

    /// What it pinned under this name, outside any branch.
    pub fn pin(&self, name: &str) -> Option<Json> {
        let entry = record::pin_entry(None, name);
        record::decode(&self.journal.iter().find(|told| told.entry == entry)?.bytes).ok()
    }

    /// Whether it has got far enough to be compared with.
    pub fn has_committed(&self) -> bool {
        self.output.is_some() || !self.intents.is_empty()
    }

    pub(super) fn intent(&self, id: IntentId) -> Option<&(Intent, Option<Answer>)> {
        self.intents.iter().find(|(intent, _)| intent.id == id)
    }

    /// The records that a store would have had, with memory under this generation.
    pub(super) fn records(&self, generation: u64) -> BTreeMap<Slot, Option<Bytes>> {
        let mut records = BTreeMap::new();
        for Told { entry, commits, bytes, .. } in &self.journal {
            records.insert(
                Slot::Entry(self.id.number(), *entry),
                Some(record::encode(&Entry { commits: *commits, bytes, asked: None })),
            );
        }
        for (intent, answer) in &self.intents {
            records.insert(Slot::Answer(intent.id), answer.as_ref().map(record::encode));
        }
        for (name, value) in &self.values {
            records
                .insert(Slot::Value(generation, name.clone()), value.as_ref().map(record::encode));
        }
        for (name, (list, newest_first)) in &self.lists {
            records.insert(Slot::List(generation, name.clone()), Some(record::encode(list)));
            for (index, item) in (0..list.end).rev().zip(newest_first) {
                records.insert(
                    Slot::Item(generation, name.clone(), index),
                    Some(record::encode(item)),
                );
            }
        }
        records
    }
}
