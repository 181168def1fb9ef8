//! The simulated agents, and the provider and tools that they reach.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel::model::{Message, Mock, Model, Reply, Request, Toolset};
use semel::*;
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use crate::{ADAPTERS, Blueprint};

pub(super) const TOOLS: [&str; 3] = ["pay", "notify", "refund"];
const MINUTE: Duration = Duration::from_secs(60);

pub(super) struct World {
    pub(super) random: fastrand::Rng,
    /// The chance of each kind of fault, in a hundred.
    pub(super) faults: u8,
    pub(super) ledger: Ledger,
}

pub(super) type Shared = Arc<Mutex<World>>;

impl World {
    pub(super) fn fault(&mut self) -> bool {
        self.random.u8(..100) < self.faults
    }
}

/// An event, which says what the agent is to do with it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Plan {
    pub(super) id: String,
    /// The tools to call before each suspension, by index.
    pub(super) rounds: Vec<Vec<usize>>,
    pub(super) sleeps: bool,
    /// Whether to send an event to the `inbox` agent, now and by a timer.
    pub(super) sends: bool,
}

struct Receiver(Shared, &'static str);

#[async_trait]
impl Handler for Receiver {
    async fn call(&self, arguments: Json, call: Call) -> Result<Json, ToolError> {
        let id = call.intent.ok_or(ToolError::failed("an effect ran inline"))?;
        let (delay, result) = {
            let world = &mut *self.0.lock();
            world.ledger.sent(id, self.1, &arguments);
            let fault = world.fault().then(|| world.random.u8(..5));
            let intent = world.ledger.intents.entry(id).or_default();
            let (takes_effect, result) = match fault {
                Some(0) => (false, Err(ToolError::Unsent("no connection".into()))),
                Some(1) => (false, Err(ToolError::failed("refused"))),
                Some(2 | 3) => {
                    (fault == Some(2), Err(ToolError::InDoubt("a lost connection".into())))
                }
                _ => (true, Ok(Json::null())),
            };
            intent.took_effect |= takes_effect;
            (
                if fault == Some(4) {
                    MINUTE * 2
                } else {
                    Duration::from_millis(world.random.u64(..20))
                },
                result,
            )
        };
        tokio::time::sleep(delay).await;
        result
    }

    async fn reconcile(&self, _: Json, call: Call) -> Option<Result<Reconciled, ToolError>> {
        let world = &mut *self.0.lock();
        let happened =
            world.ledger.intents.get(&call.intent.filter(|_| self.1 == "refund")?)?.took_effect;
        Some(match world.fault() {
            true => Err(ToolError::failed("cannot tell")),
            false => {
                Ok(if happened { Reconciled::Done(Json::null()) } else { Reconciled::NotDone })
            }
        })
    }
}

fn tools(world: &Shared, on_timeout: OnTimeout) -> Vec<EffectTool> {
    static ANY: std::sync::LazyLock<Schema> =
        std::sync::LazyLock::new(|| Schema::new(json!({ "type": "object" })).expect("it is valid"));
    let plain = Effect { expiry: MINUTE, unknown_timeout: MINUTE * 2, ..Effect::default() };
    let approval = Some(Approval { timeout: MINUTE, on_timeout });
    let terms =
        [plain, Effect { idempotency_window: Some(MINUTE), ..plain }, Effect { approval, ..plain }];
    let tool = |(name, effect)| {
        let spec = ToolSpec {
            max_concurrency: 2.try_into().expect("it is not zero"),
            ..ToolSpec::new(name, "", ANY.clone())
        };
        EffectTool::new(spec, effect, Receiver(world.clone(), name))
    };
    TOOLS.into_iter().zip(terms).map(tool).collect()
}

/// A model that follows the event's plan, with a number in each reply that no other has.
fn model(world: &Shared) -> Model {
    let (delay, world) = (world.lock().random.u64(..8), world.clone());
    let mock = Mock::fallible(move |request| {
        let world = &mut *world.lock();
        let (plan, index): (Plan, _) =
            (serde_json::from_str(request.turn().0).unwrap_or_default(), request.replies_in_turn());
        world.ledger.asked(&plan.id, index);
        let paired = semel::model::close_calls(request.messages.to_vec()) == request.messages;
        world.ledger.require(paired, "a conversation cannot wedge: a call has no result", &plan.id);
        if world.fault() {
            return Err(([429, 503, 429, 503, 401][world.random.usize(..5)], String::new()));
        }
        let arguments = json!({ "nonce": world.random.u32(..) });
        let calls = plan.rounds.get(index).into_iter().flatten();
        Ok(calls.fold(Reply::text(arguments.to_string()), |reply, tool| {
            reply.and_call(TOOLS[*tool], &arguments)
        }))
    });
    Model::mock(&mock.with_delay(Duration::from_millis(delay)))
}

/// An agent that is one function, and so runs again after each suspension. Its output is the number
/// of activations that have changed its key's memory.
async fn function(
    ctx: Context,
    world: Shared,
    model: Model,
    tools: Vec<EffectTool>,
) -> Result<u64, Error> {
    let (plan, memory) = (ctx.event().parse::<Plan>()?, ctx.memory());
    let count = memory.get::<u64>("count").await?.unwrap_or(0) + 1;
    memory.set("count", &count)?;
    memory.append("counts", &count)?;
    memory.keep_last("counts", 2)?;
    let counts = memory.last::<u64>("counts", 9).await?;
    let whole = counts.iter().copied().eq(count.saturating_sub(1).max(1)..=count);
    world.lock().ledger.require(
        whole,
        "all or nothing: a value and a list disagree",
        (count, &counts),
    );
    if plan.sends {
        ctx.send("inbox", ctx.key().clone(), &ctx.id())?;
    }

    let mut messages = vec![Message::user(ctx.event().data.as_str())];
    for round in &plan.rounds {
        let instructions = &ctx.now().await?.to_string();
        let reply = model
            .ask(&ctx, &Request { instructions, messages: &messages, ..Request::default() })
            .await?;
        let arguments = Json::or_string(&reply.text);
        let mut waits = round
            .iter()
            .map(|tool| ctx.act(&tools[*tool], arguments.clone()))
            .collect::<Result<Vec<_>, _>>()?;
        waits.extend(plan.sleeps.then(|| ctx.sleep(Duration::from_millis(ctx.random() % 5000))));
        for id in waits {
            let _ = ctx.wait(id).await?;
        }
        messages.push(Message::Assistant(Reply::text(reply.text)));
    }
    let fault = {
        let mut world = world.lock();
        world.fault().then(|| world.random.bool())
    };
    match fault {
        Some(true) => std::panic::resume_unwind(Box::new("a simulated bug")),
        Some(false) => Err(Error::agent("a simulated error")),
        None => Ok(count),
    }
}

/// Outputs what it is sent, and again when a timer brings it back.
async fn inbox(ctx: Context, event: Event) -> Result<Json, Error> {
    if let Some(sender) = event.data.as_string() {
        ctx.set_timer(&sender, Duration::from_millis(ctx.random() % 5000), &[&sender])?;
    }
    Ok(event.data)
}

/// `function`, `inbox`, and `chat` in the style of the adapter of this index.
pub(super) fn define(world: &Shared, adapter: usize, on_timeout: OnTimeout) -> [Definition; 3] {
    let (model, tools) = (model(world), tools(world, on_timeout));
    let toolset =
        Toolset::new(tools.iter().cloned().map(Into::into)).expect("the names are distinct");
    let blueprint = Blueprint {
        name: "chat".into(),
        model: model.clone(),
        instructions: String::new(),
        tools: toolset,
    };
    let (world, own_tools) = (world.clone(), tools.clone());
    let code = move |ctx, _| function(ctx, world.clone(), model.clone(), own_tools.clone());
    let function =
        tools.into_iter().fold(Definition::from_fn("function", code), Definition::effect);
    [function, Definition::from_fn("inbox", inbox), (ADAPTERS[adapter].build)(blueprint)]
}
