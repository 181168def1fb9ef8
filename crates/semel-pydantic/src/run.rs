//! The loop: ask the model, run its tools, and go on until it gives a valid output.

use semel_core::{Agent, Context, Error, Event, Flow, Input, Json, Schema, async_trait};
use semel_model::{History, Message, Model, RETRIES, Reply, Request, Round, Toolset};
use serde::{Deserialize, Serialize};

type Writer = Box<dyn Fn(&Event) -> String + Send + Sync>;
type Validator = Box<dyn Fn(Json) -> Result<Json, String> + Send + Sync>;

pub(crate) struct Loop {
    model: Model,
    pub(crate) instructions: Vec<Writer>,
    pub(crate) prompt: Writer,
    pub(crate) tools: Toolset,
    pub(crate) output: Option<Schema>,
    pub(crate) validators: Vec<Validator>,
    pub(crate) history: usize,
    pub(crate) retries: u32,
}

/// It holds all that has happened and no place in the code, so any later code can resume it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Snapshot {
    V1 { turn: Vec<Message>, round: Round },
}

impl Loop {
    pub(crate) fn new(model: Model) -> Self {
        Self {
            model,
            instructions: Vec::new(),
            prompt: Box::new(|event| event.data.to_text()),
            tools: Toolset::default(),
            output: None,
            validators: Vec::new(),
            history: History::TURNS,
            retries: RETRIES,
        }
    }

    fn validate(&self, reply: &Reply) -> Result<Json, String> {
        self.validators
            .iter()
            .try_fold(reply.output(self.output.as_ref())?, |output, check| check(output))
    }
}

#[async_trait]
impl Agent for Loop {
    async fn run(&self, ctx: &Context, input: Input) -> Result<Flow, Error> {
        let (history, mut messages) =
            History::load(ctx, "semel.pydantic", "history", self.history).await?;
        let start = messages.len();
        match input {
            Input::Event(event) => messages.push(Message::User((self.prompt)(&event))),
            Input::Resume { snapshot, .. } => {
                let Snapshot::V1 { turn, round } =
                    snapshot.parse().map_err(|cause| Error::unreadable("the snapshot", cause))?;
                messages.extend(turn);
                messages.push(Message::Results(round.results(ctx).await?));
            }
        }
        let instructions = &self
            .instructions
            .iter()
            .map(|write| write(ctx.event()))
            .collect::<Vec<_>>()
            .join("\n\n");
        let tools = self.tools.pinned(ctx, "").await?;
        loop {
            let request = Request {
                instructions,
                messages: &messages,
                tools: tools.specs(),
                output: self.output.as_ref(),
            };
            let reply = self.model.converse(ctx, request, self.retries).await?;
            if reply.calls.is_empty() {
                let (output, trimmed) = (self.validate(&reply), reply.trimmed);
                messages.push(Message::Assistant(reply));
                match output {
                    Ok(output) => {
                        return history
                            .save(ctx, &messages[start..], trimmed)
                            .map(|()| Flow::Complete(output));
                    }
                    Err(cause) => messages.push(Message::correction(&cause)),
                }
            } else {
                let round = Round::start(ctx, &tools, &reply).await?;
                messages.push(Message::Assistant(reply));
                match round.results(ctx).await {
                    Err(Error::Waiting) => {
                        return Ok(Flow::Suspend(Json::of(&Snapshot::V1 {
                            turn: messages.split_off(start),
                            round,
                        })?));
                    }
                    results => messages.push(Message::Results(results?)),
                }
            }
        }
    }
}
