//! A whole run from one seed: the real state machine, scheduler and model client, on virtual time.
//!
//! The seed picks events, decisions, cancellations, kills that lose unsynced writes, failed syncs, and
//! faults of the provider and the tools. The promises are checked as things happen. Then the faults
//! stop, everything open is answered, and every accepted event must come to an end.

mod agents;
mod ledger;
mod operator;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use operator::Operator;
use semel::Step;

/// Far longer than a run that makes progress can take.
const DEADLINE: Duration = Duration::from_secs(60 * 24 * 60 * 60);

/// Runs one seed. It gives every step that reached the disk, or the first promise that was broken.
pub fn simulate(seed: u64) -> Result<Vec<Step>, String> {
    // The model client's jitter draws from this thread's generator.
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let run = async {
        tokio::time::timeout(DEADLINE, Operator::run(seed))
            .await
            .unwrap_or_else(|_| Err("progress: the run hangs".into()))
    };
    let ended = std::panic::catch_unwind(AssertUnwindSafe(|| {
        runtime.map_err(|error| error.to_string())?.block_on(run)
    }));
    ended.unwrap_or_else(|panic| Err(format!("no panic: {:?}", panic.downcast_ref::<String>())))
}
