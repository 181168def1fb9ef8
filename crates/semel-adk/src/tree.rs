//! An app's agents by name, checked and ready to run.

use std::collections::BTreeMap;

use semel_core::{Error, Schema, Tool, ToolSpec};
use semel_model::{Toolset, ToolsetError};
use serde_json::json;

use crate::agents::{Agent, Base, Kind, Llm};
use crate::session::USER;
use crate::state;

pub(crate) const TRANSFER: &str = "transfer_to_agent";
pub(crate) const EXIT_LOOP: &str = "exit_loop";

/// Agents that cannot run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// Two agents have one name, or one is called `user`.
    #[error("the agent name `{0}` is taken; rename the agent")]
    NameTaken(String),
    /// An agent's tools cannot be given to a model.
    #[error("agent `{0}`: {1}")]
    Tools(String, #[source] ToolsetError),
    /// An agent uses state that keys would share.
    #[error("agent `{0}`: {1}")]
    SharedState(String, String),
}

pub(crate) struct Tree {
    pub(crate) root: String,
    nodes: BTreeMap<String, Node>,
}

pub(crate) struct Node {
    pub(crate) base: Base,
    pub(crate) kind: Kind,
    parent: Option<String>,
    pub(crate) children: Vec<String>,
    /// The agents that it has as tools.
    pub(crate) agent_tools: Vec<String>,
    /// Its tools, and stand-ins for those that the adapter acts on itself.
    pub(crate) tools: Toolset,
    pub(crate) transfers: bool,
    /// What the model is told after the instruction.
    pub(crate) identity: String,
}

impl Node {
    pub(crate) fn llm(&self) -> Option<&Llm> {
        if let Kind::Llm(llm) = &self.kind { Some(llm) } else { None }
    }
}

impl Tree {
    pub(crate) fn new(root: Agent) -> Result<Self, BuildError> {
        let mut tree = Self { root: root.base.name.clone(), nodes: BTreeMap::new() };
        tree.insert(root, None)?;
        for name in tree.nodes.keys().cloned().collect::<Vec<_>>() {
            let node = &tree.nodes[&name];
            let Some(llm) = node.llm() else { continue };
            let names = state::split(&llm.instruction)
                .filter_map(|(_, name)| name)
                .chain(llm.output_key.as_deref());
            names
                .map(state::check_name)
                .try_for_each(|checked| checked.map(drop))
                .map_err(|cause| BuildError::SharedState(name.clone(), cause))?;

            let targets = tree.transfer_targets(node, llm);
            let tools = Toolset::new(tree.tools(node, llm, &targets))
                .map_err(|error| BuildError::Tools(name.clone(), error))?;
            let (identity, transfers) = (identity(&node.base, &targets), !targets.is_empty());
            tree.nodes.entry(name).and_modify(|node| {
                (node.tools, node.identity, node.transfers) = (tools, identity, transfers)
            });
        }
        Ok(tree)
    }

    fn insert(
        &mut self,
        Agent { mut base, mut kind }: Agent,
        parent: Option<String>,
    ) -> Result<String, BuildError> {
        let name = base.name.clone();
        let children = base
            .sub_agents
            .drain(..)
            .map(|agent| self.insert(agent, Some(name.clone())))
            .collect::<Result<_, _>>()?;
        let agent_tools = match &mut kind {
            Kind::Llm(llm) => llm
                .agent_tools
                .drain(..)
                .map(|agent| self.insert(agent, None))
                .collect::<Result<_, _>>()?,
            _ => Vec::new(),
        };
        let (tools, transfers, identity) = Default::default();
        let node = Node { base, kind, parent, children, agent_tools, tools, transfers, identity };
        if name == USER || self.nodes.insert(name.clone(), node).is_some() {
            return Err(BuildError::NameTaken(name));
        }
        Ok(name)
    }

    /// Its sub-agents and, under an LLM agent, its parent and peers.
    fn transfer_targets(&self, node: &Node, llm: &Llm) -> Vec<&Base> {
        let mut names: Vec<_> = node.children.iter().collect();
        if let Some(parent) = node
            .parent
            .as_ref()
            .map(|name| &self.nodes[name])
            .filter(|parent| parent.llm().is_some())
        {
            names.extend(llm.to_parent.then_some(&parent.base.name));
            names.extend(
                parent.children.iter().filter(|peer| llm.to_peers && **peer != node.base.name),
            );
        }
        names.into_iter().map(|name| &self.nodes[name].base).collect()
    }

    fn tools(&self, node: &Node, llm: &Llm, targets: &[&Base]) -> Vec<Tool> {
        let stand_in = |name: &str, description: &str, properties: serde_json::Value| {
            let required: Vec<_> =
                properties.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
            let schema = Schema::new(
                json!({ "type": "object", "properties": properties, "required": required }),
            );
            Tool::stand_in(ToolSpec::new(name, description, schema.expect("it is valid")))
        };
        let mut tools = llm.tools.clone();
        for Base { name, description, .. } in
            node.agent_tools.iter().map(|name| &self.nodes[name].base)
        {
            tools.push(stand_in(name, description, json!({ "request": { "type": "string" } })));
        }
        if !targets.is_empty() {
            let names: Vec<_> = targets.iter().map(|target| &target.name).collect();
            tools.push(stand_in(
                TRANSFER,
                "Hand the conversation to another agent.",
                json!({ "agent_name": { "type": "string", "enum": names } }),
            ));
        }
        if llm.exit_loop {
            tools.push(stand_in(EXIT_LOOP, "End the loop, because the work is done.", json!({})));
        }
        tools
    }

    /// An agent that a snapshot names.
    pub(crate) fn node(&self, name: &str) -> Result<&Node, Error> {
        self.nodes.get(name).ok_or_else(|| {
            Error::unreadable(
                "the suspended session",
                format_args!("it was in agent `{name}`, which is gone"),
            )
        })
    }

    /// Whether anything can read or set the state.
    pub(crate) fn uses_state(&self) -> bool {
        let in_llm = |Llm { instruction, output_key, callbacks, .. }: &Llm| {
            output_key.is_some()
                || !callbacks.is_empty()
                || state::split(instruction).any(|(_, name)| name.is_some())
        };
        self.nodes.values().any(|node| {
            !node.base.before.is_empty()
                || !node.base.after.is_empty()
                || node.llm().is_some_and(in_llm)
        })
    }

    pub(crate) fn effects(&self) -> impl Iterator<Item = &Tool> {
        self.nodes.values().flat_map(|node| node.tools.effects())
    }

    /// Whether an agent that answered last may take the next event: it must have a way back to the root.
    pub(crate) fn can_stay(&self, name: &str) -> bool {
        let Some(node) = self.nodes.get(name) else { return false };
        match (node.llm(), &node.parent) {
            (Some(llm), Some(parent)) => llm.to_parent && self.can_stay(parent),
            (llm, _) => llm.is_some() && name == self.root,
        }
    }
}

fn identity(agent: &Base, targets: &[&Base]) -> String {
    let mut text = format!("You are the agent \"{}\". {}", agent.name, agent.description)
        .trim_end()
        .to_owned();
    if !targets.is_empty() {
        text += &format!(
            "\n\nIf one of these agents suits the request better than you do, call `{TRANSFER}`:"
        );
        text.extend(
            targets.iter().map(|target| format!("\n- {}: {}", target.name, target.description)),
        );
    }
    text
}
