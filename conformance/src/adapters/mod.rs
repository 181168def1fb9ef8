//! The registry: how each adapter makes the agent that a scenario describes.

mod reference;

use semel::Definition;
use semel::adk::{App, LlmAgent};
use semel::langgraph::ToolAgent;
use semel::model::{Model, Toolset};

/// An agent in no framework's terms. Its user message is the event's JSON text. It calls tools until
/// the model gives text, which is its output, and it sends the model the key's earlier turns.
#[derive(Clone, Debug)]
pub struct Blueprint {
    /// The name that the agent must have.
    pub name: String,
    /// Its model.
    pub model: Model,
    /// Its system prompt.
    pub instructions: String,
    /// Its tools.
    pub tools: Toolset,
}

/// A seat in the matrix.
#[derive(Clone, Copy, Debug)]
pub struct Adapter {
    /// For Semel's own, the crate's name without `semel-`.
    pub name: &'static str,
    /// Makes the agent in this adapter's style.
    pub build: fn(Blueprint) -> Definition,
}

/// The plain reference agent, and every adapter that Semel ships.
pub const ADAPTERS: &[Adapter] = &[
    Adapter { name: "reference", build: reference::build },
    Adapter { name: "pydantic", build: pydantic },
    Adapter { name: "langgraph", build: langgraph },
    Adapter { name: "adk", build: adk },
];

fn pydantic(Blueprint { name, model, instructions, tools }: Blueprint) -> Definition {
    semel::pydantic::Agent::new(&name, model).instructions(instructions).toolset(tools).build()
}

fn langgraph(Blueprint { name, model, instructions, tools }: Blueprint) -> Definition {
    ToolAgent { model, instructions, tools }.agent(&name)
}

fn adk(Blueprint { name, model, instructions, tools }: Blueprint) -> Definition {
    let agent = tools
        .iter()
        .cloned()
        .fold(LlmAgent::new("root", model).instruction(&instructions), LlmAgent::tool);
    App::new(&name, agent).build().expect("one agent with distinct tools is sound")
}
