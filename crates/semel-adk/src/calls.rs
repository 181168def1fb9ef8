//! A reply's calls: the shared tool round, with callbacks, control tools and agents as tools around it.

use std::sync::Arc;

use futures_util::future::join_all;
use semel_core::{Error, Json, Object};
use semel_model::{Message, Reply, Started, ToolResult, Toolset};
use serde::{Deserialize, Serialize};

use crate::agents::Llm;
use crate::callbacks::{self, BeforeTool};
use crate::session::{self, Entry, Session, USER};
use crate::tree::{EXIT_LOOP, Node, TRANSFER};
use crate::workflow::{Branch, End, Invocation, Stop};

/// Each call, after its tool's name.
pub(crate) type Calls = Vec<(String, Call)>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Call {
    Tool(Started),
    Agent(Box<Branch>),
    Transfer(String),
    ExitLoop,
}

impl Invocation<'_> {
    pub(crate) async fn start_calls(
        self,
        node: &Node,
        llm: &Llm,
        tools: &Toolset,
        reply: &Reply,
        session: &mut Session,
    ) -> Result<Calls, Error> {
        // Callbacks run first and in order, so that what they do to the state does not hang on timing.
        let mut checked = Vec::new();
        for call in &reply.calls {
            let mut outcome = tools.check(self.ctx, call, &reply.finish);
            if let Ok((_, arguments)) = &mut outcome {
                let run = |callback: &BeforeTool| {
                    callback(&mut self.callback_context(node, session), &call.name, arguments)
                };
                if let Some(result) = callbacks::first(&llm.callbacks.before_tool, run)? {
                    outcome = Err(ToolResult::of(&result));
                }
            }
            checked.push((&call.name, outcome));
        }
        let started = checked.into_iter().map(|(name, outcome)| async move {
            let text = |arguments: &Json, field| {
                arguments.field(field).map(|value| value.to_text()).unwrap_or_default()
            };
            let call = match outcome {
                Err(result) => Call::Tool(Started::Ended(result)),
                Ok((_, arguments)) if name == TRANSFER && node.transfers => {
                    Call::Transfer(text(&arguments, "agent_name"))
                }
                Ok(_) if name == EXIT_LOOP && llm.exit_loop => Call::ExitLoop,
                Ok((_, arguments)) if node.agent_tools.contains(name) => {
                    let mut branch = Branch::new(name);
                    let request = Message::User(text(&arguments, "request"));
                    branch.entries.push(Entry {
                        author: USER.into(),
                        message: Some(request),
                        ..Entry::default()
                    });
                    Call::Agent(branch.into())
                }
                Ok((tool, arguments)) => Call::Tool(Started::new(self.ctx, tool, arguments).await?),
            };
            Ok((name.clone(), call))
        });
        join_all(started).await.into_iter().collect()
    }

    /// The results, and what a control tool asked for. `None` until every call has ended.
    pub(crate) async fn finish_calls(
        self,
        node: &Node,
        llm: &Llm,
        calls: &mut Calls,
        session: &mut Session,
    ) -> Result<Option<(Vec<ToolResult>, Option<Stop>)>, Error> {
        let apart = || Session {
            earlier: Arc::default(),
            entries: Vec::new(),
            state: session.state.clone(),
        };
        let agents = calls.iter_mut().enumerate().filter_map(|(index, (_, call))| match call {
            Call::Agent(branch) => {
                Some(Self { in_loop: false, ..self }.run_branch(index, branch, apart()))
            }
            _ => None,
        });
        join_all(agents).await.into_iter().collect::<Result<(), _>>()?;

        let (mut results, mut stop, mut delta) = (Vec::new(), None, Object::new());
        let said = |text: &str| ToolResult::of(&Json::string(text));
        for (_, call) in &*calls {
            results.push(match call {
                Call::Tool(started) => match started.result(self.ctx).await {
                    Err(Error::Waiting) => return Ok(None),
                    result => result?,
                },
                Call::Agent(branch) if branch.ended.is_none() => return Ok(None),
                Call::Agent(branch) => {
                    delta.extend(branch.entries.iter().flat_map(|entry| entry.state_delta.clone()));
                    ToolResult::of(&session::output(&branch.entries))
                }
                Call::Transfer(_) | Call::ExitLoop if stop.is_some() => {
                    ToolResult::error("an earlier call has already ended this agent's turn")
                }
                Call::Transfer(agent) => {
                    stop = Some(Stop::Transferred(agent.clone()));
                    said("transferred")
                }
                Call::ExitLoop => {
                    stop = Some(Stop::Ended(End::Escalated));
                    said("the loop has ended")
                }
            });
        }
        delta.iter().try_for_each(|(name, value)| session.state.set(name, value))?;
        for ((name, _), result) in
            calls.iter().zip(&mut results).filter(|(_, result)| !result.rejected)
        {
            for callback in &llm.callbacks.after_tool {
                callback(&mut self.callback_context(node, session), name, result)?;
            }
        }
        Ok(Some((results, stop)))
    }
}
