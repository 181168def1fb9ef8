//! A refund agent in the style of Pydantic AI.

// ANCHOR: agent
use std::sync::{Arc, Mutex};

use semel::model::Model;
use semel::pydantic::Agent;
use semel::{Call, Definition, IntentId, ToolError, tool};

/// The agent's dependencies. A real shop would hold a database pool here.
#[derive(Default)]
struct Shop {
    refunds: Mutex<Vec<(IntentId, u64)>>,
}

/// Find what an order cost, in cents.
#[tool(read)]
async fn order_total(order: String) -> Result<u64, ToolError> {
    match order.as_str() {
        "A-17" => Ok(4200),
        _ => Err(ToolError::failed("there is no such order")),
    }
}

/// Pay money back to the customer.
#[tool(approval)]
async fn refund(
    #[deps] shop: &Shop,
    #[call] call: Call,
    /// No more than the order's total.
    cents: u64,
) {
    // A payment provider would be given `call.intent` as its idempotency key.
    shop.refunds.lock().unwrap().extend(call.intent.map(|intent| (intent, cents)));
}

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Decided {
    refunded: bool,
    reply: String,
}

fn refunds(model: Model, shop: Arc<Shop>) -> Definition {
    Agent::with_deps("refunds", model, shop)
        .instructions("Handle the complaint. Refund a damaged order in full.")
        .tool(order_total)
        .tool(refund)
        .output::<Decided>()
        .validate(|_, decided| match decided.reply.is_empty() {
            true => Err("write a reply to the customer".into()),
            false => Ok(()),
        })
        .build()
        .configure(|settings| settings.key = "customer".into())
}
// ANCHOR_END: agent

// ANCHOR: main
fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    Ok(semel::cli::main([refunds(Model::from_env()?, Arc::default())]))
}
// ANCHOR_END: main

#[cfg(test)]
mod tests {
    use super::*;
    // ANCHOR: test
    use semel::model::{Mock, Reply};
    use semel::testkit::{Crash, TestRunner};
    use semel::{Decision, Json, Resolution, json};

    #[tokio::test(start_paused = true)]
    async fn a_crash_after_the_refund_does_not_pay_it_twice() {
        let mock = Mock::script([
            Reply::call("order_total", json!({ "order": "A-17" })),
            Reply::call("refund", json!({ "cents": 4200 })),
            Reply::text(r#"{"refunded": true, "reply": "Sorry about that."}"#),
        ]);
        let shop = Arc::new(Shop::default());
        let mut test = TestRunner::new(refunds(Model::mock(&mock), shop.clone())).await;
        test.send("customer-1", &"Order A-17 came broken.").await;

        test.crash_at(Crash::AfterEffect);
        test.decide(test.approvals().await[0].id, Decision::Approve).await;

        // The refund ran, and its result was lost. Semel does not guess.
        let doubt = test.unknown_effects().await[0].id;
        let done = Resolution::Done(Json::null());
        test.runner().resolve(doubt, done).await.unwrap();
        test.settle().await;

        assert!(test.outputs::<Decided>().await[0].refunded);
        assert_eq!(*shop.refunds.lock().unwrap(), [(doubt, 4200)]);
        assert_eq!(mock.calls(), 3);
    }
    // ANCHOR_END: test
}
