//! The four kinds of agent, as they are put together.

use semel_core::{Approval, EffectTool, Error, Json, Schema, Tool};
use semel_model::{Model, Reply, ToolResult};

use crate::callbacks::{AroundAgent, LlmCallbacks};
use crate::{CallbackContext, LlmRequest};

/// An agent of any kind. Each kind converts into it.
pub struct Agent {
    pub(crate) base: Base,
    pub(crate) kind: Kind,
}

/// What every kind has.
#[derive(Default)]
pub(crate) struct Base {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) sub_agents: Vec<Agent>,
    pub(crate) before: Vec<AroundAgent>,
    pub(crate) after: Vec<AroundAgent>,
}

pub(crate) enum Kind {
    Llm(Box<Llm>),
    Sequential,
    Parallel,
    /// The most iterations.
    Loop(u32),
}

pub(crate) struct Llm {
    pub(crate) model: Model,
    pub(crate) instruction: String,
    pub(crate) tools: Vec<Tool>,
    pub(crate) agent_tools: Vec<Agent>,
    pub(crate) exit_loop: bool,
    pub(crate) output_key: Option<String>,
    pub(crate) output_schema: Option<Schema>,
    pub(crate) include_history: bool,
    pub(crate) to_parent: bool,
    pub(crate) to_peers: bool,
    pub(crate) callbacks: LlmCallbacks,
}

