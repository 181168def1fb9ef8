//! `#[tool]`.

use std::sync::Arc;

use semel::model::{Message, Mock, Model, Reply};
use semel::testkit::TestRunner;
use semel::*;

struct Prices(u32);

/// Quote a price.
///
/// It changes nothing.
#[tool(read, timeout = "5s")]
async fn get_quote(
    #[deps] prices: &Prices,
    /// How many.
    #[schemars(range(min = 1))]
    count: u32,
    r#type: Option<String>,
) -> Result<u32, ToolError> {
    match r#type.as_deref() {
        Some("panic") => panic!("a bug"),
        Some("hang") => std::future::pending().await,
        Some(other) => Ok(other.parse()?),
        None => Ok(prices.0 * count),
    }
}

/// Ring a bell.
#[tool]
async fn ring() {}

#[test]
fn the_signature_is_the_schema_and_the_comment_is_the_description() {
    let (quote, ring) = (Tool::from(get_quote(Arc::new(Prices(1)))), Tool::from(ring()));
    let describe = |tool: &Tool| {
        format!(
            "{} {:?} {:?}\n{}\n",
            tool.spec().name,
            tool.spec().description,
            tool.spec().timeout,
            tool.spec().parameters.json()
        )
    };
    insta::assert_snapshot!(describe(&quote) + &describe(&ring), @r#"
    get_quote "Quote a price.\n\nIt changes nothing." 5s
    {"type":"object","additionalProperties":false,"properties":{"count":{"type":"integer","format":"uint32","minimum":1,"description":"How many."},"type":{"type":["string","null"]}},"required":["count"]}
    ring "Ring a bell." 60s
    {"type":"object","additionalProperties":false,"properties":{}}
    "#);
    assert_eq!((quote.effect(), ring.effect()), (None, Some(Effect::default())));
}

#[tokio::test(start_paused = true)]
async fn whatever_a_read_tool_does_the_model_is_told() {
    let mock = Mock::new(|request| match request.messages.last() {
        Some(Message::Results(results)) => Reply::text(&results[0].content),
        _ => Reply::call("get_quote", request.turn().0),
    });
    let mut test = TestRunner::new(
        pydantic::Agent::with_deps("agent", Model::mock(&mock), Arc::new(Prices(7)))
            .tool(get_quote)
            .build(),
    )
    .await;
    for arguments in [json!({ "count": 2 }), json!({ "count": 0 }), json!({ "count": 1, "tip": 1 })]
    {
        test.send("a", &arguments).await;
    }
    for kind in ["panic", "hang", "other"] {
        test.send("a", &json!({ "count": 1, "type": kind })).await;
    }
    insta::assert_snapshot!(test.outputs::<String>().await.join("\n"), @"
    14
    Error: `get_quote` did not run: `count`: value is less than the minimum of 1
    Error: `get_quote` did not run: Additional properties are not allowed ('tip' was unexpected)
    Error: `get_quote` panicked: a bug
    Error: `get_quote` gave no answer within its timeout of 5s
    Error: invalid digit found in string
    ");
}
