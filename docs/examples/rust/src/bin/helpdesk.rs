//! A help desk in the style of ADK: a router, a billing agent, and a pipeline that drafts replies.

// ANCHOR: agent
use semel::adk::{App, BuildError, LlmAgent, SequentialAgent};
use semel::model::Model;
use semel::{Definition, tool};

/// Pay money back to the customer.
#[tool]
async fn refund(cents: u64) -> String {
    format!("refunded {cents} cents")
}

fn helpdesk(model: &Model) -> Result<Definition, BuildError> {
    let llm = |name| LlmAgent::new(name, model.clone());

    let billing = llm("billing")
        .description("Handles charges and refunds.")
        .instruction("Fix the charge. This customer has had {refunds?} refunds.")
        .tool_with_confirmation(refund())
        .after_tool_callback(|callback, tool, result| {
            let refunds = callback.state.get::<u32>("refunds")?.unwrap_or(0);
            callback
                .state
                .set("refunds", &(refunds + u32::from(tool == "refund" && !result.failed)))
        });

    let answers = SequentialAgent::new("answers")
        .description("Answers any other question.")
        .sub_agent(llm("writer").instruction("Draft an answer.").output_key("temp:draft"))
        .sub_agent(llm("editor").instruction("Make this shorter: {temp:draft}"));

    let router =
        llm("router").instruction("Pass the customer on.").sub_agent(billing).sub_agent(answers);
    App::new("helpdesk", router).build()
}
// ANCHOR_END: agent

fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    Ok(semel::cli::main([helpdesk(&Model::from_env()?)?]))
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn billing_refunds_after_a_confirmation() {
    use semel::model::{Mock, Reply};

    let mock = Mock::new(|request| {
        match (request.instructions.starts_with("Pass"), request.replies_in_turn()) {
            (true, _) => Reply::call("transfer_to_agent", r#"{"agent_name": "billing"}"#),
            (false, 0) => Reply::call("refund", r#"{"cents": 500}"#),
            (false, _) => Reply::text(request.instructions.lines().next().unwrap()),
        }
    });
    let mut test = semel::testkit::TestRunner::new(helpdesk(&Model::mock(&mock)).unwrap()).await;
    test.send("customer-1", &"I was charged twice.").await;
    test.decide(test.approvals().await[0].id, semel::Decision::Approve).await;
    assert_eq!(
        test.outputs::<String>().await,
        ["Fix the charge. This customer has had 1 refunds."]
    );
}
