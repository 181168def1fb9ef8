//! Spend is bounded.

use semel::model::Mock;
use semel::testkit::{Crash, TestRunner};
use semel::*;

use crate::support::*;

/// Each call costs a little over 1,000 tokens, which the mock leaves to be estimated.
async fn spend(mock: Mock, ctx: Context) -> Result<(), Error> {
    for _ in 0..ctx.event().parse()? {
        ask(&ctx, &mock, &"word".repeat(1000)).await?;
    }
    Ok(())
}

fn budgeted(mock: &Mock, budget: Budget) -> Definition {
    with(mock, spend).configure(|settings| settings.budget = budget)
}

#[tokio::test(start_paused = true)]
async fn an_activation_is_charged_once_for_each_reply_and_fails_at_its_budget() {
    let mock = counting_model();
    let mut test =
        TestRunner::new(budgeted(&mock, Budget { activation: Some(3000), ..Budget::default() }))
            .await;
    test.crash_at(Crash::AfterReplyStored);
    test.send("a", &5_u32).await;
    retry_all(&mut test, false).await;
    assert_eq!((mock.calls(), reasons(&test).await), (3, vec![(Reason::Budget, false)]));
    insta::assert_snapshot!(test.failures().await[0].message, @"the activation has used 3042 tokens, and its budget is 3000 (`budget.activation`); raise it and retry");

    test.deploy(budgeted(&mock, Budget::default())).await;
    retry_all(&mut test, false).await;
    assert_eq!((mock.calls(), test.status().await.completed), (5, 1));
}

#[tokio::test(start_paused = true)]
async fn a_daily_budget_makes_events_wait_and_holds_across_restarts() {
    let (per_key, per_agent) = (
        Budget { key_per_day: Some(2000), ..Budget::default() },
        Budget { agent_per_day: Some(2000), ..Budget::default() },
    );
    for (budget, first_day) in [(per_key, 3), (per_agent, 2)] {
        let mock = counting_model();
        let mut test = TestRunner::new(budgeted(&mock, budget)).await;
        test.send("a", &3_u32).await;
        test.restart().await;
        test.send("b", &1_u32).await;
        test.advance(DAY - SECOND).await;
        assert_eq!((mock.calls(), test.status().await.failed), (first_day, 0));
        test.advance(SECOND).await;
        assert_eq!((mock.calls(), test.status().await.completed), (4, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_activation_stops_at_fifty_model_turns() {
    let mock = counting_model();
    let mut test = TestRunner::new(with(&mock, spend)).await;
    test.send("a", &50_u32).await;
    test.send("a", &51_u32).await;
    assert_eq!((mock.calls(), test.status().await.completed), (100, 1));
    insta::assert_snapshot!(test.failures().await[0].message, @"the activation has made 50 model calls, and the limit is 50 (`limits.model_turns`); raise it and retry");
}
