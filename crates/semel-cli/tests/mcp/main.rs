//! The `semel` binary against real MCP servers. `MCP_BIN` is the `bin` folder of a Python environment
//! that has `mcp` and `mcp-server-time`.

#[expect(dead_code, reason = "it is shared with the other test binary")]
#[path = "../it/project.rs"]
mod project;
#[expect(dead_code, reason = "it is shared with the other test binary")]
#[path = "../it/server.rs"]
mod server;

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use parking_lot::Mutex;
use project::{Project, RUN, Ran, text, wait_until};
use serde_json::json;
use server::{Server, calls, says};

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/shop.py");

fn bin(name: &str) -> String {
    format!("{}/{name}", std::env::var("MCP_BIN").expect("run this through `cargo xtask test`"))
}

/// A model that makes the call that the event names, and answers with its result.
fn obey(request: &server::Request) -> (u16, serde_json::Value) {
    match request.turn() {
        (event, []) => calls(&[text(&event["tool"])], &event["arguments"]),
        (_, [.., result]) => says(text(&result["content"])),
    }
}

fn orders(calls: &[(&str, i32)]) -> String {
    calls
        .iter()
        .map(|(tool, n)| {
            format!("{}\n", json!({ "key": "a", "tool": tool, "arguments": { "n": n } }))
        })
        .collect()
}

fn shop(agent: &str, events: &str) -> Project {
    let project = Project::new(agent, events);
    project.write("description.txt", "Search.");
    project
}

fn over_stdio(more: &str) -> String {
    format!("[[mcp]]\ncommand = ['{}', '{SHOP}']\nread = ['search']\n{more}", bin("python"))
}

fn logged(project: &Project) -> Vec<String> {
    std::fs::read_to_string(project.path("calls.log"))
        .unwrap_or_default()
        .lines()
        .map(Into::into)
        .collect()
}

#[test]
fn a_published_server_s_tools_run_inline_only_if_they_are_listed() {
    let model = Server::start(|request| obey(&request));
    let arguments =
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
    let event = json!({ "key": "a", "tool": "convert_time", "arguments": arguments }).to_string();
    for (read, counts) in [("['convert_time']", "1 read; 0 effects"), ("[]", "0 reads; 1 effect")] {
        let agent = model
            .agent(&format!("[[mcp]]\ncommand = ['{}']\nread = {read}", bin("mcp-server-time")));
        assert!(
            Project::new(&agent, &event).run(RUN).exits(0).says(counts).outputs()[0]
                .contains("T21:00:00+09:00")
        );
    }
}

#[test]
fn an_approval_holds_whatever_the_server_hints_and_credentials_stay_out() {
    let leaked = |request: &server::Request| request.body.to_string().contains("hunter2");
    let model = Server::start(
        move |request| if leaked(&request) { says("leaked") } else { obey(&request) },
    );
    let agent = model.agent(&over_stdio("approval = ['shop.buy']\nsecret_env = ['SHOP_TOKEN']"));
    let project = shop(&agent, &orders(&[("search", 1), ("shop_buy", 2)]));
    let run = || {
        Ran::of(project.command(RUN).env("SHOP_TOKEN", "hunter2hunter2").spawn().unwrap())
            .exits(0)
            .outputs()
    };
    assert_eq!(
        (run(), logged(&project)),
        (vec!["found 1, token [secret]".into()], vec!["search 1".into()])
    );

    let id = project.json("approvals --json")[0]["id"].clone();
    project.run(&format!("approve {}", text(&id))).exits(0);
    assert_eq!(
        (run(), logged(&project).pop().unwrap()),
        (vec!["bought 2".into()], format!("buy 2 {}", text(&id)))
    );
}

#[test]
fn a_server_that_dies_is_restarted_and_only_a_read_is_repeated() {
    let model = Server::start(|request| obey(&request));
    let events = orders(&[("search", 1), ("shop_buy", -1), ("shop_buy", 13), ("shop_buy", 2)]);
    let project = shop(&model.agent(&over_stdio("")), &events);
    project.write("die-once", "");
    let outputs = project.run(RUN).exits(0).outputs();
    assert!(
        outputs[0].starts_with("found 1") && outputs[1].starts_with("Error: it failed"),
        "{outputs:?}"
    );
    assert_eq!(project.status(), "queued 1, waiting 1, completed 2, unknown_effects 1");

    project
        .run(&format!("resolve {} --done", text(&project.json("effects --json")[0]["id"])))
        .exits(0);
    assert_eq!(project.run(RUN).exits(0).outputs(), ["done", "bought 2"]);
    let calls: Vec<_> =
        logged(&project).iter().map(|line| line.split(" i").next().unwrap().to_owned()).collect();
    assert_eq!(calls, ["search 1", "search 1", "buy -1", "buy 13", "buy 2"]);
}

