//! A graph as an agent: one event is one run, and the key is the thread.

use semel_core::{
    Agent, Context, Definition, Error, Event, Flow, Input, Json, JsonError, async_trait,
};
use serde::{Deserialize, Serialize};

use crate::run::Run;
use crate::{Graph, State, Update};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Snapshot {
    V1(Run),
}

type MakeInput<S> = dyn Fn(&Event) -> Result<Update<S>, Error> + Send + Sync;
type MakeOutput<S> = dyn Fn(&S) -> Result<Json, JsonError> + Send + Sync;

struct GraphAgent<S> {
    graph: Graph<S>,
    input: Box<MakeInput<S>>,
    output: Box<MakeOutput<S>>,
}

impl<S: State> Graph<S> {
    /// An agent that runs this graph for each event.
    ///
    /// A run starts from the key's last state, with the update that `input` makes of the event. Its
    /// changes become the key's checkpoint when it ends, so a run that is cancelled changes nothing.
    pub fn agent<O: Serialize>(
        &self,
        name: &str,
        input: impl Fn(&Event) -> Result<Update<S>, Error> + Send + Sync + 'static,
        output: impl Fn(&S) -> O + Send + Sync + 'static,
    ) -> Definition {
        let output = Box::new(move |state: &S| Json::of(&output(state)));
        let agent = Definition::new(
            name,
            GraphAgent { graph: self.clone(), input: Box::new(input), output },
        );
        self.0.effects.iter().cloned().fold(agent, Definition::effect)
    }
}

#[async_trait]
impl<S: State> Agent for GraphAgent<S> {
    async fn run(&self, ctx: &Context, input: Input) -> Result<Flow, Error> {
        let (graph, mut state, mut loaded) = (&self.graph, S::default(), Vec::new());
        for channel in &graph.0.channels {
            loaded.push(channel.load(ctx, &mut state).await?);
        }
        let mut run = match input {
            Input::Event(event) => graph.begin((self.input)(&event)?.0, &mut state)?,
            Input::Resume { snapshot, .. } => {
                let Snapshot::V1(run) =
                    snapshot.parse().map_err(|cause| Error::unreadable("the snapshot", cause))?;
                graph.restore(&run, &mut state).map(|()| run)?
            }
        };
        let Some(mut state) = graph.advance(ctx, "", &mut run, state).await? else {
            return Ok(Flow::Suspend(Json::of(&Snapshot::V1(run))?));
        };
        if let Some(target) = run.goto_parent.first() {
            return Err(Error::agent(format_args!(
                "a command went to `{}` in the parent graph, and there is none",
                target.node
            )));
        }
        let output = (self.output)(&state)?;
        for (channel, loaded) in graph.0.channels.iter().zip(loaded) {
            let updates: Vec<_> = run
                .writes
                .iter()
                .filter(|(name, _)| name == channel.name)
                .map(|(_, value)| value)
                .collect();
            if !updates.is_empty() {
                channel.save(ctx, &mut state, loaded, &updates)?;
            }
        }
        Ok(Flow::Complete(output))
    }
}
