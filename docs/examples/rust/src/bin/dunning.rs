//! An agent that is one function, with memory, an effect, a sleep and an approval.

// ANCHOR: agent
use std::time::Duration;

use semel::{Answer, Approval, Context, Definition, Error, Event, tool};

const THREE_DAYS: Duration = Duration::from_secs(3 * 24 * 60 * 60);

/// Email the customer.
#[tool(idempotent)]
async fn email(text: String) {
    eprintln!("{text}");
}

async fn chase(ctx: Context, event: Event) -> Result<String, Error> {
    let late = ctx.memory().get::<u32>("late").await?.unwrap_or(0) + 1;
    ctx.memory().set("late", &late)?;

    let sent = ctx.act(&email(), EmailArgs { text: format!("Late payment number {late}.") })?;
    let grace = ctx.sleep(THREE_DAYS);
    ctx.wait(sent).await?.parse::<()>()?;
    let _ = ctx.wait(grace).await?;

    let approval = ctx.request_approval("close_account", &event.data, Approval::default())?;
    Ok(match ctx.wait(approval).await? {
        Answer::Approved => "closed".into(),
        other => format!("left open: {other}"),
    })
}

fn dunning() -> Definition {
    Definition::from_fn("dunning", chase).effect(email())
}
// ANCHOR_END: agent

fn main() -> std::process::ExitCode {
    semel::cli::main([dunning()])
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn it_waits_three_days_before_asking() {
    let mut test = semel::testkit::TestRunner::new(dunning()).await;
    test.send("customer-1", &"invoice 7").await;
    assert!(test.approvals().await.is_empty());
    test.advance(THREE_DAYS).await;
    test.decide(test.approvals().await[0].id, semel::Decision::Approve).await;
    assert_eq!(test.outputs::<String>().await, ["closed"]);
}
