//! The core, with no runner.

mod event;
mod format;
mod json;
mod machine;

fn json(text: &str) -> semel_core::Json {
    text.parse().unwrap()
}
