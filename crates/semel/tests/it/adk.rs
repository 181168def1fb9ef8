//! The ADK-style adapter, beyond what the conformance matrix asks of every adapter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use semel::adk::{Agent, App, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent};
use semel::model::{Message, Mock, Model, Reply, Request};
use semel::testkit::{Crash, TestRunner};
use semel::{Decision, Definition, Effect, Json, Reason, Schema, StepKind, Tool, json};

use crate::support::*;

fn instruction<'a>(request: &Request<'a>) -> &'a str {
    request.instructions.lines().next().unwrap()
}

fn last_result<'a>(request: &Request<'a>) -> Option<&'a str> {
    if let Some(Message::Results(results)) = request.messages.last() {
        Some(&results[0].content)
    } else {
        None
    }
}

/// An agent that answers with its instruction, once that is filled in.
fn parrot(name: &str, text: &str) -> LlmAgent {
    LlmAgent::new(name, Model::mock(&Mock::new(|request| Reply::text(instruction(request)))))
        .instruction(text)
}

/// An agent that makes one call, and answers with its instruction and the result.
fn caller(name: &str, text: &str, tool: &'static str, arguments: &'static str) -> LlmAgent {
    let reply = move |request: &Request<'_>| match last_result(request) {
        Some(result) => Reply::text(format!("{} {result}", instruction(request))),
        None => Reply::call(tool, arguments),
    };
    LlmAgent::new(name, Model::mock(&Mock::new(reply))).instruction(text)
}

fn app(root: impl Into<Agent>) -> Definition {
    App::new("app", root).build().unwrap()
}

async fn run(root: impl Into<Agent>, events: &[&str]) -> TestRunner {
    let mut test = TestRunner::new(app(root)).await;
    for event in events {
        test.send("a", event).await;
    }
    test
}

