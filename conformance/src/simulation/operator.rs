//! The seed's moves: what senders, approvers and a failing machine do to the runner.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use semel::direct::{Direct, Options, Simulation, steps_in};
use semel::store::{MemoryStore, Store, StoreError, Tap, Write};
use semel::*;
use tokio::time::{Instant, sleep};

use super::agents::{self, Plan, Shared, TOOLS, World};
use crate::ADAPTERS;

const MOVES: usize = 80;
const HOUR: Duration = Duration::from_secs(3600);
/// Five minutes before a midnight, so that daily budgets turn over during the run.
const START_MS: u64 = 1_893_456_000_000 - 300_000;
const SYNC_FAILED: &str = "a simulated failure of the disk";

pub(super) struct Operator {
    world: Shared,
    store: Arc<dyn Store>,
    options: Options,
    adapter: usize,
    healing: bool,
    on_timeout: OnTimeout,
    /// Every event that was sent, with its agent, acknowledged or not.
    sent: Vec<(&'static str, Event)>,
}

type Moved = Result<(), RunnerError>;

impl Operator {
    pub(super) async fn run(seed: u64) -> Result<Vec<Step>, String> {
        let mut operator = Self::new(seed);
        let mut runner = operator.start().await?;
        for _ in 0..MOVES {
            // A move may be cut off anywhere by a kill.
            let limit = if operator.pick(8) == 0 {
                Duration::from_millis(operator.pick(4) as u64)
            } else {
                HOUR
            };
            match tokio::time::timeout(limit, operator.make_move(&runner)).await {
                Ok(Ok(()) | Err(RunnerError::Refused(_))) if limit == HOUR => continue,
                Ok(Err(RunnerError::Halted(cause))) if !cause.contains(SYNC_FAILED) => {
                    return Err(format!("no damage: {cause}"));
                }
                Ok(Err(error @ RunnerError::NotFound(_))) => {
                    return Err(format!("accepted means stored: {error}"));
                }
                _ => runner.kill().await,
            }
            runner = operator.start().await?;
        }
        operator.world.lock().faults = 0;
        operator.healing = true;
        // Half of the runs must heal with no restart, which would hide a lost wake-up.
        if operator.pick(2) == 0 || runner.status().await.is_err() {
            runner.kill().await;
            runner = operator.start().await?;
        }
        let healed = operator.heal(&runner).await;
        let ledger = std::mem::take(&mut operator.world.lock().ledger);
        ledger.broken.map_or(
            healed.map(|()| ledger.steps).map_err(|error| format!("progress: {error}")),
            Err,
        )
    }

    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut options = Options::default();
        let (origin, sync_time) = (
            (Timestamp::from_millis(START_MS), Instant::now()),
            Duration::from_millis(random.u64(..4)),
        );
        options.simulation =
            Some(Simulation { origin, seed, lockstep: random.u8(..4) == 0, sync_time });
        let (batch_size, adapter) =
            ([8, 64, 10_000][random.usize(..3)], random.usize(..ADAPTERS.len()));
        let on_timeout =
            [OnTimeout::Deny, OnTimeout::Drop, OnTimeout::Escalate(1)][random.usize(..3)];
        let mut world =
            World { faults: [0, 5, 25][random.usize(..3)], ledger: Default::default(), random };
        world.ledger.daily_budget = (world.random.u8(..4) == 0).then_some(300);

        let world = Arc::new(parking_lot::Mutex::new(world));
        let watched = world.clone();
        let commit = move |store: &dyn Store, batches: &[Vec<Write<'_>>]| {
            let world = &mut *watched.lock();
            let fails = world.fault() && world.random.u8(..10) == 0;
            let landed = &batches
                [..if fails { world.random.usize(..=batches.len()) } else { batches.len() }];
            store.commit(landed)?;
            landed
                .iter()
                .flat_map(|batch| steps_in(batch))
                .for_each(|step| world.ledger.stored(step));
            if fails { Err(StoreError::Io(SYNC_FAILED.into())) } else { Ok(()) }
        };
        let store = Arc::new(
            Tap::new(Arc::new(MemoryStore::default()), commit).with_batch_size(batch_size),
        );
        Self { world, store, options, adapter, healing: false, on_timeout, sent: Vec::new() }
    }

    fn pick(&self, choices: usize) -> usize {
        self.world.lock().random.usize(..choices.max(1))
    }

    fn require(&self, holds: bool, promise: &str, about: impl std::fmt::Debug) {
        self.world.lock().ledger.require(holds, promise, about);
    }

