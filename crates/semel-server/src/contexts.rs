//! What `semel acdp` does, as an agent that publishes.

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use semel_acdp::{Client, Code, Error, Query, Retry, Status};
use semel_core::Json;
use serde::{Deserialize, Serialize};

use crate::Role;
use crate::api::{Api, Ask};
use crate::operations::READ;
use crate::problem::Problem;
use crate::server::App;

pub(crate) fn routes(api: &mut Api) {
    api.get("/v1/agents/{agent}/contexts", READ, "Search the agent's ACDP registry", search);
    api.get(
        "/v1/agents/{agent}/context",
        READ,
        "A verified context, as its registry serves it",
        get,
    );
    api.get(
        "/v1/agents/{agent}/lineage",
        READ,
        "A context's ancestors and descendants, each verified",
        lineage,
    );
    api.post("/v1/agents/{agent}/context/retract", &[Role::Admin], "Withdraw a context", retract);
    api.post(
        "/v1/agents/{agent}/context/republish",
        &[Role::Admin],
        "Undo a retraction",
        republish,
    );
}

fn client<'a>(app: &'a App, agent: &str) -> Result<&'a Client, Problem> {
    app.agent(agent)?
        .attached()
        .ok_or_else(|| Problem::not_found(format_args!("the agent {agent:?} does not publish")))
}

fn answer(found: Result<impl Serialize, Error>) -> Result<Json, Problem> {
    let problem = |error: Error| match error.code {
        _ if error.retry() != Retry::Never => Problem::new(StatusCode::BAD_GATEWAY, error),
        Code::NotFound => Problem::not_found(error),
        Code::InvalidLifecycleTransition => Problem::new(StatusCode::CONFLICT, error),
        _ => Problem::new(StatusCode::UNPROCESSABLE_ENTITY, error),
    };
    Json::of(&found.map_err(problem)?).map_err(|error| Problem::new(StatusCode::BAD_GATEWAY, error))
}

#[derive(Deserialize, JsonSchema)]
struct Searching {
    agent: String,
    /// Words that must all be in a context's descriptions.
    q: Option<String>,
    #[serde(rename = "type")]
    context_type: Option<String>,
    domain: Option<String>,
    /// Tags that it must all have, with commas between them.
    tags: Option<String>,
    /// Its author.
    agent_id: Option<String>,
    /// One of its parents.
    derived_from: Option<String>,
    /// `active` (the default), `superseded`, `expired` or `retracted`.
    #[schemars(with = "Option<String>")]
    status: Option<Status>,
    #[schemars(with = "Option<String>")]
    created_after: Option<DateTime<Utc>>,
    /// The last page's `next_cursor`.
    cursor: Option<String>,
}

async fn search(Ask { app, params, .. }: Ask<Searching>) -> Result<Json, Problem> {
    let Searching {
        agent,
        q,
        context_type,
        domain,
        tags,
        agent_id,
        derived_from,
        status,
        created_after,
        cursor,
    } = params;
    let query = Query {
        q,
        context_type,
        domain,
        tags,
        agent_id,
        derived_from,
        status,
        created_after,
        cursor,
        limit: Some(50),
        ..Query::default()
    };
    answer(client(&app, &agent)?.search(&query).await)
}

#[derive(Deserialize, JsonSchema)]
struct OfContext {
    agent: String,
    /// The context's id.
    id: String,
}

async fn get(Ask { app, params, .. }: Ask<OfContext>) -> Result<Json, Problem> {
    answer(
        client(&app, &params.agent)?
            .inspect(&params.id)
            .await
            .map(|context| context.json().clone()),
    )
}

async fn lineage(Ask { app, params, .. }: Ask<OfContext>) -> Result<Json, Problem> {
    answer(client(&app, &params.agent)?.graph(&params.id).await)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Why {
    /// Whoever reads the context sees this.
    reason: Option<String>,
}

async fn retract(Ask { app, params, body, .. }: Ask<OfContext, Why>) -> Result<Json, Problem> {
    answer(
        client(&app, &params.agent)?
            .retract(&params.id, body.reason.as_deref())
            .await
            .map(|context| context.json().clone()),
    )
}

async fn republish(Ask { app, params, body, .. }: Ask<OfContext, Why>) -> Result<Json, Problem> {
    answer(
        client(&app, &params.agent)?
            .republish(&params.id, body.reason.as_deref())
            .await
            .map(|context| context.json().clone()),
    )
}
