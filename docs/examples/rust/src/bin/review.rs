//! A graph that checks each part of a change side by side, and asks a person before it ships.

// ANCHOR: agent
use std::sync::Arc;

use semel::langgraph::*;
use semel::model::{Message, Model, Request};
use semel::{Context, Definition, Error, tool};

state! {
    struct Release {
        files: Vec<String>,
        findings: Vec<String> => append_last(100),
        status: String,
    }
}

/// Deploy the change.
#[tool(idempotent)]
async fn deploy(files: Vec<String>) -> usize {
    files.len()
}

async fn check(ctx: Context, file: String, model: Model) -> Result<Update<Release>, Error> {
    let messages = [Message::user(format!("Review {file}."))];
    let reply = model.ask(&ctx, &Request { messages: &messages, ..Request::default() }).await?;
    Ok(Release::findings(vec![reply.text]))
}

async fn sign_off(ctx: Context, release: Arc<Release>) -> Result<Command<Release>, Error> {
    Ok(match interrupt(&ctx, &release.findings).await? {
        Some(true) => Command::goto("ship"),
        Some(false) | None => Command::goto(END).update(Release::status("held".into())),
    })
}

async fn ship(ctx: Context, release: Arc<Release>) -> Result<Update<Release>, Error> {
    let intent = ctx.act(&deploy(), DeployArgs { files: release.files.clone() })?;
    let count: usize = ctx.wait(intent).await?.parse()?;
    Ok(Release::status(format!("shipped {count} files")))
}

fn review(model: Model) -> Result<Definition, GraphError> {
    let each_file = |release: &Release| {
        release.files.iter().map(|file| SendTo::new("check", file)).collect::<Vec<_>>()
    };
    let graph = StateGraph::new()
        .add_node("check", move |ctx, Sent(file)| check(ctx, file, model.clone()))
        .add_node("sign_off", sign_off)
        .add_node("ship", ship)
        .add_conditional_edges(START, each_file, &["check"])
        .add_edge("check", "sign_off")
        .add_destinations("sign_off", &["ship", END])
        .effect(deploy())
        .compile()?;

    #[derive(serde::Deserialize)]
    struct Change {
        files: Vec<String>,
    }
    Ok(graph.agent(
        "review",
        |event| Ok(Release::files(event.parse::<Change>()?.files)),
        |release| release.status.clone(),
    ))
}
// ANCHOR_END: agent

fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    Ok(semel::cli::main([review(Model::from_env()?)?]))
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn it_ships_once_a_person_says_so() {
    let mock = semel::model::Mock::script([semel::model::Reply::text("fine")]);
    let mut test = semel::testkit::TestRunner::new(review(Model::mock(&mock)).unwrap()).await;
    test.send("shop", &semel::json!({ "files": ["a.rs", "b.rs"] })).await;
    let question = test.approvals().await.remove(0);
    assert_eq!(question.arguments.as_str(), r#"["fine","fine"]"#);
    test.decide(question.id, Command::resume(&true).unwrap()).await;
    assert_eq!(test.outputs::<String>().await, ["shipped 2 files"]);
}
