//! One `[[mcp]]` entry.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use semel_core::{Approval, Effect, Tool, ToolSpec};
use semel_tools::McpServer;
use serde::Deserialize;
use toml::Spanned;

use super::tool::{endpoint, misplaced, program};
use crate::document::Document;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct McpEntry {
    url: Option<Spanned<String>>,
    #[serde(default)]
    headers_env: IndexMap<String, Spanned<String>>,
    command: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    env: Vec<Spanned<String>>,
    #[serde(default)]
    secret_env: Vec<Spanned<String>>,
    #[serde(default)]
    read: Vec<String>,
    #[serde(default)]
    approval: Vec<String>,
    #[serde(default, with = "humantime_serde")]
    approval_timeout: Option<Duration>,
    only: Option<Vec<String>>,
    #[serde(default)]
    prefix: String,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
}

impl McpEntry {
    fn approval(&self) -> Approval {
        let usual = Approval::default();
        Approval { timeout: self.approval_timeout.unwrap_or(usual.timeout), ..usual }
    }

    fn lists(&self, names: &[String], spec: &ToolSpec) -> bool {
        names.iter().any(|name| McpServer::name_for_model(&self.prefix, name) == spec.name)
    }

    /// Settings that would be ignored.
    fn contradiction(&self) -> Option<&'static str> {
        let has_env = !(self.env.is_empty() && self.secret_env.is_empty());
        if self.approval_timeout.is_some() && self.approval.is_empty() {
            return Some("has an `approval_timeout`, but names no tool in `approval`");
        }
        misplaced(self.url.is_some(), !self.headers_env.is_empty(), has_env)
    }
}

/// A tool that one of these servers once offered, on today's terms and with no server.
pub(super) fn stand_in(entries: &[Spanned<McpEntry>], spec: ToolSpec) -> Tool {
    let entries = || entries.iter().map(Spanned::as_ref);
    let approval =
        entries().find(|entry| entry.lists(&entry.approval, &spec)).map(McpEntry::approval);
    match entries().any(|entry| entry.lists(&entry.read, &spec)) {
        true => Tool::stand_in(spec),
        false => Tool::stand_in_effect(spec, Effect { approval, ..Effect::default() }),
    }
}

pub(super) async fn connect(spanned: &Spanned<McpEntry>, document: &Document) -> Result<Vec<Tool>> {
    let entry = spanned.as_ref();
    if let Some(fault) = entry.contradiction() {
        return Err(document.error(spanned, format_args!("this MCP server {fault}")));
    }
    let mut server = match (&entry.url, &entry.command) {
        (Some(url), None) => McpServer::http(endpoint(document, url, &entry.headers_env)?),
        (None, Some(command)) => {
            McpServer::stdio(program(document, command, &entry.env, &entry.secret_env)?)
        }
        _ => {
            return Err(
                document.error(spanned, "an MCP server needs either a `url` or a `command`")
            );
        }
    };
    server =
        server.read(&entry.read).approval(&entry.approval, entry.approval()).prefix(&entry.prefix);
    if let Some(only) = &entry.only {
        server = server.only(only);
    }
    if let Some(timeout) = entry.timeout {
        server = server.timeout(timeout);
    }
    server.connect().await.map_err(|error| document.error(spanned, error))
}
