//! All or nothing; failure is visible and recoverable.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use semel::model::{Mock, Reply};
use semel::testkit::TestRunner;
use semel::*;

use crate::support::*;

async fn echo(mock: Mock, ctx: Context) -> Result<String, Error> {
    ask(&ctx, &mock, ctx.key().as_str()).await
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_fails_panics_or_times_out_leaves_nothing_and_its_key_moves_on() {
    let receiver = Receiver::default();
    let agent = with(&receiver.tool(Effect::default()), async |tool, ctx| {
        let count = count(ctx.clone(), ctx.event().clone()).await?;
        let Ok(how) = ctx.event().parse::<String>() else { return Ok(count) };
        ctx.act(&tool, json!({}).into())?;
        ctx.send("agent", "b", &())?;
        ctx.set_timer("later", SECOND, &())?;
        match &*how {
            "panic" => panic!("a bug"),
            "hang" => std::future::pending().await,
            _ => Err(Error::agent("no")),
        }
    });
    let mut test = TestRunner::new(agent.effect(receiver.tool(Effect::default()))).await;
    for how in [Some("error"), Some("panic"), Some("hang"), None] {
        test.send("a", &how).await;
    }
    test.advance(DAY).await;
    assert_eq!(
        reasons(&test).await,
        [(Reason::Agent, false), (Reason::Panic, false), (Reason::Timeout, false)]
    );
    assert_eq!((test.outputs::<u32>().await, receiver.ids()), (vec![1], vec![]));

    test.runner().cancel(test.failures().await[0].id).await.unwrap();
    assert_eq!(
        test.status().await,
        Status { completed: 1, failed: 2, cancelled: 1, ..Status::default() }
    );
}

#[tokio::test(start_paused = true)]
async fn a_retried_event_sees_the_memory_of_today() {
    let agent = with(&Arc::new(AtomicBool::new(true)), async |first, ctx| {
        let count = count(ctx.clone(), ctx.event().clone()).await?;
        if first.swap(false, Relaxed) { Err(Error::agent("no")) } else { Ok(count) }
    });
    let mut test = TestRunner::new(agent).await;
    for _ in 0..3 {
        test.send("a", &()).await;
    }
    retry_all(&mut test, false).await;
    assert_eq!(test.outputs::<u32>().await, [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_a_commit_stalls_the_key_until_a_retry_or_a_cancel() {
    let version = |works| {
        with(&works, async |works, ctx| {
            let _ = ctx.wait(ctx.sleep(SECOND)).await?;
            if works { Ok(ctx.event().data.clone()) } else { Err(Error::agent("no")) }
        })
    };
    let mut test = TestRunner::new(version(false)).await;
    for n in 0..3 {
        test.send("a", &n).await;
    }
    test.advance(DAY * 30).await;
    assert_eq!(test.status().await, Status { stalled: 1, queued: 2, ..Status::default() });

    test.runner().cancel(test.failures().await[0].id).await.unwrap();
    test.advance(DAY).await;
    test.deploy(version(true)).await;
    assert_eq!(reasons(&test).await, [(Reason::Agent, true)]);
    retry_all(&mut test, false).await;
    test.advance(DAY).await;
    assert_eq!((test.outputs::<u32>().await, test.failures().await.len()), (vec![1, 2], 0));
}

#[tokio::test(start_paused = true)]
async fn an_outage_delays_events_and_fails_none() {
    for status in [429, 500, 503] {
        let (start, hour) = (tokio::time::Instant::now(), SECOND * 3600);
        let down = move || (SECOND..hour).contains(&start.elapsed());
        let mock = Mock::fallible(move |_| {
            if down() { Err((status, String::new())) } else { Ok(Reply::text("ok")) }
        });
        let mut test = TestRunner::new(with(&mock, echo)).await;
        test.send("before", &()).await;
        test.advance(SECOND).await;
        test.runner()
            .submit("agent", (0..5_u64).map(|key| Event::new(key, json!({}))).collect(), None)
            .await
            .unwrap();
        test.settle().await;
        assert!(start.elapsed() >= hour);
        assert_eq!(test.status().await, Status { completed: 6, ..Status::default() }, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_keeps_failing_while_others_pass_fails() {
    let mock = Mock::fallible(|request| {
        if request.turn().0.contains("poison") {
            Err((500, "oops".into()))
        } else {
            Ok(Reply::text("ok"))
        }
    });
    let mut test =
        TestRunner::new(pydantic::Agent::new("agent", model::Model::mock(&mock)).build()).await;
    let events = ["poison 1", "poison 2", "fine"].map(|text| Event::new(text, json!(text)));
    test.runner().submit("agent", events.into(), None).await.unwrap();
    test.settle().await;
    assert_eq!(reasons(&test).await, [(Reason::Model, false); 2]);
    insta::assert_snapshot!(test.failures().await[0].message, @"this request failed 10 times while others passed: the provider answered 500: oops");
}

#[tokio::test(start_paused = true)]
async fn a_bad_key_pauses_the_agent_with_its_events_queued_even_if_the_code_ignores_it() {
    let status = Arc::new(AtomicU32::new(401));
    let current = status.clone();
    let mock = Mock::fallible(move |_| match current.load(Relaxed) {
        200 => Ok(Reply::text("ok")),
        status => Err((status as u16, "bad key".into())),
    });
    let mut test = TestRunner::new(with(&mock, async |mock, ctx| {
        Ok(echo(mock, ctx).await.unwrap_or_default())
    }))
    .await;
    for key in ["a", "b", "a"] {
        test.send(key, &()).await;
    }
    let paused = test.status().await;
    assert_eq!((paused.queued, paused.failed, paused.paused.len(), mock.calls()), (3, 0, 1, 1));

    status.store(200, Relaxed);
    test.advance(SECOND * 61).await;
    assert_eq!(test.outputs::<String>().await, ["ok"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_forbids_one_event_does_not_pause_the_others() {
    let mock = Mock::fallible(|request| match request.turn().0 {
        "flagged" => Err((403, r#"{"error":{"message":"Your input was flagged"}}"#.into())),
        "blocked" => Err((403, "<html>Blocked</html>".into())),
        "echoed" => {
            Err((400, r#"{"error":{"message":"Bad field","param":"invalid model"}}"#.into()))
        }
        _ => Ok(Reply::text("ok")),
    });
    let mut test =
        TestRunner::new(pydantic::Agent::new("agent", model::Model::mock(&mock)).build()).await;
    for text in ["flagged", "fine", "blocked", "echoed", "fine"] {
        test.send("a", &text).await;
    }
    assert_eq!(test.status().await, Status { completed: 2, failed: 3, ..Status::default() });
}
