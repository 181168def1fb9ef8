//! Runs agents on the real runner, in memory and on virtual time, with crashes where you put them.
//!
//! ```
//! use std::time::Duration;
//!
//! use semel_core::{Context, Definition, Error, Event};
//! use semel_testkit::TestRunner;
//!
//! async fn remind(ctx: Context, _: Event) -> Result<String, Error> {
//!     let _ = ctx.wait(ctx.sleep(Duration::from_secs(86_400))).await?;
//!     Ok(format!("a day has passed for {}", ctx.key()))
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! // In a test: #[tokio::test(start_paused = true)]
//! let mut test = TestRunner::new(Definition::from_fn("remind", remind)).await;
//! test.send("order-7", &()).await;
//! test.restart().await;
//! assert!(test.outputs::<String>().await.is_empty());
//!
//! test.advance(Duration::from_secs(86_400)).await;
//! assert_eq!(test.outputs::<String>().await, ["a day has passed for order-7"]);
//! # }
//! ```

mod crash;
mod runner;

pub use crash::Crash;
pub use runner::TestRunner;

/// Runs a case that `semel replay --export` wrote through this agent, with no network and no effects.
///
/// # Panics
/// With a diff, if the agent no longer does what it did.
pub async fn assert_replays(agent: semel_core::Definition, case: &str) {
    use semel_engine::replay::{Mode, replay};
    let case = case.parse().unwrap_or_else(|error| panic!("{error}"));
    if let Some(difference) =
        replay(&agent.into(), case, Mode::Offline).await.expect("nothing is asked of the world")
    {
        panic!("{difference}");
    }
}
