//! An LLM agent's loop.

use semel_core::{Error, Reason};
use semel_model::{Message, RETRIES, Reply, Request, Toolset};

use crate::agents::Llm;
use crate::callbacks::{self, LlmRequest};
use crate::session::Session;
use crate::tree::Node;
use crate::workflow::{End, Frame, Invocation, Stop};

impl Invocation<'_> {
    pub(crate) async fn run_llm(
        self,
        node: &Node,
        llm: &Llm,
        frame: &mut Frame,
        session: &mut Session,
    ) -> Result<Stop, Error> {
        let (ctx, name) = (self.ctx, &node.base.name);
        let tools = node.tools.pinned(ctx, name).await?;
        // The runtime counts a model's turns. These are counted too, for replies that a callback made up.
        for _ in 0..=ctx.limits().model_turns.saturating_add(1) {
            if let Some(calls) = &mut frame.calls {
                let Some((results, stop)) = self.finish_calls(node, llm, calls, session).await?
                else {
                    return Ok(Stop::Waiting);
                };
                frame.calls = None;
                session.emit(ctx, name, Some(Message::Results(results)), None)?;
                if let Some(stop) = stop {
                    return Ok(stop);
                }
            }
            let reply = self.ask(node, llm, &tools, session).await?;
            if !reply.calls.is_empty() {
                frame.calls = Some(self.start_calls(node, llm, &tools, &reply, session).await?);
                session.emit(ctx, name, Some(Message::Assistant(reply)), None)?;
                continue;
            }
            let output = reply.output(llm.output_schema.as_ref());
            if let (Some(key), Ok(output)) = (&llm.output_key, &output) {
                session.state.set(key, output)?;
            }
            session.emit(ctx, name, Some(Message::Assistant(reply)), output.clone().ok())?;
            match output {
                Ok(_) => return Ok(Stop::Ended(End::Done)),
                Err(cause) => session.emit(ctx, name, Some(Message::correction(&cause)), None)?,
            }
        }
        Err(Error::new(
            Reason::Limit,
            format_args!("agent `{name}` gave no answer within `limits.model_turns`"),
        ))
    }

    async fn ask(
        self,
        node: &Node,
        llm: &Llm,
        tools: &Toolset,
        session: &mut Session,
    ) -> Result<Reply, Error> {
        let instruction = [session.state.fill(&llm.instruction)?.trim(), &node.identity]
            .join("\n\n")
            .trim_start()
            .to_owned();
        let mut request = LlmRequest {
            instruction,
            contents: session.contents(&node.base.name, llm.include_history),
        };
        let before = &llm.callbacks.before_model;
        if let Some(reply) = callbacks::first(before, |callback| {
            callback(&mut self.callback_context(node, session), &mut request)
        })? {
            return Ok(reply);
        }
        let LlmRequest { instruction, contents } = &request;
        let request = Request {
            instructions: instruction,
            messages: contents,
            tools: tools.specs(),
            output: llm.output_schema.as_ref(),
        };
        let mut reply = llm.model.converse(self.ctx, request, RETRIES).await?;

        let given = (!llm.callbacks.after_model.is_empty()).then(|| reply.clone());
        for callback in &llm.callbacks.after_model {
            callback(&mut self.callback_context(node, session), &mut reply)?;
        }
        // The provider's own form would bring back what a callback has taken out.
        if given.is_some_and(|given| given != reply) {
            reply.native = None;
        }
        Ok(reply)
    }
}
