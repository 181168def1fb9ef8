//! A TOML file that a person wrote, and errors that point into it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail};
use semel_core::{Json, Schema, excerpt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;

const MAX_SIZE: u64 = 16 << 20;
/// A line with one of these in it may hold a credential, so its value is not shown.
const SENSITIVE: [&str; 8] = ["api", "token", "secret", "password", "auth", "url", "header", "env"];

pub(crate) struct Document {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
}

impl Document {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let (mut bytes, shown) = (Vec::new(), path.display());
        let read = File::open(path).and_then(|file| {
            semel_engine::events::decoded(file).take(MAX_SIZE + 1).read_to_end(&mut bytes)
        });
        if read.with_context(|| format!("cannot read {shown}"))? as u64 > MAX_SIZE {
            bail!("{shown} is over the limit of {MAX_SIZE} bytes for such a file");
        }
        let end = std::str::from_utf8(&bytes).err().map(|error| error.valid_up_to());
        if let Some(end) = end.or_else(|| memchr::memchr(0, &bytes)) {
            let line = 1 + memchr::memchr_iter(b'\n', &bytes[..end]).count();
            bail!("{shown}, line {line}: this is not UTF-8 text; save the file as UTF-8");
        }
        // A prompt saved on Windows must be the same prompt, or its stored replies would not match.
        Ok(Self { path: path.into(), text: String::from_utf8_lossy(&bytes).replace("\r\n", "\n") })
    }

    /// Paths in the file are relative to this.
    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, top_level: &[&str]) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let message = explain_unknown(error.message(), top_level)
                .unwrap_or_else(|| plainly(error.message()));
            match error.span().filter(|span| *span != (0..0)) {
                Some(span) => self.error_at(span.start, message),
                None => anyhow!("{}: {message}", self.path.display()),
            }
        })
    }

    pub(crate) fn error<T>(&self, value: &Spanned<T>, message: impl Display) -> Error {
        self.error_at(value.span().start, message)
    }

    fn error_at(&self, offset: usize, message: impl Display) -> Error {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        let number = memchr::memchr_iter(b'\n', before).count();
        let mut line = excerpt(self.text.split('\n').nth(number).unwrap_or_default());
        let lower = line.to_lowercase();
        if let Some(equals) =
            line.find('=').filter(|_| SENSITIVE.iter().any(|word| lower.contains(word)))
        {
            line.replace_range(equals.., "= …");
        }
        let lookalike = line.chars().find(|c| "“”‘’\u{a0}".contains(*c));
        let hint = lookalike
            .map(|c| format!(" (the line has {c:?}; TOML needs plain quotes and spaces)"))
            .unwrap_or_default();
        anyhow!("{}, line {}: {message}{hint}\n    {line}", self.path.display(), number + 1)
    }

    /// A schema that is written as a table, as JSON text, or as the path of a JSON file.
    pub(crate) fn schema(&self, value: &Spanned<Value>) -> Result<Schema> {
        let json = match value.as_ref() {
            Value::String(text) if text.trim_start().starts_with('{') => text.parse(),
            Value::String(path) => Self::read(&self.folder().join(path))?.text.parse(),
            table => Ok(Json::from(table.clone())),
        };
        let json = json
            .map_err(|error| self.error(value, format_args!("the schema is not JSON: {error}")))?;
        Schema::new(json).map_err(|error| self.error(value, error))
    }

    /// The name of an environment variable. A credential pasted in its place must not reach a message.
    pub(crate) fn variable<'a>(&self, name: &'a Spanned<String>) -> Result<&'a str> {
        let text = name.as_ref();
        let usual = text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        if text.is_empty() || !usual && std::env::var_os(text).is_none() {
            return Err(self.error(
                name,
                "this must be the name of an environment variable that is set, and not its value",
            ));
        }
        Ok(text)
    }
}

/// Puts serde's names for types into the words of someone who writes TOML.
fn plainly(message: &str) -> String {
    let Some((found, wanted)) = message.rsplit_once(", expected ") else {
        return message.replace("missing field", "it needs the setting");
    };
    let wanted = match wanted {
        "usize" | "u32" | "u64" => "a whole number, zero or more",
        "a nonzero usize" => "a whole number, one or more",
        "f64" => "a number",
        "a boolean" => "true or false, with no quotes",
        "a duration" => "a time with a unit, such as \"90s\" or \"24h\"",
        "a sequence" if found.ends_with("map") => {
            "a list of tables; double the brackets, as in [[tools]]"
        }
        "a sequence" => "a list, such as [\"./page\", \"--quiet\"]",
        other => other,
    };
    format!("{found}, expected {wanted}")
}

/// Adds the likely fix to serde's "unknown field `a`, expected one of `b`, `c`".
fn explain_unknown(message: &str, top_level: &[&str]) -> Option<String> {
    let noun = if message.starts_with("unknown field") {
        "setting"
    } else {
        message.starts_with("unknown variant").then_some("value")?
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (given, known) = (quoted.next()?, quoted.collect::<Vec<_>>());
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), name);
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|name| likeness(name) > 0.8);
    let fix = match nearest {
        _ if noun == "setting" && top_level.contains(&given) => {
            "move it to the top of the file, above the first [table]".into()
        }
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the {noun}s here are {}", known.join(", ")),
    };
    Some(format!("unknown {noun} `{given}`; {fix}"))
}
