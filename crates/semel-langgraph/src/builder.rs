use std::collections::BTreeSet;
use std::sync::Arc;

use semel_core::{Context, Error, Tool};

use crate::graph::{Edge, EdgeKind, Parts};
use crate::node::{Function, Node, Subgraph};
use crate::{Command, END, Goto, Graph, NodeInput, START, State};

/// Builds a graph over the state `S`. Any fault is reported by [`compile`](Self::compile).
#[must_use]
pub struct StateGraph<S> {
    parts: Parts<S>,
    fault: Option<GraphError>,
}

/// A graph that cannot run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GraphError {
    /// Two nodes have one name, or a node is called as the start or the end is.
    #[error("the node name `{0}` is taken; rename the node")]
    NameTaken(String),
    /// An edge has an end that is no node.
    #[error(
        "the edge from `{from}` to `{to}` names `{unknown}`, which cannot be there; add that node, or fix the name"
    )]
    UnknownNode {
        /// The edge's sources.
        from: String,
        /// Its targets.
        to: String,
        /// The name at fault.
        unknown: String,
    },
    /// No edge leaves the start.
    #[error("the graph has no way in; add an edge from `START`")]
    NoEntry,
    /// No path from the start comes to this node.
    #[error(
        "nothing leads to node `{0}`; add an edge to it, or `add_destinations` if a command goes there"
    )]
    Unreachable(String),
    /// A tool node has no conversation to work on.
    #[error("node `{0}` needs the state to have a field `messages: Vec<Message>`")]
    NoMessages(String),
}

impl<S: State> Default for StateGraph<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: State> StateGraph<S> {
    /// An empty graph.
    pub fn new() -> Self {
        let (nodes, edges, effects) = Default::default();
        Self {
            parts: Parts { channels: S::channels(), nodes, edges, effects, step_limit: 25 },
            fault: None,
        }
    }

    /// Adds a node. It is given the state, or a [`Sent`](crate::Sent) value, and returns an
    /// [`Update`](crate::Update) or a [`Command`].
    pub fn add_node<I, F, C>(
        self,
        name: &str,
        node: impl Fn(Context, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: NodeInput<S>,
        F: Future<Output = Result<C, Error>> + Send + 'static,
        C: Into<Command<S>>,
    {
        self.insert(name, Function::new(node))
    }

    /// Adds another graph as a node. Fields that both states have, by name, go in, and the subgraph's
    /// updates of them come out. Its other fields last for one run.
    pub fn add_subgraph<C: State>(mut self, name: &str, graph: &Graph<C>) -> Self {
        let shared = S::channels()
            .into_iter()
            .filter(|channel| graph.channel(channel.name).is_ok())
            .collect();
        self.parts.effects.extend(graph.0.effects.iter().cloned());
        self.insert(name, Subgraph { shared, graph: graph.clone() })
    }

    /// Runs `to` in the step after `from`. Several edges from one node run side by side.
    pub fn add_edge(self, from: &str, to: &str) -> Self {
        self.connect(&[from], &[to], EdgeKind::Plain)
    }

    /// Runs `to` once all of `from` have run, in however many steps.
    pub fn add_join(self, from: &[&str], to: &str) -> Self {
        self.connect(from, &[to], EdgeKind::Plain)
    }

    /// After `from`, runs the nodes that `route` picks from `to`. It sees the state with the update of
    /// `from`, and not those of the other nodes in that step.
    pub fn add_conditional_edges<G: Into<Goto>>(
        self,
        from: &str,
        route: impl Fn(&S) -> G + Send + Sync + 'static,
        to: &[&str],
    ) -> Self {
        self.connect(&[from], to, EdgeKind::Conditional(Box::new(move |state| route(state).into())))
    }

    /// Names the nodes that a [`Command`] from this node or subgraph may go to.
    pub fn add_destinations(self, from: &str, to: &[&str]) -> Self {
        self.connect(&[from], to, EdgeKind::Commanded)
    }

    /// Lets nodes cause this effect with [`Context::act`].
    pub fn effect(mut self, tool: impl Into<Tool>) -> Self {
        self.parts.effects.push(tool.into());
        self
    }

    /// Sets how many steps one event may take before it fails. Default 25.
    pub fn step_limit(mut self, steps: u32) -> Self {
        self.parts.step_limit = steps;
        self
    }

    /// Checks the graph.
    pub fn compile(self) -> Result<Graph<S>, GraphError> {
        let Parts { nodes, edges, .. } = &self.parts;
        self.fault.map_or(Ok(()), Err)?;
        for Edge { from, to, .. } in edges {
            let unknown = |names: &[String], but: &str| {
                names.iter().find(|name| *name != but && !nodes.contains_key(*name)).cloned()
            };
            if let Some(unknown) = unknown(from, START).or(unknown(to, END)) {
                return Err(GraphError::UnknownNode {
                    from: from.join("`, `"),
                    to: to.join("`, `"),
                    unknown,
                });
            }
        }
        let (mut reached, mut before) = (BTreeSet::from([START]), 0);
        while reached.len() > std::mem::replace(&mut before, reached.len()) {
            for edge in edges.iter().filter(|edge| !edge.from.is_empty()) {
                if edge.from.iter().all(|from| reached.contains(&**from)) {
                    reached.extend(edge.to.iter().map(String::as_str));
                }
            }
        }
        match nodes.keys().find(|name| !reached.contains(name.as_str())) {
            _ if reached.len() == 1 => Err(GraphError::NoEntry),
            Some(name) => Err(GraphError::Unreachable(name.clone())),
            None => Ok(Graph(Arc::new(self.parts))),
        }
    }

    pub(crate) fn fail(mut self, fault: GraphError) -> Self {
        self.fault.get_or_insert(fault);
        self
    }

    pub(crate) fn insert(mut self, name: &str, node: impl Node<S> + 'static) -> Self {
        let taken = [START, END].contains(&name)
            || self.parts.nodes.insert(name.into(), Box::new(node)).is_some();
        if taken { self.fail(GraphError::NameTaken(name.into())) } else { self }
    }

    fn connect(mut self, from: &[&str], to: &[&str], kind: EdgeKind<S>) -> Self {
        let [from, to] =
            [from, to].map(|names| names.iter().map(|name| name.to_string()).collect());
        self.parts.edges.push(Edge { from, to, kind });
        self
    }
}
