//! The one way that a model's tool calls are validated, gated, run and paired with their results.

use futures_util::future::join_all;
use semel_core::{Answer, Context, Definition, Error, IntentId, Tool, ToolKind, ToolSpec};
use serde::{Deserialize, Serialize};

use crate::{Finish, Reply, ToolCall, ToolResult, codec};

/// The tools that a model may call.
#[derive(Clone, Debug, Default)]
pub struct Toolset {
    tools: Vec<Tool>,
    specs: Vec<ToolSpec>,
}

/// A tool that a model could not be given.
#[derive(Debug, thiserror::Error)]
pub enum ToolsetError {
    /// Providers would reject its name.
    #[error("the tool name {0:?} must be 1 to 64 letters, digits, `_` or `-`")]
    BadName(String),
    /// Its name is taken.
    #[error("two tools are named {0:?}; rename one")]
    Repeated(String),
    /// Providers would reject its parameters.
    #[error("the parameters of tool {0:?} must be a schema with `type = \"object\"`")]
    NotAnObject(String),
}

/// The calls of one reply. It is plain data, so it can wait in a snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round(Vec<Call>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    Ran(ToolResult),
    Rejected(String),
    Staged(IntentId),
}

impl Toolset {
    /// Adds a tool.
    pub fn add(&mut self, tool: impl Into<Tool>) -> Result<(), ToolsetError> {
        let tool = tool.into();
        let ToolSpec { name, parameters, .. } = tool.spec();
        if !codec::is_plain(name) {
            return Err(ToolsetError::BadName(name.clone()));
        }
        if self.find(name).is_some() {
            return Err(ToolsetError::Repeated(name.clone()));
        }
        if parameters.json().field("type").is_none_or(|kind| kind.as_str() != "\"object\"") {
            return Err(ToolsetError::NotAnObject(name.clone()));
        }
        self.specs.push(tool.spec().clone());
        self.tools.push(tool);
        Ok(())
    }

    /// What the model is told of the tools.
    pub fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    /// Lets an agent cause the effects among these tools.
    pub fn register(&self, definition: Definition) -> Definition {
        self.tools
            .iter()
            .filter(|tool| tool.effect().is_some())
            .cloned()
            .fold(definition, Definition::effect)
    }

    /// Takes a reply's calls. Read-only tools run now, side by side. Effects are staged as intents.
    /// A call that is cut off, unknown or invalid runs nothing, and its result says why.
    pub async fn start(&self, ctx: &Context, reply: &Reply) -> Result<Round, Error> {
        // Every call is seen through even if one fails, so that no result is dropped unrecorded.
        let calls =
            join_all(reply.calls.iter().map(|call| self.start_one(ctx, call, &reply.finish))).await;
        calls.into_iter().collect::<Result<_, _>>().map(Round)
    }

    async fn start_one(
        &self,
        ctx: &Context,
        call: &ToolCall,
        finish: &Finish,
    ) -> Result<Call, Error> {
        // Cut-off arguments can still be valid, with a field or a digit missing.
        if *finish != Finish::Done {
            return Ok(Call::Rejected("the reply was cut off at the token limit, so this call did not run; send it again, shorter".into()));
        }
        let Some(tool) = self.find(&call.name) else {
            let known: Vec<_> = self.specs.iter().map(|spec| &spec.name).collect();
            return Ok(Call::Rejected(format!(
                "there is no tool {:?}; the tools are {known:?}",
                call.name
            )));
        };
        let arguments = match call.object().and_then(|json| tool.check(&json, ctx.limits())) {
            Ok(arguments) => arguments,
            Err(cause) => {
                return Ok(Call::Rejected(format!("`{}` did not run: {cause}", call.name)));
            }
        };
        match tool.kind() {
            ToolKind::Effect(effect) => ctx.act(&effect, arguments).map(Call::Staged),
            ToolKind::Read(read) => Ok(Call::Ran(
                ctx.read(&read, arguments)
                    .await?
                    .map_or_else(ToolResult::error, |result| ToolResult::of(&result)),
            )),
        }
    }

    fn find(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.spec().name == name)
    }
}

impl Round {
    /// Whether it staged any intents, and so needs a suspension before it has all its results.
    pub fn has_intents(&self) -> bool {
        self.0.iter().any(|call| matches!(call, Call::Staged(_)))
    }

    /// Why the first rejected call was rejected. Adapters bound how often this may happen.
    pub fn rejection(&self) -> Option<&str> {
        self.0
            .iter()
            .find_map(|call| if let Call::Rejected(cause) = call { Some(&**cause) } else { None })
    }

    /// One result for each call, in order, or [`Error::Waiting`] until the intents are answered.
    pub async fn results(self, ctx: &Context) -> Result<Vec<ToolResult>, Error> {
        let mut results = Vec::with_capacity(self.0.len());
        for call in self.0 {
            results.push(match call {
                Call::Ran(result) => result,
                Call::Rejected(cause) => ToolResult::error(cause),
                Call::Staged(id) => match ctx.wait(id).await? {
                    Answer::Done(result) => ToolResult::of(&result),
                    other => ToolResult::error(other),
                },
            });
        }
        Ok(results)
    }
}
