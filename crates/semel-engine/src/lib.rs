//! The [`Runner`] trait, through which everything outside reaches a runner, and the parts that
//! every runner uses: the attempt [`driver`] and the [`effector`].

pub mod driver;
pub mod effector;
mod listing;
mod runner;
mod view;

pub use listing::Listing;
pub use runner::{Admission, Decided, Runner, RunnerError, Source, SourceCursor};
pub use view::{
    ActivationView, FailureView, KeyView, ListView, Output, Paused, QueuedView, Status, WaitView,
};
