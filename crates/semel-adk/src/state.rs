use semel_core::{Context, Error, Json, Object};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::session::NAMESPACE;

/// A session's state. A name that starts with `temp:` lasts for one event, across its suspensions.
#[derive(Clone, Debug, Default)]
pub struct State {
    values: Object,
    /// What has been set since the last event of the session.
    pub(crate) delta: Object,
}

impl State {
    /// A value.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let parsed =
            self.values.get(check_name(name).map_err(Error::agent)?).map(Json::parse).transpose();
        parsed.map_err(|cause| Error::unreadable(format_args!("the state's `{name}`"), cause))
    }

    /// Sets a value. Names that start with `app:` or `user:` are refused.
    pub fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let (name, json) = (check_name(name).map_err(Error::agent)?, Json::of(value)?);
        self.values.insert(name.into(), json.clone());
        self.delta.insert(name.into(), json);
        Ok(())
    }

    pub(crate) fn apply(&mut self, delta: &Object) {
        self.values.extend(delta.clone());
    }

    /// Replaces each `{name}` with its value, and each `{name?}` with its value or nothing.
    pub(crate) fn fill(&self, template: &str) -> Result<String, Error> {
        let mut text = String::new();
        for (literal, placeholder) in split(template) {
            text.push_str(literal);
            let Some(placeholder) = placeholder else { continue };
            match (self.values.get(placeholder.trim_end_matches('?')), placeholder.ends_with('?')) {
                (Some(value), _) => text.push_str(&value.to_text()),
                (None, true) => {}
                (None, false) => {
                    return Err(Error::agent(format_args!(
                        "the instruction uses {{{placeholder}}}, which the state does not have; set it first, or write {{{placeholder}?}}"
                    )));
                }
            }
        }
        Ok(text)
    }

    /// Each value is stored apart, under a list of the names, so that only changes are written.
    pub(crate) async fn load(ctx: &Context) -> Result<Self, Error> {
        let (memory, mut state) = (ctx.namespace(NAMESPACE), Self::default());
        for name in memory.get::<Vec<String>>("names").await?.unwrap_or_default() {
            let value = memory.get(&format!("state/{name}")).await?;
            state.values.extend(value.map(|value| (name, value)));
        }
        Ok(state)
    }

    pub(crate) fn save(&self, ctx: &Context, changes: &Object) -> Result<(), Error> {
        let memory = ctx.namespace(NAMESPACE);
        for (name, value) in changes {
            memory.set(&format!("state/{name}"), value)?;
        }
        if !changes.is_empty() {
            memory.set(
                "names",
                &self.values.keys().filter(|name| is_lasting(name)).collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }
}

pub(crate) fn is_lasting(name: &str) -> bool {
    !name.starts_with("temp:")
}

pub(crate) fn check_name(name: &str) -> Result<&str, String> {
    if !name.starts_with("app:") && !name.starts_with("user:") {
        return Ok(name);
    }
    Err(format!(
        "the state name `{name}` would be shared across keys. Keys run side by side and commit apart, so \
         one key's change could overwrite another's; drop the prefix, or keep the value behind a tool"
    ))
}

/// The text before each placeholder, with the placeholder. Other braces, such as JSON's, are text.
pub(crate) fn split(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let is_name = |name: &str| {
        let name = name.strip_suffix('?').unwrap_or(name);
        let name = ["app:", "user:", "temp:"]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix))
            .unwrap_or(name);
        name.starts_with(|c: char| !c.is_numeric())
            && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    template.split_inclusive('}').map(move |piece| {
        match piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{')) {
            Some((literal, name)) if is_name(name) => (literal, Some(name)),
            _ => (piece, None),
        }
    })
}
