use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use semel::model::{Message, Mock, Model, Reply, Request};
use semel::testkit::TestRunner;
use semel::*;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

/// The far side of an effect. It notes each call, and answers as it has been told to, or with "ok".
#[derive(Clone, Default)]
pub(crate) struct Receiver {
    pub(crate) calls: Arc<Mutex<Vec<(IntentId, Json)>>>,
    pub(crate) faults: Arc<Mutex<Vec<ToolError>>>,
    pub(crate) delay: Duration,
}

#[async_trait]
impl Handler for Receiver {
    async fn call(&self, arguments: Json, call: Call) -> Result<Json, ToolError> {
        self.calls.lock().push((call.intent.unwrap(), arguments));
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        self.faults.lock().pop().map_or(Ok(Json::string("ok")), Err)
    }
}

impl Receiver {
    pub(crate) fn tool(&self, effect: Effect) -> EffectTool {
        EffectTool::new(spec("pay"), effect, self.clone())
    }

    pub(crate) fn arguments(&self) -> Vec<String> {
        self.calls.lock().iter().map(|(_, arguments)| arguments.to_string()).collect()
    }

    pub(crate) fn ids(&self) -> Vec<IntentId> {
        self.calls.lock().iter().map(|(id, _)| *id).collect()
    }
}

pub(crate) fn spec(name: &str) -> ToolSpec {
    let schema = json!({ "type": "object", "properties": { "n": { "type": "number" } } });
    ToolSpec::new(name, "", Schema::new(schema).unwrap())
}

pub(crate) fn gated() -> Effect {
    Effect { approval: Some(Approval::default()), ..Effect::default() }
}

/// An agent that sends each event as an effect's arguments, and outputs the answer.
pub(crate) fn relay(tool: EffectTool) -> Definition {
    let own = tool.clone();
    let code = move |ctx: Context, event: Event| {
        let id = ctx.act(&own, event.data);
        async move { ctx.wait(id?).await }
    };
    Definition::from_fn("relay", code).effect(tool)
}

pub(crate) async fn relay_one(tool: EffectTool) -> TestRunner {
    let mut test = TestRunner::new(relay(tool)).await;
    test.send("a", &json!({ "n": 1 })).await;
    test
}

pub(crate) fn done() -> Answer {
    Answer::Done(Json::string("ok"))
}

/// A model that never gives the same reply twice.
pub(crate) fn counting_model() -> Mock {
    let count = AtomicU32::new(0);
    Mock::new(move |_| Reply::text(count.fetch_add(1, Ordering::Relaxed).to_string()))
}

pub(crate) async fn ask(ctx: &Context, mock: &Mock, text: &str) -> Result<String, Error> {
    let request = Request { messages: &[Message::user(text)], ..Request::default() };
    Ok(Model::mock(mock).ask(ctx, &request).await?.text)
}

/// An agent from a function that also needs a value of the test's.
pub(crate) fn with<T, F, O>(
    value: &T,
    code: impl Fn(T, Context) -> F + Send + Sync + 'static,
) -> Definition
where
    T: Clone + Send + Sync + 'static,
    F: Future<Output = Result<O, Error>> + Send + 'static,
    O: serde::Serialize + Send + 'static,
{
    let value = value.clone();
    Definition::from_fn("agent", move |ctx, _| code(value.clone(), ctx))
}

pub(crate) async fn count(ctx: Context, _: Event) -> Result<u32, Error> {
    let count = ctx.memory().get("count").await?.unwrap_or(0) + 1;
    ctx.memory().set("count", &count)?;
    Ok(count)
}

pub(crate) async fn reasons(test: &TestRunner) -> Vec<(Reason, bool)> {
    test.failures().await.iter().map(|failure| (failure.reason, failure.stalled)).collect()
}

pub(crate) async fn retry_all(test: &mut TestRunner, fresh: bool) {
    for failure in test.failures().await {
        test.runner().retry(failure.id, fresh).await.unwrap();
    }
    test.settle().await;
}

/// How many records a store holds.
pub(crate) fn records(store: &dyn store::Store) -> usize {
    store::Space::ALL
        .iter()
        .map(|space| store.scan(*space, &[0][..]..&[255; 32][..], usize::MAX).unwrap().len())
        .sum()
}

/// A read-only tool that never gives the same result twice.
pub(crate) fn gauge() -> ReadTool<Json, u32> {
    let reads = AtomicU32::new(0);
    ReadTool::new(
        spec("gauge"),
        Typed::new(move |_: Json, _| std::future::ready(Ok(reads.fetch_add(1, Ordering::Relaxed)))),
    )
}
