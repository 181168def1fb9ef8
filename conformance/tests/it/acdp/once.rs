//! One result is one context, whatever fails around its publish.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use parking_lot::Mutex;
use semel::acdp::{
    AgentOutput, AgentTask, Client, Code, Error, Lineage, Publisher, Shape, Transport,
};
use semel::model::{Message, Mock, Model, Reply, Toolset};
use semel::registry::{Config, Registry};
use semel::store::MemoryStore;
use semel::testkit::{Crash, TestRunner};
use semel::{Decision, Definition, Json, Output, async_trait, tool};
use semel_conformance::{ADAPTERS, Blueprint};

use super::world::{no_network, public, publish, someone};

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    /// A publish lands, and its answer is lost. The registry is then down.
    LoseAnswer,
    /// The same, but the publish does not land.
    LoseRequest,
    Down,
    /// The registry no longer knows any idempotency key.
    Forget,
    Refuse,
}

#[derive(Clone)]
struct Flaky {
    registry: Registry,
    fault: Arc<Mutex<Fault>>,
}

#[async_trait]
impl Transport for Flaky {
    fn url(&self) -> Option<&str> {
        None
    }

    async fn send(&self, mut request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Error> {
        let (fault, is_publish) = (*self.fault.lock(), request.uri() == "/contexts");
        match fault {
            Fault::Down => return Err(Error::new(Code::Unreachable, "down")),
            Fault::Refuse if is_publish => {
                return Ok(Response::builder().status(403).body(Vec::new()).unwrap());
            }
            Fault::LoseAnswer | Fault::LoseRequest if is_publish => {
                if fault == Fault::LoseAnswer {
                    self.registry.send(request).await?;
                }
                *self.fault.lock() = Fault::Down;
                return Err(Error::new(Code::NoAnswer, "lost"));
            }
            Fault::Forget => drop(request.headers_mut().remove("idempotency-key")),
            _ => {}
        }
        self.registry.send(request).await
    }
}

struct Rig {
    fault: Arc<Mutex<Fault>>,
    publisher: Publisher,
    /// It never gives the same answer twice.
    mock: Mock,
}

impl Rig {
    fn new(lineage: Lineage) -> Self {
        let flaky = Flaky {
            registry: Registry::open(Arc::new(MemoryStore::default()), Config::default()).unwrap(),
            fault: Arc::default(),
        };
        let mut publisher = Publisher::new(
            Client::builder(flaky.clone()).guard(no_network()).identity(someone()).build(),
        );
        publisher.lineage = lineage;
        Self {
            fault: flaky.fault,
            publisher,
            mock: Mock::new(|_| Reply::text(fastrand::u64(..).to_string())),
        }
    }

    fn agent(&self) -> Definition {
        Shape::Chain.agent("analyst", Model::mock(&self.mock), self.publisher.clone())
    }

