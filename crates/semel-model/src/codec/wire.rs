//! A request body under construction. `serde_json::Value` will not do: it rounds wide numbers.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use semel_core::{Json, Object};
use serde::Serialize;

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Wire<'a> {
    Absent,
    Flag(bool),
    Count(u32),
    Number(f64),
    Text(Cow<'a, str>),
    Raw(Json),
    List(Vec<Wire<'a>>),
    Map(IndexMap<Cow<'a, str>, Wire<'a>>),
}

/// An object. A field whose value is `None` is left out.
macro_rules! wire {
    ($($name:literal: $value:expr),* $(,)?) => {
        Wire::Map(Default::default())$(.with($name, $value))*
    };
}
pub(super) use wire;

impl<'a> Wire<'a> {
    /// Sets a field of an object, or removes it if the value is `None`. Other fields stay as they are.
    pub(super) fn with(self, name: impl Into<Cow<'a, str>>, value: impl Into<Self>) -> Self {
        let mut fields = self.into_fields();
        match value.into() {
            Self::Absent => fields.shift_remove(&name.into()),
            value => fields.insert(name.into(), value),
        };
        Self::Map(fields)
    }

    fn into_fields(self) -> IndexMap<Cow<'a, str>, Self> {
        match self {
            Self::Map(fields) => fields,
            Self::Raw(json) => {
                let fields: Object = json.parse().unwrap_or_default();
                fields.into_iter().map(|(name, value)| (name.into(), Self::Raw(value))).collect()
            }
            _ => IndexMap::new(),
        }
    }

    /// Adds fields to an object. Where both sides have an object, those are merged too.
    pub(crate) fn merged(self, extra: &Object) -> Self {
        let mut fields = self.into_fields();
        for (name, value) in extra {
            let merged = match (fields.shift_remove(name.as_str()), value.parse::<Object>()) {
                (Some(ours @ Self::Map(_)), Ok(theirs)) => ours.merged(&theirs),
                _ => Self::Raw(value.clone()),
            };
            fields.insert(name.clone().into(), merged);
        }
        Self::Map(fields)
    }

    /// A list, or nothing if it would be empty.
    pub(super) fn some(items: impl IntoIterator<Item = Self>) -> Self {
        Some(items.into_iter().collect::<Vec<_>>()).filter(|items| !items.is_empty()).into()
    }
}

impl fmt::Display for Wire<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

macro_rules! from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Wire<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

from!(bool => Flag, u32 => Count, f64 => Number, &'a str => Text, String => Text, Json => Raw, Vec<Wire<'a>> => List);

impl<'a, T: Into<Self>> From<Option<T>> for Wire<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}
