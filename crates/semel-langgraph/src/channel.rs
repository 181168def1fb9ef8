//! How each field of the state takes updates, and how it is stored.

use std::any::Any;

use semel_core::{Context, Error, Json, JsonError};
use semel_model::{History, Message, close_calls};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::write::Value;

const NAMESPACE: &str = "semel.langgraph";

/// How a field of type `T` takes an update.
pub struct Reducer<T> {
    storage: Storage,
    merge: Merge<T>,
}

type Merge<T> = Box<dyn Fn(&mut T, T) + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
enum Storage {
    LastValue,
    Reduced,
    /// The number of items kept.
    List(usize),
    /// The number of turns kept.
    Messages(usize),
}

/// The update replaces the value. Two nodes may not update it in one step. This is the default.
pub fn last_value<T>() -> Reducer<T> {
    Reducer { storage: Storage::LastValue, merge: Box::new(|value, new| *value = new) }
}

/// A function merges the update into the value. It must depend on nothing else.
pub fn reduce<T>(merge: impl Fn(&mut T, T) + Send + Sync + 'static) -> Reducer<T> {
    Reducer { storage: Storage::Reduced, merge: Box::new(merge) }
}

/// The update's items go on the end, and only they are written. Every event reads the whole list.
pub fn append<T>() -> Reducer<Vec<T>> {
    append_last(usize::MAX)
}

/// [`append`], keeping only the last `count` items.
pub fn append_last<T>(count: usize) -> Reducer<Vec<T>> {
    let merge = move |items: &mut Vec<T>, new| {
        items.extend(new);
        items.drain(..items.len().saturating_sub(count));
    };
    Reducer { storage: Storage::List(count), merge: Box::new(merge) }
}

/// A conversation. What one event adds is a turn, and the last `turns` of those are kept.
pub fn messages(turns: usize) -> Reducer<Vec<Message>> {
    Reducer { storage: Storage::Messages(turns), merge: Box::new(Vec::extend) }
}

type Setter<S, V> = Box<dyn Fn(&mut S, &V) -> Result<(), JsonError> + Send + Sync>;
type Getter<S> = Box<dyn Fn(&S) -> Result<Json, JsonError> + Send + Sync>;

/// One field of the state `S`, with its type erased.
pub struct Channel<S> {
    pub(crate) name: &'static str,
    storage: Storage,
    pub(crate) get: Getter<S>,
    pub(crate) set: Setter<S, Json>,
    pub(crate) merge: Setter<S, Value>,
    field: Box<dyn Field<S>>,
}

trait Field<S>: Send + Sync {
    fn get<'a>(&self, state: &'a S) -> &'a dyn Any;
    fn get_mut<'a>(&self, state: &'a mut S) -> &'a mut dyn Any;
}

impl<S, T: Any> Field<S> for (fn(&S) -> &T, fn(&mut S) -> &mut T) {
    fn get<'a>(&self, state: &'a S) -> &'a dyn Any {
        self.0(state)
    }

    fn get_mut<'a>(&self, state: &'a mut S) -> &'a mut dyn Any {
        self.1(state)
    }
}

impl<S: 'static> Channel<S> {
    /// A field, by its name and accessors. [`state!`](crate::state!) writes this call.
    pub fn new<T: Clone + Serialize + DeserializeOwned + 'static>(
        name: &'static str,
        get: fn(&S) -> &T,
        get_mut: fn(&mut S) -> &mut T,
        Reducer { storage, merge }: Reducer<T>,
    ) -> Self {
        Self {
            name,
            storage,
            get: Box::new(move |state| Json::of(get(state))),
            set: Box::new(move |state, json| json.parse().map(|value| *get_mut(state) = value)),
            merge: Box::new(move |state, value| {
                value.get().map(|value| merge(get_mut(state), value))
            }),
            field: Box::new((get, get_mut)),
        }
    }

    /// Whether an update makes all earlier ones void.
    pub(crate) fn replaces(&self) -> bool {
        self.storage == Storage::LastValue
    }

    pub(crate) fn as_messages<'a>(&self, state: &'a S) -> Option<&'a Vec<Message>> {
        self.field.get(state).downcast_ref()
    }

    /// Reads the field from the key's checkpoint.
    pub(crate) async fn load(&self, ctx: &Context, state: &mut S) -> Result<Loaded, Error> {
        let memory = ctx.namespace(NAMESPACE);
        let stored = match self.storage {
            Storage::LastValue | Storage::Reduced => memory.get::<Json>(self.name).await?,
            Storage::List(count) => Some(Json::of(&memory.last::<Json>(self.name, count).await?)?),
            Storage::Messages(turns) => {
                let (history, earlier) =
                    History::load::<Message>(ctx, NAMESPACE, self.name, turns).await?;
                let loaded = Loaded(Some((history, earlier.len())));
                if let Some(messages) = self.field.get_mut(state).downcast_mut() {
                    *messages = earlier;
                }
                return Ok(loaded);
            }
        };
        let set = stored.map_or(Ok(()), |json| (self.set)(state, &json));
        set.map(|()| Loaded(None))
            .map_err(|cause| Error::unreadable(format_args!("the state's `{}`", self.name), cause))
    }

    /// Writes what `updates` changed to the key's checkpoint. The field is not to be read afterwards.
    pub(crate) fn save(
        &self,
        ctx: &Context,
        state: &mut S,
        loaded: Loaded,
        updates: &[&Value],
    ) -> Result<(), Error> {
        let memory = ctx.namespace(NAMESPACE);
        match (self.storage, loaded.0.zip(self.field.get_mut(state).downcast_mut::<Vec<Message>>()))
        {
            (_, Some(((history, start), messages))) => {
                let turn = close_calls(messages.drain(start..));
                history.save(ctx, &turn, turn.iter().any(Message::is_trimmed))
            }
            (Storage::List(count), _) => {
                for update in updates {
                    update
                        .get::<Vec<Json>>()?
                        .iter()
                        .try_for_each(|item| memory.append(self.name, item))?;
                }
                memory.keep_last(self.name, count)
            }
            _ => memory.set(self.name, &(self.get)(state)?),
        }
    }
}

/// For a conversation, its history and where the turn under way starts.
pub(crate) struct Loaded(Option<(History, usize)>);