    /// Checks that the registry has just what the outputs say.
    async fn check(&self, test: &TestRunner, count: usize) -> Vec<AgentOutput> {
        let (outputs, client) = (test.outputs::<AgentOutput>().await, &self.publisher.client);
        assert_eq!(
            (outputs.len(), client.checkpoint(None).await.unwrap().tree_size as usize),
            (count, count),
            "{}",
            test.trace().await
        );
        for output in &outputs {
            assert_eq!(
                client.retrieve(&output.ctx_id).await.unwrap().answer(),
                output.llm_response
            );
        }
        outputs
    }
}

fn task() -> AgentTask {
    AgentTask::new("tides", "Tides")
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_each_point_leaves_one_context() {
    let last_commit = |kind: &semel::StepKind| matches!(kind, semel::StepKind::Completed { .. });
    let points = [
        Crash::BeforeReplyStored,
        Crash::AfterReplyStored,
        Crash::BeforeCommit,
        Crash::AfterCommit,
        Crash::BeforeEffect,
        Crash::AfterEffect,
    ];
    for point in
        points.into_iter().chain([Crash::BeforeStep(last_commit), Crash::AfterStep(last_commit)])
    {
        let rig = Rig::new(Lineage::Key);
        let mut test = TestRunner::new(rig.agent()).await;
        for version in 1..=2 {
            test.crash_at(point);
            test.send("k", &task()).await;
            assert_eq!(
                (rig.check(&test, version).await[version - 1].version as usize, test.crashes()),
                (version, version),
                "{point:?}"
            );
        }
        assert_eq!(rig.mock.calls(), if matches!(point, Crash::BeforeReplyStored) { 4 } else { 2 });
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_window_a_publish_is_found_by_its_hash() {
    for fault in [Fault::LoseAnswer, Fault::LoseRequest] {
        let rig = Rig::new(Lineage::Event);
        let mut test = TestRunner::new(rig.agent()).await;
        let private = AgentTask {
            visibility: Some(semel::acdp::Visibility::Private),
            override_response: Some("same".into()),
            ..task()
        };
        test.send("other", &private).await;
        *rig.fault.lock() = fault;
        test.send("k", &private).await;
        test.advance(Duration::from_secs(3 * 24 * 3600)).await;
        assert_eq!(test.unknown_effects().await.len(), 1);
        *rig.fault.lock() = Fault::Forget;
        test.advance(Duration::from_secs(3600)).await;
        let outputs = rig.check(&test, 2).await;
        assert_ne!(outputs[0].ctx_id, outputs[1].ctx_id);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_publish_stalls_and_a_retry_keeps_the_answer() {
    let rig = Rig::new(Lineage::Event);
    let mut test = TestRunner::new(rig.agent()).await;
    *rig.fault.lock() = Fault::Refuse;
    test.send("k", &task()).await;
    for fault in [Fault::Refuse, Fault::None] {
        let failure = test.failures().await.remove(0);
        assert!(failure.stalled && failure.message.contains("not_authorized"));
        *rig.fault.lock() = fault;
        test.runner().retry(failure.id, false).await.unwrap();
        test.settle().await;
    }
    rig.check(&test, 1).await;
    assert_eq!(rig.mock.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lineage_goes_on_from_a_version_that_its_key_did_not_record() {
    let rig = Rig::new(Lineage::Key);
    let (client, mut test) = (&rig.publisher.client, TestRunner::new(rig.agent()).await);
    test.send("k", &task()).await;
    let first = rig.check(&test, 1).await.remove(0);
    let second = publish(client, &client.retrieve(&first.ctx_id).await.unwrap().next_version())
        .await
        .unwrap();
    client.retract(&second.ctx_id, None).await.unwrap();
    test.send("k", &task()).await;
    test.send("other", &task()).await;
    let versions: Vec<_> = test
        .outputs::<AgentOutput>()
        .await
        .iter()
        .map(|output| (output.version, output.lineage_id == first.lineage_id))
        .collect();
    assert_eq!(versions, [(1, true), (3, true), (1, false)]);
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_could_not_be_fetched_is_fetched_at_a_retry() {
    let rig = Rig::new(Lineage::Event);
    let parent = publish(&rig.publisher.client, &public("Parent")).await.unwrap();
    let mut test = TestRunner::new(rig.agent()).await;
    *rig.fault.lock() = Fault::Down;
    test.send("k", &AgentTask { derived_from: vec![parent.ctx_id], ..task() }).await;
    *rig.fault.lock() = Fault::None;
    test.runner().retry(test.failures().await[0].id, false).await.unwrap();
    test.settle().await;
    assert_eq!(test.status().await.completed, 1);
}

/// Pay money back.
#[tool(approval)]
async fn refund() -> &'static str {
    "refunded"
}

#[tokio::test(start_paused = true)]
async fn every_adapter_is_wrapped_with_its_approvals_and_a_journaled_parent() {
    for adapter in ADAPTERS {
        let rig = Rig::new(Lineage::Event);
        let client = &rig.publisher.client;
        let parent =
            publish(client, &public("Policy").with_answer("Refund all").unwrap()).await.unwrap();
        let mock = Mock::new(|request| match request.turn() {
            (prompt, [.., Message::Results(results)]) => Reply::text(format!(
                "{} {}",
                prompt.contains("\n> Refund all\n\nDecide"),
                results[0].content
            )),
            _ => Reply::call("refund", "{}"),
        });
        let mut tools = Toolset::default();
        tools.add(refund()).unwrap();
        let inner = (adapter.build)(Blueprint {
            name: "desk".into(),
            model: Model::mock(&mock),
            instructions: String::new(),
            tools,
        });
        let mut test = TestRunner::new(rig.publisher.clone().agent(inner)).await;
        test.send(
            "k",
            &AgentTask {
                derived_from: vec![parent.ctx_id.clone()],
                ..AgentTask::new("Decide", "Refund")
            },
        )
        .await;

        // Were the parent retrieved again after the restart, this would stall the key.
        client.retract(&parent.ctx_id, None).await.unwrap();
        test.restart().await;
        test.decide(test.approvals().await[0].id, Decision::Approve).await;
        let output = test.steps().await.iter().find_map(Output::of).expect(adapter.name);
        let ctx_id = output.context.unwrap().field("ctx_id").unwrap().to_text();
        assert_eq!(
            (client.retrieve(&ctx_id).await.unwrap().answer(), mock.calls()),
            ("true refunded".into(), 2),
            "{}",
            adapter.name
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_output_is_not_published_before_its_last_intents_are_answered() {
    let rig = Rig::new(Lineage::Event);
    let inner = Definition::from_fn("desk", async |ctx, event| {
        ctx.act(&refund(), RefundArgs {}).map(|_| event.data)
    })
    .effect(refund());
    let mut test = TestRunner::new(
        rig.publisher.clone().wrap(inner, |event| Ok(AgentTask::new(event.data.to_text(), "Desk"))),
    )
    .await;
    let event: Json = r#"{"cents":12345678901234567890.10}"#.parse().unwrap();
    test.send("k", &event).await;
    assert_eq!(rig.publisher.client.checkpoint(None).await.unwrap().tree_size, 0);
    test.decide(test.approvals().await[0].id, Decision::Approve).await;
    let output = test.steps().await.iter().find_map(Output::of).unwrap();
    let context = rig
        .publisher
        .client
        .retrieve(&output.context.unwrap().field("ctx_id").unwrap().to_text())
        .await
        .unwrap();
    assert_eq!((output.output, context.answer()), (event.clone(), event.to_string()));
}

#[tokio::test(start_paused = true)]
async fn a_lineage_that_its_registry_has_lost_starts_again_at_a_retry() {
    let (rig, mut emptied) = (Rig::new(Lineage::Key), Rig::new(Lineage::Key));
    let mut test = TestRunner::new(rig.agent()).await;
    test.send("k", &task()).await;
    let mut config = Config::default();
    config.authority = Some(rig.publisher.client.capabilities().await.unwrap().authority().into());
    let registry = Registry::open(Arc::new(MemoryStore::default()), config).unwrap();
    emptied.publisher.client = Client::builder(registry)
        .identity(rig.publisher.client.identity().unwrap().clone())
        .build();
    test.deploy(emptied.agent()).await;
    test.send("k", &task()).await;
    test.runner().retry(test.failures().await[0].id, false).await.unwrap();
    test.send("k", &task()).await;
    assert!(test.outputs::<AgentOutput>().await.iter().map(|output| output.version).eq([1, 1, 2]));
}
