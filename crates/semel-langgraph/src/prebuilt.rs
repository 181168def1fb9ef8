//! The tool node, and the agent that is a model and its tools in a loop.

use std::sync::Arc;

use semel_core::{Context, Definition, Error, Json, async_trait};
use semel_model::{History, Message, Model, RETRIES, Request, Round, Toolset};

use crate::node::Node;
use crate::run::{Finished, Task};
use crate::{Channel, END, Graph, GraphError, START, State, StateGraph, Update, messages, state};

state! {
    /// A state that is only a conversation.
    #[derive(Debug)]
    pub struct MessagesState {
        /// The key's last 20 turns, and the one under way.
        pub messages: Vec<Message> => messages(History::TURNS),
    }
}

/// `"tools"` if the last message calls any, and otherwise [`END`].
pub fn tools_condition(messages: &[Message]) -> &'static str {
    match messages.last() {
        Some(Message::Assistant(reply)) if !reply.calls.is_empty() => "tools",
        _ => END,
    }
}

impl<S: State> StateGraph<S> {
    /// Adds a node that takes the calls in the last of the state's `messages`, and adds their results.
    /// Read-only tools run inline. Effects and approvals become intents, under one suspension.
    pub fn add_tool_node(self, name: &str, tools: &Toolset) -> Self {
        let channel = S::channels().into_iter().find(|channel| channel.name == "messages");
        let Some(channel) = channel.filter(|channel| channel.as_messages(&S::default()).is_some())
        else {
            return self.fail(GraphError::NoMessages(name.into()));
        };
        let graph = tools.effects().cloned().fold(self, Self::effect);
        graph.insert(name, ToolNode { messages: channel, tools: tools.clone() })
    }
}

struct ToolNode<S> {
    messages: Channel<S>,
    tools: Toolset,
}

/// It keeps its round in the snapshot and does not run again, so its tools can change while it waits.
#[async_trait]
impl<S: State> Node<S> for ToolNode<S> {
    async fn run(
        &self,
        ctx: &Context,
        path: &str,
        state: &Arc<S>,
        task: &mut Task,
    ) -> Result<Option<Finished>, Error> {
        let round = match (
            task.round.take(),
            self.messages.as_messages(state).and_then(|messages| messages.last()),
        ) {
            (Some(round), _) => round,
            (None, Some(Message::Assistant(reply))) if !reply.calls.is_empty() => {
                Round::start(&ctx.branch(path), &*self.tools.pinned(ctx, task.node()).await?, reply)
                    .await?
            }
            _ => return Ok(Some(Finished::default())),
        };
        match round.results(ctx).await {
            Err(Error::Waiting) => {
                task.round = Some(round);
                Ok(None)
            }
            results => {
                let update = Update::<S>::of("messages", vec![Message::Results(results?)]);
                Ok(Some(Finished { writes: update.0, ..Finished::default() }))
            }
        }
    }
}

/// LangGraph's `create_agent`: a model that calls tools until it has an answer.
#[derive(Clone, Debug)]
pub struct ToolAgent {
    /// The model.
    pub model: Model,
    /// Its system prompt.
    pub instructions: String,
    /// Its tools.
    pub tools: Toolset,
}

impl ToolAgent {
    /// The graph, with the nodes `model` and `tools`. It can be a subgraph of any that has `messages`.
    pub fn graph(self) -> Graph<MessagesState> {
        let route = |state: &MessagesState| match state.messages.last() {
            Some(Message::Correction(_)) => "model",
            _ => tools_condition(&state.messages),
        };
        StateGraph::new()
            .add_tool_node("tools", &self.tools)
            .insert("model", self)
            .add_edge(START, "model")
            .add_conditional_edges("model", route, &["tools", "model", END])
            .add_edge("tools", "model")
            // `limits.model_turns` bounds this loop.
            .step_limit(u32::MAX)
            .compile()
            .expect("this graph is sound")
    }

    /// An agent whose user message is the event's JSON text, and whose output is the final text.
    pub fn agent(self, name: &str) -> Definition {
        let output = |state: &MessagesState| match state.messages.last() {
            Some(Message::Assistant(reply)) => Json::string(&reply.text),
            _ => Json::null(),
        };
        self.graph().agent(
            name,
            |event| Ok(MessagesState::messages(vec![Message::user(event.data.to_text())])),
            output,
        )
    }
}

/// The model's node. It never waits, so it needs no section.
#[async_trait]
impl Node<MessagesState> for ToolAgent {
    async fn run(
        &self,
        ctx: &Context,
        path: &str,
        state: &Arc<MessagesState>,
        _: &mut Task,
    ) -> Result<Option<Finished>, Error> {
        let tools = self.tools.pinned(ctx, "tools").await?;
        let request = Request {
            instructions: &self.instructions,
            messages: &state.messages,
            tools: tools.specs(),
            output: None,
        };
        let reply = self.model.converse(&ctx.branch(path), request, RETRIES).await?;
        let fault = reply.calls.is_empty().then(|| reply.check_finish().err()).flatten();
        let added = [Message::Assistant(reply)].into_iter().chain(fault.map(Message::correction));
        Ok(Some(Finished {
            writes: MessagesState::messages(added.collect()).0,
            ..Finished::default()
        }))
    }
}
