//! Ticks keys when their time comes. The times are in the store, so a waiting key costs no RAM.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel_core::machine::Input;
use semel_core::{Timestamp, record};
use semel_engine::RunnerError;
use tokio::sync::Notify;

use crate::layout::{self, Address, KeyId, TickRecord};
use crate::shared::Shared;

const PAGE: usize = 1024;
const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Timers {
    marks: Mutex<Marks>,
    sooner: Notify,
}

#[derive(Default)]
struct Marks {
    /// No entry before this needs a tick. Starting there skips the deleted entries, which an LSM
    /// tree would otherwise walk over on every scan.
    floor: Timestamp,
    /// The earliest entry added since the last scan began.
    added: Option<Timestamp>,
    /// When the loop will wake by itself.
    alarm: Option<Timestamp>,
}

impl Timers {
    /// Notes an entry that has reached the store.
    pub(crate) fn add(&self, at: Timestamp) {
        let mut marks = self.marks.lock();
        marks.added = marks.added.into_iter().chain([at]).min();
        if marks.alarm.is_none_or(|alarm| at < alarm) {
            marks.alarm = Some(at);
            self.sooner.notify_one();
        }
    }

    fn floor(&self) -> Timestamp {
        let marks = self.marks.lock();
        marks.added.map_or(marks.floor, |added| added.min(marks.floor))
    }
}

impl Shared {
    pub(crate) async fn run_timers(self: Arc<Self>) -> Result<(), RunnerError> {
        loop {
            let next = self.tick_due_keys().await?;
            self.announce();
            let alarm = async {
                match next {
                    Some(at) => self.clock.sleep_until(at).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = self.timers.sooner.notified() => {}
                () = alarm => {}
            }
        }
    }

    /// Gives the time of the next entry.
    pub(crate) async fn tick_due_keys(self: &Arc<Self>) -> Result<Option<Timestamp>, RunnerError> {
        let floor = {
            let mut marks = self.timers.marks.lock();
            marks.floor = marks.added.take().map_or(marks.floor, |added| added.min(marks.floor));
            marks.alarm = None;
            marks.floor
        };
        let end = self.clock.now() + MILLISECOND;
        self.tell_indexed(Address::ticks(floor)..Address::ticks(end), || Input::Tick).await?;
        let next = self.on_store(|store| {
            layout::scan(store, &mut (Address::ticks(end)..Address::ticks_end()), 1)
        })?;
        let next = next.first().map(|(entry, _)| layout::tick_time(entry));
        let mut marks = self.timers.marks.lock();
        marks.floor = end;
        marks.alarm = marks.alarm.into_iter().chain(next).min();
        Ok(next)
    }

    /// Gives an input to every key in a range of an index.
    pub(crate) async fn tell_indexed(
        self: &Arc<Self>,
        mut range: std::ops::Range<Address>,
        input: impl Fn() -> Input,
    ) -> Result<(), RunnerError> {
        while !range.is_empty() {
            let entries = self.on_store(|store| layout::scan(store, &mut range, PAGE))?;
            if entries.is_empty() {
                break;
            }
            self.durably(|scheduler| {
                entries.iter().try_for_each(|(entry, _)| {
                    scheduler.seal_if_full();
                    scheduler.tell(KeyId::at_end_of(&entry.key), input())
                })
            })
            .await?;
        }
        Ok(())
    }

    /// Whether a hosted key is due now, or has work within `horizon` that does not hang on a person.
    pub(crate) fn has_work_within(&self, horizon: Duration) -> Result<bool, RunnerError> {
        let now = self.clock.now();
        let mut range =
            Address::ticks(self.timers.floor())..Address::ticks(now + horizon + MILLISECOND);
        while !range.is_empty() {
            let entries = self.on_store(|store| {
                let entries = layout::scan(store, &mut range, PAGE)?.into_iter();
                entries
                    .map(|(at, value)| Ok((layout::tick_time(&at), record::decode(&value)?)))
                    .collect()
            })?;
            for (at, TickRecord { agent, next_work }) in Vec::into_iter(entries) {
                let near = at <= now || next_work.is_some_and(|work| work <= now + horizon);
                if near && self.hosted.contains_key(&agent) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
