//! The log of steps: as a stream, as pages, and as outputs. Each listener reads the store for itself,
//! so none holds an agent back, and none needs a buffer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, Method};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use schemars::JsonSchema;
use semel_acdp::StepEvent;
use semel_core::{ActivationId, Key, Step, StepKind};
use semel_engine::{Delta, Listing, Outputs};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

use crate::api::{Api, Ask, Gate, Raw, Route, schema};
use crate::operations::{LONG_POLL, READ};
use crate::problem::Problem;
use crate::server::App;
use crate::wire::{Items, Position};

const PAGE: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;
/// A listener that has caught up lets steps gather, and does not read after every sync.
const GATHER: Duration = Duration::from_millis(5);

pub(crate) fn routes(api: &mut Api) {
    let summary = "Steps, and model text as it is written, as server-sent events";
    let replies = vec![("200", "text/event-stream", schema::<String> as _)];
    api.raw(
        Route { method: Method::GET, path: "/v1/steps", roles: READ, summary, body: None, replies },
        listen,
    );
    api.get("/v1/log", READ, "The steps after a position", log);
    api.get("/v1/position", READ, "The position of the last step", position);
    api.get("/v1/agents/{agent}/outputs", READ, "An agent's outputs, in commit order", outputs);
    api.get(
        "/v1/outputs",
        READ,
        "The same for all agents, or for one that is no longer served",
        all_outputs,
    );
}

#[derive(Deserialize, JsonSchema)]
struct After {
    /// A step's position.
    after: Option<u64>,
}

fn size(step: &Step) -> usize {
    match &step.kind {
        StepKind::Completed { output: json, .. } | StepKind::Note { data: json, .. } => {
            json.as_str().len()
        }
        _ => 0,
    }
}

async fn log(Ask { app, params, .. }: Ask<After>) -> Result<Items<Step>, Problem> {
    let (mut steps, mut items, mut bytes) =
        (Listing::steps(&*app.runner, params.after.unwrap_or(0)), Vec::new(), 0);
    while items.len() < PAGE
        && bytes < PAGE_BYTES
        && let Some(page) = steps.next_page().await?
    {
        bytes += page.iter().map(size).sum::<usize>();
        items.extend(page);
    }
    Ok(Items { items })
}

/// With `after`, it first waits a while for a later step.
async fn position(Ask { app, params, .. }: Ask<After>) -> Result<Position, Problem> {
    if let Some(after) = params.after {
        let (_waiter, waiting) =
            (app.waiter()?, tokio::time::timeout(LONG_POLL, app.runner.wait_for_steps(after)));
        app.drained.run_until_cancelled(waiting).await;
    }
    Ok(Position { position: app.runner.position().await? })
}

#[derive(Deserialize, JsonSchema)]
struct OutputsAfter<Agent> {
    agent: Agent,
    /// The last page's `next`.
    #[serde(default)]
    after: u64,
}

async fn outputs(Ask { app, params, .. }: Ask<OutputsAfter<String>>) -> Result<Outputs, Problem> {
    app.agent(&params.agent)?;
    Ok(app.runner.outputs(Some(&params.agent), params.after).await?)
}

async fn all_outputs(
    Ask { app, params, .. }: Ask<OutputsAfter<Option<String>>>,
) -> Result<Outputs, Problem> {
    Ok(app.runner.outputs(params.agent.as_deref(), params.after).await?)
}

#[derive(Deserialize, JsonSchema)]
struct Filter {
    agent: Option<String>,
    key: Option<String>,
    activation: Option<ActivationId>,
    /// Start after this position, unless there is a `Last-Event-ID`. Default: at the oldest step.
    after: Option<u64>,
}

impl Filter {
    fn passes(&self, agent: &str, key: &Key, activation: Option<ActivationId>) -> bool {
        self.agent.as_ref().is_none_or(|wanted| wanted == agent)
            && self.key.as_ref().is_none_or(|wanted| wanted == key.as_str())
            && self.activation.is_none_or(|wanted| Some(wanted) == activation)
    }
}