macro_rules! agent {
    ($(#[$doc:meta])* $name:ident($own:ty) => $kind:expr) => {
        $(#[$doc])*
        #[must_use]
        pub struct $name(Base, $own);

        impl $name {
            /// Says what it is for. A model reads this when it picks an agent.
            pub fn description(mut self, text: &str) -> Self {
                self.0.description = text.into();
                self
            }

            /// Adds a sub-agent.
            pub fn sub_agent(mut self, agent: impl Into<Agent>) -> Self {
                self.0.sub_agents.push(agent.into());
                self
            }

            /// Adds a callback that runs first. If it gives text, that is the agent's response, and
            /// the agent does not run.
            pub fn before_agent_callback(
                mut self,
                callback: impl Fn(&mut CallbackContext<'_>) -> Result<Option<String>, Error> + Send + Sync + 'static,
            ) -> Self {
                self.0.before.push(Box::new(callback));
                self
            }

            /// Adds a callback that runs when the agent has finished or hands over. If it gives text,
            /// that is a further response.
            pub fn after_agent_callback(
                mut self,
                callback: impl Fn(&mut CallbackContext<'_>) -> Result<Option<String>, Error> + Send + Sync + 'static,
            ) -> Self {
                self.0.after.push(Box::new(callback));
                self
            }
        }

        impl From<$name> for Agent {
            fn from(agent: $name) -> Self {
                Self { base: agent.0, kind: ($kind)(agent.1) }
            }
        }
    };
}

agent! {
    /// Asks a model and runs its tools until it answers, or transfers to another agent.
    LlmAgent(Box<Llm>) => Kind::Llm
}

agent! {
    /// Runs its sub-agents one after another.
    SequentialAgent(()) => |()| Kind::Sequential
}

agent! {
    /// Runs its sub-agents side by side. None sees what the others do, and their events and changes
    /// of state are merged in the order that they were added.
    ParallelAgent(()) => |()| Kind::Parallel
}

agent! {
    /// Runs its sub-agents one after another, again and again, until one calls `exit_loop`.
    LoopAgent(u32) => Kind::Loop
}

fn named(name: &str) -> Base {
    Base { name: name.into(), ..Base::default() }
}

impl SequentialAgent {
    /// An empty sequence.
    pub fn new(name: &str) -> Self {
        Self(named(name), ())
    }
}

impl ParallelAgent {
    /// One with no branches yet.
    pub fn new(name: &str) -> Self {
        Self(named(name), ())
    }
}

impl LoopAgent {
    /// An empty loop, which ends after `max_iterations` at the latest.
    pub fn new(name: &str, max_iterations: u32) -> Self {
        Self(named(name), max_iterations)
    }
}

impl LlmAgent {
    /// An agent with no instruction and no tools.
    pub fn new(name: &str, model: Model) -> Self {
        let (instruction, tools, agent_tools, output_key, output_schema, callbacks) =
            Default::default();
        let (exit_loop, include_history, to_parent, to_peers) = (false, true, true, true);
        let llm = Llm {
            model,
            instruction,
            tools,
            agent_tools,
            exit_loop,
            output_key,
            output_schema,
            include_history,
            to_parent,
            to_peers,
            callbacks,
        };
        Self(named(name), Box::new(llm))
    }

    fn change(mut self, change: impl FnOnce(&mut Llm)) -> Self {
        change(&mut self.1);
        self
    }

    /// Sets the instruction. `{name}` stands for a value of the state, and `{name?}` for one that may
    /// be missing.
    pub fn instruction(self, template: &str) -> Self {
        self.change(|llm| llm.instruction = template.into())
    }

    /// Adds a tool. An effect is a long-running call: the activation is suspended until it has a result.
    pub fn tool(self, tool: impl Into<Tool>) -> Self {
        self.change(|llm| llm.tools.push(tool.into()))
    }

    /// Adds an effect that a person must confirm each time.
    pub fn tool_with_confirmation<A>(self, tool: EffectTool<A>) -> Self {
        self.tool(
            tool.configure(|_, effect| {
                effect.approval = effect.approval.or(Some(Approval::default()))
            }),
        )
    }

    /// Adds an agent as a tool. It is given a request and the state, and none of the conversation. Its
    /// response is the result, and its changes of state are kept.
    pub fn agent_tool(self, agent: impl Into<Agent>) -> Self {
        self.change(|llm| llm.agent_tools.push(agent.into()))
    }

    /// Adds the tool `exit_loop`, which ends the loops that this agent is in.
    pub fn exit_loop(self) -> Self {
        self.change(|llm| llm.exit_loop = true)
    }

    /// Puts the final response in the state, under this name.
    pub fn output_key(self, name: &str) -> Self {
        self.change(|llm| llm.output_key = Some(name.into()))
    }

    /// Makes the final response JSON that fits a schema.
    pub fn output_schema(self, schema: Schema) -> Self {
        self.change(|llm| llm.output_schema = Some(schema))
    }

    /// Sends the model none of the session's earlier turns.
    pub fn without_history(self) -> Self {
        self.change(|llm| llm.include_history = false)
    }

    /// Stops it from transferring to its parent. It then does not take the key's next event either.
    pub fn disallow_transfer_to_parent(self) -> Self {
        self.change(|llm| llm.to_parent = false)
    }

    /// Stops it from transferring to its parent's other sub-agents.
    pub fn disallow_transfer_to_peers(self) -> Self {
        self.change(|llm| llm.to_peers = false)
    }

    /// Adds a callback that can change a request. If it gives a reply, the model is not asked.
    pub fn before_model_callback(
        self,
        callback: impl Fn(&mut CallbackContext<'_>, &mut LlmRequest) -> Result<Option<Reply>, Error>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.change(|llm| llm.callbacks.before_model.push(Box::new(callback)))
    }

    /// Adds a callback that can change a reply. The journal keeps the reply as the model gave it.
    pub fn after_model_callback(
        self,
        callback: impl Fn(&mut CallbackContext<'_>, &mut Reply) -> Result<(), Error>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.change(|llm| llm.callbacks.after_model.push(Box::new(callback)))
    }

    /// Adds a callback that gets a tool's name and can change its arguments, before any confirmation.
    /// If it gives a result, the tool does not run.
    pub fn before_tool_callback(
        self,
        callback: impl Fn(&mut CallbackContext<'_>, &str, &mut Json) -> Result<Option<Json>, Error>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.change(|llm| llm.callbacks.before_tool.push(Box::new(callback)))
    }

    /// Adds a callback that gets a tool's name and can change its result, or put it in the state.
    pub fn after_tool_callback(
        self,
        callback: impl Fn(&mut CallbackContext<'_>, &str, &mut ToolResult) -> Result<(), Error>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.change(|llm| llm.callbacks.after_tool.push(Box::new(callback)))
    }
}
