//! Stores the small records that one batch has for an activation as a single record, a pack.
//!
//! A store's cost is mostly for each record, and a short activation has four to ten. It gets up to
//! [`MAX_PACKS`] packs, and after that, or after a restart, records of their own. So the latest value
//! is in a record of its own if there is one, and else in the last pack that has one.

use std::collections::BTreeMap;

use bytes::Bytes;
use semel_core::record::{self, Slot};
use semel_store::{Space, Store, Write};

use crate::layout::{self, Address, Fault};

const MAX_PACKS: u8 = 4;
const MAX_PACK_BYTES: usize = 32 << 10;
/// How many activations can be under way and still be packed.
const TRACKED: usize = 1 << 17;
/// The activation's number, which starts every key of its history.
const NUMBER: usize = size_of::<u64>();

/// Stands for a record that is deleted, since one in a pack cannot be.
pub(crate) const STRUCK: Bytes = Bytes::new();

/// The rest of a record's key, and its value.
type Packed<'a> = (Raw<'a>, Raw<'a>);

#[derive(serde::Serialize, serde::Deserialize)]
struct Raw<'a>(#[serde(serialize_with = "record::as_bytes")] &'a [u8]);

/// Knows how many packs each recent activation has.
pub(crate) struct Packer {
    /// The number of an activation, times 8, plus its packs.
    recent: Vec<u64>,
}

impl Default for Packer {
    fn default() -> Self {
        Self { recent: vec![0; TRACKED] }
    }
}

impl Packer {
    /// Takes from a batch, which is in key order, the writes that can be packed. It gives their packs.
    pub(crate) fn pack(&mut self, writes: &mut Vec<Write<'_>>) -> Vec<(Address, Vec<u8>)> {
        let (mut packs, mut rest) = (Vec::new(), Vec::with_capacity(writes.len()));
        let owner =
            |write: &Write<'_>| (write.space == Space::History).then(|| layout::number(write.key));
        for group in writes.chunk_by(|a, b| owner(a) == owner(b)) {
            match owner(&group[0]).and_then(|number| self.pack_one(number, group)) {
                Some(pack) => packs.push(pack),
                None => rest.extend(group),
            }
        }
        *writes = rest;
        packs
    }

    fn pack_one(&mut self, number: u64, group: &[Write<'_>]) -> Option<(Address, Vec<u8>)> {
        let (known, event) =
            (&mut self.recent[number as usize % TRACKED], Address::of(&Slot::Event(number)));
        if group.iter().any(|write| write.value.is_some() && *write.key == *event.key) {
            *known = number << 3;
        }
        // Whatever stops this batch from being packed stops the later ones too.
        let index = (*known >> 3 == number).then(|| std::mem::take(known) as u8 & 7)?;
        let size = group
            .iter()
            .map(|write| Some(write.key.len() + write.value?.len()))
            .sum::<Option<usize>>();
        let mut pack =
            Vec::with_capacity(size.filter(|size| *size <= MAX_PACK_BYTES && index < MAX_PACKS)?);
        for write in group {
            record::push(&mut pack, &(Raw(&write.key[NUMBER..]), Raw(write.value?)));
        }
        *known = number << 3 | u64::from(index + 1);
        Some((Address::pack(number, index), pack))
    }
}

/// The records in a stored record of history: those that it packs, or else itself.
pub(crate) fn unpack(at: Address, stored: Bytes) -> Result<Vec<(Address, Bytes)>, Fault> {
    let number = layout::number(&at.key);
    if !at.key.starts_with(&Address::packs(number).key) {
        return Ok(vec![(at, stored)]);
    }
    let record = |(key, value): Packed<'_>| {
        (Address::history(number).then(key.0), stored.slice_ref(value.0))
    };
    Ok(record::decode_all(&stored)?.into_iter().map(record).collect())
}

/// A stored record, whether or not it is packed.
pub(crate) fn get(store: &dyn Store, at: &Address) -> Result<Option<Bytes>, Fault> {
    let mut found = store.get(at.space, &at.key)?;
    if at.space == Space::History && found.is_none() {
        let number = layout::number(&at.key);
        let is_event = *at == Address::of(&Slot::Event(number));
        for index in 0..if is_event { 1 } else { MAX_PACKS } {
            let Some(pack) = store.get(at.space, &Address::pack(number, index).key)? else { break };
            let records: Vec<Packed<'_>> = record::decode_all(&pack)?;
            let record = records.iter().find(|(key, _)| *key.0 == at.key[NUMBER..]);
            found = record.map(|(_, value)| pack.slice_ref(value.0)).or(found);
        }
    }
    Ok(found.filter(|value| *value != STRUCK))
}

/// Every stored record of an activation under a prefix, in key order.
pub(crate) fn under(store: &dyn Store, prefix: Address) -> Result<BTreeMap<Address, Bytes>, Fault> {
    let mut found = BTreeMap::new();
    for start in [Address::packs(layout::number(&prefix.key)), prefix.clone()] {
        layout::visit_all(store, start, |at, value| {
            found.extend(
                unpack(at, value)?.into_iter().filter(|(at, _)| at.key.starts_with(&prefix.key)),
            );
            Ok(())
        })?;
    }
    found.retain(|_, value| *value != STRUCK);
    Ok(found)
}
