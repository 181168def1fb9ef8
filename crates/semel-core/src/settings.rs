use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use crate::Json;

/// How a runner treats one agent.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The event field that is its key. Default `key`.
    pub key: String,
    /// The event field that is its id. Default `id`.
    pub id: String,
    /// How long a key may be idle before its memory is erased. Default: for ever.
    pub memory_ttl: Option<Duration>,
    /// Bounds on sizes, counts and time.
    pub limits: Limits,
    /// Bounds on tokens.
    pub budget: Budget,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            key: "key".into(),
            id: "id".into(),
            memory_ttl: None,
            limits: Limits::default(),
            budget: Budget::default(),
        }
    }
}

/// Bounds on sizes, counts and time.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The size of a key or an event id. Default 1 KiB.
    pub key: ByteSize,
    /// The size of an event. Default 4 MiB.
    pub event: ByteSize,
    /// The nesting of an event, arguments or a result. Default 100.
    pub json_depth: usize,
    /// The size of a tool's result. Default 16 MiB.
    pub tool_result: ByteSize,
    /// The size of one key's memory. Default 64 MiB.
    pub memory: ByteSize,
    /// Events queued on one key. Default 100,000.
    pub queue: NonZeroUsize,
    /// Model calls in one activation. Default 50.
    pub model_turns: u32,
    /// Time in the agent's own code in one attempt, not counting models and tools. Default 5 minutes.
    #[serde(with = "humantime_serde")]
    pub attempt_timeout: Duration,
    /// Attempts that run at once. Default 4,096.
    pub concurrency: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            key: ByteSize::kib(1),
            event: ByteSize::mib(4),
            json_depth: 100,
            tool_result: ByteSize::mib(16),
            memory: ByteSize::mib(64),
            queue: const { NonZeroUsize::new(100_000).unwrap() },
            model_turns: 50,
            attempt_timeout: Duration::from_secs(300),
            concurrency: const { NonZeroUsize::new(4096).unwrap() },
        }
    }
}

impl Limits {
    /// Checks a value against `json_depth`.
    pub fn check_depth(&self, what: impl fmt::Display, json: &Json) -> Result<(), LimitError> {
        if !json.is_deeper_than(self.json_depth) {
            return Ok(());
        }
        let (depth, limit) = (json.depth(), self.json_depth);
        Err(LimitError(format!(
            "{what} nests {depth} levels deep, over the limit of {limit} (`limits.json_depth`)"
        )))
    }
}

/// Bounds on tokens, input and output together. Each is checked before a model call, so calls that
/// are already in flight can take the total past it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// For one activation, which then fails.
    pub activation: Option<u64>,
    /// For one key in one UTC day. Its events then wait for the next day.
    pub key_per_day: Option<u64>,
    /// For the whole agent in one UTC day. Its events then wait for the next day.
    pub agent_per_day: Option<u64>,
}

/// Something over a limit. The message gives its size, the limit and the setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LimitError(pub(crate) String);

impl LimitError {
    /// Checks `size` bytes against the limit called `setting`.
    pub fn check(
        what: impl fmt::Display,
        size: u64,
        setting: &str,
        limit: ByteSize,
    ) -> Result<(), Self> {
        if size <= limit.as_u64() {
            return Ok(());
        }
        Err(Self(format!("{what} is {size} bytes, over the limit of {limit} (`limits.{setting}`)")))
    }
}