    /// Each start is a deploy: the agents are made anew, with other limits.
    async fn start(&self) -> Result<Direct, String> {
        loop {
            let mut agents = agents::define(&self.world, self.adapter, self.on_timeout);
            for Definition { settings, .. } in &mut agents {
                settings.budget.key_per_day = self.world.lock().ledger.daily_budget;
                [settings.limits.concurrency, settings.limits.queue] = [4, 8]
                    .map(|most| std::num::NonZero::<usize>::MIN.saturating_add(self.pick(most)));
            }
            match Direct::start(self.store.clone(), agents, self.options.clone()).await {
                Err(error) if error.to_string().contains(SYNC_FAILED) => {}
                started => return started.map_err(|error| format!("no damage: {error}")),
            }
        }
    }

    async fn make_move(&mut self, runner: &Direct) -> Moved {
        match self.pick(20) {
            0..=5 => {
                let id = format!("e{}", self.sent.len());
                let round = |_| (0..1 + self.pick(2)).map(|_| self.pick(TOOLS.len())).collect();
                let plan = Plan {
                    id: id.clone(),
                    rounds: (0..self.pick(3)).map(round).collect(),
                    sleeps: self.pick(4) == 0,
                    sends: self.pick(3) == 0,
                };
                let event =
                    Event::new(self.pick(3) as u64, Json::of(&plan).expect("a plan is JSON"))
                        .with_id(id);
                self.sent.push((["function", "chat"][self.pick(2)], event));
                self.submit(runner, self.sent.len() - 1).await
            }
            6 | 7 => self.submit(runner, self.pick(self.sent.len())).await,
            8..=10 => self.decide(runner, self.pick(3) > 0).await.map(drop),
            11 => self.resolve(runner).await.map(drop),
            12 => retry_all(runner).await,
            13 => {
                let event = format!("e{}", self.pick(self.sent.len() * 2));
                let id = self.world.lock().ledger.activation_of(&event);
                OptionFuture::from(id.map(|id| runner.cancel(id))).await.unwrap_or(Ok(()))
            }
            14 => {
                let after = self.pick(self.world_steps() + 1);
                let seen = runner.steps(after as u64).await?;
                let stored = self.world.lock().ledger.steps[after..].starts_with(&seen);
                self.require(
                    stored,
                    "accepted means stored: a step was shown that is not on disk",
                    after,
                );
                Ok(())
            }
            15 if self.pick(4) == 0 => {
                let before = self.unsettled_effects();
                runner.shutdown().await?;
                self.require(
                    self.unsettled_effects() == 0,
                    "effects happen once: a shutdown left an effect in flight",
                    before,
                );
                Err(RunnerError::Stopped)
            }
            _ => {
                sleep(Duration::from_millis([1, 5, 30, 2000, 45_000][self.pick(5)])).await;
                runner.status().await.map(drop)
            }
        }
    }

    fn world_steps(&self) -> usize {
        self.world.lock().ledger.steps.len()
    }

    /// The effects whose last step on disk is their start.
    fn unsettled_effects(&self) -> usize {
        let mut started = BTreeMap::new();
        for step in &self.world.lock().ledger.steps {
            use StepKind::{EffectDelayed, EffectDone, EffectFailed, EffectStarted, EffectUnknown};
            match step.kind {
                EffectStarted { intent, .. } => started.insert(intent, ()),
                EffectDone { intent }
                | EffectFailed { intent, .. }
                | EffectDelayed { intent, .. }
                | EffectUnknown { intent, .. } => started.remove(&intent),
                _ => None,
            };
        }
        started.len()
    }

    async fn submit(&self, runner: &Direct, index: usize) -> Moved {
        let Some((agent, event)) = self.sent.get(index) else { return Ok(()) };
        let admission = runner.submit(agent, vec![event.clone()], None).await?[0];
        let stored = self.world.lock().ledger.activation_of(&format!("e{index}"));
        let holds = match admission {
            Admission::Accepted(id) | Admission::Duplicate(id) => stored == Some(id),
            Admission::Full(_) => stored.is_none(),
            Admission::Conflict(_) => false,
        };
        self.require(
            holds,
            "accepted means stored: the disk does not bear out an acknowledgement",
            admission,
        );
        Ok(())
    }

