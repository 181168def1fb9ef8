use semel_core::{Context, Error, Json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// A key's earlier turns, as a list in its memory.
///
/// A turn is a user message and all that followed from it. It joins the history only when it is over,
/// and leaves whole, so the history never holds a call without its result.
#[derive(Clone, Debug)]
pub struct History {
    namespace: &'static str,
    list: &'static str,
    turns: usize,
    /// The stored size of each turn.
    sizes: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct Turn<M> {
    version: u32,
    messages: M,
}

impl History {
    /// How many turns are kept, unless an agent says otherwise.
    pub const TURNS: usize = 20;

    /// Reads up to the last `turns` turns, and gives their messages, oldest first.
    pub async fn load<M: DeserializeOwned>(
        ctx: &Context,
        namespace: &'static str,
        list: &'static str,
        turns: usize,
    ) -> Result<(Self, Vec<M>), Error> {
        let (mut history, mut messages) =
            (Self { namespace, list, turns, sizes: Vec::new() }, Vec::new());
        if turns == 0 {
            return Ok((history, messages));
        }
        for stored in ctx.namespace(namespace).last_json(list, turns).await? {
            match stored
                .parse::<Turn<Vec<M>>>()
                .map_err(|cause| Error::unreadable("the history", cause))?
            {
                Turn { version: ..=VERSION, messages: more } => messages.extend(more),
                Turn { version, .. } => {
                    return Err(Error::unreadable(
                        "the history",
                        format_args!(
                            "it has format {version}, and this build reads up to {VERSION}"
                        ),
                    ));
                }
            }
            history.sizes.push(stored.as_str().len() as u64);
        }
        Ok((history, messages))
    }

    /// Adds a finished turn.
    ///
    /// Old turns go once there are too many, or once they take half of the key's memory limit. If this
    /// turn was `trimmed`, the older half goes, so that the history soon fits the model again.
    pub fn save<M: Serialize>(
        mut self,
        ctx: &Context,
        messages: &[M],
        trimmed: bool,
    ) -> Result<(), Error> {
        if self.turns == 0 {
            return Ok(());
        }
        let most = if trimmed { self.turns.min(self.sizes.len() / 2 + 1) } else { self.turns };
        let turn = Json::of(&Turn { version: VERSION, messages })?;
        self.sizes.push(turn.as_str().len() as u64);
        let room = ctx.limits().memory.as_u64() / 2;
        let fitting = self
            .sizes
            .iter()
            .rev()
            .scan(room, |room, size| room.checked_sub(*size).map(|left| *room = left));
        let memory = ctx.namespace(self.namespace);
        memory.append(self.list, &turn)?;
        memory.keep_last(self.list, fitting.count().min(most))
    }
}
