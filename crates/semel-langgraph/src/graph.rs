use std::collections::BTreeMap;
use std::sync::Arc;

use semel_core::{Error, Tool};

use crate::node::Node;
use crate::{Channel, Goto};

/// A compiled graph. It never changes, so every key shares it, and clones are cheap.
pub struct Graph<S>(pub(crate) Arc<Parts<S>>);

pub(crate) struct Parts<S> {
    pub(crate) channels: Vec<Channel<S>>,
    pub(crate) nodes: BTreeMap<String, Box<dyn Node<S>>>,
    pub(crate) edges: Vec<Edge<S>>,
    pub(crate) effects: Vec<Tool>,
    pub(crate) step_limit: u32,
}

pub(crate) struct Edge<S> {
    pub(crate) from: Vec<String>,
    pub(crate) to: Vec<String>,
    pub(crate) kind: EdgeKind<S>,
}

pub(crate) enum EdgeKind<S> {
    /// It is followed once every source has run.
    Plain,
    /// A function of the state picks from its targets.
    Conditional(Box<dyn Fn(&S) -> Goto + Send + Sync>),
    /// The source's own `Command` does.
    Commanded,
}

impl<S> Graph<S> {
    pub(crate) fn channel(&self, name: &str) -> Result<&Channel<S>, Error> {
        let found = self.0.channels.iter().find(|channel| channel.name == name);
        found.ok_or_else(|| Error::agent(format_args!("the state has no field `{name}`")))
    }
}

impl<S> Clone for Graph<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> std::fmt::Debug for Graph<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.nodes.keys()).finish()
    }
}
