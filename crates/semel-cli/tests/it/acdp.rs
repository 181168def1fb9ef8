//! `[publish]`, `semel acdp` and `semel registry serve`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::project::{ECHO, Project, RUN, Ran, text};
use crate::served::Served;

fn publishing(settings: &str, events: &str) -> Project {
    Project::new(&format!("{ECHO}[publish]\n{settings}"), events)
}

fn ctx_id(line: &Value) -> &str {
    text(&line["context"]["ctx_id"])
}

fn registry(project: &Project, flags: &str) -> Served {
    Served::of(project, project.command(&format!("registry serve {flags}")))
}

#[test]
fn each_output_is_a_context_that_verifies_offline() {
    let project = publishing(
        "registry = 'local'\ntitle = 'Case {{n}}'\ntags = ['cases']",
        r#"{"key":"a","n":1}{"key":"a","n":2}"#,
    );
    let lines = project.json(RUN);
    assert_eq!(project.json("outputs"), lines);
    let (first, context) = (ctx_id(&lines[0]), &lines[0]["context"]);
    assert!(context.as_object().unwrap().keys().eq([
        "ctx_id",
        "lineage_id",
        "version",
        "title",
        "content_hash"
    ]));
    assert_eq!(
        (&lines[0]["output"], &context["title"], &lines[1]["context"]["version"]),
        (&json!(r#"{"key":"a","n":1}"#), &json!("Case 1"), &json!(1))
    );
    assert_eq!(
        project.path(".semel/keys/echo.pem").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    let served = project
        .run(&format!("acdp get {first}"))
        .exits(0)
        .says("verified: hash, signature, receipt, log proof");
    assert_eq!(served.lines()[0]["body"]["content_hash"], context["content_hash"]);
    project.write(
        "c.json",
        format!(
            "\u{feff}{}",
            serde_json::to_string_pretty(&served.lines()[0]).unwrap().replace('\n', "\r\n")
        ),
    );
    assert_eq!(project.json("acdp verify c.json --json")[0]["evidence"]["receipt"], "verified");
    assert_eq!(
        project.json("acdp verify c.json --json --data elsewhere")[0]["evidence"]["receipt"],
        "unchecked"
    );
    assert!(!project.path("elsewhere").exists());
    project
        .pipe("acdp verify -", &served.stdout.replace("Case 1", "Case 9"))
        .exits(1)
        .says("hash_mismatch");
    project
        .pipe("acdp verify -", &served.stdout.replace(r#""title""#, r#""title":"Other","title""#))
        .exits(2)
        .says("twice");

    assert_eq!(project.json("acdp search case --tag cases --json").len(), 2);
    project.run(&format!("acdp retract {first} --reason wrong")).exits(0).says("is now retracted");
    assert_eq!(project.json("acdp search --json").len(), 1);
    project.pipe("acdp verify -", &project.run(&format!("acdp get {first}")).stdout).exits(1);
    project.run(&format!("acdp republish {first}")).exits(0).says("is now active");
}

#[test]
fn a_lineage_is_drawn() {
    let project = publishing(
        "registry = 'local'\nlineage = 'key'\nvisibility = 'private'\nparents_field = 'about'",
        r#"{"key":"a"}{"key":"a"}"#,
    );
    let lines = project.json(RUN);
    project.run("acdp keygen --agent another").exits(0);
    let child = project
        .pipe(
            "run agent.toml --events -",
            &json!({ "key": "b\u{1b}[2J", "about": ctx_id(&lines[0]) }).to_string(),
        )
        .exits(0);
    assert!(child.outputs()[0].contains("\n> {\"key\":\"a\"}\n"));

    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"acdp://\S+", "acdp://…");
    settings.add_filter(r"did:key:\w+", "did:key:…");
    let drawn = project.run(&format!("acdp lineage {}", ctx_id(&lines[0]))).exits(0).stdout;
    settings.bind(|| insta::assert_snapshot!(drawn));
    assert_eq!(
        project.json(&format!("acdp lineage {} --json", text(&lines[0]["context"]["lineage_id"])))
            [0]["nodes"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    project
        .run(&format!("acdp get {} --agent another", ctx_id(&lines[0])))
        .exits(1)
        .says("not_found");
}

#[test]
fn settings_that_cannot_work_are_refused_before_anything_runs() {
    let faults = [
        ("registry = 'https://registry.example'", "stated visibility"),
        ("registry = 'http://registry.example'\nvisibility = 'public'", "needs https://"),
        ("registry = 'Local'", "must be \"local\", or a URL"),
        ("registry = 'local'\nvisibility = 'restricted'", "audience"),
        ("registry = 'local'\nvisibilty = 'private'", "did you mean `visibility`?"),
        ("registry = 'local'\ngrounding = 3", "needs `parents_field`"),
        ("registry = 'local'\nkey_file = 'missing.pem'", "missing.pem"),
        ("registry = 'local'\ndid = 'example.com'", "not a did:web"),
    ];
    for (settings, words) in faults {
        publishing(settings, r#"{"key":"a"}"#)
            .run(RUN)
            .exits(2)
            .says(words)
            .says("agent.toml, line");
    }
}

#[test]
fn a_key_is_made_once_and_kept_private() {
    let project = publishing("registry = 'local'\nkey_file = 'k.pem'", r#"{"key":"a"}"#);
    let did = project.run("acdp keygen --algorithm p256 --key-file k.pem").exits(0).stdout;
    project.run("acdp keygen --key-file k.pem").exits(2).says("never replaced");
    let body = &project.json(&format!("acdp get {}", ctx_id(&project.json(RUN)[0])))[0]["body"];
    assert_eq!(
        (text(&body["agent_id"]), text(&body["signature"]["algorithm"])),
        (did.trim(), "ecdsa-p256")
    );
    assert_eq!(
        project.json("acdp whoami --key-file k.pem --did did:web:a.example")[0]["assertionMethod"],
        json!(["did:web:a.example#key-1"])
    );
    std::fs::set_permissions(project.path("k.pem"), PermissionsExt::from_mode(0o644)).unwrap();
    project.run(RUN).exits(2).says("chmod 600");
}

#[test]
fn commands_and_runs_share_the_folder_with_its_registry_server() {
    let project = publishing("registry = 'local'", r#"{"key":"a"}"#);
    let served = registry(&project, "--listen 127.0.0.1:0 --authority r.example");
    let line = &project.json(RUN)[0];
    assert!(ctx_id(line).starts_with("acdp://r.example/"));
    let over_http = project.json(&format!(
        "acdp get {} --registry http://{} --data none",
        ctx_id(line),
        served.address
    ));
    assert_eq!(project.json(&format!("acdp get {}", ctx_id(line))), over_http);
    drop(served);
    project
        .run("registry serve --listen 127.0.0.1:0 --authority other.example")
        .exits(2)
        .says("this registry is r.example");
}

const EVENTS: usize = 120;

fn events() -> String {
    (0..EVENTS).map(|id| format!("{}\n", json!({ "key": id % 12, "id": id }))).collect()
}

/// Waits for a few more outputs, so that a kill lands among publishes at every stage. `false` once
/// the run has ended.
fn advance(outputs: &mut impl Iterator, random: &mut fastrand::Rng) -> bool {
    let went_on = outputs.nth(random.usize(..8)).is_some();
    std::thread::sleep(std::time::Duration::from_micros(random.u64(..20_000)));
    went_on
}

#[track_caller]
fn check_one_context_each(project: &Project, registry: &str) {
    let outputs = project.json("outputs");
    let statuses = ["active", "superseded"].map(|status| {
        project.json(&format!("acdp search --json --status {status} --registry {registry}"))
    });
    let stored: BTreeSet<_> =
        statuses.iter().flatten().map(|found| text(&found["ctx_id"])).collect();
    assert_eq!(
        (outputs.len(), statuses[0].len(), stored),
        (EVENTS, 12, outputs.iter().map(ctx_id).collect())
    );
    outputs.iter().for_each(|line| {
        assert_eq!(line["context"]["version"], line["id"].as_u64().unwrap() / 12 + 1)
    });
}

#[test]
fn kills_of_a_run_and_its_local_registry_leave_one_context_for_each_event() {
    let (project, mut random, mut kills) = (
        publishing("registry = 'local'\nlineage = 'key'", &events()),
        fastrand::Rng::with_seed(1),
        0,
    );
    loop {
        let mut run = project.command(RUN).spawn().unwrap();
        if !advance(&mut BufReader::new(run.stdout.as_mut().unwrap()).lines(), &mut random) {
            Ran::of(run).exits(0);
            break;
        }
        run.kill().and_then(|()| run.wait()).unwrap();
        kills += 1;
    }
    assert!(kills > 0);
    check_one_context_each(&project, "local");
}

#[test]
fn kills_of_a_registry_server_leave_one_context_for_each_event() {
    let (host, mut random) = (Project::new("", ""), fastrand::Rng::with_seed(2));
    let mut served = registry(&host, "--listen 127.0.0.1:0");
    let address = served.address.clone();
    let project = publishing(
        &format!("registry = 'http://{address}'\nvisibility = 'private'\nlineage = 'key'"),
        &events(),
    );
    let mut run = project.command(RUN).spawn().unwrap();
    let mut outputs = BufReader::new(run.stdout.take().unwrap()).lines();
    for _ in 0..5 {
        advance(&mut outputs, &mut random);
        drop(served);
        served = registry(&host, &format!("--listen {address}"));
    }
    outputs.for_each(drop);
    Ran::of(run).exits(0);
    check_one_context_each(&project, &format!("http://{address}"));
}
