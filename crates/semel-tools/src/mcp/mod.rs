//! Tools from a Model Context Protocol server.

mod connection;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use connection::{Connection, Place};
use semel_core::{Approval, Effect, EffectTool, Json, ReadTool, Schema, Tool, ToolSpec};
use tool::McpTool;

use crate::{Endpoint, Program, SetupError};

/// When a server dies, every effect in flight on it is in doubt.
const CONCURRENT_CALLS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// An MCP server, and how its tools may be used.
///
/// A tool is an effect that must not be repeated unless it is named in [`read`](Self::read). The
/// server's own hints are not believed: a wrong one would repeat an effect.
#[derive(Debug)]
#[must_use]
pub struct McpServer {
    place: Place,
    read: BTreeSet<String>,
    approvals: BTreeMap<String, Approval>,
    only: Option<BTreeSet<String>>,
    prefix: String,
    timeout: Option<Duration>,
}

fn owned(names: &[impl AsRef<str>]) -> impl Iterator<Item = String> {
    names.iter().map(|name| name.as_ref().to_owned())
}

impl McpServer {
    /// A server that runs as a child process. If it dies, it is started again for the next call.
    pub fn stdio(program: Program) -> Self {
        Self::at(Place::Stdio(program))
    }

    /// A server that speaks streamable HTTP.
    pub fn http(endpoint: Endpoint) -> Self {
        Self::at(Place::Http(endpoint))
    }

    fn at(place: Place) -> Self {
        let (read, approvals, only, prefix, timeout) = Default::default();
        Self { place, read, approvals, only, prefix, timeout }
    }

    /// Names tools that change nothing, and so run inline.
    pub fn read(mut self, tools: &[impl AsRef<str>]) -> Self {
        self.read.extend(owned(tools));
        self
    }

    /// Names tools that a person must approve.
    pub fn approval(mut self, tools: &[impl AsRef<str>], approval: Approval) -> Self {
        self.approvals.extend(owned(tools).map(|name| (name, approval)));
        self
    }

    /// Leaves out every tool but these.
    pub fn only(self, tools: &[impl AsRef<str>]) -> Self {
        Self { only: Some(owned(tools).collect()), ..self }
    }

    /// Puts this before each tool's name, to keep it apart from another server's.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Sets the time for one call. Default 60 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// What the model calls a tool. MCP allows dots and slashes in a name, and providers do not.
    pub fn name_for_model(prefix: &str, name: &str) -> String {
        format!("{prefix}{name}").replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
    }

    /// Reaches the server, and gives the tools that it offers now.
    pub async fn connect(self) -> Result<Vec<Tool>, SetupError> {
        let connection = Arc::new(Connection::new(self.place.clone()));
        let mut offered = connection.list_tools().await.map_err(SetupError::Mcp)?;
        // The order is part of every request, and a server need not keep to one.
        offered.sort_by(|a, b| a.name.cmp(&b.name));
        let names: Vec<_> = offered.iter().map(|tool| &*tool.name).collect();
        // A misspelt name would leave a tool without its approval.
        let mut named =
            self.read.iter().chain(self.approvals.keys()).chain(self.only.iter().flatten());
        if let Some(unknown) = named.find(|name| !names.contains(&name.as_str())) {
            return Err(SetupError::Mcp(format!("has no tool {unknown:?}; it has {names:?}")));
        }
        if let Some(both) = self.read.iter().find(|name| self.approvals.contains_key(*name)) {
            return Err(SetupError::Mcp(format!(
                "tool {both:?} cannot both run inline and wait for approval; take it out of `read`"
            )));
        }
        offered.retain(|tool| self.only.as_ref().is_none_or(|only| only.contains(&*tool.name)));
        offered.iter().map(|tool| self.tool(tool, &connection)).collect()
    }

    fn tool(
        &self,
        offered: &rmcp::model::Tool,
        connection: &Arc<Connection>,
    ) -> Result<Tool, SetupError> {
        let name = offered.name.to_string();
        // A server may quote its credentials here, and this is journaled and sent to the model.
        let description =
            connection.scrub(offered.description.as_deref().unwrap_or_default().into());
        let parameters = serde_json::Value::Object((*offered.input_schema).clone()).to_string();
        let parameters = Schema::new(Json::or_string(&connection.scrub(parameters)));
        let parameters = parameters.map_err(|error| {
            SetupError::Mcp(format!(
                "gives {name:?} parameters that are {error}; leave it out with `only`"
            ))
        })?;
        let plain = Self::name_for_model(&self.prefix, &name);
        let mut spec = ToolSpec::new(&plain, &description, parameters);
        (spec.timeout, spec.max_concurrency, spec.discovered) =
            (self.timeout.unwrap_or(spec.timeout), CONCURRENT_CALLS, true);

        let (read, approval) = (self.read.contains(&name), self.approvals.get(&name).copied());
        let handler = McpTool { name, connection: connection.clone(), patience: spec.timeout / 2 };
        Ok(match read {
            true => ReadTool::<Json, Json>::new(spec, handler).into(),
            false => {
                EffectTool::<Json>::new(spec, Effect { approval, ..Effect::default() }, handler)
                    .into()
            }
        })
    }
}
