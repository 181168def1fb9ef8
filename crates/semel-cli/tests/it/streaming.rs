//! Each provider's stream, from the wire to a listener and the journal.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::project::{Project, text};
use crate::served::Served;

/// A stream that ends in a tool call and one that ends in "Héllo there", with what the second
/// request must send back of the first.
fn streams(provider: &str) -> ([Vec<Value>; 2], Value) {
    let wide = "{\"n\":12345678901234567890123}";
    match provider {
        "openai" => {
            let delta = |delta: Value| json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": "" }], "usage": null });
            let end = [
                json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] }),
                json!({ "choices": [], "usage": { "prompt_tokens": 7, "completion_tokens": 3 } }),
                json!("[DONE]"),
            ];
            let piece = |call: Value| {
                delta(json!({ "role": "assistant", "content": null, "tool_calls": [call] }))
            };
            let call = [
                delta(json!({ "reasoning_content": "Hm" })),
                delta(json!({ "reasoning_content": "m." })),
                piece(
                    json!({ "index": 0, "id": "c1", "type": "function", "function": { "name": "look", "arguments": &wide[..9] } }),
                ),
                piece(
                    json!({ "index": 0, "id": null, "function": { "name": "", "arguments": &wide[9..] } }),
                ),
            ];
            let thinking = json!([{ "type": "thinking", "thinking": [] }]);
            let text = [json!("Héllo"), thinking, json!(" there"), json!("")]
                .map(|content| delta(json!({ "content": content })));
            (
                [[&call[..], &end].concat(), [&text[..], &end].concat()],
                json!("\"reasoning_content\":\"Hmm.\""),
            )
        }
        "anthropic" => {
            let block = |index: u32, block: Value, deltas: &[Value]| {
                let deltas = deltas.iter().map(|delta| json!({ "type": "content_block_delta", "index": index, "delta": delta }));
                [json!({ "type": "content_block_start", "index": index, "content_block": block })]
                    .into_iter()
                    .chain(deltas)
                    .chain([json!({ "type": "ping" })])
                    .collect::<Vec<_>>()
            };
            let whole = |blocks: Vec<Value>| {
                let start = json!({ "type": "message_start", "message": { "usage": { "input_tokens": 7, "output_tokens": 1 } } });
                let end = json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "input_tokens": null, "output_tokens": 3 } });
                [vec![start], blocks, vec![end, json!({ "type": "message_stop" })]].concat()
            };
            let thought = [
                json!({ "type": "thinking_delta", "thinking": "Hmm." }),
                json!({ "type": "signature_delta", "signature": "sig" }),
            ];
            let input = [&wide[..9], &wide[9..]]
                .map(|part| json!({ "type": "input_json_delta", "partial_json": part }));
            let call = [
                block(0, json!({ "type": "thinking", "thinking": "", "signature": "" }), &thought),
                block(
                    1,
                    json!({ "type": "tool_use", "id": "c1", "name": "look", "input": {} }),
                    &input,
                ),
            ];
            let text =
                ["Héllo", " there"].map(|text| json!({ "type": "text_delta", "text": text }));
            (
                [
                    whole(call.concat()),
                    whole(block(0, json!({ "type": "text", "text": "" }), &text)),
                ],
                json!(r#"{"type":"thinking","thinking":"Hmm.","signature":"sig"}"#),
            )
        }
        _ => {
            let part = |part: Value| json!({ "candidates": [{ "content": { "parts": [part] } }] });
            let end = json!({ "candidates": [{ "finishReason": "STOP" }], "usageMetadata": { "promptTokenCount": 7, "candidatesTokenCount": 3 } });
            let call = part(json!({ "functionCall": { "name": "look", "args": "WIDE" }, "thoughtSignature": "sig" })).to_string().replace("\"WIDE\"", wide);
            let text = vec![
                part(json!({ "text": "Hmm.", "thought": true })),
                part(json!({ "text": "Héllo" })),
                part(json!({ "text": " there" })),
                end.clone(),
            ];
            ([vec![call.into(), end], text], json!("\"thoughtSignature\":\"sig\""))
        }
    }
}

