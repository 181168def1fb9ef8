//! The moves of a key and its current activation.

use super::wait::{Cue, Fate, Owner};
use super::{
    Action, Activation, Commit, Input, KeyState, Move, Outcome, Phase, Refusal, Ticket, Wait,
};
use crate::context::MAX_TIMERS;
use crate::record::Slot;
use crate::{Failure, IntentId, Reason, Settings, StepKind};

impl KeyState {
    pub(super) fn take(&mut self, input: Input, out: &mut Move<'_>) -> Result<(), Refusal> {
        let phase = self.current.as_ref().map(|activation| &activation.phase);
        match (phase, input) {
            (_, Input::Tick) => {}

            (None, Input::Enqueue(ticket)) if self.queued == 0 => self.begin(ticket, out),
            (_, Input::Enqueue(ticket)) => {
                out.write(Slot::Queued(self.queue.end), &ticket);
                self.queue.end += 1;
                self.queued += 1;
            }
            (None, Input::Dequeued(ticket)) if self.queued > 0 => {
                self.queue.start += 1;
                if let Some(ticket) = ticket {
                    self.queued -= 1;
                    self.begin(ticket, out);
                }
            }
            (_, Input::Discard(ticket, None)) => conclude(ticket, Outcome::Cancelled, out),
            (_, Input::Discard(ticket, Some(position))) if self.queue.contains(&position) => {
                self.queued -= 1;
                out.actions.push(Action::Write(Slot::Queued(position), None));
                conclude(ticket, Outcome::Cancelled, out);
            }

            (Some(Phase::Ready), Input::Charge(usage)) => {
                self.spend.charge(usage.total(), out.now);
                let ticket = &mut self.activation().ticket;
                ticket.spend.turns += 1;
                ticket.spend.tokens = ticket.spend.tokens.saturating_add(usage.total());
                out.step(ticket, StepKind::ModelReplied { usage });
            }
            (Some(Phase::Ready), Input::Commit(commit)) => self.commit(commit, out),
            (Some(Phase::Ready), Input::Fail(failure)) => self.fail(failure, out),
            (Some(Phase::Ready), Input::Delay(until)) => {
                self.activation().phase = Phase::Delayed(until);
                out.step(&self.activation().ticket, StepKind::Delayed { until });
            }

            // A new process may have a larger budget, so a delayed activation tries again.
            (Some(Phase::Ready | Phase::Delayed(_)), Input::Recover) => self.run(out),
            (_, Input::Recover) => self.cue_all(|| Cue::Recover, out),

            (_, Input::Decide(id, decision)) => {
                return self
                    .cue(id, Cue::Decide(decision), out)
                    .unwrap_or(Err(Refusal::NotAnApproval(id)));
            }
            (_, Input::Resolve(id, resolution)) => {
                return self
                    .cue(id, Cue::Resolve(resolution), out)
                    .unwrap_or(Err(Refusal::NotInDoubt(id)));
            }
            // These two come late if the wait expired or was settled meanwhile, which is harmless.
            (_, Input::Start(id)) => drop(self.cue(id, Cue::Start, out)),
            (_, Input::Report(id, report)) => drop(self.cue(id, Cue::Report(report), out)),

            (Some(Phase::Stalled(_)), Input::Retry { fresh }) => {
                let Activation { ticket, commits, .. } = self.activation();
                ticket.retry(*commits, fresh);
                out.step(ticket, StepKind::Retried);
                self.run(out);
            }
            (Some(_), Input::Cancel) => self.cancel(out),

            (phase, _) => return Err(Refusal::Phase(phase.map_or("over", Phase::name))),
        }
        Ok(())
    }

    pub(super) fn do_what_is_due(&mut self, out: &mut Move<'_>, settings: Option<&Settings>) {
        let now = out.now;
        match self.current.as_ref().map(|activation| &activation.phase) {
            Some(Phase::Delayed(until)) if *until <= now => self.run(out),
            Some(Phase::Waiting | Phase::Cancelling) => self.cue_all(|| Cue::Tick, out),
            _ => {}
        }

        // The TTL is the one in force now, so that removing or raising it saves the memory.
        let ttl = settings.and_then(|settings| settings.memory_ttl);
        if self.idle_since.zip(ttl).is_some_and(|(since, ttl)| since + ttl <= now)
            && let Some(memory) = self.memory.take()
        {
            out.actions.push(Action::Erase(memory.generation));
            out.actions.push(Action::Step(None, StepKind::MemoryExpired));
        }
    }

    /// Takes the moves that need no input: resuming, ending a cancellation, and going on to the next event.
    pub(super) fn advance(&mut self, out: &mut Move<'_>, settings: Option<&Settings>) {
        match self.current.as_ref().filter(|activation| activation.waits.is_empty()) {
            Some(Activation { phase: Phase::Waiting, .. }) => self.run(out),
            Some(Activation { phase: Phase::Cancelling, .. }) => self.end(Outcome::Cancelled, out),
            _ => {}
        }
        if self.queued == 0 {
            self.queue = 0..0;
        } else if self.current.is_none() {
            out.actions.push(Action::Dequeue(self.queue.start));
        }

        let mut due: Vec<_> = self.timers.extract_if(.., |_, at| *at <= out.now).collect();
        due.sort_by_key(|(_, at)| *at);
        let busy = self.has_work() || !due.is_empty();
        out.actions.extend(due.into_iter().map(|(name, _)| Action::Fire(name)));

        self.idle_since = if busy { None } else { self.idle_since.or(Some(out.now)) };
        let ttl = match settings {
            Some(settings) => settings.memory_ttl,
            // Leave a reminder, for the next process that hosts the agent to look at the TTL.
            None if self.expires.is_some() && !busy => return,
            None => Some(std::time::Duration::ZERO),
        };
        self.expires = self.memory.and(self.idle_since.zip(ttl)).map(|(since, ttl)| since + ttl);
    }

