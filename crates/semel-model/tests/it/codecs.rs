use semel_core::{Json, Schema, ToolSpec};
use semel_model::{Finish, Message, Provider, Reply, Request, ToolResult};
use serde_json::{Value, json};

use crate::provider::{FINE, KEY, Server};

const WIDE: &str = "123456789012345678901234567890";

fn schema() -> Schema {
    Schema::new(json!({ "type": "object", "properties": { "n": { "type": "integer" } }, "additionalProperties": false })).unwrap()
}

/// Takes a reply with two calls, stores it as JSON, sends it back with results, and gives that request.
async fn round_trip(provider: Provider, reply: &str) -> (Server, Reply, String) {
    let mut server = Server::start(provider).await;
    server.config.max_tokens = Some(100);
    server.config.extra =
        r#"{"generationConfig":{"topK":3}}"#.parse::<Json>().unwrap().parse().unwrap();
    server.config.extra.retain(|_, _| provider == Provider::Gemini);
    (0..2).for_each(|_| server.respond(200, &[], &reply.replace("WIDE", WIDE)));
    let (tools, output) = ([ToolSpec::new("add", "Adds.", schema())], schema());
    let request = Request {
        instructions: "Be brief.",
        messages: &[Message::user("hi")],
        tools: &tools,
        output: Some(&output),
    };
    let reply = server.ask(&request).await.unwrap();

    let results = vec![ToolResult::of(&Json::string("ok")), ToolResult::error("no")];
    let stored = Json::of(&[
        Message::user("hi"),
        Message::Assistant(reply.clone()),
        Message::Results(results),
    ])
    .unwrap();
    server.ask(&Request { messages: &stored.parse::<Vec<_>>().unwrap(), ..request }).await.unwrap();
    let body = server.last_body();
    assert!(body.contains(WIDE), "a wide number was rounded: {body}");
    let body: Value = serde_json::from_str(&body.replace(WIDE, "1")).unwrap();
    let path = server.seen.lock()[1].path.clone();
    (server, reply, format!("POST {path}\n{body:#}"))
}

#[tokio::test]
async fn openai_keeps_unknown_fields_and_mends_ids_and_cut_off_arguments() {
    let reply = r#"{"choices":[{"finish_reason":"tool_calls","message":{"role":"assistant","content":null,"refusal":null,
        "annotations":[],"reasoning_content":"hmm","tool_calls":[
        {"id":"same","type":"function","function":{"name":"add","arguments":"{\"n\": WIDE}"},"extra_content":{"signature":"s1"}},
        {"id":"same","type":"function","function":{"name":"add","arguments":"{\"n\": 1"}}]}}],"usage":{}}"#;
    let (server, reply, request) = round_trip(Provider::OpenAi, reply).await;
    assert!(reply.calls[1].object().unwrap_err().contains("cut off"));
    assert_eq!(server.seen.lock()[0].headers["authorization"], format!("Bearer {KEY}"));
    insta::assert_snapshot!(request);
}

#[tokio::test]
async fn anthropic_keeps_thinking_blocks_in_order() {
    let reply = r#"{"stop_reason":"tool_use","content":[{"type":"thinking","thinking":"hmm","signature":"s1"},
        {"type":"redacted_thinking","data":"d1"},{"type":"text","text":" "},{"type":"text","text":"On it."},
        {"type":"tool_use","id":"toolu_1","name":"add","input":{"n":WIDE}},{"type":"novel","x":1},
        {"type":"tool_use","id":"","name":"add","input":{}}],"usage":{"input_tokens":5,"output_tokens":6}}"#;
    let (server, reply, request) = round_trip(Provider::Anthropic, reply).await;
    assert_eq!((reply.text.as_str(), reply.calls.len()), (" On it.", 2));
    let headers = server.seen.lock()[0].headers.clone();
    assert!(headers["x-api-key"] == KEY && headers["anthropic-version"] == "2023-06-01");
    insta::assert_snapshot!(request);
}

#[tokio::test]
async fn gemini_keeps_thought_signatures() {
    let reply = r#"{"candidates":[{"finishReason":"STOP","content":{"role":"model","parts":[{"text":"hmm","thought":true},
        {"functionCall":{"name":"add","args":{"n":WIDE}},"thoughtSignature":"s1"},{"functionCall":{"id":"g2","name":"add"}}]}}]}"#;
    let (server, reply, request) = round_trip(Provider::Gemini, reply).await;
    assert_eq!((reply.text.as_str(), reply.calls.len()), ("", 2));
    assert_eq!(server.seen.lock()[0].headers["x-goog-api-key"], KEY);
    insta::assert_snapshot!(request);
}

