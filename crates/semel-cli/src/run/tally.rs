//! What this run has done, counted from its steps.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use semel_core::{ActivationId, Step, StepKind};

#[derive(Default)]
pub(super) struct Tally {
    /// The last step that is counted.
    pub(super) position: u64,
    pub(super) new: u64,
    pub(super) without_id: u64,
    /// Events that an earlier run took, and duplicates.
    pub(super) seen: u64,
    pub(super) refused: u64,
    /// Events of a file that are still to be taken.
    pub(super) unread: u64,
    pub(super) completed: u64,
    /// Failed, stalled or cancelled.
    pub(super) ended_badly: u64,
    pub(super) model_calls: u64,
    pub(super) replayed: u64,
    pub(super) tokens: u64,
    pub(super) estimated: bool,
    pub(super) reads: u64,
    pub(super) effects_done: u64,
    pub(super) effects_failed: u64,
    /// The activations whose model call is being retried.
    delayed: HashSet<Option<ActivationId>>,
    /// Since when calls have failed and none has passed, and the latest cause.
    outage: Option<(Instant, String)>,
}

impl Tally {
    pub(super) fn after(position: u64) -> Self {
        Self { position, ..Self::default() }
    }

    pub(super) fn count(&mut self, step: &Step) {
        match &step.kind {
            StepKind::ModelReplied { usage } => {
                self.model_calls += 1;
                self.tokens = self.tokens.saturating_add(usage.total());
                self.estimated |= usage.estimated;
                if let Some((since, _)) = &mut self.outage {
                    *since = Instant::now();
                }
            }
            StepKind::ModelDelayed { cause } => {
                self.delayed.insert(step.activation);
                self.outage = Some((
                    self.outage.take().map_or_else(Instant::now, |(since, _)| since),
                    cause.clone(),
                ));
                return;
            }
            StepKind::ModelReplayed => self.replayed += 1,
            StepKind::ToolRead { replayed: false, .. } => self.reads += 1,
            StepKind::EffectDone { .. } => self.effects_done += 1,
            StepKind::EffectFailed { .. } => self.effects_failed += 1,
            StepKind::Completed { .. } => self.completed += 1,
            StepKind::Failed { .. } | StepKind::Stalled { .. } | StepKind::Cancelled => {
                self.ended_badly += 1
            }
            _ => {}
        }
        if self.outage.is_some() && self.delayed.remove(&step.activation) && self.delayed.is_empty()
        {
            self.outage = None;
        }
    }

    /// For how long the provider has only failed, and how.
    pub(super) fn outage(&self) -> Option<(Duration, &str)> {
        self.outage.as_ref().map(|(since, cause)| (since.elapsed(), &**cause))
    }
}
