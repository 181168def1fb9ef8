//! Tools that live outside the program: behind a URL, in a command or, with the `mcp` feature, on
//! an MCP server. Each can be read-only or an effect.
//!
//! ```
//! use semel_core::{Effect, EffectTool, Json, Schema, ToolSpec};
//! use semel_tools::{Endpoint, HttpTool};
//!
//! let parameters = Schema::new(r#"{"type": "object"}"#.parse::<Json>()?)?;
//! let spec = ToolSpec::new("page", "Wake the person on call.", parameters);
//! let page: EffectTool = EffectTool::new(spec, Effect::default(), HttpTool(Endpoint::new("http://127.0.0.1:9001/page")?));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod command;
mod http;
#[cfg(feature = "mcp")]
mod mcp;

pub use command::{CommandTool, Program};
pub use http::{Endpoint, HttpTool};
#[cfg(feature = "mcp")]
pub use mcp::McpServer;
use semel_core::{Json, Secret};

/// Why a tool cannot be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// Its URL is of no use.
    #[error(transparent)]
    Client(#[from] semel_http::ClientError),
    /// A header cannot be sent.
    #[error("the header {0:?} has a name or value that HTTP does not allow")]
    Header(String),
    /// A credential's variable is empty.
    #[error("the environment variable {0} is not set; put the tool's credential in it")]
    NoSecret(String),
    /// Its command has no words.
    #[error("the command is empty; give the program, then its arguments")]
    EmptyCommand,
    /// Its program is not there.
    #[error(
        "cannot find an executable program {0:?}; give each word of the command as its own item, start a local path with `./`, and `chmod +x` a script"
    )]
    NoProgram(String),
    /// An MCP server cannot be reached, or its tools are not as they were said to be.
    #[error("the MCP server {0}")]
    Mcp(String),
}

fn secret_from_env(variable: &str) -> Result<Secret, SetupError> {
    let value = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
    value.map(|value| Secret::new(&value)).ok_or_else(|| SetupError::NoSecret(variable.into()))
}

/// A tool's output as JSON if it is JSON, and as a string otherwise.
fn result(output: &str) -> Json {
    Json::or_string(output.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']))
}
