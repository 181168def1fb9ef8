//! The loop: ask the model, run its tools, and go on until it gives a valid output.

use semel_core::{Agent, Context, Error, Event, Flow, Input, Json, Reason, Schema, async_trait};
use semel_model::{Conversation, History, Message, Model, Request, Round, Toolset, Turn};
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
    pub(crate) history: History,
    pub(crate) retries: u32,
}

/// It holds all that has happened and no place in the code, so any later code can resume it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Snapshot {
    V1 { turn: Turn, round: Round, mistakes: u32 },
}

impl Loop {
    pub(crate) fn new(model: Model) -> Self {
        Self {
            model,
            instructions: Vec::new(),
            prompt: Box::new(|event| event.data.to_string()),
            tools: Toolset::default(),
            output: None,
            validators: Vec::new(),
            history: History { namespace: "semel.pydantic", turns: 20 },
            retries: 3,
        }
    }

    /// Counts one more mistake in a row, and fails if it is one too many.
    fn forgive(&self, mistakes: u32, reason: Reason, cause: &str) -> Result<u32, Error> {
        if mistakes < self.retries {
            return Ok(mistakes + 1);
        }
        let tries = mistakes + 1;
        Err(Error::new(
            reason,
            format_args!(
                "the model was wrong {tries} times in a row (`retries`), last because {cause}"
            ),
        ))
    }
}

#[async_trait]
impl Agent for Loop {
    async fn run(&self, ctx: &Context, input: Input) -> Result<Flow, Error> {
        let (turn, mut round, mut mistakes) = match input {
            Input::Event(event) => (Turn::new((self.prompt)(&event)), None, 0),
            Input::Resume { snapshot, .. } => {
                let Snapshot::V1 { turn, round, mistakes } =
                    snapshot.parse().map_err(|cause| Error::unreadable("the snapshot", cause))?;
                (turn, Some(round), mistakes)
            }
        };
        let mut conversation = Conversation::open(ctx, self.history, turn).await?;
        let instructions = self
            .instructions
            .iter()
            .map(|write| write(ctx.event()))
            .collect::<Vec<_>>()
            .join("\n\n");
        let request = Request {
            instructions: &instructions,
            messages: &[],
            tools: self.tools.specs(),
            output: self.output.as_ref(),
        };
        loop {
            if let Some(round) = round.take() {
                conversation.push(Message::Results(round.results(ctx).await?));
            }
            let reply = conversation.ask(ctx, &self.model, request).await?;
            if reply.calls.is_empty() {
                let output = reply.output(self.output.as_ref());
                let output = output.and_then(|output| {
                    self.validators.iter().try_fold(output, |output, check| check(output))
                });
                conversation.push(Message::Assistant(reply));
                match output {
                    Ok(output) => return conversation.save(ctx).map(|()| Flow::Complete(output)),
                    Err(cause) => {
                        mistakes = self.forgive(mistakes, Reason::BadOutput, &cause)?;
                        conversation.push(Message::correction(&cause));
                    }
                }
            } else {
                let started = self.tools.start(ctx, &reply).await?;
                conversation.push(Message::Assistant(reply));
                mistakes = started
                    .rejection()
                    .map_or(Ok(0), |cause| self.forgive(mistakes, Reason::BadArguments, cause))?;
                if started.has_intents() {
                    let snapshot =
                        Snapshot::V1 { turn: conversation.suspend(), round: started, mistakes };
                    return Ok(Flow::Suspend(Json::of(&snapshot)?));
                }
                round = Some(started);
            }
        }
    }
}