#[tokio::test]
async fn arguments_can_be_a_string_an_object_or_empty() {
    let server = Server::start(Provider::OpenAi).await;
    let calls = [r#""{\"n\":1}""#, r#"{"n":1}"#, r#""""#, "null"]
        .map(|arguments| format!(r#"{{"function":{{"name":"add","arguments":{arguments}}}}}"#));
    server.respond(
        200,
        &[],
        &format!(r#"{{"choices":[{{"message":{{"tool_calls":[{}]}}}}]}}"#, calls.join(",")),
    );
    let calls = server.say("hi").await.unwrap().calls;
    let arguments: Vec<_> = calls.iter().map(|call| call.object().unwrap().to_string()).collect();
    assert_eq!(arguments, [r#"{"n":1}"#, r#"{"n":1}"#, "{}", "{}"]);
}

#[tokio::test]
async fn any_history_is_sent_with_one_result_for_each_call_and_no_id_twice() {
    let server = Server::start(Provider::OpenAi).await;
    server.respond(200, &[], FINE);
    let mut reply = Reply::call("add", "{}").and_call("no such!", "{");
    reply.calls[0].id = "call00001".into();
    let orphan = Message::Results(vec![ToolResult::error("orphan")]);
    let (empty, reply) = (Message::Assistant(Reply::text("")), Message::Assistant(reply));
    let messages = [Message::user("a"), orphan, reply.clone(), Message::user("b"), empty, reply];
    server.ask(&Request { messages: &messages, ..Request::default() }).await.unwrap();

    let body: Value = serde_json::from_str(&server.last_body()).unwrap();
    let line = |message: &Value| match message["tool_calls"].as_array() {
        Some(calls) => calls
            .iter()
            .map(|call| format!("{} {}", call["id"], call["function"]))
            .collect::<Vec<_>>()
            .join(" + "),
        None => format!("{} {}", message["role"], message["tool_call_id"]),
    };
    insta::assert_snapshot!(body["messages"].as_array().unwrap().iter().map(line).collect::<Vec<_>>().join("\n"), @r#"
    "user" null
    "call00001" {"name":"add","arguments":"{}"} + "call00002" {"name":"unknown_tool","arguments":"{}"}
    "tool" "call00001"
    "tool" "call00002"
    "user" null
    "call00003" {"name":"add","arguments":"{}"} + "call00004" {"name":"unknown_tool","arguments":"{}"}
    "tool" "call00003"
    "tool" "call00004"
    "#);
}

#[tokio::test]
async fn a_reply_says_why_it_stopped() {
    let cases = [
        (
            Provider::OpenAi,
            r#"{"choices":[{"message":{"content":"a\ud83d"},"finish_reason":"length"}]}"#,
            "CutOff",
        ),
        (
            Provider::OpenAi,
            r#"{"choices":[{"message":{"refusal":"no"},"finish_reason":"stop"}],"usage":null}"#,
            "Refused",
        ),
        (Provider::Anthropic, r#"{"content":[],"stop_reason":"max_tokens"}"#, "CutOff"),
        (Provider::Anthropic, r#"{"content":[],"stop_reason":"refusal"}"#, "Refused"),
        (Provider::Gemini, r#"{"candidates":[{"finishReason":"MAX_TOKENS"}]}"#, "CutOff"),
        (
            Provider::Gemini,
            r#"{"candidates":[{"finishReason":"MALFORMED_FUNCTION_CALL","content":{}}]}"#,
            "Garbled",
        ),
        (Provider::Gemini, r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#, "Refused"),
    ];
    for (provider, body, expected) in cases {
        let server = Server::start(provider).await;
        server.respond(200, &[], body);
        let finish: Finish = server.say("hi").await.unwrap().finish;
        assert!(format!("{finish:?}").starts_with(expected), "{body} gave {finish:?}");
    }
}

#[tokio::test]
async fn a_schema_that_the_provider_cannot_enforce_goes_in_the_instructions() {
    let open = Schema::new(
        json!({ "type": "object", "properties": { "n": { "type": "integer", "minimum": 1 } } }),
    )
    .unwrap();
    let request =
        Request { messages: &[Message::user("hi")], output: Some(&open), ..Request::default() };
    let anthropic = Server::start(Provider::Anthropic).await;
    anthropic.respond(200, &[], r#"{"content":[]}"#);
    anthropic.ask(&request).await.unwrap();
    assert!(
        anthropic.last_body().contains(r#""system":"Your final answer"#)
            && !anthropic.last_body().contains("output_config")
    );

    let gemini = Server::start(Provider::Gemini).await;
    gemini.respond(200, &[], r#"{"candidates":[{}]}"#);
    gemini.ask(&request).await.unwrap();
    assert!(
        gemini.last_body().contains("responseJsonSchema")
            && !gemini.last_body().contains("systemInstruction")
    );
}

#[test]
fn an_unknown_provider_lists_the_known_ones() {
    insta::assert_snapshot!("cohere".parse::<Provider>().unwrap_err(), @r#"unknown provider "cohere"; the providers are mock, openai, anthropic and gemini"#);
}

#[tokio::test]
async fn a_request_never_ends_with_the_model_s_own_reply() {
    let server = Server::start(Provider::OpenAi).await;
    server.respond(200, &[], FINE);
    server
        .ask(&Request {
            messages: &[Message::user("hi"), Message::Assistant(Reply::text("hello"))],
            ..Request::default()
        })
        .await
        .unwrap();
    assert!(server.last_body().ends_with(r#"{"role":"user","content":"Continue."}]}"#));
}