    fn activation(&mut self) -> &mut Activation {
        self.current.as_mut().expect("the table matched a phase")
    }

    fn begin(&mut self, ticket: Ticket, out: &mut Move<'_>) {
        self.current =
            Some(Activation { ticket, phase: Phase::Ready, commits: 0, waits: Vec::new() });
        out.actions.push(Action::Run);
    }

    fn run(&mut self, out: &mut Move<'_>) {
        self.activation().phase = Phase::Ready;
        out.actions.push(Action::Run);
    }

    fn commit(&mut self, commit: Commit, out: &mut Move<'_>) {
        let set = commit.timers.values().flatten().count();
        let timers =
            set + self.timers.keys().filter(|name| !commit.timers.contains_key(*name)).count();
        if timers > MAX_TIMERS {
            let message =
                format!("the key would have {timers} timers, over the limit of {MAX_TIMERS}");
            return self.fail(Failure { reason: Reason::Limit, message }, out);
        }

        out.actions
            .extend(commit.writes.into_iter().map(|(slot, value)| Action::Write(slot, value)));
        self.memory = commit.memory.or(self.memory);
        for (name, data) in commit.notes {
            out.step(&self.activation().ticket, StepKind::Note { name, data });
        }
        for (name, timer) in commit.timers {
            if let Some((after, data)) = timer {
                out.write(Slot::Timer(name.clone()), &data);
                self.timers.insert(name, out.now + after);
            } else if self.timers.remove(&name).is_some() {
                out.actions.push(Action::Write(Slot::Timer(name), None));
            }
        }
        if let Some(output) = commit.output {
            self.end(Outcome::Completed { output, context: commit.context }, out);
        } else if let Some(activation) = &mut self.current {
            activation.commits += 1;
            activation.phase = Phase::Waiting;
            out.step(&activation.ticket, StepKind::Suspended { waits: commit.intents.len() });
            let owner = &mut Owner {
                ticket: &activation.ticket,
                doubts: &mut self.doubts,
                cancelling: false,
            };
            activation.waits =
                commit.intents.into_iter().map(|intent| Wait::open(intent, owner, out)).collect();
        }
        out.actions
            .extend(commit.sends.into_iter().map(|(agent, event)| Action::Deliver(agent, event)));
    }

    fn fail(&mut self, failure: Failure, out: &mut Move<'_>) {
        let activation = self.activation();
        // Later events would build on half of this one's work, or meet the same unreadable state.
        if activation.commits > 0 || failure.reason == Reason::Unreadable {
            activation.phase = Phase::Stalled(failure.clone());
            conclude(activation.ticket.clone(), Outcome::Stalled(failure), out);
        } else {
            self.end(Outcome::Failed(failure), out);
        }
    }

    fn cancel(&mut self, out: &mut Move<'_>) {
        out.actions.push(Action::Abort);
        self.activation().phase = Phase::Cancelling;
        self.cue_all(|| Cue::Tick, out);
    }

    fn end(&mut self, outcome: Outcome, out: &mut Move<'_>) {
        if let Some(activation) = self.current.take() {
            conclude(activation.ticket, outcome, out);
        }
    }

    /// Moves one wait, if it is open.
    fn cue(&mut self, id: IntentId, cue: Cue, out: &mut Move<'_>) -> Option<Result<(), Refusal>> {
        let activation = self.current.as_mut()?;
        let index = activation.waits.iter().position(|wait| wait.id == id)?;
        let cancelling = activation.phase == Phase::Cancelling;
        let owner = &mut Owner { ticket: &activation.ticket, doubts: &mut self.doubts, cancelling };
        let fate = activation.waits[index].take(cue, owner, out);
        if matches!(fate, Ok(Fate::Answered)) {
            activation.waits.remove(index);
        }
        Some(fate.map(drop))
    }

    fn cue_all(&mut self, cue: impl Fn() -> Cue, out: &mut Move<'_>) {
        let Some(activation) = &mut self.current else { return };
        let cancelling = activation.phase == Phase::Cancelling;
        let owner = &mut Owner { ticket: &activation.ticket, doubts: &mut self.doubts, cancelling };
        let mut dropped = false;
        activation.waits.retain_mut(|wait| {
            let fate = wait.take(cue(), owner, out);
            dropped |= fate == Ok(Fate::Dropped);
            matches!(fate, Ok(Fate::Open) | Err(_))
        });
        if dropped {
            self.cancel(out);
        }
    }
}

fn conclude(ticket: Ticket, outcome: Outcome, out: &mut Move<'_>) {
    let kind = match outcome.clone() {
        Outcome::Completed { output, context } => StepKind::Completed { output, context },
        Outcome::Failed(failure) => StepKind::Failed { failure },
        Outcome::Stalled(failure) => StepKind::Stalled { failure },
        Outcome::Cancelled => StepKind::Cancelled,
    };
    out.step(&ticket, kind);
    out.actions.push(Action::Conclude(ticket, outcome));
}