    /// Decides an approval, which may have been closed long ago. `false` if none is open.
    async fn decide(&self, runner: &Direct, approve: bool) -> Result<bool, RunnerError> {
        let open = Listing::waits(runner, Attention::Approval).all().await?;
        open.iter()
            .for_each(|approval| self.world.lock().ledger.shown(approval.id, &approval.arguments));
        let closed: Vec<_> = self
            .world
            .lock()
            .ledger
            .intents
            .iter()
            .filter(|(_, intent)| intent.verdict.is_some())
            .map(|(id, _)| *id)
            .collect();
        // While healing, so much time passes that retention may have removed a closed one.
        let ids = if !self.healing && self.pick(4) == 0 {
            closed
        } else {
            open.iter().map(|approval| approval.id).collect()
        };
        if let Some(id) = ids.get(self.pick(ids.len())) {
            let decision = if approve { Decision::Approve } else { Decision::Deny };
            let accepted = match runner.decide(*id, decision.clone()).await {
                Err(RunnerError::Refused(_)) => false,
                decided => decided.map(|_| true)?,
            };
            let stands =
                self.world.lock().ledger.intents[id].verdict == Some(Verdict::Decided(decision));
            self.require(
                accepted == stands,
                "approvals bind: the disk does not bear out a decision",
                id,
            );
        }
        Ok(!open.is_empty())
    }

    /// Settles an unknown effect as someone who has asked the far side would. `false` if there is none.
    async fn resolve(&self, runner: &Direct) -> Result<bool, RunnerError> {
        let Some(effect) = runner.waits(Attention::Unknown, None).await?.pop() else {
            return Ok(false);
        };
        let happened = self
            .world
            .lock()
            .ledger
            .intents
            .get(&effect.id)
            .is_some_and(|intent| intent.took_effect);
        let resolution = match (happened, self.pick(2)) {
            (true, _) => Resolution::Done(Json::null()),
            // Its tool settles this one by itself, and could send it between our look and our order.
            _ if effect.tool == "refund" => return Ok(false),
            (false, 0) => Resolution::Failed,
            (false, _) => Resolution::Retry,
        };
        match runner.resolve(effect.id, resolution).await {
            Err(RunnerError::Refused(_)) => Ok(true),
            resolved => resolved.map(|()| true),
        }
    }

    /// With no more faults, and with everything answered, all work must end.
    async fn heal(&self, runner: &Direct) -> anyhow::Result<()> {
        let mut left = Status::default();
        for round in 0..200 {
            runner.settle(HOUR / 6).await?;
            left = Status { completed: 0, cancelled: 0, ..runner.status().await? };
            if left == Status::default() {
                self.check_the_end();
                return Ok(());
            }
            retry_all(runner).await?;
            if !(self.decide(runner, true).await? | self.resolve(runner).await?) {
                sleep(if round < 150 { HOUR / 30 } else { HOUR * 24 }).await;
            }
        }
        anyhow::bail!("work is left: {left:?}")
    }

    fn check_the_end(&self) {
        let ledger = &mut self.world.lock().ledger;
        let (mut broken, mut sends) = (Vec::new(), BTreeMap::<String, i32>::new());
        for step in ledger.steps.iter().filter(|step| step.kind == StepKind::Accepted) {
            let Some((id, activation)) =
                step.activation.and_then(|id| ledger.activations.get_key_value(&id))
            else {
                continue;
            };
            broken.extend(
                (activation.ends != 1)
                    .then_some(("accepted means stored: an event has no end", *id)),
            );
            match (&*step.agent, &activation.output) {
                ("inbox", Some(sender)) => {
                    *sends
                        .entry(sender.as_str().trim_matches(['[', '"', ']']).into())
                        .or_default() -= 1
                }
                ("function", output) => {
                    let counted = output
                        .as_ref()
                        .is_none_or(|output| output.parse().ok() == activation.count);
                    broken.extend((!counted).then_some((
                        "all or nothing: memory missed a commit, or kept a failed attempt",
                        *id,
                    )));
                    let plan = self
                        .sent
                        .iter()
                        .find(|(_, event)| event.id == step.event)
                        .and_then(|(_, event)| event.parse::<Plan>().ok());
                    // Once by the send, and once by the timer that it sets.
                    *sends.entry(id.to_string()).or_default() += 2 * i32::from(
                        activation.count.is_some() && plan.is_some_and(|plan| plan.sends),
                    );
                }
                _ => {}
            }
        }
        broken.into_iter().for_each(|(promise, id)| ledger.require(false, promise, id));
        sends.retain(|_, balance| *balance != 0);
        ledger.require(
            sends.is_empty(),
            "all or nothing: a send or a timer was lost or doubled",
            sends,
        );
    }
}

async fn retry_all(runner: &Direct) -> Moved {
    for failure in Listing::failures(runner).all().await? {
        runner.retry(failure.id, false).await?;
    }
    Ok(())
}
