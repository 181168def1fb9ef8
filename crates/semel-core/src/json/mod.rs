//! JSON that keeps its numbers as they were written.

mod canonical;
mod token;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

/// Nesting past this is refused whatever the settings say, so that recursion over a value is safe.
const MAX_DEPTH: usize = 512;

/// One JSON value, held as text and cheap to clone.
///
/// Numbers and field order stay as written. Space between tokens is dropped, so a value always fits
/// on one line, and half of a surrogate pair becomes U+FFFD, since providers reject it.
///
/// As a field, it cannot be read under serde's `flatten`, `untagged` or internal tags.
#[derive(Clone, PartialEq, Eq)]
pub struct Json(Arc<str>);

/// A JSON object's fields, in their order.
pub type Object = IndexMap<String, Json>;

/// Text that is not JSON, or JSON that does not fit a type.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JsonError {
    /// The text is not JSON, or the value cannot be written as JSON.
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
    /// The value does not fit the type. The message names the field.
    #[error(transparent)]
    Shape(#[from] serde_path_to_error::Error<serde_json::Error>),
    /// The value nests too deeply for any setting.
    #[error("the JSON nests {0} levels deep, more than `limits.json_depth` can allow")]
    TooDeep(usize),
    /// The type would round or drop this number.
    #[error("the number {0} cannot be kept exactly")]
    Inexact(String),
}

impl Json {
    /// `null`.
    pub fn null() -> Self {
        Self("null".into())
    }

    /// A JSON string.
    pub fn string(text: &str) -> Self {
        Self(quote(text).into())
    }

    /// A value as JSON.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Result<Self, JsonError> {
        let text = serde_json::to_string(value)?;
        // serde_json writes no space and no surrogate, but it copies an embedded `RawValue` as it is.
        let bytes = text.as_bytes();
        let suspect = memchr::memchr3(b'\n', b'\r', b'\t', bytes).is_some()
            || text.contains("\\ud")
            || text.contains("\\uD");
        if suspect { Self::from_valid(&text) } else { Self(text.into()).within_depth() }
    }

    /// The text as JSON if it is JSON, and as a string otherwise.
    pub fn or_string(text: &str) -> Self {
        text.parse().unwrap_or_else(|_| Self::string(text))
    }

    fn from_valid(text: &str) -> Result<Self, JsonError> {
        let mut compact = String::with_capacity(text.len());
        for token in token::split(text) {
            token::push_mended(&mut compact, token);
        }
        Self(compact.into()).within_depth()
    }

    fn within_depth(self) -> Result<Self, JsonError> {
        if self.is_deeper_than(MAX_DEPTH) {
            Err(JsonError::TooDeep(self.depth()))
        } else {
            Ok(self)
        }
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A string's content, or any other value's JSON text.
    pub fn to_text(&self) -> String {
        self.as_string().unwrap_or_else(|| self.0.to_string())
    }

    /// The content, if this is a string.
    pub fn as_string(&self) -> Option<String> {
        self.0.starts_with('"').then(|| serde_json::from_str(&self.0).ok())?
    }

    /// Whether this is `null`.
    pub fn is_null(&self) -> bool {
        &*self.0 == "null"
    }

    /// Whether this is an object.
    pub fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }

    /// An object's field. A name that is no field is tried as a dotted path, such as `labels.team`.
    pub fn field(&self, name: &str) -> Option<Self> {
        let direct = |name| token::field(&self.0, name).map(|value| Self(value.into()));
        direct(name).or_else(|| {
            let (outer, inner) = name.split_once('.')?;
            direct(outer)?.field(inner)
        })
    }

    /// Reads the value as a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, JsonError> {
        // Tracking the path allocates at every field, so it is left to the failing case.
        serde_json::from_str(&self.0).or_else(|_| {
            Ok(serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&self.0))?)
        })
    }

    /// Reads the value as a `T` and writes it back, refusing if a number did not survive the trip.
    pub fn parse_exact<T: DeserializeOwned + Serialize>(&self) -> Result<(T, Self), JsonError> {
        let value: T = self.parse()?;
        let written = Self::of(&value)?;
        if written != *self {
            let kept: BTreeSet<_> = token::numbers(&written.0).map(canonical::decimal).collect();
            if let Some(lost) =
                token::numbers(&self.0).find(|n| !kept.contains(&canonical::decimal(n)))
            {
                return Err(JsonError::Inexact(lost.into()));
            }
        }
        Ok((value, written))
    }

    /// The text with fields sorted and one spelling for each string. Numbers stay as written.
    pub fn canonical(&self) -> String {
        canonical::write(&self.0, false).text
    }

    /// [`canonical`](Self::canonical), with arrays sorted too. A `HashSet` is written in a new order
    /// each time, and must still be known for the same value.
    pub(crate) fn unordered(&self) -> String {
        canonical::write(&self.0, true).text
    }

    /// A field that one object has twice. Readers disagree on which of the two counts.
    pub fn repeated_field(&self) -> Option<String> {
        canonical::write(&self.0, false).repeated
    }

    pub(crate) fn is_deeper_than(&self, limit: usize) -> bool {
        // Counting brackets is much quicker than following them, and nearly always enough.
        memchr::memchr2_iter(b'[', b'{', self.0.as_bytes()).nth(limit).is_some()
            && self.depth() > limit
    }

    /// How many arrays and objects enclose the innermost value.
    pub(crate) fn depth(&self) -> usize {
        let levels = token::split(&self.0).scan(0, |depth: &mut usize, token| {
            *depth = depth.saturating_add_signed(token::nesting(token));
            Some(*depth)
        });
        levels.max().unwrap_or(0)
    }
}

fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string can always be written")
}

impl FromStr for Json {
    type Err = JsonError;

    fn from_str(text: &str) -> Result<Self, JsonError> {
        Self::from_valid(serde_json::from_str::<&RawValue>(text)?.get())
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self(value.to_string().into())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            serde_json::from_str::<&RawValue>(&self.0).map_err(ser::Error::custom)?.serialize(to)
        } else {
            to.serialize_str(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            Self::from_valid(Box::<RawValue>::deserialize(from)?.get()).map_err(de::Error::custom)
        } else {
            <&str>::deserialize(from).map(|text| Self(text.into()))
        }
    }
}

impl schemars::JsonSchema for Json {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Json".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({})
    }
}
