//! A key's conversation: earlier turns in memory, and the turn under way.

use semel_core::{Context, Error, Json, Reason};
use serde::{Deserialize, Serialize};

use crate::{Finish, Message, Model, Reply, Request};

const LIST: &str = "history";
const VERSION: u32 = 1;

/// Where an adapter keeps earlier turns, and how many.
#[derive(Clone, Copy, Debug)]
pub struct History {
    /// The adapter's namespace in memory.
    pub namespace: &'static str,
    /// How many are kept and sent to the model.
    pub turns: usize,
}

/// A user message and all that has followed from it. It waits in the snapshot, and joins the history
/// only when it is over, so the history never holds a call without its result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    version: u32,
    messages: Vec<Message>,
    /// Whether the earlier turns had to be left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    trimmed: bool,
}

impl Turn {
    /// A turn that starts with this user message.
    pub fn new(text: impl Into<String>) -> Self {
        Self { version: VERSION, messages: vec![Message::user(text)], trimmed: false }
    }

    fn checked(self) -> Result<Self, Error> {
        match self.version {
            ..=VERSION => Ok(self),
            newer => Err(Error::unreadable(
                "the conversation",
                format_args!("it has format {newer}, and this build reads up to {VERSION}"),
            )),
        }
    }
}

/// The messages that a model is sent.
#[derive(Debug)]
pub struct Conversation {
    history: History,
    messages: Vec<Message>,
    /// The stored size of each earlier turn.
    sizes: Vec<u64>,
    /// Where the turn under way starts in `messages`.
    start: usize,
    trimmed: bool,
}

impl Conversation {
    /// Loads the earlier turns, and puts `turn` after them.
    pub async fn open(ctx: &Context, history: History, turn: Turn) -> Result<Self, Error> {
        let Turn { messages: current, trimmed, .. } = turn.checked()?;
        let (mut messages, mut sizes) = (Vec::new(), Vec::new());
        if history.turns > 0 {
            for stored in ctx.namespace(history.namespace).last::<Json>(LIST, history.turns).await?
            {
                let earlier: Turn =
                    stored.parse().map_err(|cause| Error::unreadable("the conversation", cause))?;
                messages.extend(earlier.checked()?.messages);
                sizes.push(stored.as_str().len() as u64);
            }
        }
        let start = messages.len();
        messages.extend(current);
        Ok(Self { history, messages, sizes, start, trimmed })
    }

    /// Adds a message to the turn.
    pub fn push(&mut self, message: Message) {
        self.messages.push(message);
    }

    /// Asks the model with these messages in place of the request's own. The caller adds the reply.
    /// A refusal is an error.
    ///
    /// If they do not fit its context window, it asks once more with no earlier turns. Dropping only
    /// some could fail again, and would then fail for every later event of the key.
    pub async fn ask(
        &mut self,
        ctx: &Context,
        model: &Model,
        request: Request<'_>,
    ) -> Result<Reply, Error> {
        loop {
            let messages = &self.messages[if self.trimmed { self.start } else { 0 }..];
            match model.ask(ctx, &Request { messages, ..request }).await {
                Err(error)
                    if error.reason() == Some(Reason::ContextOverflow)
                        && self.start > 0
                        && !self.trimmed =>
                {
                    self.trimmed = true
                }
                Ok(Reply { finish: Finish::Refused(cause), .. }) => {
                    return Err(Error::new(
                        Reason::Model,
                        format_args!("the model refused: {cause}"),
                    ));
                }
                result => return result,
            }
        }
    }

    /// The turn so far, for a snapshot.
    pub fn suspend(mut self) -> Turn {
        Turn {
            version: VERSION,
            messages: self.messages.split_off(self.start),
            trimmed: self.trimmed,
        }
    }

    /// Ends the turn and adds it to the history.
    ///
    /// Old turns go once there are too many, or once they take half of the key's memory limit. After an
    /// overflow the older half goes, so that the history soon fits again.
    pub fn save(mut self, ctx: &Context) -> Result<(), Error> {
        let (History { namespace, turns }, mut sizes) =
            (self.history, std::mem::take(&mut self.sizes));
        if turns == 0 {
            return Ok(());
        }
        let most = if self.trimmed { sizes.len() / 2 + 1 } else { turns };
        let turn = Json::of(&Turn { trimmed: false, ..self.suspend() })?;
        sizes.push(turn.as_str().len() as u64);
        let room = ctx.limits().memory.as_u64() / 2;
        let fitting = sizes
            .iter()
            .rev()
            .scan(room, |room, size| room.checked_sub(*size).map(|left| *room = left));
        let memory = ctx.namespace(namespace);
        memory.append(LIST, &turn)?;
        memory.keep_last(LIST, fitting.count().min(most).min(turns))
    }
}
