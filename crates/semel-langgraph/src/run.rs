//! Runs a graph in steps. The nodes of one step all see the same state, and their updates are merged
//! in a fixed order when the last has finished, so timing never changes the result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use semel_core::{Context, Error, Failure, Json, Reason};
use semel_model::Round;
use serde::{Deserialize, Serialize};

use crate::command::Target;
use crate::graph::{Edge, EdgeKind};
use crate::write::Writes;
use crate::{END, Graph, START, State};

/// How far one run has come. It names nodes and fields, so it can be resumed by a changed graph.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The updates since the checkpoint.
    pub(crate) writes: Writes,
    steps: u32,
    tasks: Vec<Task>,
    /// For each join, the sources that have run.
    arrived: BTreeMap<String, BTreeSet<String>>,
    pub(crate) goto_parent: Vec<Target>,
}

/// One run of a node in the current step.
#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    target: Target,
    finished: Option<Finished>,
    /// A subgraph's own run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) inner: Option<Box<Run>>,
    /// A tool node's calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) round: Option<Round>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Finished {
    pub(crate) writes: Writes,
    pub(crate) goto: Vec<Target>,
    pub(crate) goto_parent: Option<Vec<Target>>,
}

impl Task {
    pub(crate) fn node(&self) -> &str {
        &self.target.node
    }

    pub(crate) fn sent(&self) -> Option<&Json> {
        self.target.sent.as_ref().map(|[sent]| sent)
    }
}

impl<S: State> Graph<S> {
    /// A run that starts with these updates.
    pub(crate) fn begin(&self, writes: Writes, state: &mut S) -> Result<Run, Error> {
        let mut run = Run::default();
        self.end_step(
            &mut run,
            state,
            vec![(START.into(), Finished { writes, ..Finished::default() })],
        )?;
        Ok(run)
    }

    /// Brings a state from the checkpoint to where a suspended run was.
    pub(crate) fn restore(&self, run: &Run, state: &mut S) -> Result<(), Error> {
        let unreadable =
            |cause: &dyn std::fmt::Display| Error::unreadable("the suspended graph", cause);
        if let Some(task) =
            run.tasks.iter().find(|task| !self.0.nodes.contains_key(&task.target.node))
        {
            return Err(unreadable(&format_args!(
                "it was at node `{}`, which is gone",
                task.target.node
            )));
        }
        self.merge(state, &run.writes).map_err(|cause| unreadable(&cause))
    }

    /// Takes steps until the graph ends, with this state, or a task waits.
    pub(crate) async fn advance(
        &self,
        ctx: &Context,
        path: &str,
        run: &mut Run,
        state: S,
    ) -> Result<Option<S>, Error> {
        let mut state = Arc::new(state);
        while let Some(next) = run.tasks.first() {
            if run.steps >= self.0.step_limit {
                let (limit, node) = (self.0.step_limit, &next.target.node);
                let message = format!(
                    "the graph took {limit} steps, which is its `step_limit`, and had node `{node}` still to run"
                );
                return Err(Error::new(Reason::Limit, message));
            }
            let open = run.tasks.iter_mut().enumerate().filter(|(_, task)| task.finished.is_none());
            let mut runs = open.map(|(index, task)| self.run_task(ctx, path, index, &state, task));
            match (runs.next(), runs.next()) {
                (Some(only), None) => only.await?,
                // Every task is seen through even if one fails, so that no reply is dropped unrecorded.
                (first, second) => join_all(first.into_iter().chain(second).chain(runs))
                    .await
                    .into_iter()
                    .collect::<Result<(), _>>()?,
            }
            if run.tasks.iter().any(|task| task.finished.is_none()) {
                return Ok(None);
            }
            let finished = run
                .tasks
                .drain(..)
                .filter_map(|task| Some((task.target.node, task.finished?)))
                .collect();
            self.end_step(run, Arc::make_mut(&mut state), finished)?;
            run.steps += 1;
        }
        Ok(Some(Arc::unwrap_or_clone(state)))
    }

    async fn run_task(
        &self,
        ctx: &Context,
        path: &str,
        index: usize,
        state: &Arc<S>,
        task: &mut Task,
    ) -> Result<(), Error> {
        let name = task.target.node.clone();
        match self.0.nodes[&name].run(ctx, &format!("{path}/{index}:{name}"), state, task).await {
            Ok(finished) => task.finished = finished,
            Err(Error::Failed(Failure { reason, message })) => {
                return Err(Error::new(reason, format_args!("node `{name}`: {message}")));
            }
            Err(other) => return Err(other),
        }
        Ok(())
    }

