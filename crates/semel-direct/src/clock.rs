use std::time::{Duration, SystemTime};

use semel_core::Timestamp;

use crate::Simulation;

#[derive(Clone, Copy)]
pub(crate) struct Clock(pub(crate) Option<Simulation>);

impl Clock {
    pub(crate) fn now(self) -> Timestamp {
        match self.0 {
            Some(Simulation { origin: (time, instant), .. }) => time + instant.elapsed(),
            None => SystemTime::now().into(),
        }
    }

    pub(crate) async fn sleep_until(self, time: Timestamp) {
        // The wall clock can jump, and Tokio's does not follow it.
        let longest = Duration::from_secs(if self.0.is_some() { 86_400 } else { 1 });
        while self.now() < time {
            tokio::time::sleep(time.since(self.now()).min(longest)).await;
        }
    }
}
