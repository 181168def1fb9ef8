//! Tools against real sockets and processes.

mod command;
mod http;

use semel_core::{ByteSize, Call, Digest, Handler, IntentId, Json, ToolError};

/// Cargo sets this for every test, so it can stand in for a credential's variable.
const SECRET_VARIABLE: &str = "CARGO_PKG_NAME";

async fn call(tool: &impl Handler, arguments: &str) -> Result<Json, ToolError> {
    let intent = IntentId::new(1, Digest::default());
    tool.call(arguments.parse().unwrap(), Call::new("k".into(), Some(intent), ByteSize::kib(1)))
        .await
}
