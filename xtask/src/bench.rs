//! Prints the tables in `docs/performance.md`.

use anyhow::Result;
use xshell::{Shell, cmd};

/// Workload, store, events, keys, and events in flight (0 for a bulk load).
const CASES: [&str; 10] = [
    "decide fjall 200000 1000 256",
    "act fjall 100000 1000 256",
    "decide fjall 5000 1000 1",
    "act fjall 5000 1000 1",
    "decide fjall 50000 1 0",
    "chat fjall 50000 1000 256",
    "suspend fjall 100000 100000 0",
    "suspend fjall 1000000 1000000 0",
    "decide sled 50000 1000 256",
    "act sled 20000 1000 256",
];

pub(crate) fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo bench -p semel --bench embedded --no-run").run()?;
    println!("| Workload | Store | Events | Keys | In flight | Events/s | Median ms | Peak MB |");
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for case in CASES.map(|case| case.split(' ')) {
        cmd!(sh, "cargo bench --quiet -p semel --bench embedded -- {case...}").quiet().run()?;
    }
    println!();
    cmd!(sh, "cargo bench --quiet -p semel-conformance --bench overhead").quiet().run()?;
    println!();
    Ok(cmd!(sh, "cargo bench --quiet -p semel-conformance --bench acdp").quiet().run()?)
}
