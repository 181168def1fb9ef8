//! The one way that a model's tool calls are gated, run and paired with their results.

use std::time::Duration;

use futures_util::future::join_all;
use semel_core::{Answer, Context, Error, IntentId, Json, Tool, ToolKind};
use serde::{Deserialize, Serialize};

use crate::{Reply, ToolResult, Toolset};

/// One call that is under way. It is plain data, so it can wait in a snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Started {
    /// It has its result.
    Ended(ToolResult),
    /// It is an intent, and has its result after a suspension.
    Staged(IntentId),
}

impl Started {
    /// Runs a read-only tool now, and stages any other. The arguments are from [`Toolset::check`].
    pub async fn new(ctx: &Context, tool: &Tool, arguments: Json) -> Result<Self, Error> {
        Ok(match tool.kind() {
            ToolKind::Effect(effect) => Self::Staged(ctx.act(&effect, arguments)?),
            ToolKind::Read(read) => Self::Ended(
                ctx.read(&read, arguments)
                    .await?
                    .map_or_else(ToolResult::error, |result| ToolResult::of(&result)),
            ),
            ToolKind::Sleep => {
                let seconds = arguments.field("seconds").and_then(|seconds| seconds.parse().ok());
                Self::Staged(ctx.sleep(
                    Duration::try_from_secs_f64(seconds.unwrap_or(0.0)).map_err(Error::agent)?,
                ))
            }
        })
    }

    /// What the model is told, or [`Error::Waiting`] until the intent is answered.
    pub async fn result(&self, ctx: &Context) -> Result<ToolResult, Error> {
        Ok(match self {
            Self::Ended(result) => result.clone(),
            Self::Staged(id) => match ctx.wait(*id).await? {
                Answer::Done(result) => ToolResult::of(&result),
                woke @ Answer::Woke => ToolResult::of(&Json::string(&woke.to_string())),
                other => ToolResult::error(other),
            },
        })
    }
}

/// The calls of one reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round(Vec<Started>);

impl Round {
    /// Takes a reply's calls. Read-only tools run now, side by side. Effects are staged as intents.
    /// A call that is cut off, unknown or invalid runs nothing, and its result says why.
    pub async fn start(ctx: &Context, tools: &Toolset, reply: &Reply) -> Result<Self, Error> {
        let calls = reply.calls.iter().map(|call| async {
            match tools.check(ctx, call, &reply.finish) {
                Ok((tool, arguments)) => Started::new(ctx, tool, arguments).await,
                Err(rejection) => Ok(Started::Ended(rejection)),
            }
        });
        // Every call is seen through even if one fails, so that no result is dropped unrecorded.
        join_all(calls).await.into_iter().collect::<Result<_, _>>().map(Self)
    }

    /// One result for each call, in order, or [`Error::Waiting`] until the intents are answered.
    pub async fn results(&self, ctx: &Context) -> Result<Vec<ToolResult>, Error> {
        let mut results = Vec::with_capacity(self.0.len());
        for call in &self.0 {
            results.push(call.result(ctx).await?);
        }
        Ok(results)
    }
}
