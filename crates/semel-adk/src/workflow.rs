//! Runs a tree of agents, and keeps its place in frames that a snapshot can hold.

use futures_util::future::{BoxFuture, join_all};
use semel_core::{Context, Error, Json, Reason};
use semel_model::{Message, Reply};
use serde::{Deserialize, Serialize};

use crate::CallbackContext;
use crate::agents::Kind;
use crate::callbacks::{self, AroundAgent};
use crate::calls::Calls;
use crate::session::{Entry, Session};
use crate::tree::{Node, Tree};

/// One agent's place. It names agents and holds no code, so a changed tree can resume it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Frame {
    agent: String,
    began: bool,
    /// An LLM agent's calls that are under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) calls: Option<Calls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turn: Option<Turn>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    branches: Vec<Branch>,
}

/// A sequence's or a loop's sub-agent that is under way.
#[derive(Serialize, Deserialize)]
struct Turn {
    sub_agent: String,
    iteration: u32,
    /// The sub-agent's, or that of an agent that it has transferred to.
    frame: Box<Frame>,
}

/// An agent that runs apart from the session, and the entries that it has made so far.
#[derive(Serialize, Deserialize)]
pub(crate) struct Branch {
    agent: String,
    frame: Frame,
    pub(crate) entries: Vec<Entry>,
    pub(crate) ended: Option<End>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum End {
    Done,
    /// The loops around it are to end.
    Escalated,
}

/// How an agent's own work stopped.
pub(crate) enum Stop {
    Ended(End),
    Transferred(String),
    Waiting,
}

#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) tree: &'a Tree,
    pub(crate) in_loop: bool,
}

impl Frame {
    pub(crate) fn new(agent: &str) -> Self {
        Self { agent: agent.into(), ..Self::default() }
    }
}

impl Turn {
    fn new(sub_agent: &str, iteration: u32) -> Self {
        Self { sub_agent: sub_agent.into(), iteration, frame: Frame::new(sub_agent).into() }
    }
}

impl Branch {
    pub(crate) fn new(agent: &str) -> Self {
        Self { agent: agent.into(), frame: Frame::new(agent), entries: Vec::new(), ended: None }
    }
}

