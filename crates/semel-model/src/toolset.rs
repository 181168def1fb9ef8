use std::borrow::Cow;
use std::sync::OnceLock;

use semel_core::{Context, Error, Json, Schema, Tool, ToolSpec};
use serde::{Deserialize, Serialize};

use crate::{Finish, ToolCall, ToolResult, codec};

/// The tools that a model may call.
#[derive(Clone, Debug, Default)]
pub struct Toolset {
    tools: Vec<Tool>,
    specs: Vec<ToolSpec>,
    /// The [`Discovered`] tools, as they are journaled.
    discovered: OnceLock<Option<Json>>,
}

#[derive(Serialize, Deserialize)]
struct Discovered {
    position: usize,
    name: String,
    description: String,
    parameters: Json,
}

impl Discovered {
    fn spec(self) -> Result<ToolSpec, Error> {
        let parameters = Schema::new(self.parameters).map_err(Error::agent)?;
        Ok(ToolSpec {
            discovered: true,
            ..ToolSpec::new(&self.name, &self.description, parameters)
        })
    }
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

impl Toolset {
    /// A set of these tools.
    pub fn new(tools: impl IntoIterator<Item = Tool>) -> Result<Self, ToolsetError> {
        let mut set = Self::default();
        tools.into_iter().try_for_each(|tool| set.add(tool)).map(|()| set)
    }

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
        self.discovered.take();
        self.specs.push(tool.spec().clone());
        self.tools.push(tool);
        Ok(())
    }

    /// What the model is told of the tools.
    pub fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    /// The tools.
    pub fn iter(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter()
    }

    /// The tools that are side effects, which an agent's definition must be given.
    pub fn effects(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().filter(|tool| tool.effect().is_some())
    }

    /// These tools as this activation first saw them. `name` tells the set from the agent's others.
    ///
    /// What a server offers can change across a restart. That would change every request, and so
    /// lose the stored replies, if the first list were not journaled.
    pub async fn pinned(&self, ctx: &Context, name: &str) -> Result<Cow<'_, Self>, Error> {
        let Some(now) = self.discovered.get_or_init(|| self.describe_discovered()) else {
            return Ok(Cow::Borrowed(self));
        };
        let first = ctx.pin(&format!("tools/{name}"), async { Ok(now.clone()) }).await?;
        if first == *now {
            return Ok(Cow::Borrowed(self));
        }
        let mut set = self.clone();
        set.specs.retain(|spec| !spec.discovered);
        for tool in first.parse::<Vec<Discovered>>()? {
            let (position, spec) = (tool.position, tool.spec()?);
            if set.find(&spec.name).is_none() {
                // It is gone, but what it said may be in the journal.
                set.tools.push(Tool::stand_in(spec.clone()));
            }
            set.specs.insert(position.min(set.specs.len()), spec);
        }
        Ok(Cow::Owned(set))
    }

    /// The tools in what [`pinned`](Self::pinned) journaled as the pin `tools/NAME`.
    pub fn specs_in(pin: &Json) -> Result<Vec<ToolSpec>, Error> {
        pin.parse::<Vec<_>>()?.into_iter().map(Discovered::spec).collect()
    }

    fn describe_discovered(&self) -> Option<Json> {
        let discovered = self.specs.iter().enumerate().filter(|(_, spec)| spec.discovered).map(
            |(position, spec)| Discovered {
                position,
                name: spec.name.clone(),
                description: spec.description.clone(),
                parameters: spec.parameters.json().clone(),
            },
        );
        Some(discovered.collect::<Vec<_>>())
            .filter(|all| !all.is_empty())
            .and_then(|all| Json::of(&all).ok())
    }

    /// A call's tool and final arguments, or else the result that tells the model what was wrong.
    pub fn check(
        &self,
        ctx: &Context,
        call: &ToolCall,
        finish: &Finish,
    ) -> Result<(&Tool, Json), ToolResult> {
        let reject = |cause: String| ToolResult { rejected: true, ..ToolResult::error(cause) };
        // Cut-off arguments can still be valid, with a field or a digit missing.
        if *finish != Finish::Done {
            return Err(reject("the reply was cut off at the token limit, so this call did not run; send it again, shorter".into()));
        }
        let tool = self.find(&call.name).ok_or_else(|| {
            let known: Vec<_> = self.specs.iter().map(|spec| &spec.name).collect();
            reject(format!("there is no tool {:?}; the tools are {known:?}", call.name))
        })?;
        let arguments = call.object().and_then(|json| tool.check(&json, ctx.limits()));
        Ok((
            tool,
            arguments.map_err(|cause| reject(format!("`{}` did not run: {cause}", call.name)))?,
        ))
    }

    fn find(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.spec().name == name)
    }
}
