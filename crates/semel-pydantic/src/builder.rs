use std::marker::PhantomData;
use std::sync::Arc;

use schemars::JsonSchema;
use semel_core::{Definition, Event, Json, Schema, Tool};
use semel_model::{Model, Toolset};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::run::Loop;

/// Builds an agent whose tools share the dependencies `D`, and whose output is an `O`.
#[must_use]
pub struct Agent<D = (), O = String> {
    name: String,
    deps: Arc<D>,
    inner: Loop,
    output: PhantomData<fn() -> O>,
}

impl Agent {
    /// An agent with no dependencies, whose output is the model's final text.
    pub fn new(name: &str, model: Model) -> Self {
        Self::with_deps(name, model, Arc::new(()))
    }
}

impl<D: Send + Sync + 'static> Agent<D> {
    /// An agent whose tools, instructions and validators are given `deps`: a database pool, a
    /// client, settings. They are never stored.
    pub fn with_deps(name: &str, model: Model, deps: Arc<D>) -> Self {
        Self { name: name.into(), deps, inner: Loop::new(model), output: PhantomData }
    }

    /// Makes the output an `O`. A reply that is not one goes back to the model with the reason.
    pub fn output<O: JsonSchema + Serialize + DeserializeOwned>(self) -> Agent<D, O> {
        let mut agent = self.output_schema(Schema::of::<O>());
        agent.inner.validators.push(Box::new(|json| {
            json.parse_exact::<O>().map(|(_, written)| written).map_err(|error| error.to_string())
        }));
        agent.retyped()
    }

    /// Makes the output any JSON that fits a schema.
    pub fn output_schema(mut self, schema: Schema) -> Agent<D, Json> {
        self.inner.output = Some(schema);
        self.retyped()
    }
}

impl<D: Send + Sync + 'static, O> Agent<D, O> {
    /// Adds a paragraph to the system prompt.
    pub fn instructions(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.instructions_with(move |_, _| text.clone())
    }

    /// Adds a paragraph that is worked out for each attempt. If it differs from one attempt to the
    /// next, stored replies do not match and are paid for again: get changing facts through a tool.
    pub fn instructions_with(
        mut self,
        write: impl Fn(&D, &Event) -> String + Send + Sync + 'static,
    ) -> Self {
        let deps = self.deps.clone();
        self.inner.instructions.push(Box::new(move |event| write(&deps, event)));
        self
    }

    /// Sets the user message for an event. Default: the event's JSON text or, for a string, its content.
    pub fn prompt(mut self, write: impl Fn(&Event) -> String + Send + Sync + 'static) -> Self {
        self.inner.prompt = Box::new(write);
        self
    }

    /// Adds a tool: the name of a `#[tool]` function, or a tool that is already made.
    ///
    /// # Panics
    /// If its name is taken, or is one that providers reject.
    #[track_caller]
    pub fn tool<Shape>(mut self, tool: impl IntoTool<D, Shape>) -> Self {
        if let Err(error) = self.inner.tools.add(tool.into_tool(&self.deps)) {
            panic!("{error}");
        }
        self
    }

    /// Sets all the tools at once.
    pub fn toolset(mut self, tools: Toolset) -> Self {
        self.inner.tools = tools;
        self
    }

    /// Adds a check of the output. Its error goes back to the model.
    pub fn validate(
        mut self,
        check: impl Fn(&D, &O) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self
    where
        O: DeserializeOwned,
    {
        let deps = self.deps.clone();
        self.inner.validators.push(Box::new(move |json| {
            check(&deps, &json.parse().map_err(|error| error.to_string())?).map(|()| json)
        }));
        self
    }

    /// Sets how many of the key's earlier turns are kept and sent to the model. Default 20.
    pub fn history(mut self, turns: usize) -> Self {
        self.inner.history = turns;
        self
    }

    /// Sets how many times in a row bad arguments or a bad output go back to the model. Default 3.
    pub fn retries(mut self, retries: u32) -> Self {
        self.inner.retries = retries;
        self
    }

    /// The agent, ready for a runner.
    pub fn build(self) -> Definition {
        let tools = self.inner.tools.clone();
        tools.effects().cloned().fold(Definition::new(&self.name, self.inner), Definition::effect)
    }

    fn retyped<T>(self) -> Agent<D, T> {
        Agent { name: self.name, deps: self.deps, inner: self.inner, output: PhantomData }
    }
}

/// What an agent with the dependencies `D` can make a tool of. `Shape` is inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tool for an agent whose dependencies are `{D}`",
    note = "mark the function with `#[tool]`, and give its `#[deps]` parameter the type `&{D}`"
)]
pub trait IntoTool<D, Shape> {
    /// Makes the tool.
    fn into_tool(self, deps: &Arc<D>) -> Tool;
}

impl<D, T: Into<Tool>> IntoTool<D, ()> for T {
    fn into_tool(self, _: &Arc<D>) -> Tool {
        self.into()
    }
}

impl<D, T: Into<Tool>, F: FnOnce() -> T> IntoTool<D, (T,)> for F {
    fn into_tool(self, _: &Arc<D>) -> Tool {
        self().into()
    }
}

impl<D, T: Into<Tool>, F: FnOnce(Arc<D>) -> T> IntoTool<D, (D, T)> for F {
    fn into_tool(self, deps: &Arc<D>) -> Tool {
        self(deps.clone()).into()
    }
}
