//! One `[[tools]]` entry.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use semel_core::{
    Approval, Effect, EffectTool, Handler, Json, OnTimeout, ReadTool, Schema, Tool, ToolSpec,
};
use semel_tools::{CommandTool, Endpoint, HttpTool, Program};
use serde::Deserialize;
use serde_json::{Value, json};
use toml::Spanned;

use crate::document::Document;

/// Each call holds a socket or a process and three pipes, and many systems allow 256 or 1,024 in all.
const CONCURRENT_REQUESTS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const CONCURRENT_COMMANDS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolEntry {
    pub(super) name: Spanned<String>,
    #[serde(default)]
    description: String,
    parameters: Option<Spanned<Value>>,
    url: Option<Spanned<String>>,
    #[serde(default)]
    headers_env: IndexMap<String, Spanned<String>>,
    command: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    env: Vec<Spanned<String>>,
    #[serde(default)]
    secret_env: Vec<Spanned<String>>,
    #[serde(default)]
    effect: Kind,
    approval: Option<bool>,
    #[serde(default, with = "humantime_serde")]
    approval_timeout: Option<Duration>,
    on_approval_timeout: Option<Policy>,
    escalations: Option<u32>,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
    max_concurrency: Option<NonZeroUsize>,
    #[serde(default, with = "humantime_serde")]
    expiry: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    idempotency_window: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    unknown_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Read,
    Idempotent,
    #[default]
    Once,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Policy {
    Deny,
    Drop,
    Escalate,
}

impl ToolEntry {
    pub(super) fn build(&self, document: &Document) -> Result<Tool> {
        let wrong = |fault: &str| {
            document.error(&self.name, format_args!("tool {:?} {fault}", self.name.as_ref()))
        };
        if let Some(fault) = self.contradiction() {
            return Err(wrong(fault));
        }
        let parameters = match &self.parameters {
            Some(schema) => document.schema(schema)?,
            None => Schema::new(json!({ "type": "object", "properties": {} }))?,
        };
        let mut spec = ToolSpec::new(self.name.as_ref(), &self.description, parameters);
        spec.timeout = self.timeout.unwrap_or(spec.timeout);
        match (&self.url, &self.command) {
            (Some(url), None) => {
                spec.max_concurrency = self.max_concurrency.unwrap_or(CONCURRENT_REQUESTS);
                Ok(self.with_terms(spec, HttpTool(endpoint(document, url, &self.headers_env)?)))
            }
            (None, Some(command)) => {
                spec.max_concurrency = self.max_concurrency.unwrap_or(CONCURRENT_COMMANDS);
                Ok(self.with_terms(
                    spec,
                    CommandTool(program(document, command, &self.env, &self.secret_env)?),
                ))
            }
            _ => Err(wrong("needs either a `url` or a `command`")),
        }
    }

    pub(super) fn drop_credentials(&mut self) {
        (self.headers_env, self.secret_env) = Default::default();
    }

    /// Settings that would be ignored, so that the tool would not behave as its author thinks.
    fn contradiction(&self) -> Option<&'static str> {
        let about_approval = self.approval_timeout.is_some() || self.on_approval_timeout.is_some();
        let faults = [
            (
                self.effect == Kind::Read && self.approval == Some(true),
                "runs inline, so it cannot wait for approval; make its `effect` \"once\" or \"idempotent\"",
            ),
            (
                about_approval && self.approval.is_none(),
                "has settings for an approval, but does not ask for one; add `approval = true`",
            ),
            (
                self.escalations.is_some() && self.on_approval_timeout != Some(Policy::Escalate),
                "has `escalations`; add `on_approval_timeout = \"escalate\"`",
            ),
            (
                self.idempotency_window.is_some() && self.effect != Kind::Idempotent,
                "has an `idempotency_window`; add `effect = \"idempotent\"`",
            ),
        ];
        let has_env = !(self.env.is_empty() && self.secret_env.is_empty());
        let fault = faults.into_iter().find_map(|(found, fault)| found.then_some(fault));
        fault.or(misplaced(self.url.is_some(), !self.headers_env.is_empty(), has_env))
    }

    fn with_terms(&self, spec: ToolSpec, handler: impl Handler) -> Tool {
        let usual = match self.effect {
            Kind::Read => return ReadTool::<Json, Json>::new(spec, handler).into(),
            Kind::Idempotent => Effect::idempotent(),
            Kind::Once => Effect::default(),
        };
        let approval = Approval {
            timeout: self.approval_timeout.unwrap_or(Approval::default().timeout),
            on_timeout: match self.on_approval_timeout {
                None | Some(Policy::Deny) => OnTimeout::Deny,
                Some(Policy::Drop) => OnTimeout::Drop,
                Some(Policy::Escalate) => OnTimeout::Escalate(self.escalations.unwrap_or(1)),
            },
        };
        let effect = Effect {
            idempotency_window: self.idempotency_window.or(usual.idempotency_window),
            approval: (self.approval == Some(true)).then_some(approval),
            expiry: self.expiry.unwrap_or(usual.expiry),
            unknown_timeout: self.unknown_timeout.unwrap_or(usual.unknown_timeout),
        };
        EffectTool::<Json>::new(spec, effect, handler).into()
    }
}

/// A setting that belongs to the other way of reaching a tool.
pub(super) fn misplaced(has_url: bool, has_headers: bool, has_env: bool) -> Option<&'static str> {
    match has_url {
        true => has_env.then_some("has `env` or `secret_env`, which need a `command`"),
        false => has_headers.then_some("has `headers_env`, which needs a `url`"),
    }
}

pub(super) fn endpoint(
    document: &Document,
    url: &Spanned<String>,
    headers_env: &IndexMap<String, Spanned<String>>,
) -> Result<Endpoint> {
    let mut endpoint = Endpoint::new(url.as_ref()).map_err(|error| document.error(url, error))?;
    for (header, variable) in headers_env {
        let added = endpoint.header_from_env(header, document.variable(variable)?);
        endpoint = added.map_err(|error| document.error(variable, error))?;
    }
    Ok(endpoint)
}

pub(super) fn program(
    document: &Document,
    command: &Spanned<Vec<String>>,
    env: &[Spanned<String>],
    secret_env: &[Spanned<String>],
) -> Result<Program> {
    let mut program = Program::new(command.as_ref(), document.folder())
        .map_err(|error| document.error(command, error))?;
    for variable in env {
        program = program.pass(document.variable(variable)?);
    }
    for variable in secret_env {
        program = program
            .pass_secret(document.variable(variable)?)
            .map_err(|error| document.error(variable, error))?;
    }
    Ok(program)
}
