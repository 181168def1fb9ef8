//! Publishing as a side effect: the same signed bytes, under the same key, until they land.

use std::time::Duration;

use chrono::DateTime;
use semel_core::{
    Call, Effect, EffectTool, Handler, Json, Reconciled, Schema, Timestamp, ToolError, ToolSpec,
    async_trait,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Client, Code, Error, Retry, Signed};

/// A signed result is as good after an outage as before it, so it does not expire with the usual day.
const EXPIRY: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// The arguments of the intent.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Publication {
    /// The registry's URL, or `None` for the local one.
    pub(super) registry: Option<String>,
    pub(super) request: Signed,
    pub(super) signed_at: Timestamp,
    /// A key to use in place of the intent's id.
    pub(super) idempotency_key: Option<String>,
}

pub(super) fn tool(client: Client) -> EffectTool<Publication> {
    let schema = Schema::new(json!({ "type": "object" })).expect("it is valid");
    let mut spec = ToolSpec::new("acdp.publish", "Publish a signed context.", schema);
    // Each request has a timeout of its own, and a search for a lost context may make many.
    spec.timeout = Duration::from_secs(600);
    // Every registry keeps keys for 24 hours at least, which is this window.
    EffectTool::new(
        spec,
        Effect { expiry: EXPIRY, unknown_timeout: EXPIRY, ..Effect::idempotent() },
        Publish(client),
    )
}

struct Publish(Client);

impl Publish {
    fn read(&self, arguments: &Json) -> Result<Publication, ToolError> {
        let publication: Publication = arguments.parse()?;
        // Its visibility was chosen for that registry, and only that one knows whether it has landed.
        if publication.registry.as_deref() != self.0.url() {
            let registry = publication.registry.as_deref().unwrap_or("local");
            return Err(ToolError::Unsent(format!(
                "this was signed for the registry {registry}; set that again until it is published, or cancel"
            )));
        }
        Ok(publication)
    }
}

fn classify(error: Error) -> ToolError {
    match error.retry() {
        Retry::Safe => ToolError::Unsent(error.to_string()),
        Retry::InDoubt => ToolError::InDoubt(error.to_string()),
        Retry::Never if error.code == Code::Setup => ToolError::Unsent(error.to_string()),
        Retry::Never => ToolError::Failed(error.to_string()),
    }
}

#[async_trait]
impl Handler for Publish {
    async fn call(&self, arguments: Json, call: Call) -> Result<Json, ToolError> {
        let Publication { request, idempotency_key, .. } = self.read(&arguments)?;
        let key = idempotency_key.or(call.intent.map(|intent| intent.to_string()));
        Ok(Json::of(&self.0.publish(&request, key.as_deref()).await.map_err(classify)?)?)
    }

    async fn reconcile(&self, arguments: Json, _: Call) -> Option<Result<Reconciled, ToolError>> {
        let look = async {
            let Publication { request, signed_at, .. } = self.read(&arguments)?;
            let since = DateTime::from_timestamp_millis(signed_at.millis().cast_signed())
                .unwrap_or_default();
            Ok(match self.0.find(&request, since).await? {
                Some(published) => Reconciled::Done(Json::of(&published)?),
                None => Reconciled::NotDone,
            })
        };
        Some(look.await)
    }
}
