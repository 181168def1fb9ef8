//! What all the requests to one provider know together: when it may be asked, and whether it is up.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// How often a request may break a provider that is serving others.
pub(crate) const STRIKES: u32 = 10;

#[derive(Debug, Default)]
pub(crate) struct Limiter(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    closed_until: Option<Instant>,
    /// How often in a row it was closed with no word on how long.
    closures: u32,
    /// Sends are numbered in order.
    sends: u64,
    latest_pass: u64,
    /// The latest first send of any request that has failed.
    latest_trouble: u64,
}

impl Limiter {
    /// The limiter of an address, shared by every model in this process that uses it.
    pub(crate) fn of(base_url: &str) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<String, Weak<Limiter>>> = Mutex::new(BTreeMap::new());
        let mut all = ALL.lock();
        all.retain(|_, limiter| limiter.strong_count() > 0);
        all.get(base_url).and_then(Weak::upgrade).unwrap_or_else(|| {
            let limiter = Arc::default();
            all.insert(base_url.into(), Arc::downgrade(&limiter));
            limiter
        })
    }

    /// Waits until the provider may be asked, and numbers the send.
    pub(crate) async fn open(&self) -> u64 {
        loop {
            let until = {
                let mut state = self.0.lock();
                match state.closed_until.filter(|until| *until > Instant::now()) {
                    Some(until) => until,
                    None => {
                        state.sends += 1;
                        return state.sends;
                    }
                }
            };
            sleep_until(until).await;
        }
    }

    /// Holds back every request, for as long as the provider said or else for a growing time.
    pub(crate) fn close(&self, wait: Option<Duration>) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        // A burst of refusals is one closure, not one each.
        if state.closed_until.is_none_or(|until| until <= now) {
            state.closures += 1;
        }
        let until = now + wait.unwrap_or_else(|| backoff(state.closures));
        state.closed_until = state.closed_until.max(Some(until));
    }

    pub(crate) fn passed(&self, send: u64) {
        let mut state = self.0.lock();
        state.latest_pass = state.latest_pass.max(send);
        state.closures = 0;
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.0.lock().latest_pass > 0
    }

    /// Notes a failure, and says whether the provider is serving others. It is if a send has passed
    /// that began after every failing request did, which cannot happen during an outage.
    pub(crate) fn failed(&self, first_send: u64) -> bool {
        let mut state = self.0.lock();
        state.latest_trouble = state.latest_trouble.max(first_send);
        state.latest_pass > state.latest_trouble
    }
}

fn backoff(failures: u32) -> Duration {
    FIRST_BACKOFF.saturating_mul(1 << failures.min(16)).min(LONGEST_BACKOFF)
}

/// One request's own wait. The jitter keeps requests that failed together from returning together.
pub(crate) async fn back_off(failures: u32) {
    sleep(backoff(failures).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
}
