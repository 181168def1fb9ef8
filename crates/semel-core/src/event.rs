use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Json, JsonError, LimitError, Limits, Settings};

macro_rules! label {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It is a string or an integer. `7` and `"7"` are the same, and each is written as it came.
        #[derive(Clone)]
        pub struct $name {
            text: Arc<str>,
            integer: bool,
        }

        impl $name {
            /// The text, or an integer's digits.
            pub fn as_str(&self) -> &str {
                &self.text
            }

            fn from_json(json: &Json) -> Option<Self> {
                let digits = json.as_str().trim_start_matches('-');
                if digits.bytes().all(|byte| byte.is_ascii_digit()) {
                    return Some(Self { text: json.as_str().into(), integer: true });
                }
                json.as_string().map(Self::from)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self { text: text.into(), integer: false }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl From<u64> for $name {
            fn from(number: u64) -> Self {
                Self { text: number.to_string().into(), integer: true }
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.text == other.text
            }
        }

        impl Eq for $name {}

        impl std::hash::Hash for $name {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.text.hash(state);
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.text.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.text.fmt(f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                match (to.is_human_readable(), self.integer) {
                    (true, true) => Json::or_string(&self.text).serialize(to),
                    (true, false) => to.serialize_str(&self.text),
                    (false, _) => (&*self.text, self.integer).serialize(to),
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    Self::from_json(&Json::deserialize(from)?)
                        .ok_or_else(|| de::Error::custom("expected a string or an integer"))
                } else {
                    let (text, integer) = <(&str, bool)>::deserialize(from)?;
                    Ok(Self { text: text.into(), integer })
                }
            }
        }
    };
}

label! {
    /// What events share an order and a memory: a customer, a service, a ticket.
    Key
}

label! {
    /// Tells a repeat of an event from a new one on the same key.
    EventId
}

/// One input for one agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Events with the same key are handled one at a time, in order.
    pub key: Key,
    /// An event with no id is always new.
    pub id: Option<EventId>,
    /// The whole event.
    pub data: Json,
}

/// Why an event cannot be taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EventError {
    /// It is some other JSON value.
    #[error("an event must be a JSON object, in curly brackets")]
    NotAnObject,
    /// It lacks the field that holds its key.
    #[error(
        "the event has no {0:?} field; add it, or set the agent's `key` to the field that groups your events"
    )]
    NoKey(String),
    /// Its key or id is of another type.
    #[error("the event's {0:?} field must be a string or an integer")]
    BadField(String),
    /// Its key or id is empty or holds a NUL.
    #[error("the event's {0} must not be empty or hold a NUL character")]
    BadText(&'static str),
    /// It is over a limit.
    #[error(transparent)]
    Limit(#[from] LimitError),
}

impl Event {
    /// An event with no id.
    pub fn new(key: impl Into<Key>, data: impl Into<Json>) -> Self {
        Self { key: key.into(), id: None, data: data.into() }
    }

    /// Gives the event an id, so that sending it again starts nothing.
    #[must_use]
    pub fn with_id(self, id: impl Into<EventId>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// The event whose key and id are the fields of `data` that `settings` names.
    pub fn from_json(data: Json, settings: &Settings) -> Result<Self, EventError> {
        if !data.is_object() {
            return Err(EventError::NotAnObject);
        }
        let bad = |field: &String| EventError::BadField(field.clone());
        let key =
            data.field(&settings.key).ok_or_else(|| EventError::NoKey(settings.key.clone()))?;
        let key = Key::from_json(&key).ok_or_else(|| bad(&settings.key))?;
        let id = data.field(&settings.id).filter(|id| !id.is_null());
        let id =
            id.map(|id| EventId::from_json(&id).ok_or_else(|| bad(&settings.id))).transpose()?;
        let event = Self { key, id, data };
        event.check(&settings.limits)?;
        Ok(event)
    }

    /// Checks the event against the limits.
    pub fn check(&self, limits: &Limits) -> Result<(), EventError> {
        let id = self.id.as_ref().map(|id| ("id", id.as_str()));
        for (what, text) in [("key", self.key.as_str())].into_iter().chain(id) {
            if text.is_empty() || text.contains('\0') {
                return Err(EventError::BadText(what));
            }
            LimitError::check(format_args!("the {what}"), text.len() as u64, "key", limits.key)?;
        }
        LimitError::check("the event", self.data.as_str().len() as u64, "event", limits.event)?;
        Ok(limits.check_depth("the event", &self.data)?)
    }

    /// Reads the event's data as a `T`.
    pub fn parse<T: de::DeserializeOwned>(&self) -> Result<T, JsonError> {
        self.data.parse()
    }
}
