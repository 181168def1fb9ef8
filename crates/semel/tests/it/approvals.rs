//! Approvals bind, and one suspension covers all pending work.

use semel::testkit::TestRunner;
use semel::*;

use crate::support::*;

async fn refusal(test: &TestRunner, id: IntentId, decision: Decision) -> String {
    test.runner().decide(id, decision).await.unwrap_err().to_string().replace(&id.to_string(), "ID")
}

#[tokio::test(start_paused = true)]
async fn two_approvals_are_answered_out_of_order_with_events_queued_behind() {
    let receiver = Receiver::default();
    let agent = with(&receiver.tool(gated()), async |tool, ctx| {
        let ids = ctx
            .event()
            .parse::<Vec<u32>>()?
            .into_iter()
            .map(|n| ctx.act(&tool, json!({ "n": n }).into()));
        let mut answers = Vec::new();
        for id in ids.collect::<Result<Vec<_>, _>>()? {
            answers.push(ctx.wait(id).await?);
        }
        Ok(answers)
    });
    let mut test = TestRunner::new(agent.effect(receiver.tool(gated()))).await;
    test.send("a", &[1, 2]).await;
    test.send("a", &[0; 0]).await;
    let mut open = test.approvals().await;
    open.sort_by_key(|approval| approval.arguments.to_string());

    test.decide(open[1].id, Decision::Approve).await;
    test.restart().await;
    let status = test.status().await;
    assert_eq!((status.approvals, status.waiting, status.queued, status.completed), (1, 1, 1, 0));
    test.decide(open[0].id, Decision::Deny).await;
    assert_eq!(receiver.arguments(), [r#"{"n":2}"#]);
    insta::assert_snapshot!(test.trace().await, @r#"
    a: accepted
    a: started
    a: suspended (2 open)
    a: approval requested for pay
    a: approval requested for pay
    a: accepted
    a: approval approved
    a: effect pay started
    a: effect done
    a: approval denied
    a: started
    a: completed: ["denied",{"done":"ok"}]
    a: started
    a: completed: []
    "#);
}

#[tokio::test(start_paused = true)]
async fn the_first_decision_stands() {
    let receiver = Receiver::default();
    let mut test = relay_one(receiver.tool(gated())).await;
    let id = test.approvals().await[0].id;
    insta::assert_snapshot!(refusal(&test, id, Decision::Value(json!({ "n": 9 }).into())).await, @"ID takes a yes or a no, and no value: what runs is exactly what was shown");
    for _ in 0..2 {
        test.decide(id, Decision::Approve).await;
        test.restart().await;
    }
    insta::assert_snapshot!(refusal(&test, id, Decision::Deny).await, @"approval ID has already been closed, and that stands: approved");
    assert_eq!(receiver.arguments(), [r#"{"n":1}"#]);
}

#[tokio::test(start_paused = true)]
async fn each_policy_applies_at_the_deadline_and_a_late_decision_is_refused() {
    for (on_timeout, days, outputs) in
        [(OnTimeout::Deny, 1, 1), (OnTimeout::Drop, 1, 0), (OnTimeout::Escalate(2), 3, 1)]
    {
        let (receiver, approval) =
            (Receiver::default(), Approval { on_timeout, ..Approval::default() });
        let mut test =
            relay_one(receiver.tool(Effect { approval: Some(approval), ..Effect::default() }))
                .await;
        test.restart().await;
        test.advance(DAY * days - SECOND).await;
        let id = test.approvals().await[0].id;
        test.advance(SECOND).await;

        assert!(refusal(&test, id, Decision::Approve).await.contains("timed out at its deadline"));
        assert_eq!(test.outputs::<Answer>().await, vec![Answer::TimedOut; outputs]);
        assert_eq!((test.status().await.cancelled, receiver.ids().len()), (1 - outputs as u64, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_withdraws_an_approval_and_frees_the_key() {
    let receiver = Receiver::default();
    let mut test = relay_one(receiver.tool(gated())).await;
    for n in [2, 3] {
        test.send("a", &json!({ "n": n })).await;
    }
    let (first, queued) = (
        test.approvals().await.remove(0),
        test.runner().show(&"a".into()).await.unwrap()[0].queue[0].id,
    );
    for id in [queued, first.activation] {
        test.runner().cancel(id).await.unwrap();
        assert!(test.runner().cancel(id).await.is_err());
    }
    test.settle().await;
    assert!(refusal(&test, first.id, Decision::Approve).await.contains("withdrawn"));
    test.decide(test.approvals().await[0].id, Decision::Approve).await;
    assert_eq!(receiver.arguments(), [r#"{"n":3}"#]);
    assert_eq!(test.status().await, Status { completed: 1, cancelled: 2, ..Status::default() });
}

#[tokio::test(start_paused = true)]
async fn a_question_takes_a_value_and_its_denial_or_timeout_is_not_one() {
    let agent = with(&(), async |(), ctx| {
        ctx.wait(ctx.ask("colour", &"Which?", Approval::default())?).await?.parse::<Json>()
    });
    let mut test = TestRunner::new(agent).await;
    for key in ["answered", "denied", "ignored"] {
        test.send(key, &()).await;
    }
    let open = test.approvals().await;
    insta::assert_snapshot!(refusal(&test, open[0].id, Decision::Approve).await, @"ID is a question, so it needs a value, or a denial");
    test.decide(open[0].id, Decision::Value(json!(false).into())).await;
    test.decide(open[1].id, Decision::Deny).await;
    test.advance(DAY).await;
    assert_eq!((test.outputs::<bool>().await, test.failures().await.len()), (vec![false], 2));
}

#[tokio::test(start_paused = true)]
async fn the_approver_sees_the_final_arguments_and_a_deploy_cannot_change_them() {
    mod before {
        /// Refund.
        #[semel::tool(approval)]
        pub(super) async fn refund(cents: u64, #[serde(default)] fee: u64) -> u64 {
            cents - fee
        }
    }
    mod after {
        /// Refund.
        #[semel::tool(approval)]
        pub(super) async fn refund(
            cents: u64,
            #[serde(default)] fee: u64,
            #[serde(default)] bonus: u64,
        ) -> u64 {
            cents - fee + bonus
        }
    }
    let mock = model::Mock::script([
        model::Reply::call("refund", r#"{"cents": 500}"#),
        model::Reply::text("done"),
    ]);
    let agent = || pydantic::Agent::new("agent", model::Model::mock(&mock));
    let mut test = TestRunner::new(agent().tool(before::refund).build()).await;
    test.send("a", &()).await;
    let approval = test.approvals().await.remove(0);
    assert_eq!(approval.arguments.as_str(), r#"{"cents":500,"fee":0}"#);

    test.deploy(agent().tool(after::refund).build()).await;
    test.decide(approval.id, Decision::Approve).await;
    let held = test.runner().wait(approval.id).await.unwrap();
    insta::assert_snapshot!(held.note.unwrap(), @r#"the tool no longer takes its stored arguments: it would run with {"cents":500,"fee":0,"bonus":0}"#);
}
