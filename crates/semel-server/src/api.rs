//! The table of routes. One call adds a route's handler, who may use it, and its OpenAPI entry,
//! whose schemas are those of the handler's own types.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{RawPathParams, Request};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use http_body_util::BodyExt;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;

use crate::problem::{self, Problem};
use crate::server::App;
use crate::tokens::{Caller, LOCAL};
use crate::wire::Nothing;
use crate::{Role, Tokens};

pub(crate) const JSON: &str = "application/json";
pub(crate) const MAX_BODY: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// A request that has passed the gate. `params` are those of its path and of its query.
pub(crate) struct Ask<P = Nothing, B = Nothing> {
    pub(crate) app: Arc<App>,
    pub(crate) caller: Caller,
    pub(crate) params: P,
    pub(crate) body: B,
}

/// What a handler that writes its own response gets as its body.
pub(crate) struct Raw {
    pub(crate) headers: HeaderMap,
    pub(crate) body: Body,
    pub(crate) gate: Gate,
}

#[derive(Clone)]
pub(crate) struct Gate {
    /// `None` on the folder's socket, which only its owner can reach.
    tokens: Option<Arc<Tokens>>,
    roles: &'static [Role],
}

impl Gate {
    pub(crate) fn admit(&self, headers: &HeaderMap) -> Result<Caller, Problem> {
        let Some(tokens) = &self.tokens else { return Ok(Caller::owner(LOCAL)) };
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        let caller = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
            .and_then(|(_, token)| tokens.find(token.trim_ascii()));
        let caller = caller.ok_or_else(|| {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "send `Authorization: Bearer TOKEN`, with a token that this server knows",
            )
        })?;
        match caller.roles.iter().any(|role| *role == Role::Admin || self.roles.contains(role)) {
            true => Ok(caller),
            false => Err(Problem::new(
                StatusCode::FORBIDDEN,
                format_args!("this needs a token with the role {}", names(self.roles)),
            )),
        }
    }
}

fn names(roles: &[Role]) -> String {
    roles.iter().map(Role::to_string).collect::<Vec<_>>().join(" or ")
}

type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(crate) fn schema<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<T>()
}

/// What the description says of a route.
pub(crate) struct Route {
    pub(crate) method: Method,
    pub(crate) path: &'static str,
    pub(crate) roles: &'static [Role],
    pub(crate) summary: &'static str,
    pub(crate) body: Option<Describe>,
    /// Each with its status and media type.
    pub(crate) replies: Vec<(&'static str, &'static str, Describe)>,
}

pub(crate) struct Api {
    app: Arc<App>,
    tokens: Option<Arc<Tokens>>,
    router: Router,
    routes: Vec<(Route, Describe)>,
}

pub(crate) trait Input: DeserializeOwned + JsonSchema + Send + 'static {}
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

impl Api {
    pub(crate) fn new(app: Arc<App>, tokens: Option<Tokens>) -> Self {
        Self { app, tokens: tokens.map(Arc::new), router: Router::new(), routes: Vec::new() }
    }

    pub(crate) fn get<P: Input, R: Serialize + JsonSchema, F>(
        &mut self,
        path: &'static str,
        roles: &'static [Role],
        summary: &'static str,
        handler: fn(Ask<P>) -> F,
    ) where
        F: Future<Output = Result<R, Problem>> + Send + 'static,
    {
        self.json(Method::GET, path, roles, summary, handler);
    }

    pub(crate) fn post<P: Input, B: Input, R: Serialize + JsonSchema, F>(
        &mut self,
        path: &'static str,
        roles: &'static [Role],
        summary: &'static str,
        handler: fn(Ask<P, B>) -> F,
    ) where
        F: Future<Output = Result<R, Problem>> + Send + 'static,
    {
        self.json(Method::POST, path, roles, summary, handler);
    }

    fn json<P: Input, B: Input, R: Serialize + JsonSchema, F>(
        &mut self,
        method: Method,
        path: &'static str,
        roles: &'static [Role],
        summary: &'static str,
        handler: fn(Ask<P, B>) -> F,
    ) where
        F: Future<Output = Result<R, Problem>> + Send + 'static,
    {
        let body = (B::schema_id() != Nothing::schema_id()).then_some(schema::<B> as Describe);
        let route =
            Route { method, path, roles, summary, body, replies: vec![("200", JSON, schema::<R>)] };
        self.raw(route, move |Ask { app, caller, params, body: raw }: Ask<P, Raw>| async move {
            let (bytes, _room) = if body.is_some() {
                read(&app, raw.body, MAX_BODY).await?
            } else {
                (b"{}".into(), None)
            };
            // Serde would take a list for an object, field by field.
            if !bytes.trim_ascii_start().starts_with(b"{") {
                return Err(Problem::bad("the body must be a JSON object"));
            }
            let body = serde_json::from_slice(&bytes)
                .map_err(|error| Problem::bad(format_args!("the body: {error}")))?;
            Ok(respond(
                StatusCode::OK,
                &handler(Ask { app: app.clone(), caller, params, body }).await?,
            ))
        });
    }

