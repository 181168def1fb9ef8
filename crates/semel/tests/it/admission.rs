//! Accepted means stored; one key, in order.

use std::sync::Arc;

use semel::store::MemoryStore;
use semel::testkit::{Crash, TestRunner};
use semel::*;

use crate::support::*;

fn event(key: &str, data: &str) -> Event {
    Event::new(key, data.parse::<Json>().unwrap()).with_id("e1")
}

#[tokio::test(start_paused = true)]
async fn an_event_is_acknowledged_only_once_it_is_stored() {
    let mut test = TestRunner::new(Definition::from_fn("count", count)).await;
    test.crash_at(Crash::BeforeStep(|kind| *kind == StepKind::Accepted));
    assert_eq!(test.submit(event("a", "{}")).await, None);
    assert_eq!(test.status().await, Status::default());

    test.crash_at(Crash::AfterStep(|kind| *kind == StepKind::Accepted));
    assert_eq!(test.submit(event("a", "{}")).await, None);
    assert!(matches!(test.submit(event("a", "{}")).await, Some(Admission::Duplicate(_))));
    assert_eq!(test.outputs::<u32>().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_shown_from_a_batch_whose_sync_failed() {
    let test = TestRunner::new(Definition::from_fn("count", count)).await;
    test.crash_at(Crash::BeforeCommit);
    let runner = test.runner();
    let (first, duplicate) = tokio::join!(
        runner.call("count", event("a", "{}")),
        runner.call("count", event("a", "{}"))
    );
    assert!(matches!(
        (first, duplicate),
        (Err(RunnerError::Halted(_)), Err(RunnerError::Halted(_)))
    ));
    assert!(
        runner.status().await.is_err()
            && runner.submit("count", vec![event("b", "{}")], None).await.is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn a_repeated_id_gives_the_first_outcome_and_other_data_is_a_conflict() {
    let mut test = TestRunner::new(Definition::from_fn("count", count)).await;
    test.submit(event("a", r#"{"x":1,"y":"é"}"#)).await;
    test.send("a", &()).await;
    test.restart().await;
    let call = async |key, data| test.runner().call("count", event(key, data)).await;
    assert_eq!(
        call("a", r#"{ "y": "\u00e9", "x": 1 }"#).await.unwrap(),
        Outcome::Completed { output: json!(1).into(), context: None }
    );
    assert!(matches!(call("a", r#"{"x":2}"#).await, Err(RunnerError::Conflict { .. })));
    assert_eq!(
        call("b", r#"{"x":2}"#).await.unwrap(),
        Outcome::Completed { output: json!(1).into(), context: None }
    );
    assert_eq!(test.outputs::<u32>().await, [1, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_id_is_remembered_for_seven_days_after_its_end_and_then_inherits_nothing() {
    let receiver = Receiver::default();
    let slow = Effect {
        approval: Some(Approval { timeout: DAY * 30, ..Approval::default() }),
        ..Effect::default()
    };
    let mut test = TestRunner::new(relay(receiver.tool(slow))).await;
    for _ in 0..2 {
        assert!(matches!(test.submit(event("a", "{}")).await, Some(Admission::Accepted(_))));
        test.advance(DAY * 10).await;
        test.decide(test.approvals().await[0].id, Decision::Approve).await;
        test.advance(DAY * 7 - SECOND).await;
        assert!(matches!(test.submit(event("a", "{}")).await, Some(Admission::Duplicate(_))));
        test.advance(DAY).await;
    }
    let ids = receiver.ids();
    assert!(ids.len() == 2 && ids[0] != ids[1]);
}

#[tokio::test(start_paused = true)]
async fn retention_leaves_only_live_state_and_what_has_failed() {
    async fn code(ctx: Context, event: Event) -> Result<(), Error> {
        match ctx.key().as_str() {
            "bad" => return Err(Error::agent("no")),
            "lasting" => {}
            _ => return Ok(()),
        }
        ctx.memory().append("seen", &event.data)?;
        ctx.memory().keep_last("seen", 2)
    }
    let store = Arc::new(MemoryStore::default());
    let mut test = TestRunner::on(store.clone(), vec![Definition::from_fn("agent", code)]).await;
    test.send("bad", &()).await;
    let mut sizes = Vec::new();
    for week in 0..3_u64 {
        for index in 0..50 {
            test.submit(Event::new(week * 100 + index, json!({})).with_id(index)).await;
            test.send("lasting", &index).await;
        }
        test.advance(DAY * 8).await;
        sizes.push(records(&*store));
    }
    assert!(sizes[0] < 12 && sizes.iter().all(|size| *size == sizes[0]), "{sizes:?}");
    assert_eq!(test.failures().await.len(), 1);
    let lasting = test.runner().show(&"lasting".into()).await.unwrap().remove(0);
    assert_eq!(lasting.lists["user/seen"].last, [json!(48).into(), json!(49).into()]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_pushes_back_and_holds_up_neither_decisions_nor_other_keys() {
    let receiver = Receiver::default();
    let agent = relay(receiver.tool(gated()))
        .configure(|settings| settings.limits.queue = 2.try_into().unwrap());
    let mut test = TestRunner::new(agent).await;
    let events = (0..5).map(|n| Event::new("hot", json!({ "n": n }))).collect();
    let admissions = test.runner().submit("relay", events, None).await.unwrap();
    assert_eq!((admissions.len(), admissions[3]), (4, Admission::Full(2)));

    test.send("cold", &json!({ "n": 9 })).await;
    while let Some(newest) = test.approvals().await.pop() {
        test.decide(newest.id, Decision::Approve).await;
    }
    assert_eq!(receiver.arguments(), [r#"{"n":9}"#, r#"{"n":0}"#, r#"{"n":1}"#, r#"{"n":2}"#]);
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_takes_turns_with_a_cold_one() {
    let agent = Definition::from_fn("keys", |_, event| async move { Ok(event.key) });
    let mut test = TestRunner::new(
        agent.configure(|settings| settings.limits.concurrency = 1.try_into().unwrap()),
    )
    .await;
    let events = ["hot"; 50].into_iter().chain(["cold"]).map(|key| Event::new(key, json!({})));
    test.runner().submit("keys", events.collect(), None).await.unwrap();
    test.settle().await;
    assert_eq!(test.outputs::<String>().await[..3], ["hot", "cold", "hot"]);
}

#[tokio::test(start_paused = true)]
async fn only_so_many_large_events_run_at_once_and_a_small_one_passes_them() {
    let agent = Definition::from_fn("sizes", |_, event| async move {
        if event.key.as_str() != "small" {
            tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        }
        Ok(())
    });
    let mut test = TestRunner::new(agent).await;
    let large = Json::string(&"x".repeat(2 << 20));
    let events = (0..20).map(|key: u64| Event::new(key, large.clone()));
    test.runner().submit("sizes", events.collect(), None).await.unwrap();
    test.runner().call("sizes", Event::new("small", json!({}))).await.unwrap();
    let status = test.status().await;
    assert_eq!((status.completed, status.running, status.queued), (1, 16, 4));
    test.settle().await;
    assert_eq!(test.status().await.completed, 21);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_key_has_one_owner_while_recovery_meets_new_events() {
    for backend in store::Backend::ALL {
        let folder = tempfile::tempdir().unwrap();
        let events = |count| {
            (0..count).map(|index: u64| Event::new(index % 7, json!({}))).collect::<Vec<_>>()
        };
        let start = async |agent| {
            direct::Direct::start(
                store::open(folder.path(), backend).unwrap(),
                [agent],
                Default::default(),
            )
            .await
            .unwrap()
        };
        let stuck =
            start(Definition::from_fn("count", |_, _| std::future::pending::<Result<(), Error>>()))
                .await;
        stuck.submit("count", events(700), None).await.unwrap();
        stuck.kill().await;
        drop(stuck);

        let runner = Arc::new(start(Definition::from_fn("count", count)).await);
        let mut callers = tokio::task::JoinSet::new();
        for event in events(700) {
            let runner = runner.clone();
            callers.spawn(async move { runner.call("count", event).await.unwrap() });
        }
        callers.join_all().await;
        let outputs: Vec<_> = Listing::steps(&*runner, 0)
            .all()
            .await
            .unwrap()
            .iter()
            .filter_map(Output::of)
            .collect();
        for key in (0..7).map(Key::from) {
            let counts = outputs
                .iter()
                .filter(|output| output.key == key)
                .map(|output| output.output.parse::<u32>().unwrap());
            assert!(counts.eq(1..=200), "{backend}");
        }
        runner.shutdown().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_has_lost_its_key_can_write_nothing() {
    let (mock, stale) = (counting_model(), Arc::new(parking_lot::Mutex::new(None)));
    let agent = with(&stale, async |stale, ctx| {
        let count = count(ctx.clone(), ctx.event().clone()).await?;
        if stale.lock().replace(ctx.clone()).is_none() {
            std::future::pending::<()>().await;
        }
        Ok(count)
    });
    let mut test = TestRunner::new(agent).await;
    let admitted = test.runner().submit("agent", vec![event("a", "{}")], None).await.unwrap();
    tokio::time::sleep(SECOND).await;
    let (Admission::Accepted(id), Some(first)) = (admitted[0], stale.lock().clone()) else {
        panic!()
    };
    test.runner().cancel(id).await.unwrap();
    test.send("a", &()).await;

    let steps = test.steps().await;
    assert_eq!(ask(&first, &mock, "late").await, Err(Error::Stopped));
    assert_eq!(first.now().await, Err(Error::Stopped));
    assert_eq!(
        (test.outputs::<u32>().await, test.steps().await, mock.calls()),
        (vec![1], steps, 0)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_agent_that_blocks_its_thread_holds_up_no_sync() {
    let (open, gate) = std::sync::mpsc::channel();
    let gate = parking_lot::Mutex::new(gate);
    let agent = Definition::from_fn("blocks", move |_, _| {
        std::future::ready(Ok(gate.lock().recv_timeout(std::time::Duration::from_secs(30)).is_ok()))
    });
    let store = Arc::new(store::MemoryStore::default());
    let runner = Arc::new(direct::Direct::start(store, [agent], Default::default()).await.unwrap());
    for id in 0..50_u64 {
        let (sender, event) = (runner.clone(), Event::new("a", json!({})).with_id(id));
        let sent = event.clone();
        // On a worker, as a request's handler is, and with the answer heard away from it.
        let position = runner.position().await.unwrap();
        tokio::spawn(async move { sender.submit("blocks", vec![sent], None).await });
        runner.wait_for_steps(position).await.unwrap();
        open.send(()).unwrap();
        let outcome = runner.call("blocks", event).await.unwrap();
        assert_eq!(outcome, Outcome::Completed { output: json!(true).into(), context: None });
    }
}
