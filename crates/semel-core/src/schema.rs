use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use crate::Json;

/// A model fixes a few faults at a time, and each one costs tokens.
const MAX_FAULTS: usize = 5;

/// A compiled JSON Schema. It never fetches a `$ref`.
#[derive(Clone)]
pub struct Schema {
    json: Json,
    validator: Arc<jsonschema::Validator>,
}

/// JSON that is not a usable JSON Schema.
#[derive(Debug, thiserror::Error)]
#[error("not a valid JSON Schema: {0}")]
pub struct SchemaError(String);

impl Schema {
    /// Compiles a schema.
    pub fn new(json: impl Into<Json>) -> Result<Self, SchemaError> {
        let json = json.into();
        let value = json.parse().map_err(|error| SchemaError(error.to_string()))?;
        let validator = jsonschema::validator_for(&value)
            .map_err(|error| SchemaError(at_path(error.instance_path().as_str(), &error)))?;
        Ok(Self { json, validator: Arc::new(validator) })
    }

    /// The schema of a type.
    ///
    /// # Panics
    /// If the type's `JsonSchema` implementation gives an invalid schema.
    #[track_caller]
    pub fn of<T: JsonSchema>() -> Self {
        // Several providers do not follow `$ref`.
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>();
        schema.remove("title");
        if schema.get("type").is_some_and(|kind| kind == "object") {
            // OpenAI rejects an object schema with no `properties`.
            schema.ensure_object().entry("properties").or_insert(serde_json::json!({}));
        }
        match Self::new(schema.to_value()) {
            Ok(schema) => schema,
            Err(error) => panic!("the schema of `{}` is {error}", std::any::type_name::<T>()),
        }
    }

    /// The schema itself.
    pub fn json(&self) -> &Json {
        &self.json
    }

    /// Checks a value. The error names the fields at fault, in words that a model can act on.
    pub fn check(&self, json: &Json) -> Result<(), String> {
        if let Some(name) = json.repeated_field() {
            return Err(format!("the field {name:?} is given twice"));
        }
        let value = json.parse().map_err(|error| error.to_string())?;
        if self.validator.is_valid(&value) {
            return Ok(());
        }
        let faults = self.validator.iter_errors(&value).take(MAX_FAULTS);
        let faults = faults.map(|fault| at_path(fault.instance_path().as_str(), &fault.masked()));
        Err(faults.collect::<Vec<_>>().join("; "))
    }
}

fn at_path(path: &str, fault: &dyn fmt::Display) -> String {
    match path.strip_prefix('/') {
        Some(path) => format!("`{path}`: {fault}"),
        None => fault.to_string(),
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json.fmt(f)
    }
}

/// Gives types that write themselves the JSON Schemas that the HTTP API's description has for them.
macro_rules! written_as {
    ($($name:ident: $schema:tt),* $(,)?) => {$(
        impl schemars::JsonSchema for crate::$name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    )*};
}

written_as! {
    Key: { "type": ["string", "integer"] },
    EventId: { "type": ["string", "integer"] },
    ActivationId: { "type": "string", "pattern": "^a[0-9]{1,19}-[0-9a-f]{20}$" },
    IntentId: { "type": "string", "pattern": "^i[0-9]{1,19}-[0-9a-f]{20}$" },
    Timestamp: { "type": "string", "format": "date-time" },
    Digest: { "type": "string", "pattern": "^[0-9a-f]{32}$" },
}
