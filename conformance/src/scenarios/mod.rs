//! The scenarios. Each is declared once, and every adapter must give the same result.

mod lifecycle;
mod promises;

use crate::scenario::Scenario;

const DENIED: &str = "Error: a person denied it, and it did not run";
const TIMED_OUT: &str = "Error: its approval timed out, so it was denied and did not run";

pub(crate) fn all() -> Vec<Scenario> {
    let groups = [
        lifecycle::all(),
        promises::order(),
        promises::approvals(),
        promises::effects(),
        promises::conversation(),
        promises::failures(),
    ];
    groups.into_iter().flatten().collect()
}
