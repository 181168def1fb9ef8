//! Timers and sends.

use std::sync::Arc;

use semel::store::MemoryStore;
use semel::testkit::{Crash, TestRunner};
use semel::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_timer_can_be_replaced_or_cancelled_and_fires_once_across_crashes() {
    let agent = with(&(), async |(), ctx| {
        let order = ctx.event().parse::<String>()?;
        match order.split_once(' ') {
            Some(("set", name)) => ctx.set_timer(name, DAY, &format!("{name} fired"))?,
            Some(("cancel", name)) => ctx.cancel_timer(name)?,
            _ => {}
        }
        Ok(format!("{} {order}", &ctx.now().await?.to_string()[8..16]))
    });
    let mut test = TestRunner::new(agent).await;
    for order in ["set x", "set y", "set x", "set z", "cancel y"] {
        test.send("a", &order).await;
        test.advance(SECOND * 3600).await;
    }
    for point in [Crash::BeforeStep(|kind| *kind == StepKind::Accepted), Crash::BeforeCommit] {
        test.crash_at(point);
        test.advance(DAY - SECOND * 9000).await;
    }
    assert_eq!(test.crashes(), 2);
    assert_eq!(test.outputs::<String>().await[5..], ["02T02:00 x fired", "02T03:00 z fired"]);
}

#[tokio::test(start_paused = true)]
async fn a_send_lands_with_its_commit_in_order_and_once() {
    for point in [Crash::BeforeCommit, Crash::AfterCommit] {
        let sender = with(&(), async |(), ctx| {
            if ctx.event().data.is_null() {
                (1..=2).try_for_each(|n| ctx.send("echo", "b", &n))?;
                ctx.send("agent", ctx.key().clone(), &"to myself")?;
            }
            Ok(ctx.event().data.clone())
        });
        let echo = Definition::from_fn("echo", |_, event| async move { Ok(event.data) });
        let mut test = TestRunner::on(Arc::new(MemoryStore::default()), vec![sender, echo]).await;
        test.crash_at(point);
        let events = [json!(null), json!("queued")].map(|data| Event::new("a", data));
        test.runner().submit("agent", events.into(), None).await.unwrap();
        test.settle().await;

        let outputs: Vec<_> = test.steps().await.iter().filter_map(Output::of).collect();
        let of = |key: &str| {
            outputs
                .iter()
                .filter(|output| output.key.as_str() == key)
                .map(|output| output.output.to_text())
                .collect::<Vec<_>>()
        };
        assert_eq!([of("a"), of("b")], [vec!["null", "queued", "to myself"], vec!["1", "2"]]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_to_no_agent_fails_the_attempt() {
    let mut test = TestRunner::new(with(&(), async |(), ctx| ctx.send("nobody", "b", &()))).await;
    test.send("a", &()).await;
    insta::assert_snapshot!(test.failures().await[0].message, @"cannot send to `nobody`: this runner has no such agent");
}

#[tokio::test(start_paused = true)]
async fn sleeps_of_no_length_all_end() {
    let agent = with(&(), async |(), ctx| {
        for _ in 0..3 {
            let _ = ctx.wait(ctx.sleep(std::time::Duration::ZERO)).await?;
        }
        Ok(())
    });
    let mut test = TestRunner::new(agent).await;
    test.send("a", &()).await;
    test.advance(SECOND).await;
    assert_eq!(test.status().await.completed, 1);
}
