//! What has reached the disk and what the outside has seen, and the promises that relate the two.

use std::collections::{BTreeMap, BTreeSet};

use semel::{ActivationId, Decision, IntentId, Json, Reason, Step, StepKind, Timestamp, Verdict};

/// The most tokens that one simulated call costs.
const LARGEST_CALL: u64 = 1500;

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) steps: Vec<Step>,
    pub(super) broken: Option<String>,
    pub(super) activations: BTreeMap<ActivationId, Activation>,
    pub(super) intents: BTreeMap<IntentId, Intent>,
    keys: BTreeMap<(String, String), Key>,
    /// The activation of each event id.
    events: BTreeMap<String, ActivationId>,
    pub(super) daily_budget: Option<u64>,
}

#[derive(Default)]
pub(super) struct Activation {
    /// Its place in its key's line, by the position of the step that put it there.
    queued_at: u64,
    replies: usize,
    /// How many of its key's activations had committed once it first did.
    pub(super) count: Option<u64>,
    pub(super) ends: usize,
    pub(super) output: Option<Json>,
    open: BTreeSet<IntentId>,
}

#[derive(Default)]
pub(super) struct Intent {
    deadline: Option<Timestamp>,
    pub(super) verdict: Option<Verdict>,
    starts: usize,
    sends: usize,
    /// What was first seen of its arguments, by an approver or by its tool.
    arguments: Option<Json>,
    pub(super) took_effect: bool,
}

#[derive(Default)]
struct Key {
    holder: Option<ActivationId>,
    last_started: u64,
    commits: u64,
    /// The day, and the tokens used in it.
    spent: (u64, u64),
}

impl Ledger {
    pub(super) fn require(&mut self, holds: bool, promise: &str, about: impl std::fmt::Debug) {
        if !holds && self.broken.is_none() {
            self.broken = Some(format!("{promise}: {about:?}"));
        }
    }

    /// Takes a step that has just reached the disk.
    pub(super) fn stored(&mut self, step: Step) {
        self.require(
            step.position == self.steps.len() as u64 + 1,
            "all or nothing: a step is missing or doubled",
            &step,
        );
        if let Some(id) = step.activation {
            let broken = self.follow(id, &step).err();
            self.require(broken.is_none(), broken.unwrap_or_default(), &step);
        }
        self.steps.push(step);
    }

    fn follow(&mut self, id: ActivationId, step: &Step) -> Result<(), &'static str> {
        let require = |holds: bool, promise| if holds { Ok(()) } else { Err(promise) };
        let key = self.keys.entry((step.agent.to_string(), step.key.to_string())).or_default();
        let activation = self.activations.entry(id).or_default();
        require(
            activation.ends == 0,
            "accepted means stored: an activation goes on after its end",
        )?;
        if matches!(step.kind, StepKind::Suspended { .. } | StepKind::Completed { .. })
            && activation.count.is_none()
        {
            key.commits += 1;
            activation.count = Some(key.commits);
        }
        match &step.kind {
            StepKind::Accepted => {
                activation.queued_at = step.position;
                let earlier =
                    step.event.as_ref().and_then(|event| self.events.insert(event.to_string(), id));
                require(
                    earlier.is_none(),
                    "accepted means stored: an id started a second activation",
                )?;
            }
            StepKind::Retried if key.holder != Some(id) => activation.queued_at = step.position,
            StepKind::Started => {
                require(
                    key.holder.replace(id).is_none_or(|holder| holder == id),
                    "one key, in order: two activations hold a key",
                )?;
                require(
                    std::mem::replace(&mut key.last_started, activation.queued_at)
                        <= activation.queued_at,
                    "one key, in order: an event overtook another",
                )?;
                require(
                    activation.open.is_empty(),
                    "one suspension: an agent resumed before all its answers",
                )?;
            }
            StepKind::ModelReplied { usage } => {
                activation.replies += 1;
                let day = step.at.millis() / 86_400_000;
                key.spent = (day, usage.total() + if key.spent.0 == day { key.spent.1 } else { 0 });
                require(
                    self.daily_budget.is_none_or(|budget| key.spent.1 < budget + LARGEST_CALL),
                    "spend is bounded: a key is past its budget",
                )?;
            }
            StepKind::ApprovalRequested { intent, deadline, .. }
            | StepKind::ApprovalEscalated { intent, deadline } => {
                activation.open.insert(*intent);
                self.intents.entry(*intent).or_default().deadline = Some(*deadline);
            }
            StepKind::ApprovalClosed { intent: id, verdict } => {
                let intent = self.intents.entry(*id).or_default();
                require(
                    intent.verdict.replace(verdict.clone()).is_none(),
                    "approvals bind: a second verdict",
                )?;
                let late = intent.deadline.is_some_and(|deadline| deadline <= step.at);
                require(
                    late == matches!(verdict, Verdict::TimedOut(_)),
                    "approvals bind: the deadline did not decide",
                )?;
                if *verdict != Verdict::Decided(Decision::Approve) {
                    activation.open.remove(id);
                }
            }
            StepKind::EffectStarted { intent, .. } => {
                activation.open.insert(*intent);
                self.intents.entry(*intent).or_default().starts += 1;
            }
            StepKind::EffectDone { intent } | StepKind::EffectFailed { intent, .. } => {
                _ = activation.open.remove(intent)
            }
            StepKind::Failed { failure } | StepKind::Stalled { failure } => {
                let stalled = matches!(step.kind, StepKind::Stalled { .. });
                require(
                    matches!(failure.reason, Reason::Agent | Reason::Panic),
                    "failure is visible: an event failed for no fault of its own",
                )?;
                require(
                    stalled == activation.count.is_some(),
                    "failure is visible: only a failure after a commit stalls",
                )?;
                key.holder.take_if(|_| !stalled);
            }
            StepKind::Completed { .. } | StepKind::Cancelled => {
                require(
                    activation.open.is_empty(),
                    "effects happen once: an activation ended with an effect under way",
                )?;
                activation.ends += 1;
                activation.output = semel::Output::of(step).map(|output| output.output);
                key.holder.take_if(|holder| *holder == id);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn activation_of(&self, event: &str) -> Option<ActivationId> {
        self.events.get(event).copied()
    }

    /// The provider is asked for an event's reply of this index.
    pub(super) fn asked(&mut self, event: &str, index: usize) {
        let stored = self.activation_of(event).map_or(0, |id| self.activations[&id].replies);
        self.require(
            stored <= index,
            "never paid for twice: a stored reply was asked for again",
            (event, index),
        );
    }

    /// An approver or a tool sees an intent's arguments.
    pub(super) fn shown(&mut self, id: IntentId, arguments: &Json) {
        let same =
            self.intents.entry(id).or_default().arguments.get_or_insert_with(|| arguments.clone())
                == arguments;
        self.require(same, "approvals bind: an intent's arguments changed", id);
    }

    /// An effect reaches its tool's code.
    pub(super) fn sent(&mut self, id: IntentId, tool: &str, arguments: &Json) {
        self.shown(id, arguments);
        let intent = self.intents.entry(id).or_default();
        intent.sends += 1;
        let checks = [
            (
                intent.sends <= intent.starts,
                "effects happen once: an effect was sent before its start was on disk",
            ),
            (
                tool == "notify" || !intent.took_effect,
                "effects happen once: a plain effect was sent again",
            ),
            (
                tool != "refund" || intent.verdict == Some(Verdict::Decided(Decision::Approve)),
                "approvals bind: an effect ran without approval",
            ),
        ];
        checks.into_iter().for_each(|(holds, promise)| self.require(holds, promise, id));
    }
}
