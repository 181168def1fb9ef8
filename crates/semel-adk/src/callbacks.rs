use semel_core::{Error, Event, Json};
use semel_model::{Message, Reply, ToolResult};

use crate::State;

/// What a callback can see and change.
///
/// Callbacks run in every attempt, whether a reply or a result is new or comes from the journal. So
/// they must do the same for the same input, and must cause no effect themselves.
#[derive(Debug)]
#[non_exhaustive]
pub struct CallbackContext<'a> {
    /// The agent whose callback this is.
    pub agent: &'a str,
    /// The event being handled.
    pub event: &'a Event,
    /// The session's state.
    pub state: &'a mut State,
}

/// What a model is about to be asked.
#[derive(Debug)]
#[non_exhaustive]
pub struct LlmRequest {
    /// The system prompt.
    pub instruction: String,
    /// The conversation.
    pub contents: Vec<Message>,
}

pub(crate) type AroundAgent =
    Box<dyn Fn(&mut CallbackContext<'_>) -> Result<Option<String>, Error> + Send + Sync>;
type BeforeModel = Box<
    dyn Fn(&mut CallbackContext<'_>, &mut LlmRequest) -> Result<Option<Reply>, Error> + Send + Sync,
>;
type AfterModel =
    Box<dyn Fn(&mut CallbackContext<'_>, &mut Reply) -> Result<(), Error> + Send + Sync>;
pub(crate) type BeforeTool = Box<
    dyn Fn(&mut CallbackContext<'_>, &str, &mut Json) -> Result<Option<Json>, Error> + Send + Sync,
>;
type AfterTool =
    Box<dyn Fn(&mut CallbackContext<'_>, &str, &mut ToolResult) -> Result<(), Error> + Send + Sync>;

#[derive(Default)]
pub(crate) struct LlmCallbacks {
    pub(crate) before_model: Vec<BeforeModel>,
    pub(crate) after_model: Vec<AfterModel>,
    pub(crate) before_tool: Vec<BeforeTool>,
    pub(crate) after_tool: Vec<AfterTool>,
}

impl LlmCallbacks {
    pub(crate) fn is_empty(&self) -> bool {
        self.before_model.len()
            + self.after_model.len()
            + self.before_tool.len()
            + self.after_tool.len()
            == 0
    }
}

/// Runs callbacks in order until one gives a value.
pub(crate) fn first<C, T>(
    callbacks: &[C],
    mut run: impl FnMut(&C) -> Result<Option<T>, Error>,
) -> Result<Option<T>, Error> {
    callbacks.iter().find_map(|callback| run(callback).transpose()).transpose()
}
