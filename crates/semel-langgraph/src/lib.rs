//! Agents in the style of LangGraph: nodes that update a typed state, joined by edges.
//!
//! ```
//! use std::sync::Arc;
//!
//! use semel_core::{Context, Error};
//! use semel_langgraph::{END, START, StateGraph, Update, append, state};
//!
//! state! {
//!     struct Ticket {
//!         text: String,
//!         labels: Vec<String> => append(),
//!     }
//! }
//!
//! async fn label(_: Context, ticket: Arc<Ticket>) -> Result<Update<Ticket>, Error> {
//!     Ok(Ticket::labels(vec![format!("{} bytes", ticket.text.len())]))
//! }
//!
//! let graph = StateGraph::new().add_node("label", label).add_edge(START, "label").add_edge("label", END).compile()?;
//! let agent = graph.agent("tickets", |event| Ok(Ticket::text(event.parse()?)), |ticket| ticket.labels.clone());
//! assert!(graph.mermaid().contains("label"));
//! # Ok::<(), semel_langgraph::GraphError>(())
//! ```

mod agent;
mod builder;
mod channel;
mod command;
mod graph;
mod interrupt;
mod mermaid;
mod node;
mod prebuilt;
mod run;
mod state;
mod write;

pub use builder::{GraphError, StateGraph};
pub use channel::{Channel, Reducer, append, append_last, last_value, messages, reduce};
pub use command::{Command, END, Goto, START, SendTo};
pub use graph::Graph;
pub use interrupt::{interrupt, interrupt_with};
pub use node::{NodeInput, Sent};
pub use prebuilt::{MessagesState, ToolAgent, tools_condition};
pub use state::{State, Update};
