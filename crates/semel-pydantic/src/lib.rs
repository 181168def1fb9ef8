//! Agents in the style of Pydantic AI: a model, instructions, typed dependencies, tools and a typed
//! output. An `agent.toml` runs as one of these.
//!
//! ```
//! use semel_model::{Mock, Model, Reply};
//! use semel_pydantic::Agent;
//!
//! #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! struct Triage {
//!     urgent: bool,
//! }
//!
//! let model = Model::mock(&Mock::script([Reply::text(r#"{"urgent": true}"#)]));
//! let agent = Agent::new("triage", model)
//!     .instructions("Say whether this ticket is urgent.")
//!     .output::<Triage>()
//!     .build();
//! assert_eq!(agent.name(), "triage");
//! ```

mod builder;
mod run;

pub use builder::{Agent, IntoTool};