impl<'a> Invocation<'a> {
    /// Runs a frame's agent, and any that it transfers to. `None` if it is waiting.
    pub(crate) fn run(
        self,
        frame: &'a mut Frame,
        session: &'a mut Session,
    ) -> BoxFuture<'a, Result<Option<End>, Error>> {
        Box::pin(async move {
            // Callbacks can transfer with no model call, so the runtime's count would not end this.
            for _ in 0..=self.ctx.limits().model_turns {
                let node = self.tree.node(&frame.agent)?;
                if !std::mem::replace(&mut frame.began, true)
                    && self.around(node, &node.base.before, session)?
                {
                    return Ok(Some(End::Done));
                }
                let stop = match &node.kind {
                    Kind::Llm(llm) => self.run_llm(node, llm, frame, session).await?,
                    Kind::Sequential => self.run_in_turn(node, 1, frame, session).await?,
                    Kind::Loop(iterations) => {
                        Self { in_loop: true, ..self }
                            .run_in_turn(node, *iterations, frame, session)
                            .await?
                    }
                    Kind::Parallel => self.run_side_by_side(node, frame, session).await?,
                };
                if !matches!(stop, Stop::Waiting) {
                    self.around(node, &node.base.after, session)?;
                }
                match stop {
                    Stop::Waiting => return Ok(None),
                    Stop::Ended(end) => {
                        return Ok(Some(if self.in_loop { end } else { End::Done }));
                    }
                    Stop::Transferred(agent) => *frame = Frame::new(&agent),
                }
            }
            Err(Error::new(
                Reason::Limit,
                format_args!(
                    "agents went on transferring past `limits.model_turns`, last to `{}`",
                    frame.agent
                ),
            ))
        })
    }

    pub(crate) fn callback_context<'b>(
        self,
        node: &'b Node,
        session: &'b mut Session,
    ) -> CallbackContext<'b>
    where
        'a: 'b,
    {
        CallbackContext {
            agent: &node.base.name,
            event: self.ctx.event(),
            state: &mut session.state,
        }
    }

    /// Runs an agent's before or after callbacks, and says whether one responded.
    fn around(
        self,
        node: &Node,
        callbacks: &[AroundAgent],
        session: &mut Session,
    ) -> Result<bool, Error> {
        let text = callbacks::first(callbacks, |callback| {
            callback(&mut self.callback_context(node, session))
        })?;
        let (output, responded) = (text.as_deref().map(Json::string), text.is_some());
        session.emit(
            self.ctx,
            &node.base.name,
            text.map(|text| Message::Assistant(Reply::text(text))),
            output,
        )?;
        Ok(responded)
    }

    async fn run_in_turn(
        self,
        node: &Node,
        iterations: u32,
        frame: &mut Frame,
        session: &mut Session,
    ) -> Result<Stop, Error> {
        let first = |iteration| {
            node.children
                .first()
                .filter(|_| iteration < iterations)
                .map(|name| Turn::new(name, iteration))
        };
        let mut next = frame.turn.take().or_else(|| first(0));
        while let Some(mut turn) = next {
            let position = node.children.iter().position(|name| *name == turn.sub_agent);
            let gone = || {
                Error::unreadable(
                    "the suspended session",
                    format_args!("`{}` has no sub-agent `{}`", node.base.name, turn.sub_agent),
                )
            };
            let later = node.children.get(position.ok_or_else(gone)? + 1);
            match self.run(&mut turn.frame, session).await? {
                None => {
                    frame.turn = Some(turn);
                    return Ok(Stop::Waiting);
                }
                Some(End::Escalated) => return Ok(Stop::Ended(End::Escalated)),
                Some(End::Done) => {
                    next = later
                        .map(|name| Turn::new(name, turn.iteration))
                        .or_else(|| first(turn.iteration + 1))
                }
            }
        }
        Ok(Stop::Ended(End::Done))
    }

    async fn run_side_by_side(
        self,
        node: &Node,
        frame: &mut Frame,
        session: &mut Session,
    ) -> Result<Stop, Error> {
        if frame.branches.is_empty() {
            frame.branches = node.children.iter().map(|name| Branch::new(name)).collect();
        }
        // Every branch is seen through even if one fails, so that no reply is dropped unrecorded.
        let runs = frame
            .branches
            .iter_mut()
            .enumerate()
            .map(|(index, branch)| self.run_branch(index, branch, session.clone()));
        join_all(runs).await.into_iter().collect::<Result<(), _>>()?;
        let Some(ends) =
            frame.branches.iter().map(|branch| branch.ended).collect::<Option<Vec<_>>>()
        else {
            return Ok(Stop::Waiting);
        };
        frame.branches.drain(..).for_each(|branch| session.extend(branch.entries));
        Ok(Stop::Ended(if ends.contains(&End::Escalated) { End::Escalated } else { End::Done }))
    }

    /// Takes a branch as far as it goes, on a session of its own. If branches shared one, what each
    /// model is asked would depend on timing, and stored replies would not be found again.
    pub(crate) async fn run_branch(
        self,
        index: usize,
        branch: &mut Branch,
        mut session: Session,
    ) -> Result<(), Error> {
        if branch.ended.is_none() {
            let start = session.entries.len();
            session.extend(std::mem::take(&mut branch.entries));
            let ctx = &self.ctx.branch(&format!("{index}:{}", branch.agent));
            branch.ended = Invocation { ctx, ..self }.run(&mut branch.frame, &mut session).await?;
            branch.entries = session.entries.split_off(start);
        }
        Ok(())
    }
}