    /// Merges a step's updates, and lines up the next step.
    fn end_step(
        &self,
        run: &mut Run,
        state: &mut S,
        finished: Vec<(String, Finished)>,
    ) -> Result<(), Error> {
        let before = (finished.len() > 1
            && finished.iter().any(|(node, _)| self.routers(node).next().is_some()))
        .then(|| state.clone());
        let mut writers = BTreeMap::new();
        for (index, (node, Finished { writes, .. })) in finished.iter().enumerate() {
            for (name, value) in writes {
                if self.channel(name)?.replaces() {
                    if let Some((_, other)) =
                        writers.insert(name, (index, node)).filter(|(other, _)| *other != index)
                    {
                        return Err(Error::agent(format_args!(
                            "nodes `{other}` and `{node}` both updated `{name}` in one step; give that field a reducer"
                        )));
                    }
                    run.writes.retain(|(earlier, _)| earlier != name);
                }
                run.writes.push((name.clone(), value.clone()));
            }
            self.merge(state, writes)?;
        }

        let mut next = Vec::new();
        let mut leaving = false;
        for (node, Finished { writes, goto, goto_parent }) in finished {
            let mut own = before.as_ref().filter(|_| self.routers(&node).next().is_some()).cloned();
            own.as_mut().map_or(Ok(()), |own| self.merge(own, &writes))?;
            self.follow_edges(run, &node, own.as_ref().unwrap_or(state), goto, &mut next)?;
            leaving |= goto_parent.is_some();
            run.goto_parent.extend(goto_parent.into_iter().flatten());
        }
        // Nodes run once each, by name, and then the sends in the order that they were made.
        next.retain(|target| target.node != END && !leaving);
        next.sort_by(|a, b| match (&a.sent, &b.sent) {
            (None, None) => a.node.cmp(&b.node),
            (a, b) => a.is_some().cmp(&b.is_some()),
        });
        next.dedup_by(|a, b| a.sent.is_none() && b.sent.is_none() && a.node == b.node);
        run.tasks = next
            .into_iter()
            .map(|target| Task { target, finished: None, inner: None, round: None })
            .collect();
        Ok(())
    }

    fn follow_edges(
        &self,
        run: &mut Run,
        node: &str,
        state: &S,
        goto: Vec<Target>,
        next: &mut Vec<Target>,
    ) -> Result<(), Error> {
        let mut commanded = Vec::new();
        for Edge { from, to, kind } in self.edges_from(node) {
            match kind {
                EdgeKind::Commanded => commanded.extend(to.iter().cloned()),
                EdgeKind::Conditional(route) => {
                    next.extend(checked(node, route(state).0?, to, "add_conditional_edges")?)
                }
                EdgeKind::Plain => {
                    if from.len() > 1 {
                        let join = format!("{from:?}{to:?}");
                        let arrived = run.arrived.entry(join.clone()).or_default();
                        arrived.insert(node.into());
                        if !from.iter().all(|source| arrived.contains(source)) {
                            continue;
                        }
                        run.arrived.remove(&join);
                    }
                    next.extend(to.iter().map(|node| Target { node: node.clone(), sent: None }));
                }
            }
        }
        next.extend(checked(node, goto, &commanded, "add_destinations")?);
        Ok(())
    }

    fn merge(&self, state: &mut S, writes: &Writes) -> Result<(), Error> {
        writes.iter().try_for_each(|(name, value)| {
            (self.channel(name)?.merge)(state, value)
                .map_err(|cause| Error::agent(format_args!("a bad update of `{name}`: {cause}")))
        })
    }

    fn edges_from<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Edge<S>> {
        self.0.edges.iter().filter(move |edge| edge.from.iter().any(|from| from == node))
    }

    fn routers<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Edge<S>> {
        self.edges_from(node).filter(|edge| matches!(edge.kind, EdgeKind::Conditional(_)))
    }
}

fn checked(
    node: &str,
    targets: Vec<Target>,
    allowed: &[String],
    method: &str,
) -> Result<Vec<Target>, Error> {
    match targets.iter().find(|target| target.node != END && !allowed.contains(&target.node)) {
        Some(Target { node: target, .. }) => Err(Error::agent(format_args!(
            "node `{node}` went to `{target}`, which its `{method}` does not name"
        ))),
        None => Ok(targets),
    }
}
