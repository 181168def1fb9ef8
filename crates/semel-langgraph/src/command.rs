//! Where a graph goes next.

use semel_core::{Decision, Error, Json, JsonError};
use serde::{Deserialize, Serialize};

use crate::Update;

/// Where every run of a graph begins.
pub const START: &str = "__start__";
/// Where a branch ends.
pub const END: &str = "__end__";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) node: String,
    /// In a list, so that a value of `null` is not read back as no value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sent: Option<[Json; 1]>,
}

/// LangGraph's `Send`: runs a node once more in the next step, with a value of its own. The node
/// takes it as [`Sent`](crate::Sent).
#[derive(Debug)]
pub struct SendTo(Result<Target, Error>);

impl SendTo {
    /// A run of `node` with this value. For a subgraph, its fields are set on the subgraph's state.
    pub fn new(node: &str, value: &impl Serialize) -> Self {
        Self(
            Json::of(value)
                .map(|json| Target { node: node.into(), sent: Some([json]) })
                .map_err(Into::into),
        )
    }
}

/// The nodes to run next: a name, a [`SendTo`], or a list of either.
#[derive(Debug)]
pub struct Goto(pub(crate) Result<Vec<Target>, Error>);

impl From<&str> for Goto {
    fn from(node: &str) -> Self {
        Self(Ok(vec![Target { node: node.into(), sent: None }]))
    }
}

impl From<SendTo> for Goto {
    fn from(send: SendTo) -> Self {
        Self(send.0.map(|target| vec![target]))
    }
}

impl<T: Into<Self>> From<Vec<T>> for Goto {
    fn from(targets: Vec<T>) -> Self {
        Self(
            targets
                .into_iter()
                .map(|target| target.into().0)
                .collect::<Result<Vec<_>, _>>()
                .map(|all| all.concat()),
        )
    }
}

/// An update, and where to go. A node that returns one names the places with
/// [`StateGraph::add_destinations`](crate::StateGraph::add_destinations). Its plain edges are followed too.
#[must_use]
pub struct Command<S> {
    pub(crate) update: Update<S>,
    pub(crate) goto: Goto,
    pub(crate) in_parent: bool,
}

impl<S> Command<S> {
    /// Goes to these nodes.
    pub fn goto(goto: impl Into<Goto>) -> Self {
        Self { update: Update::none(), goto: goto.into(), in_parent: false }
    }

    /// From a subgraph: ends it after this step, and goes to these nodes of its parent.
    pub fn goto_parent(goto: impl Into<Goto>) -> Self {
        Self { in_parent: true, ..Self::goto(goto) }
    }

    /// Also changes the state.
    pub fn update(self, update: Update<S>) -> Self {
        Self { update: self.update + update, ..self }
    }
}

impl Command<()> {
    /// The answer to an [`interrupt`](crate::interrupt()), to give to the runner's `decide`.
    pub fn resume(value: &impl Serialize) -> Result<Decision, JsonError> {
        Json::of(value).map(Decision::Value)
    }
}

impl<S> From<Update<S>> for Command<S> {
    fn from(update: Update<S>) -> Self {
        Self { update, goto: Goto(Ok(Vec::new())), in_parent: false }
    }
}