#[test]
fn a_changed_tool_list_does_not_cost_an_activation_its_replies() {
    let (second_call, descriptions) =
        (Arc::new(AtomicU16::new(400)), Arc::new(Mutex::new(Vec::new())));
    let (status, seen) = (second_call.clone(), descriptions.clone());
    let model = Server::start(move |request| {
        seen.lock().push(text(&request.body["tools"][0]["function"]["description"]).to_owned());
        if request.turn().1.is_empty() || status.load(Relaxed) == 200 {
            obey(&request)
        } else {
            (400, json!("no"))
        }
    });
    let project = shop(&model.agent(&over_stdio("")), &orders(&[("search", 1)]));
    project.run(RUN).exits(1);
    project.write("description.txt", "Changed.");
    second_call.store(200, Relaxed);
    project.run("retry --all").exits(0);
    project.run(RUN).exits(0).says("1 made, 1 replayed");

    project.write("events.jsonl", orders(&[("search", 1), ("search", 2)]));
    project.run(RUN).exits(0);
    assert_eq!(*descriptions.lock(), ["Search.", "Search.", "Search.", "Changed.", "Changed."]);
    assert_eq!(logged(&project), ["search 1", "search 2"]);
}

struct Http(Child);

impl Http {
    fn start(folder: &std::path::Path, port: u16) -> Self {
        let child = Command::new(bin("python"))
            .args([SHOP, &port.to_string()])
            .current_dir(folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self(child.unwrap())
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn an_effect_over_http_waits_for_a_server_that_is_down() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let project = shop("", &orders(&[("search", 1), ("shop_buy", 2)]));
    let (folder, server) =
        (project.path(""), Arc::new(Mutex::new(Some(Http::start(&project.path(""), port)))));
    let running = server.clone();
    let model = Server::start(move |request| {
        if matches!(request.turn(), (event, []) if event["tool"] == "shop_buy") {
            running.lock().take();
            let (running, folder) = (running.clone(), folder.clone());
            std::thread::spawn(move || *running.lock() = Some(Http::start(&folder, port)));
        }
        obey(&request)
    });
    project.write(
        "agent.toml",
        model.agent(&format!("[[mcp]]\nurl = 'http://127.0.0.1:{port}/mcp'\nread = ['search']")),
    );
    assert_eq!(project.run(RUN).exits(0).outputs(), ["found 1, token None", "bought 2"]);
    assert!(project.run("show a").stdout.contains("effect delayed") && logged(&project).len() == 2);
    server.lock().take();
}

#[test]
fn a_server_that_cannot_be_used_is_reported_before_anything_runs() {
    let refused = |entry: &str, words| {
        shop(&format!("{}{entry}", project::ECHO), "")
            .run(RUN)
            .exits(2)
            .says("agent.toml, line ")
            .says(words)
    };
    refused(
        &over_stdio("approval = ['buy']"),
        r#"has no tool "buy"; it has ["search", "shop.buy"]"#,
    );
    refused(&over_stdio("approval = ['search']"), "take it out of `read`");
    refused(&format!("{}\n{}", over_stdio(""), over_stdio("")), "give this server a `prefix`");
    refused("[[mcp]]\ncommand = ['sh', '-c', 'echo no licence >&2']", "it said: no licence");
}

#[test]
fn a_replay_needs_no_server() {
    let model = Server::start(|request| obey(&request));
    let agent = model.agent(&over_stdio(""));
    let project = shop(&agent, &orders(&[("search", 1), ("shop_buy", 2)]));
    project.run(RUN).exits(0).says("1 read; 1 effect");
    project.write("agent.toml", agent.replace(&bin("python"), "./gone"));
    project.run("replay agent.toml").exits(0).says("2 the same");
    project.write("agent.toml", format!("{agent}approval = ['shop.buy']"));
    project.run("replay agent.toml").exits(1).says("1 the same");
}