#[test]
fn text_is_streamed_and_only_a_finished_reply_is_kept() {
    for provider in ["openai", "anthropic", "gemini"] {
        let ([call, answer], returned) = streams(provider);
        let is_first_word = |event: &Value| event.to_string().contains("Héllo");
        let cut_short = answer[..=answer.iter().position(is_first_word).unwrap()].to_vec();
        let (replies, requests) = (
            Arc::new(Mutex::new(VecDeque::from([call, cut_short, answer]))),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let seen = requests.clone();
        let routes =
            axum::Router::new().fallback(async move |uri: axum::http::Uri, body: String| {
                seen.lock().push(format!("{uri} {body}"));
                let line = |event: Value| {
                    format!(
                        ": a comment\r\ndata: {}\r\n\r\n",
                        event.as_str().map_or(event.to_string(), Into::into)
                    )
                };
                (
                    [("content-type", "text/event-stream; charset=utf-8")],
                    replies.lock().pop_front().unwrap().into_iter().map(line).collect::<String>(),
                )
            });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let model = format!(
            "provider = '{provider}'\nname = 'm'\nbase_url = 'http://{}'",
            listener.local_addr().unwrap()
        );
        runtime.spawn(axum::serve(listener, routes).into_future());

        let project = Project::new(
            &format!(
                "name = 'a'\n[model]\n{model}\n[[tools]]\nname = 'look'\ncommand = ['cat']\neffect = 'read'"
            ),
            "",
        );
        let served = Served::start(&project, "");
        let events = served.listen("", "");
        assert_eq!(
            served.ask("POST /v1/agents/a/events?wait=true", r#"{"key":"k"}"#).is(200)["output"],
            "Héllo there"
        );
        let (deltas, steps): (Vec<_>, Vec<_>) = events
            .take_while(|(.., event)| event["type"] != "completed")
            .partition(|(name, ..)| name == "delta");
        let started =
            &steps.iter().find(|(.., step)| step["type"] == "started").unwrap().2["position"];
        assert!(deltas.iter().all(|(_, id, delta)| id.is_none()
            && delta["attempt"] == *started
            && delta["call"] == 1));
        let pieces: Vec<_> = deltas
            .iter()
            .map(|(.., delta)| (delta["offset"].as_u64().unwrap(), text(&delta["text"])))
            .collect();
        assert_eq!(pieces, [(0, "Héllo"), (0, "Héllo"), (6, " there")], "{provider}");
        let usage = steps
            .iter()
            .filter_map(|(.., step)| step["kind"].get("model_replied"))
            .map(|replied| &replied["usage"]);
        assert!(
            usage.eq([&json!({ "input": 7, "output": 3, "estimated": false }); 2]),
            "{provider}"
        );

        let last = requests.lock().pop().unwrap();
        assert!(
            last.contains("\"stream\":true") || last.contains(":streamGenerateContent?alt=sse")
        );
        assert!(
            last.contains(text(&returned)) && last.matches("12345678901234567890123").count() == 2,
            "{last}"
        );
        project.run("replay agent.toml").exits(0).says("1 the same");
    }
}

#[test]
fn a_provider_that_refuses_to_stream_is_asked_plainly() {
    let server = crate::server::Server::start(|request| match request.body.get("stream") {
        Some(_) => (400, json!({ "error": { "message": "Cannot use tools with stream" } })),
        None => crate::server::says("plain"),
    });
    let project = Project::new(&server.agent(""), "");
    assert_eq!(
        Served::start(&project, "")
            .ask("POST /v1/agents/agent/events?wait=true", r#"{"key":"k"}"#)
            .is(200)["output"],
        "plain"
    );
}
