//! Three agents in a chain, across two registries. It needs no API key and no network.

// ANCHOR: chain
use std::sync::Arc;

use semel::acdp::{
    AgentOutput, AgentTask, Algorithm, Client, Identity, Publisher, Shape, SigningKey,
};
use semel::direct::{Direct, Options};
use semel::model::{Mock, Model, Reply};
use semel::registry::{Config, Registry};
use semel::store::MemoryStore;
use semel::{Event, Json, Outcome, Runner};

async fn chain() -> Result<Vec<String>, Box<dyn std::error::Error>> {
    let open = || Registry::open(Arc::new(MemoryStore::default()), Config::default());
    let (lab, press) = (open()?, open()?);
    let client = |home: &Registry| {
        let identity = Identity::key(SigningKey::generate(Algorithm::Ed25519));
        Client::builder(home.clone())
            .registry(lab.authority(), lab.clone())
            .identity(identity)
            .build()
    };
    let agents = [
        ("sensor", &lab, "The river is at 4.1 m."),
        ("analyst", &lab, "It will flood by noon."),
        ("editor", &press, "Move to high ground."),
    ];
    let definitions = agents.map(|(name, home, answer)| {
        let model = Model::mock(&Mock::script([Reply::text(answer)]));
        Shape::Chain.agent(name, model, Publisher::new(client(home)))
    });
    let runner =
        Direct::start(Arc::new(MemoryStore::default()), definitions, Options::default()).await?;

    let mut parents = Vec::new();
    for (name, ..) in agents {
        let task = AgentTask { derived_from: parents, ..AgentTask::new("What now?", name) };
        match runner.call(name, Event::new("river", Json::of(&task)?)).await? {
            Outcome::Completed { output, .. } => {
                parents = vec![output.parse::<AgentOutput>()?.ctx_id]
            }
            other => return Err(format!("{other:?}").into()),
        }
    }
    runner.shutdown().await?;

    // A stranger follows the chain back, and verifies each link.
    let (reader, mut lines) = (client(&press), Vec::new());
    while let Some(ctx_id) = parents.pop() {
        let context = reader.retrieve(&ctx_id).await?;
        lines.push(format!("{}: {}", context.title(), context.answer()));
        parents.extend(context.derived_from().map(String::from));
    }
    Ok(lines)
}
// ANCHOR_END: chain

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("{}", chain().await?.join("\n"));
    Ok(())
}

#[cfg(test)]
#[tokio::test]
async fn each_link_verifies() {
    assert_eq!(
        chain().await.unwrap(),
        [
            "editor: Move to high ground.",
            "analyst: It will flood by noon.",
            "sensor: The river is at 4.1 m."
        ]
    );
}
