//! Never paid for twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use semel::model::Mock;
use semel::testkit::{Crash, TestRunner};
use semel::*;

use crate::support::*;

async fn twice(mock: Mock, ctx: Context) -> Result<[String; 2], Error> {
    let prompt = format!("{} {}", ctx.now().await?, ctx.random());
    Ok([ask(&ctx, &mock, &prompt).await?, ask(&ctx, &mock, &prompt).await?])
}

#[tokio::test(start_paused = true)]
async fn a_crash_repeats_only_the_call_whose_reply_was_not_stored() {
    let cases = [
        (Crash::BeforeReplyStored, ["1", "2"]),
        (Crash::AfterReplyStored, ["0", "1"]),
        (Crash::BeforeCommit, ["0", "1"]),
        (Crash::AfterCommit, ["0", "1"]),
    ];
    for (point, replies) in cases {
        let mut test = TestRunner::new(with(&counting_model().with_delay(SECOND), twice)).await;
        test.crash_at(point);
        test.send("a", &()).await;
        assert_eq!(test.crashes(), 1);
        assert_eq!(test.outputs::<[String; 2]>().await, [replies], "{point:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn neither_keys_nor_events_share_replies() {
    let mut test =
        TestRunner::new(with(&counting_model(), async |mock, ctx| ask(&ctx, &mock, "same").await))
            .await;
    for key in ["a", "b", "a"] {
        test.crash_at(Crash::BeforeCommit);
        test.send(key, &()).await;
    }
    assert_eq!(test.outputs::<String>().await, ["0", "1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn replies_survive_a_failure_and_replay_in_any_order_unless_the_retry_is_fresh() {
    for (fresh, expected) in [(false, ["1", "0"]), (true, ["2", "3"])] {
        let agent = with(
            &(counting_model(), Arc::new(AtomicBool::new(false))),
            async |(mock, retried), ctx| {
                let retried = retried.swap(true, Relaxed);
                let prompts = if retried { ["y", "x"] } else { ["x", "y"] };
                let replies =
                    [ask(&ctx, &mock, prompts[0]).await?, ask(&ctx, &mock, prompts[1]).await?];
                if retried { Ok(replies) } else { Err(Error::agent("a bug")) }
            },
        );
        let mut test = TestRunner::new(agent).await;
        test.send("a", &()).await;
        retry_all(&mut test, fresh).await;
        assert_eq!(test.outputs::<[String; 2]>().await, [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_reply_that_is_on_its_way() {
    let mock = counting_model().with_delay(SECOND * 10);
    let mut test = TestRunner::new(with(&mock, twice)).await;
    test.runner().submit("agent", vec![Event::new("a", json!({}))], None).await.unwrap();
    tokio::time::sleep(SECOND).await;
    test.runner().shutdown().await.unwrap();
    assert_eq!(mock.calls(), 1);
    test.restart().await;
    assert_eq!(test.outputs::<[String; 2]>().await, [["0", "1"]]);
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_resumes_from_a_snapshot_polls_afresh() {
    struct Poll(ReadTool<Json, u32>);

    #[async_trait]
    impl Agent for Poll {
        async fn run(&self, ctx: &Context, input: Input) -> Result<Flow, Error> {
            let mut seen: Vec<u32> = Vec::new();
            if let Input::Resume { snapshot, answers } = input {
                assert!(answers.iter().map(|(_, answer)| answer).eq([&Answer::Woke]));
                seen = snapshot.parse()?;
            }
            seen.push(ctx.read(&self.0, json!({}).into()).await?.map_err(Error::agent)?);
            if seen.len() == 3 {
                return Ok(Flow::Complete(Json::of(&seen)?));
            }
            ctx.sleep(SECOND);
            Ok(Flow::Suspend(Json::of(&seen)?))
        }
    }

    let mut test = TestRunner::new(Definition::new("poll", Poll(gauge()))).await;
    test.send("a", &()).await;
    for _ in 0..2 {
        test.crash_at(Crash::BeforeCommit);
        test.advance(SECOND).await;
    }
    assert_eq!((test.outputs::<Vec<u32>>().await, test.crashes()), (vec![vec![0, 1, 2]], 2));
}

#[tokio::test(start_paused = true)]
async fn code_that_runs_again_is_told_the_same_and_changes_nothing_twice() {
    let agent = with(&(counting_model(), gauge()), async |(mock, gauge), ctx| {
        let mut told = Vec::new();
        if ctx.key().as_str() == "a" {
            for _ in 0..3 {
                let reading = ctx.read(&gauge, json!({}).into()).await?.unwrap();
                let count = count(ctx.clone(), ctx.event().clone()).await?;
                ctx.memory().append("log", &count)?;
                ctx.send("agent", "b", &())?;
                let log = ctx.memory().last::<u32>("log", 9).await?;
                told.push(format!("{reading} {count} {log:?} {}", ask(&ctx, &mock, "same").await?));
                let _ = ctx.wait(ctx.sleep(SECOND)).await?;
            }
        }
        Ok(told.join(" | "))
    });
    let mut test = TestRunner::new(agent).await;
    test.send("a", &()).await;
    for _ in 0..3 {
        test.restart().await;
        test.advance(SECOND).await;
    }
    assert_eq!(
        test.outputs::<String>().await,
        ["", "", "", "0 1 [1] 0 | 1 2 [1, 2] 1 | 2 3 [1, 2, 3] 2"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_changed_prompt_stalls_as_diverged_and_causes_no_second_effect() {
    let (receiver, mock) = (Receiver::default(), counting_model());
    let version = |prompt| {
        let agent = with(
            &(mock.clone(), receiver.tool(gated()), prompt),
            async |(mock, tool, prompt), ctx| {
                let amount: u32 = ask(&ctx, &mock, prompt).await?.parse().unwrap();
                ctx.wait(ctx.act(&tool, json!({ "n": amount }).into())?).await
            },
        );
        agent.effect(receiver.tool(gated()))
    };
    let mut test = TestRunner::new(version("old")).await;
    test.send("a", &()).await;
    test.deploy(version("new")).await;
    test.decide(test.approvals().await[0].id, Decision::Approve).await;
    assert_eq!(
        (reasons(&test).await, test.approvals().await.len()),
        (vec![(Reason::Diverged, true)], 0)
    );

    // Even a fresh retry keeps the replies that a commit was built on.
    test.deploy(version("old")).await;
    retry_all(&mut test, true).await;
    assert_eq!(
        (test.outputs::<Answer>().await, receiver.arguments(), mock.calls()),
        (vec![done()], vec![r#"{"n":0}"#.into()], 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_section_that_finished_is_new_when_its_name_is_used_again() {
    struct Rounds(EffectTool);

    #[async_trait]
    impl Agent for Rounds {
        async fn run(&self, ctx: &Context, input: Input) -> Result<Flow, Error> {
            let mut round =
                if let Input::Resume { snapshot, .. } = input { snapshot.parse()? } else { 0 };
            let pay = async |ctx: Context| ctx.wait(ctx.act(&self.0, json!({}).into())?).await;
            while round < 3 && ctx.section("pay", pay).await?.is_some() {
                round += 1;
            }
            Ok(if round == 3 { Flow::Complete } else { Flow::Suspend }(Json::of(&round)?))
        }
    }

    let receiver = Receiver::default();
    let tool = receiver.tool(Effect::default());
    let mut test =
        TestRunner::new(Definition::new("rounds", Rounds(tool.clone())).effect(tool)).await;
    test.send("a", &()).await;
    assert_eq!(test.outputs::<u32>().await, [3]);
    assert_eq!(receiver.ids().into_iter().collect::<std::collections::BTreeSet<_>>().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_the_code_got_past_is_met_again() {
    let failed = AtomicBool::new(false);
    let mock = Mock::fallible(move |_| {
        if failed.swap(true, Relaxed) {
            Ok(model::Reply::text("7"))
        } else {
            Err((400, String::new()))
        }
    });
    let receiver = Receiver::default();
    let agent =
        with(&(mock.clone(), receiver.tool(Effect::default())), async |(mock, tool), ctx| {
            let amount = ask(&ctx, &mock, "how much?").await.map_or(0, |reply| reply.len());
            ctx.wait(ctx.act(&tool, json!({ "n": amount }).into())?).await
        });
    let mut test = TestRunner::new(agent.effect(receiver.tool(Effect::default()))).await;
    test.send("a", &()).await;
    assert_eq!((test.outputs::<Answer>().await, mock.calls()), (vec![done()], 1));
}

/// Records are stored in one way while an activation is young, and in another later.
#[tokio::test(start_paused = true)]
async fn a_long_activation_reads_its_latest_records_whenever_it_is_restarted() {
    for restart_at in 0..8 {
        let agent = Definition::from_fn("naps", |ctx, _| async move {
            let mut times = Vec::new();
            for _ in 0..8 {
                times.push(ctx.now().await?.millis());
                let _ = ctx.wait(ctx.sleep(DAY)).await?;
            }
            Ok(times.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>())
        });
        let mut test = TestRunner::new(agent).await;
        test.send("a", &()).await;
        for day in 0..8 {
            if day == restart_at {
                test.restart().await;
            }
            test.advance(DAY).await;
        }
        assert_eq!(test.outputs::<Vec<u64>>().await, [[86_400_000; 7]]);
    }
}