    pub(crate) fn raw<P: Input, F>(
        &mut self,
        route: Route,
        handler: impl Fn(Ask<P, Raw>) -> F + Clone + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Response, Problem>> + Send + 'static,
    {
        let (app, gate) =
            (self.app.clone(), Gate { tokens: self.tokens.clone(), roles: route.roles });
        let answer = async move |path: Result<RawPathParams, _>, request: Request| {
            let (head, body) = request.into_parts();
            let caller = gate.admit(&head.headers)?;
            let path =
                path.map_err(|error: axum::extract::rejection::RawPathParamsRejection| {
                    Problem::bad(error)
                })?;
            let params = form_urlencoded::Serializer::for_suffix(
                head.uri.query().unwrap_or_default().to_owned(),
                0,
            )
            .extend_pairs(&path)
            .finish();
            let params = serde_urlencoded::from_str(&params)
                .map_err(|error| Problem::bad(format_args!("the path or the query: {error}")))?;
            handler(Ask { app, caller, params, body: Raw { headers: head.headers, body, gate } })
                .await
        };
        let filter = MethodFilter::try_from(route.method.clone()).expect("it is GET or POST");
        self.router = std::mem::take(&mut self.router).route(route.path, on(filter, answer));
        self.routes.push((route, P::json_schema));
    }

    /// The routes, and what writes their description.
    pub(crate) fn finish(self) -> (Router, impl Fn() -> String + Clone + Send + Sync + 'static) {
        let routes = Arc::new(self.routes);
        (self.router, move || describe(&routes).to_string())
    }
}

fn describe(routes: &[(Route, Describe)]) -> Value {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let (problem, mut paths) = (schema::<Problem>(&mut generator), json!({}));
    for (Route { method, path, roles, summary, body, replies }, params) in routes {
        let params = params(&mut generator).to_value();
        let parameter = |(name, schema): (&String, &Value)| {
            let required = params["required"]
                .as_array()
                .is_some_and(|required| required.contains(&json!(name)));
            let place = if path.contains(&format!("{{{name}}}")) { "path" } else { "query" };
            json!({ "name": name, "in": place, "required": required, "schema": never_null(schema.clone()) })
        };
        let mut operation = json!({
            "summary": summary,
            "description": format!("Needs the role {}.", names(roles)),
            "parameters": params["properties"].as_object().into_iter().flatten().map(parameter).collect::<Value>(),
            "responses": { "default": { "description": "A problem", "content": { problem::MEDIA_TYPE: { "schema": problem } } } },
        });
        if let Some(body) = body {
            operation["requestBody"] = json!({ "required": true, "content": { JSON: { "schema": body(&mut generator) } } });
        }
        for (status, media_type, reply) in replies {
            operation["responses"][status] = json!({ "description": summary, "content": { *media_type: { "schema": reply(&mut generator) } } });
        }
        paths[path][method.as_str().to_lowercase()] = operation;
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Semel", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "schemas": generator.take_definitions(true), "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
    })
}

/// A query has no `null`: an optional parameter is left out.
fn never_null(mut schema: Value) -> Value {
    for (keyword, null) in [("type", json!("null")), ("anyOf", json!({ "type": "null" }))] {
        schema
            .get_mut(keyword)
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|choices| choices.retain(|choice| *choice != null));
    }
    schema
}

pub(crate) fn respond(status: StatusCode, value: &impl Serialize) -> Response {
    let body = match serde_json::to_vec(value) {
        Ok(body) => body,
        Err(error) => {
            return Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error).into_response();
        }
    };
    let headers =
        [(CONTENT_TYPE, JSON), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (status, headers.map(|(name, value)| (name, HeaderValue::from_static(value))), Body::from(body))
        .into_response()
}

/// A body, and its share of the memory for bodies. Small ones are bounded by the connections.
pub(crate) async fn read(
    app: &App,
    mut body: Body,
    limit: usize,
) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), Problem> {
    const FREE_KIB: usize = 8;
    let too_large = || {
        Problem::too_large(format_args!(
            "the body is over the limit of {limit} bytes; send fewer events at a time"
        ))
    };
    let declared = axum::body::HttpBody::size_hint(&body).lower();
    let reading = async {
        let (mut bytes, mut room, mut refusal) = (Vec::new(), None::<SemaphorePermit<'_>>, None);
        let mut seen = 0;
        while let Some(frame) = body.frame().await {
            let data = frame
                .map_err(|error| Problem::bad(format_args!("the body broke off: {error}")))?
                .into_data()
                .unwrap_or_default();
            seen += data.len();
            // A client that is still sending cannot read a refusal, so it is heard out, up to a point.
            if seen > 2 * limit {
                return Err(too_large());
            }
            let more = (seen >> 10)
                .saturating_sub(FREE_KIB + room.as_ref().map_or(0, SemaphorePermit::num_permits));
            match (more > 0 && refusal.is_none()).then(|| app.bodies.try_acquire_many(more as u32))
            {
                _ if seen.max(declared as usize) > limit => refusal = Some(too_large()),
                Some(Err(_)) => {
                    refusal = Some(Problem::busy("the server has as many requests as it can hold"))
                }
                Some(Ok(taken)) => {
                    room = Some(
                        room.take()
                            .into_iter()
                            .fold(taken, |mut all, held| (all.merge(held), all).1),
                    )
                }
                None => {}
            }
            match refusal {
                None => bytes.extend_from_slice(&data),
                Some(_) => (bytes, room) = Default::default(),
            }
        }
        refusal.map_or(Ok((bytes, room)), Err)
    };
    if declared > 2 * limit as u64 {
        return Err(too_large());
    }
    let too_slow = |_| {
        Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            format_args!("the body did not arrive within {BODY_TIMEOUT:?}"),
        )
    };
    tokio::time::timeout(BODY_TIMEOUT, reading).await.map_err(too_slow)?
}
