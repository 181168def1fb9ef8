//! The least that an agent must do to pass, written straight on the agent protocol.

// ANCHOR: reference
use semel::model::{History, Message, RETRIES, Request, Round};
use semel::{Agent, Context, Definition, Error, Flow, Input, Json, async_trait};

use crate::Blueprint;

struct Reference(Blueprint);

pub(super) fn build(blueprint: Blueprint) -> Definition {
    let agent = Definition::new(&blueprint.name, Reference(blueprint.clone()));
    blueprint.tools.effects().cloned().fold(agent, Definition::effect)
}

#[async_trait]
impl Agent for Reference {
    async fn run(&self, ctx: &Context, input: Input) -> Result<Flow, Error> {
        let Blueprint { model, instructions, tools, .. } = &self.0;
        let (history, mut messages) =
            History::load(ctx, "reference", "history", History::TURNS).await?;
        let start = messages.len();
        match input {
            Input::Event(event) => messages.push(Message::user(event.data.to_text())),
            Input::Resume { snapshot, .. } => {
                let (turn, round): (Vec<Message>, Round) = snapshot.parse()?;
                messages.extend(turn);
                messages.push(Message::Results(round.results(ctx).await?));
            }
        }
        loop {
            let request =
                Request { instructions, messages: &messages, tools: tools.specs(), output: None };
            let reply = model.converse(ctx, request, RETRIES).await?;
            let round = Round::start(ctx, tools, &reply).await?;
            let (output, trimmed) =
                (reply.calls.is_empty().then(|| Json::string(&reply.text)), reply.trimmed);
            messages.push(Message::Assistant(reply));
            if let Some(output) = output {
                history.save(ctx, &messages[start..], trimmed)?;
                return Ok(Flow::Complete(output));
            }
            match round.results(ctx).await {
                Err(Error::Waiting) => {
                    return Ok(Flow::Suspend(Json::of(&(&messages[start..], round))?));
                }
                results => messages.push(Message::Results(results?)),
            }
        }
    }
}
// ANCHOR_END: reference
