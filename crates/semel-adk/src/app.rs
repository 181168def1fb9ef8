//! A tree of agents as one Semel agent: the key is the session, and an event is an invocation.

use std::sync::Arc;

use semel_core::{Context, Definition, Error, Flow, Input, Json, Object, async_trait};
use semel_model::{History, Message};
use serde::{Deserialize, Serialize};

use crate::session::{self, Entry, NAMESPACE, Session, USER};
use crate::state::is_lasting;
use crate::tree::Tree;
use crate::workflow::{Frame, Invocation};
use crate::{Agent, BuildError, State};

/// A root agent under a name. The user message is the event's JSON text, and the output is the last
/// final response.
#[must_use]
pub struct App {
    name: String,
    root: Agent,
    history: usize,
}

struct Runnable {
    tree: Tree,
    uses_state: bool,
    history: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Snapshot {
    V1 { frame: Frame, entries: Vec<Entry> },
}

impl App {
    /// An app whose every event starts at `root`, or at the agent that it last transferred to.
    pub fn new(name: &str, root: impl Into<Agent>) -> Self {
        Self { name: name.into(), root: root.into(), history: History::TURNS }
    }

    /// Sets how many of the session's earlier turns are kept. Default 20. State is kept regardless.
    pub fn history(self, turns: usize) -> Self {
        Self { history: turns, ..self }
    }

    /// Checks the agents, and gives what a runner hosts.
    pub fn build(self) -> Result<Definition, BuildError> {
        let tree = Tree::new(self.root)?;
        let effects: Vec<_> = tree.effects().cloned().collect();
        Ok(effects.into_iter().fold(
            Definition::new(
                &self.name,
                Runnable { uses_state: tree.uses_state(), tree, history: self.history },
            ),
            Definition::effect,
        ))
    }
}

#[async_trait]
impl semel_core::Agent for Runnable {
    async fn run(&self, ctx: &Context, input: Input) -> Result<Flow, Error> {
        let (history, earlier) =
            History::load::<Entry>(ctx, NAMESPACE, "events", self.history).await?;
        let state = if self.uses_state { State::load(ctx).await? } else { State::default() };
        let mut session = Session { earlier: Arc::new(earlier), entries: Vec::new(), state };
        let mut frame = match input {
            Input::Event(event) => {
                let message = Some(Message::user(event.data.to_text()));
                session.entries.push(Entry { author: USER.into(), message, ..Entry::default() });
                let mut authors = session.earlier.iter().rev().map(|entry| &entry.author);
                Frame::new(
                    authors.find(|author| self.tree.can_stay(author)).unwrap_or(&self.tree.root),
                )
            }
            Input::Resume { snapshot, .. } => {
                let Snapshot::V1 { frame, entries } =
                    snapshot.parse().map_err(|cause| Error::unreadable("the snapshot", cause))?;
                session.extend(entries);
                frame
            }
        };
        let ended = Invocation { ctx, tree: &self.tree, in_loop: false }
            .run(&mut frame, &mut session)
            .await?;
        let Session { mut entries, state, .. } = session;
        if ended.is_none() {
            return Ok(Flow::Suspend(Json::of(&Snapshot::V1 { frame, entries })?));
        }

        // The history keeps only who said what: the state is stored by itself.
        let (output, mut changes) = (session::output(&entries), Object::new());
        for entry in &mut entries {
            changes.extend(entry.state_delta.drain(..).filter(|(name, _)| is_lasting(name)));
            entry.output = None;
        }
        entries.retain(|entry| entry.message.is_some());
        state.save(ctx, &changes)?;
        history.save(
            ctx,
            &entries,
            entries.iter().flat_map(|entry| &entry.message).any(Message::is_trimmed),
        )?;
        Ok(Flow::Complete(output))
    }
}
