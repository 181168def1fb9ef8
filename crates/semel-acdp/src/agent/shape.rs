//! Three ready agents that answer a prompt.

use std::sync::Arc;

use semel_core::{Context, Definition, Error, Event};
use semel_langgraph::{END, START, StateGraph, Update, state};
use semel_model::{Message, Model, Request};

use super::Publisher;

/// How a ready agent comes to its answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One call, as a LangChain chain makes.
    Chain,
    /// One call in character, as a CrewAI crew of one makes.
    Crew {
        /// Who it is.
        role: String,
        /// What it wants.
        goal: String,
        /// Where it comes from.
        backstory: String,
    },
    /// A graph of two calls: one to think, and one to respond.
    Graph,
}

state! {
    struct Thought {
        prompt: String,
        notes: String,
        answer: String,
    }
}

impl Shape {
    /// What it is stamped as in metadata.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Chain => "chain",
            Self::Crew { .. } => "crew",
            Self::Graph => "graph",
        }
    }

    /// An agent of this shape that takes [`AgentTask`](crate::AgentTask)s. [`Model::from_env`] gives
    /// the model that `LLM_PROVIDER` and `LLM_MODEL` name.
    pub fn agent(self, name: &str, model: Model, mut publisher: Publisher) -> Definition {
        publisher.framework = self.name().into();
        publisher.agent(match self {
            Self::Chain => one_call(name, model, String::new()),
            Self::Crew { role, goal, backstory } => one_call(
                name,
                model,
                format!("Your role: {role}\nYour goal: {goal}\nYour background: {backstory}"),
            ),
            Self::Graph => graph(name, model),
        })
    }
}

async fn answer(
    model: &Model,
    ctx: &Context,
    instructions: &str,
    messages: &[Message],
) -> Result<String, Error> {
    let reply =
        model.converse(ctx, Request { instructions, messages, ..Request::default() }, 0).await?;
    // Half an answer must not be signed as a whole one.
    reply.check_finish().map_err(|cause| {
        Error::new(
            semel_core::Reason::BadOutput,
            format_args!("the model's answer is of no use: {cause}"),
        )
    })?;
    Ok(reply.text)
}

fn one_call(name: &str, model: Model, instructions: String) -> Definition {
    Definition::from_fn(name, move |ctx, event: Event| {
        let (model, instructions) = (model.clone(), instructions.clone());
        async move { answer(&model, &ctx, &instructions, &[Message::user(event.data.to_text())]).await }
    })
}

fn graph(name: &str, model: Model) -> Definition {
    let node = |instructions: &'static str, keep: fn(String) -> Update<Thought>| {
        let model = model.clone();
        move |ctx: Context, thought: Arc<Thought>| {
            let model = model.clone();
            async move {
                let notes = (!thought.notes.is_empty())
                    .then(|| Message::Aside(format!("Your notes:\n{}", thought.notes)));
                let messages: Vec<_> =
                    [Message::user(&thought.prompt)].into_iter().chain(notes).collect();
                answer(&model, &ctx, instructions, &messages).await.map(keep)
            }
        }
    };
    let graph = StateGraph::new()
        .add_node(
            "think",
            node("Think the task through, and write short notes for yourself.", Thought::notes),
        )
        .add_node("respond", node("Answer the task, with the help of your notes.", Thought::answer))
        .add_edge(START, "think")
        .add_edge("think", "respond")
        .add_edge("respond", END);
    let start =
        |event: &Event| Ok(Thought::prompt(event.data.to_text()) + Thought::notes(String::new()));
    graph
        .compile()
        .expect("the graph is sound")
        .agent(name, start, |thought| thought.answer.clone())
}
