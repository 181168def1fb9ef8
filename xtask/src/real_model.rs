//! Runs an agent against SmolLM2-135M-Instruct, served by llama.cpp on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

pub(crate) const GGUF: &str = "gguf==0.19.0";
const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FILES: [&str; 4] =
    ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
const FOLDER: &str = "xtask/real-model";

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let llama = tools::conda(sh, "llama", "llama.cpp=*=cpu*")?;
    let model = tools::cached(sh, "smollm2", |folder| {
        let (python, files) = (tools::python(sh, &[GGUF, "huggingface_hub"])?, FILES);
        cmd!(sh, "{python}/hf download {MODEL} {files...} --local-dir {folder}")
            .env("HF_HUB_DISABLE_TELEMETRY", "1")
            .run()?;
        Ok(cmd!(sh, "{python}/python {FOLDER}/to_gguf.py {folder} {folder}/model.gguf").run()?)
    })?;
    cmd!(sh, "cargo build --release --bin semel").run()?;

    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let serve = cmd!(
        sh,
        "{llama}/llama-server -m {model}/model.gguf --host 127.0.0.1 --port {port} -c 4096 -np 1 --jinja --chat-template-file {FOLDER}/tools.jinja"
    );
    // Nothing waits for it to start: the agent waits out an outage by itself.
    let _server = Server(Command::from(serve).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);

    for (provider, path) in [("openai", "/v1"), ("anthropic", "")] {
        let model = format!(
            "provider = '{provider}'\nname = 'smollm2'\nbase_url = 'http://127.0.0.1:{port}{path}'\ntemperature = 0\nmax_tokens = 200"
        );
        converse(sh, &model).with_context(|| format!("in {provider}'s format"))?;
    }
    Ok(())
}

/// A model this small calls a tool only after it has seen two calls, so the mock starts the key's history.
fn converse(sh: &Shell, model: &str) -> Result<()> {
    let (semel, work) = (sh.current_dir().join("target/release/semel"), sh.create_temp_dir()?);
    let agent = sh.read_file(format!("{FOLDER}/agent.toml"))?;
    sh.copy_file(format!("{FOLDER}/script.toml"), work.path())?;
    let _inside = sh.push_dir(work.path());
    let ask = |model: &str, cities: &[&str]| -> Result<String> {
        sh.write_file("agent.toml", format!("{agent}\n[model]\n{model}\n"))?;
        let events: String = cities.iter().map(|city| format!("{{\"key\":\"trip\",\"question\":\"What is the weather in {city}?\",\"city\":\"{city}\"}}\n")).collect();
        Ok(cmd!(sh, "{semel} run agent.toml --events -").stdin(events).read()?)
    };
    ask("provider = 'mock'\nscript = 'script.toml'", &["Paris", "Tokyo"])?;
    sh.remove_path("asked.log")?;
    let outputs = ask(model, &["Berlin", "Madrid"])?;
    let asked = sh.read_file("asked.log").unwrap_or_default();
    println!("tool calls:\n{asked}outputs:\n{outputs}");
    ensure!(
        asked == "{\"city\":\"Berlin\"}\n{\"city\":\"Madrid\"}\n",
        "the model did not call the tool once for each city"
    );
    ensure!(
        outputs.lines().filter(|output| output.contains("18")).count() == 2,
        "the model did not use the tool's result"
    );
    Ok(())
}
