use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel_core::machine::Attention;
use semel_core::{Decision, Definition, Event, IntentId, Json, Key, Step, Timestamp};
use semel_direct::{Direct, Options, Simulation};
use semel_engine::{
    Admission, FailureView, Listing, Output, Runner, RunnerError, Status, WaitView,
};
use semel_store::{MemoryStore, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::crash::{CRASHED, Crash, crashing};

/// 2030-01-01, midnight UTC.
const START_MS: u64 = 1_893_456_000_000;

/// A runner for tests. Use it under `#[tokio::test(start_paused = true)]`.
///
/// Each method that changes something returns once the agents have done all that they can without
/// time passing, and starts the runner again if it crashed on the way. Ids and times are the same in
/// every run. Methods panic where a real runner would give an error.
pub struct TestRunner {
    direct: Direct,
    store: Arc<dyn Store>,
    armed: Arc<Mutex<Option<Crash>>>,
    agents: Vec<Definition>,
    options: Options,
    crashes: usize,
}

impl TestRunner {
    /// A runner for one agent.
    pub async fn new(agent: Definition) -> Self {
        Self::on(Arc::new(MemoryStore::default()), vec![agent]).await
    }

    /// A runner for several agents, on any store. Events go to the first.
    pub async fn on(store: Arc<dyn Store>, agents: Vec<Definition>) -> Self {
        let armed = Arc::new(Mutex::new(None));
        let store = Arc::new(crashing(store, armed.clone()));
        let mut options = Options::default();
        let origin = (Timestamp::from_millis(START_MS), Instant::now());
        options.simulation =
            Some(Simulation { origin, seed: 0, lockstep: true, sync_time: Duration::ZERO });
        let direct = Direct::start(store.clone(), agents.clone(), options.clone())
            .await
            .expect("the runner starts");
        Self { direct, store, armed, agents, options, crashes: 0 }
    }

    /// The runner itself, for what this type has no method for. Call [`settle`](Self::settle) after.
    pub fn runner(&self) -> &dyn Runner {
        &self.direct
    }

    /// Sends an event with no id.
    pub async fn send(&mut self, key: impl Into<Key>, data: &impl Serialize) {
        self.submit(Event::new(key, Json::of(data).expect("the event is JSON"))).await;
    }

    /// Sends an event. `None` if a crash came before it was acknowledged.
    pub async fn submit(&mut self, event: Event) -> Option<Admission> {
        let admissions = self.direct.submit(self.agents[0].name(), vec![event], None).await;
        let admission = survive(admissions).and_then(|mut admissions| admissions.pop());
        self.settle().await;
        admission
    }

    /// Decides an approval.
    pub async fn decide(&mut self, id: IntentId, decision: Decision) {
        survive(self.direct.decide(id, decision).await);
        self.settle().await;
    }

    /// Lets time pass.
    pub async fn advance(&mut self, duration: Duration) {
        let end = Instant::now() + duration;
        // Waiting for a step that never comes ends only with a crash.
        while let Ok(crash) =
            tokio::time::timeout_at(end, self.direct.wait_for_steps(u64::MAX)).await
        {
            survive(crash);
            self.recover().await;
        }
        self.settle().await;
    }

    /// Waits until the agents have done all that they can. Time passes only while an attempt or an
    /// effect is itself waiting on Tokio's clock.
    pub async fn settle(&mut self) {
        while survive(self.direct.settle(Duration::ZERO).await).is_none() {
            self.recover().await;
        }
    }

    /// Makes the runner crash the next time that it reaches this point.
    pub fn crash_at(&self, point: Crash) {
        *self.armed.lock() = Some(point);
    }

    /// How many of the crashes that were asked for have happened.
    pub fn crashes(&self) -> usize {
        self.crashes
    }

    /// Kills the runner now, and starts another.
    pub async fn restart(&mut self) {
        self.reopen().await;
        self.settle().await;
    }

    /// Restarts with new code for the agent of this name.
    pub async fn deploy(&mut self, agent: Definition) {
        match self.agents.iter_mut().find(|known| known.name() == agent.name()) {
            Some(known) => *known = agent,
            None => self.agents.push(agent),
        }
        self.restart().await;
    }

    async fn recover(&mut self) {
        self.crashes += 1;
        self.reopen().await;
    }

    async fn reopen(&mut self) {
        self.direct.kill().await;
        loop {
            match survive(
                Direct::start(self.store.clone(), self.agents.clone(), self.options.clone()).await,
            ) {
                Some(direct) => return self.direct = direct,
                None => self.crashes += 1,
            }
        }
    }

    /// Every output, in commit order.
    pub async fn outputs<T: DeserializeOwned>(&self) -> Vec<T> {
        let outputs = self.steps().await.iter().filter_map(Output::of).collect::<Vec<_>>();
        outputs
            .iter()
            .map(|output| output.output.parse().expect("the output has this type"))
            .collect()
    }

    /// The open approvals and questions.
    pub async fn approvals(&self) -> Vec<WaitView> {
        Listing::waits(&self.direct, Attention::Approval).all().await.expect("the runner is up")
    }

    /// The effects that are in doubt.
    pub async fn unknown_effects(&self) -> Vec<WaitView> {
        Listing::waits(&self.direct, Attention::Unknown).all().await.expect("the runner is up")
    }

    /// The failed and stalled activations.
    pub async fn failures(&self) -> Vec<FailureView> {
        Listing::failures(&self.direct).all().await.expect("the runner is up")
    }

    /// The counts.
    pub async fn status(&self) -> Status {
        self.direct.status().await.expect("the runner is up")
    }

    /// Every step that retention has left.
    pub async fn steps(&self) -> Vec<Step> {
        Listing::steps(&self.direct, 0).all().await.expect("the runner is up")
    }

    /// The steps as text, one a line with its key, for a snapshot test.
    pub async fn trace(&self) -> String {
        self.steps().await.iter().map(|step| format!("{}: {}\n", step.key, step.kind)).collect()
    }
}

/// The value, or `None` after a crash that the test asked for.
#[track_caller]
fn survive<T>(result: Result<T, RunnerError>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(RunnerError::Halted(cause)) if cause.contains(CRASHED) => None,
        Err(error) => panic!("{error}"),
    }
}
