//! A conversation cannot wedge.

use std::sync::Arc;

use parking_lot::Mutex;
use semel::model::{Finish, Message, Mock, Model, Reply, Request};
use semel::pydantic::Agent;
use semel::testkit::{Crash, TestRunner};
use semel::*;

use crate::support::*;

/// A model that follows a script, and keeps the last conversation that it was sent.
struct Watched {
    mock: Mock,
    last: Arc<Mutex<Vec<Message>>>,
}

impl Watched {
    fn new(replies: impl Into<Vec<Reply>>) -> Self {
        let (last, replies) = (Arc::new(Mutex::new(Vec::new())), replies.into());
        let seen = last.clone();
        let mock = Mock::new(move |request| {
            *seen.lock() = request.messages.to_vec();
            replies[request.replies_in_turn().min(replies.len() - 1)].clone()
        });
        Self { mock, last }
    }

    fn agent(&self) -> Agent {
        Agent::new("agent", Model::mock(&self.mock))
    }

    fn transcript(&self) -> String {
        let line = |message: &Message| match message {
            Message::User(text) | Message::Correction(text) | Message::Aside(text) => {
                format!("user: {text}\n")
            }
            Message::Assistant(reply) => {
                format!("model: {}({} calls)\n", reply.text, reply.calls.len())
            }
            Message::Results(results) => {
                results.iter().map(|result| format!("result: {}\n", result.content)).collect()
            }
        };
        self.last.lock().iter().map(line).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn every_call_has_one_result_after_a_denial_a_cancel_a_timeout_and_a_crash() {
    let (receiver, model) =
        (Receiver::default(), Watched::new([Reply::call("pay", "{}"), Reply::text("bye")]));
    let mut test = TestRunner::new(model.agent().tool(receiver.tool(gated())).build()).await;
    for name in ["denied", "cancelled", "timed out", "crashed", "next"] {
        test.send("a", &name).await;
    }
    test.decide(test.approvals().await[0].id, Decision::Deny).await;
    test.runner().cancel(test.approvals().await[0].activation).await.unwrap();
    test.advance(DAY).await;
    test.crash_at(Crash::AfterEffect);
    test.decide(test.approvals().await[0].id, Decision::Approve).await;
    test.advance(DAY).await;
    insta::assert_snapshot!(model.transcript(), @r#"
    user: denied
    model: (1 calls)
    result: Error: a person denied it, and it did not run
    model: bye(0 calls)
    user: timed out
    model: (1 calls)
    result: Error: its approval timed out, so it was denied and did not run
    model: bye(0 calls)
    user: crashed
    model: (1 calls)
    result: Error: it was started, and it is unknown whether it took effect
    model: bye(0 calls)
    user: next
    "#);
}

#[tokio::test(start_paused = true)]
async fn calls_that_share_an_id_are_kept_apart_and_a_finished_sibling_does_not_run_again() {
    let reads = Arc::new(Mutex::new(0));
    let counted = reads.clone();
    let look: ReadTool = ReadTool::new(
        spec("look"),
        Typed::new(move |_: Json, _| {
            *counted.lock() += 1;
            std::future::ready(Ok("seen"))
        }),
    );
    let mut reply =
        Reply::call("pay", r#"{"n":1}"#).and_call("look", "").and_call("pay", r#"{"n":2.50}"#);
    reply.calls.iter_mut().for_each(|call| call.id = "same".into());
    let (receiver, model) = (Receiver::default(), Watched::new([reply, Reply::text("bye")]));
    let mut test =
        TestRunner::new(model.agent().tool(look).tool(receiver.tool(gated())).build()).await;
    test.send("a", &"go").await;
    for approval in test.approvals().await {
        test.restart().await;
        test.decide(
            approval.id,
            if approval.arguments.as_str().contains('2') {
                Decision::Approve
            } else {
                Decision::Deny
            },
        )
        .await;
    }
    assert_eq!(
        (receiver.arguments(), *reads.lock(), model.mock.calls()),
        (vec![r#"{"n":2.50}"#.into()], 1, 2)
    );
    insta::assert_snapshot!(model.transcript(), @r#"
    user: go
    model: (3 calls)
    result: Error: a person denied it, and it did not run
    result: seen
    result: ok
    "#);
}

#[tokio::test(start_paused = true)]
async fn bad_and_cut_off_calls_run_nothing_and_go_back_a_bounded_number_of_times() {
    let cut_off = Reply { finish: Finish::CutOff, ..Reply::call("pay", r#"{"n":1}"#) };
    let bad =
        Reply::call("pay", r#"{"n":"one"}"#).and_call("pay", r#"{"n":1"#).and_call("pay", "[]");
    let (receiver, model) =
        (Receiver::default(), Watched::new([cut_off, bad, Reply::call("steal", "{}")]));
    let mut test =
        TestRunner::new(model.agent().tool(receiver.tool(Effect::default())).build()).await;
    test.send("a", &"go").await;
    assert_eq!(
        (reasons(&test).await, model.mock.calls(), receiver.ids()),
        (vec![(Reason::BadArguments, false)], 4, vec![])
    );
    insta::assert_snapshot!(model.transcript(), @r#"
    user: go
    model: (1 calls)
    result: Error: the reply was cut off at the token limit, so this call did not run; send it again, shorter
    model: (3 calls)
    result: Error: `pay` did not run: `n`: value is not of type "number"
    result: Error: `pay` did not run: the arguments are not valid JSON, and may have been cut off: EOF while parsing an object at line 1 column 6
    result: Error: `pay` did not run: the arguments must be a JSON object
    model: (1 calls)
    result: Error: there is no tool "steal"; the tools are ["pay"]
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_typed_output_is_validated_with_bounded_retries() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    struct Offer {
        cents: u32,
    }

    let model = Watched::new(
        ["Sure!", r#"{"cents":-1}"#, r#"{"cents":900}"#, "```json\n{\"cents\": 5}\n```"]
            .map(Reply::text),
    );
    let agent = |retries| {
        let agent = Agent::with_deps("agent", Model::mock(&model.mock), Arc::new(100_u32))
            .output::<Offer>()
            .retries(retries);
        agent
            .validate(
                |most, offer| {
                    if offer.cents > *most { Err(format!("at most {most}")) } else { Ok(()) }
                },
            )
            .build()
    };
    let mut test = TestRunner::new(agent(2)).await;
    test.send("a", &"go").await;
    assert_eq!(reasons(&test).await, [(Reason::BadOutput, false)]);
    test.deploy(agent(3)).await;
    retry_all(&mut test, false).await;
    assert_eq!((test.outputs::<Offer>().await, model.mock.calls()), (vec![Offer { cents: 5 }], 4));
    insta::assert_snapshot!(model.transcript(), @r#"
    user: go
    model: Sure!(0 calls)
    user: Your answer was not accepted: it must be only JSON that fits {"type":"object","properties":{"cents":{"type":"integer","format":"uint32","minimum":0}},"required":["cents"]}, and is not JSON: expected value at line 1 column 1. Fix that and answer again.
    model: {"cents":-1}(0 calls)
    user: Your answer was not accepted: `cents`: value is less than the minimum of 0. Fix that and answer again.
    model: {"cents":900}(0 calls)
    user: Your answer was not accepted: at most 100. Fix that and answer again.
    "#);
}

fn turns(request: &Request<'_>) -> usize {
    request.messages.iter().filter(|message| matches!(message, Message::User(_))).count()
}

#[tokio::test(start_paused = true)]
async fn history_is_cut_at_turn_boundaries() {
    for (history, sent) in [(0, ["1"; 4]), (2, ["1", "2", "3", "3"])] {
        let mock = Mock::new(|request| {
            assert!(matches!(request.messages[0], Message::User(_)));
            if request.replies_in_turn() == 0 {
                Reply::call("pay", "{}")
            } else {
                Reply::text(turns(request).to_string())
            }
        });
        let agent = Agent::new("agent", Model::mock(&mock))
            .history(history)
            .tool(Receiver::default().tool(Effect::default()));
        let mut test = TestRunner::new(agent.build()).await;
        for _ in sent {
            test.send("a", &()).await;
        }
        assert_eq!(test.outputs::<String>().await, sent);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overflow_trims_once_and_then_fails_without_wedging_the_key() {
    let mock = Mock::fallible(|request| match turns(request) {
        turns if turns > 4 || request.turn().0.contains("huge") => {
            Err((400, "prompt is too long".into()))
        }
        turns => Ok(Reply::text(turns.to_string())),
    });
    let mut test = TestRunner::new(Agent::new("agent", Model::mock(&mock)).build()).await;
    for event in ["a", "b", "c", "d", "overflows", "huge", "e"] {
        test.send("a", &event).await;
    }
    assert_eq!(test.outputs::<String>().await, ["1", "2", "3", "4", "1", "4"]);
    assert_eq!((reasons(&test).await, mock.calls()), (vec![(Reason::ContextOverflow, false)], 9));
}

#[tokio::test(start_paused = true)]
async fn a_long_conversation_never_reaches_the_memory_limit() {
    let agent = Watched::new([Reply::text("ok")]).agent().history(usize::MAX).build();
    let mut test =
        TestRunner::new(agent.configure(|settings| settings.limits.memory = ByteSize::kib(4)))
            .await;
    for size in [500; 30].into_iter().chain([9000, 500]) {
        test.send("a", &"x".repeat(size)).await;
    }
    assert_eq!(test.status().await, Status { completed: 32, ..Status::default() });
}

#[tokio::test(start_paused = true)]
async fn a_suspension_resumes_under_new_instructions_tools_and_model() {
    let (receiver, old) = (Receiver::default(), Watched::new([Reply::call("pay", "{}")]));
    let mut test =
        TestRunner::new(old.agent().instructions("old").tool(receiver.tool(gated())).build()).await;
    test.send("a", &"go").await;
    let new = Mock::new(|request| {
        Reply::text(format!("{} with {} tools", request.instructions, request.tools.len()))
    });
    let extra = receiver.tool(Effect::default()).configure(|spec, _| spec.name = "extra".into());
    test.deploy(
        Agent::new("agent", Model::mock(&new))
            .instructions("new")
            .tool(extra)
            .tool(receiver.tool(gated()))
            .build(),
    )
    .await;
    test.decide(test.approvals().await[0].id, Decision::Approve).await;
    assert_eq!(
        (test.outputs::<String>().await, receiver.ids().len()),
        (vec!["new with 2 tools".into()], 1)
    );
}
