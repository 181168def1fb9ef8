use std::fmt;

use semel_core::{Intent, Json};
use serde::Serialize;

/// One way in which an agent no longer does what it did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// What differs, such as "the output".
    pub what: String,
    /// As it was.
    pub recorded: String,
    /// As it is now.
    pub replayed: String,
}

impl Difference {
    pub(super) fn new(
        what: impl fmt::Display,
        recorded: impl fmt::Display,
        replayed: impl fmt::Display,
    ) -> Self {
        Self {
            what: what.to_string(),
            recorded: recorded.to_string(),
            replayed: replayed.to_string(),
        }
    }

    pub(super) fn of_intents(recorded: Option<&Intent>, replayed: Option<&Intent>) -> Self {
        let show = |intent: Option<&Intent>| {
            intent
                .map(|intent| format!("{} {}", intent.tool, spread(&intent.arguments)))
                .unwrap_or_default()
        };
        let (before, after) = (show(recorded), show(replayed));
        match (recorded, replayed) {
            (Some(was), Some(now)) if before == after && was.commits != now.commits => Self::new(
                format_args!("when `{}` is asked for", now.tool),
                format_args!("suspensions before it: {}", was.commits),
                format_args!("suspensions before it: {}", now.commits),
            ),
            (Some(was), Some(now)) if before == after => Self::new(
                format_args!("the terms or the place of `{}`", now.tool),
                format_args!("{:#?}", was.request),
                format_args!("{:#?}", now.request),
            ),
            (_, None) => {
                Self::new("an effect or approval that is no longer asked for", before, after)
            }
            _ => Self::new("an effect or approval", before, after),
        }
    }
}

/// A value over several lines, so that a diff can point at a part of it.
pub(super) fn spread(json: &Json) -> String {
    let pretty = || {
        let value: serde_json::Value = json.parse().ok()?;
        // Not if that would round a number.
        (Json::from(value.clone()) == *json).then(|| format!("{value:#}"))
    };
    json.as_string().or_else(pretty).unwrap_or_else(|| json.to_string())
}

/// A unified diff, with `-` for what was recorded.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.what)?;
        let diff = similar::TextDiff::configure()
            .timeout(std::time::Duration::from_secs(1))
            .diff_lines(&self.recorded, &self.replayed);
        for (index, group) in diff.grouped_ops(2).iter().enumerate() {
            if index > 0 {
                write!(f, "\n  …")?;
            }
            for change in group.iter().flat_map(|operation| diff.iter_changes(operation)) {
                write!(f, "\n{} {}", change.tag(), change.value().trim_end_matches('\n'))?;
            }
        }
        Ok(())
    }
}
