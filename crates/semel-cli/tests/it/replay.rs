//! `semel replay`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::project::{Project, RUN, Ran, steady, text};
use crate::server::{Server, calls, says};

const AGENT: &str = "name = 'desk'\ninstructions = '''\nBe brief.\nRefund what is broken.\nBe kind.'''\n\
    [model]\nprovider = 'openai'\nname = 'm'\nbase_url = 'URL/v1'\napi_key_env = 'KEY'\n\
    [[tools]]\nname = 'look'\nurl = 'URL/look'\neffect = 'read'\n\
    [[tools]]\nname = 'refund'\nurl = 'URL/refund'\nheaders_env.x-key = 'KEY'\napproval = true";

struct Desk {
    project: Project,
    agent: String,
    /// Requests to the model, and to the effect.
    counts: Arc<[AtomicUsize; 2]>,
    _server: Server,
}

impl Desk {
    /// Two events have completed, one with an approved refund, and a third waits for approval.
    fn new() -> Self {
        let counts = Arc::<[AtomicUsize; 2]>::default();
        let counted = counts.clone();
        let server = Server::start(move |request| {
            match &*request.path {
                "/look" => return (200, json!("broken")),
                "/refund" => return (200, json!(counted[1].fetch_add(1, SeqCst))),
                _ => counted[0].fetch_add(1, SeqCst),
            };
            let instructions = text(&request.body["messages"][0]["content"]);
            match request.turn() {
                (_, []) => calls(&["look"], &json!({})),
                (event, [_, _]) if event["id"] != 1 => calls(
                    &["refund"],
                    &json!({ "cents": if instructions.contains("half") { 250 } else { 500 } }),
                ),
                _ => says(if instructions.contains("French") { "Fini." } else { "Done." }),
            }
        });
        let agent = AGENT.replace("URL", &server.url);
        let project =
            Project::new(&agent, r#"{"key":"a","id":1}{"key":"a","id":2}{"key":"a","id":3}"#);
        let desk = Self { project, agent, counts, _server: server };
        desk.with_key(RUN).exits(0);
        desk.project
            .run(&format!("approve {}", text(&desk.project.json("approvals --json")[0]["id"])))
            .exits(0);
        desk.with_key(RUN).exits(0);
        desk.counts.iter().for_each(|count| count.store(0, SeqCst));
        desk
    }

    fn with_key(&self, line: &str) -> Ran {
        Ran::of(self.project.command(line).env("KEY", "a-secret-key").spawn().unwrap())
    }

    fn change(&self, from: &str, to: &str) {
        self.project.write("agent.toml", self.agent.replace(from, to));
    }
}

#[test]
fn each_change_is_shown_with_no_key_and_no_request() {
    let (desk, _steady) = (Desk::new(), steady());
    let replay = |flags: &str| desk.project.run(format!("replay agent.toml {flags}").trim());
    replay("").exits(0).says("Replayed 3 activations: 3 the same");
    replay("--key a --id 2 --since 1h").exits(0).says("Replayed 1 activation");
    replay("--until 2001-01-01T00:00:00Z").exits(0).says("nothing was replayed");

    let changes = [
        ("Refund what", "Replace what"),
        ("approval = true", ""),
        ("name = 'desk'", "name = 'desk'\nhistory = 0"),
        ("name = 'm'", "name = 'n'\ntemperature = 0.5"),
    ];
    let diffs = changes.map(|(from, to)| {
        desk.change(from, to);
        replay("--id 2").exits(1).stdout
    });
    insta::assert_snapshot!(diffs.concat());
    assert_eq!(replay("--json").exits(1).lines().len(), 3);
    assert!(desk.counts.iter().all(|count| count.load(SeqCst) == 0));
    assert_eq!(desk.project.status(), "waiting 1, completed 2, approvals 1");
}

#[test]
fn live_it_asks_the_model_and_compares_outputs_and_effects() {
    let (desk, _steady) = (Desk::new(), steady());
    let live = |to: &str| {
        desk.change("Be kind.", to);
        desk.with_key("replay agent.toml --live --until 0s")
    };
    live("Be kind.").exits(0);
    assert_eq!(desk.counts[0].load(SeqCst), 0);
    live("Be nice.").exits(0);
    insta::assert_snapshot!(live("Pay half, in French.").exits(1).stdout);
    assert!(desk.counts[0].load(SeqCst) > 0 && desk.counts[1].load(SeqCst) == 0);
}

#[test]
fn an_exported_case_replays_with_no_data_folder() {
    let desk = Desk::new();
    desk.project.run("replay agent.toml --id 2 --export cases").exits(0);
    std::fs::remove_dir_all(desk.project.path(".semel")).unwrap();
    let file = desk.project.path("cases").read_dir().unwrap().next().unwrap().unwrap().path();
    let (case, line) = (
        std::fs::read_to_string(&file).unwrap(),
        format!("replay agent.toml --case {}", file.display()),
    );
    assert!(!case.contains("a-secret-key"));
    desk.project.run(&line).exits(0).says("1 the same");
    desk.change("Be brief.", "");
    assert!(desk.project.run(&line).exits(1).stdout.contains("- Be brief."));
    std::fs::write(file, case.replacen("\"version\": 1", "\"version\": 2", 1)).unwrap();
    desk.project.run(&line).exits(2).says("upgrade Semel");
}
