//! Values on their way to a channel.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use semel_core::{Json, JsonError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// Values for channels, by name, in order.
pub(crate) type Writes = Vec<(Cow<'static, str>, Value)>;

trait Erased: Any + erased_serde::Serialize + Send + Sync {}

impl<T: Any + Serialize + Send + Sync> Erased for T {}

/// A value in its own type. It becomes JSON only if it has to wait in a snapshot.
#[derive(Clone)]
pub(crate) struct Value(Arc<dyn Erased>);

impl Value {
    pub(crate) fn new(value: impl Any + Serialize + Send + Sync) -> Self {
        Self(Arc::new(value))
    }

    pub(crate) fn get<T: Any + Clone + DeserializeOwned>(&self) -> Result<T, JsonError> {
        let any: &dyn Any = &*self.0;
        match (any.downcast_ref::<T>(), any.downcast_ref::<Box<RawValue>>()) {
            (Some(value), _) => Ok(value.clone()),
            (_, Some(stored)) => Ok(serde_json::from_str(stored.get())?),
            // A subgraph's field of the same name may have another type with the same JSON.
            _ => Json::of(self)?.parse(),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        erased_serde::serialize(&*self.0, to)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(from).map(Self::new)
    }
}
