//! Effects happen once.

use std::sync::Arc;

use parking_lot::Mutex;
use semel::testkit::{Crash, TestRunner};
use semel::*;

use crate::support::*;

async fn crashed(receiver: &Receiver, effect: Effect, point: Crash) -> TestRunner {
    let mut test = TestRunner::new(relay(receiver.tool(effect))).await;
    test.crash_at(point);
    test.send("a", &json!({ "n": 1 })).await;
    assert_eq!(test.crashes(), 1);
    test
}

#[tokio::test(start_paused = true)]
async fn an_effect_is_not_sent_before_its_commit_is_stored() {
    let receiver = Receiver::default();
    let test = crashed(&receiver, Effect::default(), Crash::BeforeCommit).await;
    assert_eq!((receiver.ids().len(), test.outputs::<Answer>().await), (1, vec![done()]));
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_effect_is_sent_again_under_the_same_id_after_a_crash() {
    let receiver = Receiver::default();
    let test = crashed(&receiver, Effect::idempotent(), Crash::AfterEffect).await;
    assert_eq!(receiver.ids(), [receiver.ids()[0]; 2]);
    insta::assert_snapshot!(test.trace().await, @r#"
    a: accepted
    a: started
    a: suspended (1 open)
    a: effect pay started
    a: effect delayed: the process stopped while it was being sent
    a: effect pay started
    a: effect done
    a: started
    a: completed: {"done":"ok"}
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_plain_effect_is_unknown_after_a_crash_until_a_person_settles_it() {
    let found = Json::string("found");
    let failed = Answer::Failed("a person found that it did not happen".into());
    let cases = [
        (Crash::AfterEffect, Resolution::Done(found.clone()), Answer::Done(found), 1),
        (Crash::BeforeEffect, Resolution::Failed, failed, 0),
        (Crash::BeforeEffect, Resolution::Retry, done(), 1),
    ];
    for (point, resolution, answer, sends) in cases {
        let receiver = Receiver::default();
        let mut test = crashed(&receiver, Effect::default(), point).await;
        test.advance(DAY / 2).await;
        test.restart().await;
        let id = test.unknown_effects().await[0].id;
        test.runner().resolve(id, resolution).await.unwrap();
        test.settle().await;
        assert_eq!(
            (test.outputs::<Answer>().await, receiver.ids()),
            (vec![answer], vec![id; sends])
        );
        assert!(test.runner().resolve(id, Resolution::Retry).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn at_its_deadline_the_agent_is_told_and_a_repeat_needs_approval() {
    let receiver = Receiver::default();
    let mut test = crashed(&receiver, Effect::default(), Crash::AfterEffect).await;
    test.advance(DAY).await;
    test.send("a", &json!({ "n": 2 })).await;
    test.advance(DAY * 30).await;
    test.send("a", &json!({ "n": 1 })).await;
    assert_eq!(receiver.arguments(), [r#"{"n":1}"#, r#"{"n":2}"#]);

    let approval = test.approvals().await.remove(0);
    assert!(approval.note.unwrap().contains("may already have taken effect"));
    test.decide(approval.id, Decision::Approve).await;
    assert_eq!(receiver.ids().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn slow_is_not_dead_and_a_timeout_is_not_a_failure() {
    let receiver = Receiver { delay: SECOND * 600, ..Receiver::default() };
    let patient = receiver.tool(Effect::default()).configure(|spec, _| spec.timeout = SECOND * 601);
    assert_eq!(relay_one(patient).await.outputs::<Answer>().await, [done()]);

    let mut test = relay_one(receiver.tool(Effect::default())).await;
    test.advance(DAY / 2).await;
    assert_eq!((test.unknown_effects().await.len(), receiver.ids().len()), (1, 2));
    test.advance(DAY).await;
    assert_eq!(test.outputs::<Answer>().await, [Answer::Unknown]);
}

#[tokio::test(start_paused = true)]
async fn what_a_tool_says_decides_whether_it_is_sent_again() {
    let why = || "why".to_owned();
    let cases = [
        (Effect::default(), ToolError::Unsent(why()), 2, Some(done())),
        (Effect::default(), ToolError::InDoubt(why()), 1, None),
        (Effect::default(), ToolError::Busy(why()), 1, Some(Answer::Failed(why()))),
        (Effect::idempotent(), ToolError::InDoubt(why()), 2, Some(done())),
        (Effect::idempotent(), ToolError::Busy(why()), 2, Some(done())),
        (Effect::idempotent(), ToolError::Failed(why()), 1, Some(Answer::Failed(why()))),
    ];
    for (effect, fault, sends, answer) in cases {
        let receiver = Receiver::default();
        receiver.faults.lock().push(fault.clone());
        let mut test = relay_one(receiver.tool(effect)).await;
        test.advance(SECOND * 60).await;
        assert_eq!(
            (receiver.ids().len(), test.outputs::<Answer>().await.pop()),
            (sends, answer),
            "{fault:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_can_never_be_sent_expires_and_one_always_in_doubt_becomes_unknown() {
    for (fault, answer) in [
        (ToolError::Unsent(String::new()), Answer::Expired),
        (ToolError::InDoubt(String::new()), Answer::Unknown),
    ] {
        let receiver =
            Receiver { faults: Arc::new(vec![fault; 1000].into()), ..Receiver::default() };
        let mut test = relay_one(receiver.tool(Effect::idempotent())).await;
        test.advance(DAY).await;
        let sends = receiver.ids().len();
        test.advance(DAY).await;
        assert_eq!((test.outputs::<Answer>().await, receiver.ids().len()), (vec![answer], sends));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_hook_settles_a_doubt() {
    #[derive(Default)]
    struct Bank {
        paid: Mutex<Vec<IntentId>>,
        asked: Mutex<u32>,
    }

    /// Pay.
    #[tool(reconcile = find)]
    async fn pay(#[deps] bank: &Bank, #[call] call: Call, n: u32) -> u32 {
        bank.paid.lock().extend(call.intent);
        n
    }

    async fn find(
        bank: &Bank,
        arguments: PayArgs,
        call: Call,
    ) -> Result<Reconciled<u32>, ToolError> {
        *bank.asked.lock() += 1;
        match (*bank.asked.lock(), bank.paid.lock().contains(&call.intent.unwrap())) {
            (1, _) => Err(ToolError::failed("the bank is down")),
            (_, true) => Ok(Reconciled::Done(arguments.n)),
            (_, false) => Ok(Reconciled::NotDone),
        }
    }

    for point in [Crash::BeforeEffect, Crash::AfterEffect] {
        let bank = Arc::new(Bank::default());
        let agent = with(&pay(bank.clone()), async |pay, ctx| {
            ctx.wait(ctx.act(&pay, PayArgs { n: 7 })?).await?.parse::<u32>()
        });
        let mut test = TestRunner::new(agent.effect(pay(bank.clone()))).await;
        test.crash_at(point);
        test.send("a", &()).await;
        test.advance(SECOND * 10).await;
        assert_eq!(
            (test.outputs::<u32>().await, bank.paid.lock().len(), *bank.asked.lock()),
            (vec![7], 1, 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_over_the_limit_is_named_and_the_effect_is_not_repeated() {
    let receiver = Receiver::default();
    let mut test = TestRunner::new(
        relay(receiver.tool(Effect::idempotent()))
            .configure(|settings| settings.limits.tool_result = ByteSize(3)),
    )
    .await;
    test.send("a", &json!({})).await;
    test.advance(DAY).await;
    assert_eq!(receiver.ids().len(), 1);
    insta::assert_snapshot!(test.outputs::<Json>().await[0], @r#"{"done":"It was done, but the result of `pay` is 4 bytes, over the limit of 3 B (`limits.tool_result`)."}"#);
}

/// Two effects of a tool that runs one at a time: one is started, and one waits its turn.
async fn one_started_one_waiting(receiver: &Receiver) -> (TestRunner, ActivationId) {
    let tool = receiver
        .tool(Effect::default())
        .configure(|spec, _| spec.max_concurrency = 1.try_into().unwrap());
    let agent = with(&tool, async |tool, ctx| {
        let ids = [ctx.act(&tool, json!({}).into())?, ctx.act(&tool, json!({}).into())?];
        Ok([ctx.wait(ids[0]).await?, ctx.wait(ids[1]).await?])
    });
    let test = TestRunner::new(agent.effect(tool)).await;
    let admitted =
        test.runner().submit("agent", vec![Event::new("a", json!({}))], None).await.unwrap();
    tokio::time::sleep(SECOND).await;
    let Admission::Accepted(id) = admitted[0] else { panic!() };
    (test, id)
}

#[tokio::test(start_paused = true)]
async fn cancel_lets_a_started_effect_finish_and_starts_no_other() {
    let receiver = Receiver { delay: SECOND * 10, ..Receiver::default() };
    let (mut test, id) = one_started_one_waiting(&receiver).await;
    test.runner().cancel(id).await.unwrap();
    test.settle().await;
    assert_eq!(receiver.ids().len(), 1);
    insta::assert_snapshot!(test.trace().await, @"
    a: accepted
    a: started
    a: suspended (2 open)
    a: effect pay started
    a: effect ended: it was cancelled, and did not run
    a: effect done
    a: cancelled
    ");
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_a_started_effect_finish_and_leaves_the_other_for_later() {
    let receiver = Receiver { delay: SECOND * 10, ..Receiver::default() };
    let (mut test, _) = one_started_one_waiting(&receiver).await;
    test.runner().shutdown().await.unwrap();
    assert_eq!(receiver.ids().len(), 1);
    test.restart().await;
    assert_eq!(test.outputs::<[Answer; 2]>().await, [[done(), done()]]);
    assert_ne!(receiver.ids()[0], receiver.ids()[1]);
}

#[tokio::test(start_paused = true)]
async fn an_output_waits_for_effects_that_the_agent_did_not_wait_for() {
    let receiver = Receiver::default();
    let agent = with(&receiver.tool(gated()), async |tool, ctx| {
        ctx.act(&tool, json!({}).into()).map(|_| "sent")
    });
    // The copy that the runner knows has no gate, and must not lift the other's.
    let mut test = TestRunner::new(agent.effect(receiver.tool(Effect::default()))).await;
    test.send("a", &()).await;
    assert!(test.outputs::<String>().await.is_empty() && receiver.ids().is_empty());
    test.decide(test.approvals().await[0].id, Decision::Approve).await;
    assert_eq!((test.outputs::<String>().await, receiver.ids().len()), (vec!["sent".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn an_effect_whose_tool_was_removed_waits_for_it_to_come_back() {
    let receiver = Receiver::default();
    let mut test = relay_one(receiver.tool(gated())).await;
    test.deploy(Definition::from_fn("relay", count)).await;
    test.decide(test.approvals().await[0].id, Decision::Approve).await;
    let waits = test.runner().waits(Attention::Retrying, None).await.unwrap();
    assert!(waits[0].note.as_ref().unwrap().contains("no longer has a side-effect tool `pay`"));
    test.deploy(relay(receiver.tool(gated()))).await;
    assert_eq!(test.outputs::<Answer>().await, [done()]);
}

#[tokio::test(start_paused = true)]
async fn a_set_is_the_same_argument_in_any_order() {
    /// Tag.
    #[tool]
    async fn tag(tags: std::collections::HashSet<u32>) -> usize {
        tags.len()
    }

    let agent = with(&(), async |(), ctx| {
        ctx.wait(ctx.act(&tag(), TagArgs { tags: (0..20).collect() })?).await
    });
    let mut test = TestRunner::new(agent.effect(tag())).await;
    test.crash_at(Crash::AfterEffect);
    test.send("a", &()).await;
    test.advance(DAY).await;
    test.send("a", &()).await;
    test.decide(test.approvals().await[0].id, Decision::Approve).await;
    assert_eq!(test.outputs::<Answer>().await, [Answer::Unknown, Answer::Done(json!(20).into())]);
}
