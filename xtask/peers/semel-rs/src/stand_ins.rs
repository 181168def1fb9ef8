//! Providers, a tool and an MCP server that answer at once.

use axum::Router;
use axum::http::Uri;
use peers_workload::Error;
use semel_bench::answer;
use serde_json::{Value, json};

/// A provider's whole reply, and the events of its stream: one for each word.
fn replies(provider: &str) -> (Value, Vec<Value>) {
    let text = answer();
    let stream = |start: &[Value], word: &dyn Fn(&str) -> Value, end: &[Value]| {
        [start, &text.split_inclusive(' ').map(word).collect::<Vec<_>>(), end].concat()
    };
    match provider {
        "openai" => (
            json!({ "choices": [{ "message": { "role": "assistant", "content": text }, "finish_reason": "stop" }] }),
            stream(
                &[],
                &|word| json!({ "choices": [{ "index": 0, "delta": { "content": word }, "finish_reason": null }] }),
                &[json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] })],
            ),
        ),
        "anthropic" => (
            json!({ "content": [{ "type": "text", "text": text }], "stop_reason": "end_turn" }),
            stream(
                &[
                    json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
                ],
                &|word| json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": word } }),
                &[
                    json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } }),
                    json!({ "type": "message_stop" }),
                ],
            ),
        ),
        _ => (
            json!({ "candidates": [{ "content": { "parts": [{ "text": text }] }, "finishReason": "STOP" }] }),
            stream(
                &[],
                &|word| json!({ "candidates": [{ "content": { "parts": [{ "text": word }] } }] }),
                &[json!({ "candidates": [{ "finishReason": "STOP" }] })],
            ),
        ),
    }
}

pub(crate) async fn serve(port: u16) -> Result<(), Error> {
    let mut routes = Router::new().route("/tool", axum::routing::post(async |body: String| body));
    for provider in ["openai", "anthropic", "gemini"] {
        let (whole, events) = replies(provider);
        let whole = &*whole.to_string().leak();
        let events =
            &*events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>().leak();
        let answer = async move |uri: Uri, body: String| match uri.path().contains(":stream")
            || body.contains("\"stream\":true")
        {
            true => ([("content-type", "text/event-stream")], events),
            false => ([("content-type", "application/json")], whole),
        };
        routes = routes.route(&format!("/{provider}/{{*rest}}"), axum::routing::post(answer));
    }
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    semel_http::serve(listener, routes, 1024, std::future::pending()).await;
    Ok(())
}

/// One tool, over standard input and output.
pub(crate) fn mcp() -> Result<(), Error> {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let (field, answer) = match request["method"].as_str() {
            _ if request["id"].is_null() => continue,
            Some("initialize") => {
                let about = json!({ "name": "bench", "version": "1" });
                (
                    "result",
                    json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": about }),
                )
            }
            Some("tools/list") => (
                "result",
                json!({ "tools": [{ "name": "record", "inputSchema": { "type": "object" } }] }),
            ),
            Some("tools/call") => {
                ("result", json!({ "content": [{ "type": "text", "text": "done" }] }))
            }
            _ => ("error", json!({ "code": -32601, "message": "no such method" })),
        };
        println!("{}", json!({ "jsonrpc": "2.0", "id": request["id"], field: answer }));
    }
    Ok(())
}
