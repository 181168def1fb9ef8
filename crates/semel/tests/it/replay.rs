//! Stored activations as regression tests, and as a list to search.

use semel::model::{Mock, Model, Reply};
use semel::replay::{Mode, replay};
use semel::testkit::{TestRunner, assert_replays};
use semel::{Approval, Decision, Definition, Search, State, adk, langgraph, pydantic, tool};

/// Pay.
#[tool]
async fn pay() -> u64 {
    fastrand::u64(..)
}

async fn all(test: &TestRunner, mut search: Search) -> Vec<semel::Summary> {
    let mut items = Vec::new();
    loop {
        let found = test.runner().search(search.clone()).await.unwrap();
        items.extend(found.items);
        let Some(next) = found.next else { return items };
        search.before = Some(next);
    }
}

#[tokio::test(start_paused = true)]
async fn every_adapter_replays_each_turn_as_its_memory_then_was() {
    let mock = Mock::new(|request| {
        if request.replies_in_turn() == 0 {
            Reply::call("pay", "{}")
        } else {
            Reply::text(fastrand::u64(..).to_string())
        }
    });
    let (model, mut tools) = (Model::mock(&mock), semel::model::Toolset::default());
    tools.add(pay()).unwrap();
    let agents = [
        pydantic::Agent::new("a", model.clone()).history(3).tool(pay).build(),
        langgraph::ToolAgent { model: model.clone(), instructions: String::new(), tools }
            .agent("a"),
        adk::App::new("a", adk::LlmAgent::new("root", model).tool(pay())).build().unwrap(),
    ];
    for agent in agents {
        let mut test = TestRunner::new(agent.clone()).await;
        for turn in 0..25 {
            test.send("k", &turn).await;
        }
        let (paid, summaries) = (mock.calls(), all(&test, Search::default()).await);
        for summary in &summaries {
            assert_replays(
                agent.clone(),
                &serde_json::to_string(&test.runner().case(summary.id).await.unwrap()).unwrap(),
            )
            .await;
        }
        assert_eq!((summaries.len(), mock.calls()), (25, paid));
    }
}

fn counter(step: u64) -> Definition {
    Definition::from_fn("counter", move |ctx, _| async move {
        let before = ctx.memory().get::<u64>("n").await?.unwrap_or(0);
        ctx.memory().set("n", &(before + step))?;
        ctx.memory().append("seen", &before)?;
        let _ = ctx.wait(ctx.request_approval("go", &before, Approval::default())?).await?;
        Ok((
            ctx.memory().get::<u64>("n").await?,
            ctx.memory().last::<u64>("seen", 200).await?,
            ctx.now().await?,
            ctx.random(),
        ))
    })
}

#[tokio::test(start_paused = true)]
async fn changed_code_meets_the_memory_of_then_and_its_own_writes() {
    let mut test = TestRunner::new(counter(1)).await;
    for _ in 0..120 {
        test.send("k", &0).await;
        test.decide(test.approvals().await[0].id, Decision::Approve).await;
    }
    let case = test.runner().case(all(&test, Search::default()).await[5].id).await.unwrap();
    assert_eq!(replay(&counter(1).into(), case.clone(), Mode::Offline).await.unwrap(), None);
    let difference =
        replay(&counter(2).into(), case, Mode::Offline).await.unwrap().unwrap().to_string();
    assert!(difference.starts_with("the output:\n  [\n-   115,\n+   116,\n"), "{difference}");
}

#[tokio::test(start_paused = true)]
async fn activations_are_found_by_key_state_and_text_across_pages() {
    let agent = Definition::from_fn("a", async |ctx, event| match event.parse::<u64>()? {
        7 => Err(semel::Error::agent("no")),
        298 => ctx.request_approval("go", &(), Approval::default()).map(|_| ()),
        _ => Ok(()),
    });
    let mut test = TestRunner::new(agent).await;
    for number in 0..302_u64 {
        test.send(number % 2, &number).await;
    }
    let numbers = async |search| {
        all(&test, search).await.iter().map(|summary| summary.id.number() - 1).collect::<Vec<_>>()
    };
    assert!(numbers(Search::default()).await.into_iter().eq((0..302).rev()));
    assert!(
        numbers(Search { key: Some("1".into()), ..Search::default() })
            .await
            .into_iter()
            .eq((1..302).rev().step_by(2))
    );
    assert_eq!(numbers(Search { text: Some("123".into()), ..Search::default() }).await, [123]);
    for (state, number) in [(State::Failed, 7), (State::Waiting, 298), (State::Queued, 300)] {
        let search = Search { state: Some(state), ..Search::default() };
        assert_eq!(numbers(search.clone()).await, [number]);
        let timeline = test.runner().timeline(all(&test, search).await[0].id).await.unwrap();
        let own = test
            .steps()
            .await
            .into_iter()
            .filter(|step| step.activation == Some(timeline.summary.id));
        assert!(
            own.eq(timeline.steps) && timeline.waits.len() == usize::from(state == State::Waiting)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_no_longer_waits_for_its_approval_is_a_difference() {
    let agent = |waits: bool| {
        let run = move |ctx: semel::Context, _| async move {
            let asked = ctx.request_approval("go", &(), Approval::default())?;
            if waits {
                let _ = ctx.wait(asked).await?;
            }
            ctx.act(&pay(), PayArgs {}).map(drop)
        };
        Definition::from_fn("a", run).effect(pay())
    };
    let mut test = TestRunner::new(agent(true)).await;
    test.send("k", &()).await;
    let approval = test.approvals().await.remove(0);
    test.decide(approval.id, Decision::Approve).await;
    let case = test.runner().case(approval.activation).await.unwrap();
    let difference = replay(&agent(false).into(), case, Mode::Offline).await.unwrap();
    assert_eq!(difference.unwrap().what, "when `pay` is asked for");
}
