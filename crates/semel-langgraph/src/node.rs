//! What runs at a node: a function, or another graph.

use std::sync::Arc;

use semel_core::{Context, Error, Json, Object, async_trait};
use serde::de::DeserializeOwned;

use crate::run::{Finished, Run, Task};
use crate::{Command, Graph, State};

/// What a node's function can take beside the context: `Arc<S>`, or [`Sent`].
pub trait NodeInput<S>: Sized {
    /// Picks it out.
    fn pick(state: &Arc<S>, sent: Option<&Json>) -> Result<Self, Error>;
}

impl<S> NodeInput<S> for Arc<S> {
    fn pick(state: &Arc<S>, _: Option<&Json>) -> Result<Self, Error> {
        Ok(state.clone())
    }
}

/// The value of the [`SendTo`](crate::SendTo) that started this run of a node.
#[derive(Debug)]
pub struct Sent<T>(pub T);

impl<S, T: DeserializeOwned> NodeInput<S> for Sent<T> {
    fn pick(_: &Arc<S>, sent: Option<&Json>) -> Result<Self, Error> {
        let sent = sent.ok_or_else(|| {
            Error::agent("it takes a sent value, and was reached by a plain edge")
        })?;
        Ok(Self(sent.parse()?))
    }
}

#[async_trait]
pub(crate) trait Node<S>: Send + Sync {
    /// Gives `None` if the task is waiting. `path` names the task among all those of the activation.
    async fn run(
        &self,
        ctx: &Context,
        path: &str,
        state: &Arc<S>,
        task: &mut Task,
    ) -> Result<Option<Finished>, Error>;
}

type Boxed<S> = futures_util::future::BoxFuture<'static, Result<Command<S>, Error>>;
type Start<S> = dyn Fn(Context, &Arc<S>, Option<&Json>) -> Result<Boxed<S>, Error> + Send + Sync;

pub(crate) struct Function<S>(Box<Start<S>>);

impl<S: State> Function<S> {
    pub(crate) fn new<I, F, C>(function: impl Fn(Context, I) -> F + Send + Sync + 'static) -> Self
    where
        I: NodeInput<S>,
        F: Future<Output = Result<C, Error>> + Send + 'static,
        C: Into<Command<S>>,
    {
        Self(Box::new(move |ctx, state, sent| {
            let running = function(ctx, I::pick(state, sent)?);
            Ok(Box::pin(async move { running.await.map(Into::into) }))
        }))
    }
}

#[async_trait]
impl<S: State> Node<S> for Function<S> {
    async fn run(
        &self,
        ctx: &Context,
        path: &str,
        state: &Arc<S>,
        task: &mut Task,
    ) -> Result<Option<Finished>, Error> {
        let code = |ctx| async { (self.0)(ctx, state, task.sent())?.await };
        let Some(Command { update, goto, in_parent }) = ctx.section(path, code).await? else {
            return Ok(None);
        };
        let (writes, goto) = (update.0, goto.0?);
        Ok(Some(if in_parent {
            Finished { writes, goto: Vec::new(), goto_parent: Some(goto) }
        } else {
            Finished { writes, goto, goto_parent: None }
        }))
    }
}

/// A graph inside another. It starts from the fields that the two states share by name, and its
/// updates of those fields become its own update.
pub(crate) struct Subgraph<S, C> {
    pub(crate) shared: Vec<crate::Channel<S>>,
    pub(crate) graph: Graph<C>,
}

#[async_trait]
impl<S: State, C: State> Node<S> for Subgraph<S, C> {
    async fn run(
        &self,
        ctx: &Context,
        path: &str,
        state: &Arc<S>,
        task: &mut Task,
    ) -> Result<Option<Finished>, Error> {
        let mut inner = C::default();
        for channel in &self.shared {
            (self.graph.channel(channel.name)?.set)(&mut inner, &(channel.get)(state)?)?;
        }
        for (name, value) in task.sent().map(Json::parse::<Object>).transpose()?.unwrap_or_default()
        {
            (self.graph.channel(&name)?.set)(&mut inner, &value)?;
        }
        let name = task.node().to_owned();
        // It keeps its own place, so its finished nodes do not run again either.
        let run = match &mut task.inner {
            Some(run) => {
                self.graph.restore(run, &mut inner)?;
                run
            }
            none => none.insert(Box::new(self.graph.begin(Vec::new(), &mut inner)?)),
        };
        // By name, so that the tools that its nodes pin are its own.
        let ctx = &ctx.branch(&name);
        if self.graph.advance(ctx, path, run, inner).await?.is_none() {
            return Ok(None);
        }
        let Run { mut writes, goto_parent, .. } = std::mem::take(&mut **run);
        writes.retain(|(name, _)| self.shared.iter().any(|channel| channel.name == name));
        Ok(Some(Finished { writes, goto: goto_parent, goto_parent: None }))
    }
}
