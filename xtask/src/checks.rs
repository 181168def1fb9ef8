//! What CI runs, and the longer fault runs.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{docs, tools};

const PYTHON_TOOLS: [&str; 3] = ["ruff==0.17.8", "mypy==2.5.0", crate::real_model::GGUF];
const CHAOS_SEEDS: u32 = 10;

pub(crate) fn test(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    let python = tools::python(sh, &PYTHON_TOOLS)?;
    cmd!(sh, "{python}/ruff check --no-cache .").run()?;
    cmd!(sh, "{python}/ruff format --no-cache --check .").run()?;
    cmd!(sh, "{python}/mypy --strict --cache-dir target/mypy xtask/real-model").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    check_each_feature(sh)?;
    docs::build(sh)?;
    Ok(cmd!(sh, "cargo test --locked --workspace").env("INSTA_UPDATE", "no").run()?)
}

fn check_each_feature(sh: &Shell) -> Result<()> {
    let manifest = sh.read_file("crates/semel/Cargo.toml")?;
    let section = manifest
        .lines()
        .skip_while(|line| *line != "[features]")
        .skip(1)
        .take_while(|line| !line.is_empty());
    for feature in section.filter_map(|line| Some(line.split_once(" =")?.0)).chain([""]) {
        cmd!(sh, "cargo clippy --quiet --locked -p semel --no-default-features --features={feature} -- -D warnings").run()?;
    }
    Ok(())
}

pub(crate) fn chaos(sh: &Shell) -> Result<()> {
    for seed in 1..=CHAOS_SEEDS {
        let kills =
            cmd!(sh, "cargo test --quiet --release -p semel-cli --test it kill:: -- --nocapture");
        kills.env("SEMEL_SEED", seed.to_string()).run()?;
    }
    Ok(())
}
