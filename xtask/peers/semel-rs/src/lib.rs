//! The agents that are timed. Each is called `bench`.

use std::path::Path;
use std::time::{Duration, SystemTime};

use peers_workload::{Error, Event, Memory, Output, Receipt, complete, instructions};
use semel::acdp::{AgentTask, Algorithm, Client, Identity, Publisher, SigningKey};
use semel::model::{Message, Mock, Model, ModelConfig, Reply, Request, Toolset};
use semel::registry::Registry;
use semel::tools::{CommandTool, Endpoint, HttpTool, McpServer, Program};
use semel::{Context, Definition, Effect, EffectTool, Json, Schema, Tool, ToolSpec, json, tool};
use semel_conformance::{ADAPTERS, Blueprint};

/// Every agent's name.
pub const NAME: &str = "bench";

/// Record a decision.
#[tool]
async fn record(event: u64) -> Receipt {
    Receipt { ok: true, event }
}

/// Look a decision up.
#[tool(read)]
async fn look(event: u64) -> Receipt {
    Receipt { ok: true, event }
}

/// Record a decision that needs a person.
#[tool(approval)]
async fn escalate(event: u64) -> Receipt {
    Receipt { ok: true, event }
}

/// What a fake model says, unless it is the peers' one.
pub fn answer() -> String {
    "decided ".repeat(37)
}

/// The agent of a kind. Some need the stand-ins at `BENCH_URL`, or a folder of their own in `data`.
pub async fn agent(kind: &str, data: &Path) -> Result<Definition, Error> {
    let url = || std::env::var("BENCH_URL");
    let says = || Model::mock(&Mock::script([Reply::text(answer())]));
    let spec =
        || Schema::new(json!({ "type": "object" })).map(|any| ToolSpec::new("record", "", any));
    let (adapter, rest) = kind.split_once('+').unwrap_or(("pydantic", kind));
    let chat = |model, tools| {
        let adapter = ADAPTERS
            .iter()
            .find(|known| known.name == adapter)
            .ok_or("there is no such adapter")?;
        Ok::<_, Error>((adapter.build)(Blueprint {
            name: NAME.into(),
            model,
            instructions: instructions(),
            tools,
        }))
    };
    let calling = |tool: Tool| {
        let call = Reply::call(&tool.spec().name, json!({ "event": 1 }));
        chat(Model::mock(&Mock::script([call, Reply::text(answer())])), Toolset::new([tool])?)
    };
    match rest {
        "decide" => Ok(peer(false, Duration::ZERO)),
        "act" => Ok(peer(true, Duration::ZERO)),
        "wait" => Ok(peer(false, Duration::from_millis(200))),
        "timer" => Ok(timer(
            SystemTime::UNIX_EPOCH + Duration::from_secs_f64(std::env::var("BENCH_DUE")?.parse()?),
        )),
        "chat" => chat(says(), Toolset::default()),
        "openai" | "anthropic" | "gemini" => {
            let mut config = ModelConfig::new(rest.parse()?, "m");
            config.base_url = Some(format!("{}/{rest}", url()?));
            chat(Model::new(config)?, Toolset::default())
        }
        "read" => calling(look().into()),
        "effect" => calling(record().into()),
        "approval" => calling(escalate().into()),
        "http" => {
            let handler = HttpTool(Endpoint::new(&format!("{}/tool", url()?))?);
            calling(EffectTool::<Json>::new(spec()?, Effect::default(), handler).into())
        }
        "command" => {
            let handler = CommandTool(Program::new(&["cat"], ".".as_ref())?);
            calling(EffectTool::<Json>::new(spec()?, Effect::default(), handler).into())
        }
        "mcp" => {
            let program =
                Program::new(&[&*std::env::current_exe()?.to_string_lossy(), "mcp"], ".".as_ref())?;
            calling(McpServer::stdio(program).connect().await?.remove(0))
        }
        "publish" => {
            let store = semel::store::open(&data.with_extension("registry"), Default::default())?;
            let identity = Identity::key(SigningKey::generate(Algorithm::Ed25519));
            let client =
                Client::builder(Registry::open(store, Default::default())?).identity(identity);
            let task =
                |event: &semel::Event| Ok(AgentTask::new(event.data.to_text(), "A decision"));
            Ok(Publisher::new(client.build()).wrap(chat(says(), Toolset::default())?, task))
        }
        other => Err(format!("there is no agent {other}").into()),
    }
}

/// The agent that every peer has. The fixed part of its prompt goes as the instructions.
fn peer(acts: bool, delay: Duration) -> Definition {
    let model = Model::mock(
        &Mock::new(|request| Reply::text(complete(request.turn().0))).with_delay(delay),
    );
    let tool = record();
    let handle = move |ctx: Context, event: semel::Event| {
        let (model, tool) = (model.clone(), tool.clone());
        async move {
            let ask = async |prompt: serde_json::Result<String>| {
                let messages = &[Message::user(prompt.map_err(semel::Error::agent)?)];
                model
                    .ask(
                        &ctx,
                        &Request { instructions: &instructions(), messages, ..Request::default() },
                    )
                    .await
            };
            let event: Event = event.parse()?;
            let mut memory: Memory = ctx.memory().get("memory").await?.unwrap_or_default();
            let mut reply = ask(serde_json::to_string(&(&event, &memory.recent))).await?.text;
            if acts {
                let receipt = ctx.wait(ctx.act(&tool, RecordArgs { event: event.id })?).await?;
                reply = ask(serde_json::to_string(&(&event, &receipt))).await?.text;
            }
            memory.remember(&event);
            ctx.memory().set("memory", &memory)?;
            Ok(Output { count: memory.count, recent: memory.recent, reply })
        }
    };
    Definition::from_fn(NAME, handle).effect(record())
}

/// Each event sets a timer for the same moment.
fn timer(due: SystemTime) -> Definition {
    Definition::from_fn(NAME, move |ctx, event| async move {
        match event.id {
            Some(_) => ctx.set_timer(
                "due",
                due.duration_since(SystemTime::now()).map_err(semel::Error::agent)?,
                &(),
            ),
            None => Ok(()),
        }
    })
}