async fn approve_all(test: &mut TestRunner) {
    while let Some(approval) = test.approvals().await.pop() {
        test.restart().await;
        test.decide(approval.id, Decision::Approve).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_sequence_passes_state_on_and_its_events_are_steps() {
    let listener = Mock::new(|request| {
        Reply::text(format!("{} | {:?}", instruction(request), request.messages.last().unwrap()))
    });
    let second = LlmAgent::new("second", Model::mock(&listener))
        .instruction(r#"Edit {draft} as {"json": 1}{absent?}"#);
    let test = run(
        SequentialAgent::new("both")
            .sub_agent(parrot("first", "v1").output_key("draft"))
            .sub_agent(second),
        &["go"],
    )
    .await;
    insta::assert_snapshot!(test.trace().await, @r#"
    a: accepted
    a: started
    a: model replied (22 tokens)
    a: model replied (52 tokens)
    a: adk.event: {"author":"first","text":"v1","state_delta":{"draft":"v1"}}
    a: adk.event: {"author":"second","text":"Edit v1 as {\"json\": 1} | Aside(\"For context:\\n[first] said: v1\")"}
    a: completed: "Edit v1 as {\"json\": 1} | Aside(\"For context:\\n[first] said: v1\")"
    "#);
}

#[tokio::test(start_paused = true)]
async fn state_lasts_and_temp_state_lasts_one_event_across_its_suspensions() {
    let pay = caller("pay", "{n?}/{temp:n?}", "pay", "{}")
        .tool_with_confirmation(Receiver::default().tool(Effect::default()));
    let root = pay.before_agent_callback(|callback| {
        for name in ["n", "temp:n"] {
            let n = callback.state.get::<u32>(name)?.unwrap_or(0);
            callback.state.set(name, &(n + 1))?;
        }
        Ok(None)
    });
    let mut test = run(root, &["go", "go"]).await;
    approve_all(&mut test).await;
    assert_eq!(test.outputs::<String>().await, ["1/1 ok", "2/1 ok"]);
    let stored = Json::of(&test.runner().show(&"a".into()).await.unwrap()).unwrap();
    assert!(
        stored.as_str().contains(r#""semel.adk/state/n":2"#) && !stored.as_str().contains("temp:")
    );
}

#[tokio::test(start_paused = true)]
async fn state_shared_across_keys_is_refused_with_the_reason() {
    let refused = |agent: LlmAgent| App::new("app", agent).build().unwrap_err().to_string();
    insta::assert_snapshot!(refused(parrot("a", "").output_key("user:name")), @"agent `a`: the state name `user:name` would be shared across keys. Keys run side by side and commit apart, so one key's change could overwrite another's; drop the prefix, or keep the value behind a tool");
    assert!(refused(parrot("a", "Use {app:rate?}")).contains("`app:rate?` would be shared"));
    let test = run(
        parrot("a", "")
            .before_agent_callback(|callback| callback.state.set("app:x", &1).map(|()| None)),
        &["go"],
    )
    .await;
    assert!(test.failures().await[0].message.contains("would be shared across keys"));
    assert!(refused(parrot("a", "").sub_agent(parrot("a", ""))).contains("`a` is taken"));
}

#[tokio::test(start_paused = true)]
async fn parallel_branches_wait_under_one_suspension_and_merge_in_order() {
    let receiver = Receiver::default();
    let pay = receiver.tool(gated());
    let payer = |name| {
        caller(name, &format!("{name}{{seen?}}"), "pay", "{}").tool(pay.clone()).output_key(name)
    };
    let quick = counting_model();
    let branches = ParallelAgent::new("branches")
        .sub_agent(payer("x"))
        .sub_agent(LlmAgent::new("quick", Model::mock(&quick)).output_key("seen"))
        .sub_agent(payer("y"));
    let mut test = run(
        SequentialAgent::new("root")
            .sub_agent(branches)
            .sub_agent(parrot("sum", "{x}, {y}, {seen}")),
        &["go"],
    )
    .await;
    assert_eq!(test.approvals().await.len(), 2);
    approve_all(&mut test).await;
    assert_eq!(
        (test.outputs::<String>().await, quick.calls(), receiver.ids().len()),
        (vec!["x ok, y ok, 0".into()], 1, 2)
    );
    assert_eq!(test.trace().await.matches("suspended").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_loop_ends_at_exit_loop_or_its_limit_and_resumes_where_it_was() {
    for (iterations, output, payments) in [(9, "xxx", 2), (2, "xx", 2)] {
        let receiver = Receiver::default();
        let critic = Mock::new(|request| {
            if instruction(request) == "xxx" {
                Reply::call("exit_loop", "")
            } else {
                Reply::text("more")
            }
        });
        let rounds = LoopAgent::new("rounds", iterations)
            .sub_agent(parrot("writer", "{draft?}x").output_key("draft"))
            .sub_agent(
                LlmAgent::new("critic", Model::mock(&critic)).instruction("{draft}").exit_loop(),
            )
            .sub_agent(caller("payer", "", "pay", "{}").tool(receiver.tool(gated())));
        let mut test = run(
            SequentialAgent::new("root").sub_agent(rounds).sub_agent(parrot("last", "{draft}")),
            &["go"],
        )
        .await;
        approve_all(&mut test).await;
        assert_eq!(
            (test.outputs::<String>().await, receiver.ids().len()),
            (vec![output.into()], payments)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_transfer_hands_over_and_lasts_while_there_is_a_way_back() {
    for (stays, root_calls) in [(true, 1), (false, 2)] {
        let router = Mock::new(|request| {
            assert!(request.instructions.contains("- billing: Refunds."));
            Reply::call("transfer_to_agent", json!({ "agent_name": "billing" }))
        });
        let billing = caller("billing", "billed", "pay", "{}")
            .description("Refunds.")
            .tool(Receiver::default().tool(gated()));
        let billing = if stays { billing } else { billing.disallow_transfer_to_parent() };
        let mut test =
            run(LlmAgent::new("root", Model::mock(&router)).sub_agent(billing), &["go", "go"])
                .await;
        approve_all(&mut test).await;
        assert_eq!(
            (test.outputs::<String>().await, router.calls()),
            (vec!["billed ok".into(); 2], root_calls)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_transfer_to_no_such_agent_goes_back_to_the_model() {
    let root = caller("root", "told:", "transfer_to_agent", r#"{"agent_name":"nobody"}"#)
        .sub_agent(parrot("billing", ""));
    assert!(
        run(root, &["go"]).await.outputs::<String>().await[0]
            .starts_with("told: Error: `transfer_to_agent` did not run")
    );
}

#[tokio::test(start_paused = true)]
async fn an_agent_as_a_tool_sees_only_its_request_and_can_wait() {
    let inner = Mock::new(|request| match (last_result(request), &request.messages[0]) {
        (Some(result), Message::User(asked)) => {
            Reply::text(format!("{asked} {result} in {}", request.messages.len()))
        }
        _ => Reply::call("pay", "{}"),
    });
    let helper = LlmAgent::new("helper", Model::mock(&inner))
        .tool(Receiver::default().tool(gated()))
        .output_key("kept");
    let mut test = run(
        caller("root", "[{kept?}]", "helper", r#"{"request":"pay it"}"#).agent_tool(helper),
        &["go"],
    )
    .await;
    approve_all(&mut test).await;
    assert_eq!(test.outputs::<String>().await, ["[pay it ok in 3] pay it ok in 3"]);
}

#[tokio::test(start_paused = true)]
async fn callbacks_run_on_replay_too() {
    let mock = Mock::script([Reply::text("card 4242")]);
    let root = LlmAgent::new("root", Model::mock(&mock))
        .before_model_callback(|callback, request| {
            request.instruction += "Be brief.";
            callback.state.set("asked", &true).map(|()| None)
        })
        .after_model_callback(|_, reply| {
            reply.text = reply.text.replace("4242", "****");
            Ok(())
        });
    let mut test = TestRunner::new(app(root)).await;
    test.crash_at(Crash::AfterReplyStored);
    test.send("a", &"go").await;
    assert!(test.steps().await.iter().any(|step| step.kind == StepKind::ModelReplayed));
    assert_eq!((test.outputs::<String>().await, mock.calls()), (vec!["card ****".into()], 1));
    assert!(
        test.runner().show(&"a".into()).await.unwrap()[0]
            .memory
            .contains_key("semel.adk/state/asked")
    );
}

#[tokio::test(start_paused = true)]
async fn callbacks_can_change_or_stand_in_for_a_tool_a_model_or_an_agent() {
    let receiver = Receiver::default();
    let root = caller("root", "got", "pay", r#"{"n":900}"#)
        .tool(receiver.tool(gated()))
        .before_agent_callback(|callback| {
            Ok((callback.event.data.to_text() == "skip agent").then(|| "no agent".into()))
        })
        .before_model_callback(|callback, _| {
            Ok((callback.event.data.to_text() == "skip model").then(|| Reply::text("no model")))
        })
        .before_tool_callback(|callback, _, arguments| {
            *arguments = json!({ "n": 100 }).into();
            Ok((callback.event.data.to_text() == "skip tool").then(|| Json::string("no tool")))
        })
        .after_tool_callback(|_, tool, result| {
            result.content += &format!(" from {tool}");
            Ok(())
        })
        .after_agent_callback(|callback| {
            Ok((callback.event.data.to_text() == "skip agent").then(|| "not reached".into()))
        });
    let mut test = run(root, &["skip agent", "skip model", "skip tool", "go"]).await;
    assert_eq!(test.approvals().await[0].arguments.as_str(), r#"{"n":100}"#);
    approve_all(&mut test).await;
    assert_eq!(
        test.outputs::<String>().await,
        ["no agent", "no model", "got no tool from pay", "got ok from pay"]
    );
    assert_eq!(receiver.arguments(), [r#"{"n":100}"#]);
}

#[tokio::test(start_paused = true)]
async fn an_output_schema_is_enforced_and_puts_json_in_the_state() {
    let mock = Mock::script(["Sure!", r#"{"n": 1.50}"#].map(Reply::text));
    let typed = LlmAgent::new("typed", Model::mock(&mock))
        .output_schema(Schema::new(json!({ "required": ["n"] })).unwrap())
        .output_key("found");
    let test = run(
        SequentialAgent::new("root").sub_agent(typed).sub_agent(parrot("last", "{found}")),
        &["go"],
    )
    .await;
    assert_eq!(test.outputs::<String>().await, [r#"{"n":1.50}"#]);
}

#[tokio::test(start_paused = true)]
async fn a_suspension_survives_new_agents_around_it_and_stalls_if_its_own_is_gone() {
    let payer = |name| {
        caller(name, "paid", "pay", "{}")
            .tool(Receiver::default().tool(gated()))
            .output_key("result")
    };
    let mut test = run(SequentialAgent::new("root").sub_agent(payer("payer")), &["go"]).await;
    test.deploy(app(SequentialAgent::new("root").sub_agent(payer("renamed")))).await;
    approve_all(&mut test).await;
    assert_eq!(reasons(&test).await, [(Reason::Unreadable, true)]);

    let grown = SequentialAgent::new("root")
        .sub_agent(parrot("before", "{missing}"))
        .sub_agent(payer("payer"))
        .sub_agent(parrot("after", "{result}!"));
    test.deploy(app(grown)).await;
    retry_all(&mut test, false).await;
    assert_eq!(test.outputs::<String>().await, ["paid ok!"]);
}

#[tokio::test(start_paused = true)]
async fn branches_that_read_the_same_thing_each_get_their_own_result_back() {
    let (gauge, calls) = (gauge(), Arc::new(AtomicU32::new(0)));
    let reader = |name, delay| {
        let calls = calls.clone();
        let mock = Mock::new(move |request| {
            calls.fetch_add(1, Relaxed);
            last_result(request).map_or_else(|| Reply::call("gauge", "{}"), Reply::text)
        });
        LlmAgent::new(name, Model::mock(&mock.with_delay(SECOND * delay)))
            .tool(gauge.clone())
            .output_key(name)
    };
    let both =
        ParallelAgent::new("both").sub_agent(reader("slow", 5)).sub_agent(reader("quick", 1));
    let mut test = TestRunner::new(app(SequentialAgent::new("root")
        .sub_agent(both)
        .sub_agent(parrot("last", "{slow} {quick}"))))
    .await;
    test.crash_at(Crash::BeforeCommit);
    test.send("a", &"go").await;
    assert_eq!((test.outputs::<String>().await, calls.load(Relaxed)), (vec!["1 0".into()], 4));
}

#[test]
fn two_different_effects_cannot_share_a_name() {
    /// Pay.
    #[semel::tool]
    async fn pay() {}

    let tree = |first: Tool, second: Tool| {
        app(parrot("a", "").tool(first).sub_agent(parrot("b", "").tool(second))).check()
    };
    assert_eq!(tree(pay().into(), pay().into()), Ok(()));
    assert!(
        tree(pay().into(), Receiver::default().tool(gated()).into())
            .unwrap_err()
            .contains("two different side-effect tools named `pay`")
    );
}

#[tokio::test(start_paused = true)]
async fn transfers_that_callbacks_make_up_are_bounded() {
    let bounce = |name, to| {
        parrot(name, "").before_model_callback(move |_, _| {
            Ok(Some(Reply::call("transfer_to_agent", json!({ "agent_name": to }))))
        })
    };
    assert_eq!(
        reasons(&run(bounce("a", "b").sub_agent(bounce("b", "a")), &["go"]).await).await,
        [(Reason::Limit, false)]
    );
}

#[tokio::test(start_paused = true)]
async fn an_accepted_answer_ends_a_run_of_mistakes() {
    let mock = Mock::new(|request| {
        Reply::text(if matches!(request.messages.last(), Some(Message::Correction(_))) {
            "1"
        } else {
            "one"
        })
    });
    let typed =
        LlmAgent::new("typed", Model::mock(&mock)).output_schema(Schema::new(json!({})).unwrap());
    assert_eq!(
        run(LoopAgent::new("rounds", 6).sub_agent(typed), &["go"]).await.outputs::<u32>().await,
        [1]
    );
}