/// A step as it is sent.
#[derive(Serialize)]
struct Sent<'a> {
    #[serde(rename = "type")]
    name: &'static str,
    #[serde(flatten)]
    step: &'a Step,
    #[serde(skip_serializing_if = "Option::is_none")]
    acdp: Option<StepEvent>,
}

struct Listener {
    app: Arc<App>,
    filter: Filter,
    position: u64,
    /// Whether it asked to go on from a step, and so must hear if the next one has gone.
    resumed: bool,
    deltas: BoxStream<'static, Delta>,
    credentials: (Gate, HeaderMap),
    _waiter: OwnedSemaphorePermit,
}

async fn listen(
    Ask { app, params: filter, body: Raw { headers, gate, .. }, .. }: Ask<Filter, Raw>,
) -> Result<Response, Problem> {
    let parse = |id: &axum::http::HeaderValue| {
        id.to_str()
            .ok()
            .and_then(|id| id.parse().ok())
            .ok_or_else(|| Problem::bad("Last-Event-ID must be a step's position"))
    };
    let after = headers.get("last-event-id").map(parse).transpose()?.or(filter.after);
    let position = match (after, filter.activation) {
        (None, Some(id)) => app.runner.timeline(id).await?.summary.position - 1,
        (after, _) => after.unwrap_or(0),
    };
    let (deltas, _waiter) = (app.runner.deltas(), app.waiter()?);
    let listener = Listener {
        app,
        filter,
        position,
        resumed: position > 0,
        deltas,
        credentials: (gate, headers),
        _waiter,
    };
    let events = stream::unfold(listener, async |mut listener| {
        Some((stream::iter(listener.next().await?), listener))
    })
    .flatten();
    // The comment gets the response's head through any proxy at once.
    let events =
        stream::once(async { Event::default().comment("") }).chain(events).map(Ok::<_, Infallible>);
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
        .into_response())
}

impl Listener {
    /// The next events, which may be none. `None` ends the stream.
    async fn next(&mut self) -> Option<Vec<Event>> {
        let (runner, last) = (self.app.runner.clone(), self.app.drained.is_cancelled());
        let page = runner.steps(self.position).await.ok()?;
        let mut deltas = Vec::new();
        if page.is_empty() {
            tokio::select! {
                () = self.app.drained.cancelled() => if last { return None },
                waited = runner.wait_for_steps(self.position) => tokio::time::sleep(waited.ok().map(|()| GATHER)?).await,
                Some(delta) = self.deltas.next() => deltas.push(delta),
            }
        }
        // After the steps were read and before they are sent, so that no text follows its own reply.
        deltas.extend(std::iter::from_fn(|| self.deltas.next().now_or_never()?).take(PAGE));
        // A token that is revoked hears no more.
        self.credentials.0.admit(&self.credentials.1).ok()?;

        let deltas = deltas
            .iter()
            .filter(|delta| self.filter.passes(&delta.agent, &delta.key, Some(delta.activation)));
        let mut events: Vec<_> = deltas
            .filter_map(|delta| Event::default().event("delta").json_data(delta).ok())
            .collect();
        for step in &page {
            if self.resumed && step.position > self.position + 1 {
                events.push(
                    Event::default().event("gap").data(format!(
                        r#"{{"after":{},"before":{}}}"#,
                        self.position, step.position
                    )),
                );
            }
            (self.position, self.resumed) = (step.position, true);
            if self.filter.passes(&step.agent, &step.key, step.activation) {
                let publishes = self
                    .app
                    .agents
                    .get(&*step.agent)
                    .is_some_and(|agent| agent.attached::<semel_acdp::Client>().is_some());
                let sent = Sent {
                    name: (&step.kind).into(),
                    step,
                    acdp: publishes.then(|| StepEvent::of(step)).flatten(),
                };
                events.push(Event::default().id(step.position.to_string()).json_data(sent).ok()?);
            }
        }
        tokio::task::yield_now().await;
        Some(events)
    }
}
