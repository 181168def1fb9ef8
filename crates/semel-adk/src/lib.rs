//! Agents in the style of Google's Agent Development Kit: LLM agents that transfer to one another,
//! workflow agents, callbacks, and one session for each key.
//!
//! ```
//! use semel_adk::{App, LlmAgent, SequentialAgent};
//! use semel_model::{Mock, Model, Reply};
//!
//! let model = Model::mock(&Mock::script([Reply::text("…")]));
//! let writer = LlmAgent::new("writer", model.clone()).instruction("Draft a reply.").output_key("draft");
//! let editor = LlmAgent::new("editor", model).instruction("Shorten this: {draft}");
//! let pipeline = SequentialAgent::new("pipeline").sub_agent(writer).sub_agent(editor);
//!
//! let agent = App::new("replies", pipeline).build()?;
//! # Ok::<(), semel_adk::BuildError>(())
//! ```

mod agents;
mod app;
mod callbacks;
mod calls;
mod llm;
mod session;
mod state;
mod tree;
mod workflow;

pub use agents::{Agent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent};
pub use app::App;
pub use callbacks::{CallbackContext, LlmRequest};
pub use state::State;
pub use tree::BuildError;
