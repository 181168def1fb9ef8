//! The promises, on the direct runner, through the public API and test kit.

mod adk;
mod admission;
mod approvals;
mod conversation;
mod effects;
mod failures;
mod journal;
mod langgraph;
mod memory;
mod replay;
mod spend;
mod support;
mod timers;
mod tools;
