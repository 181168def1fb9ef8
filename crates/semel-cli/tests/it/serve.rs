//! `semel serve`, and the commands beside it.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::project::{ECHO, Project, RUN, Ran, text, wait_until};
use crate::served::{Reply, Served};
use crate::server::{Server, relay};

const SEND: &str = "POST /v1/agents/echo/events";
const CALL: &str = "POST /v1/agents/echo/events?wait=true";

/// An `echo` that asks for approval if the event has `"pay": true`, and fails if it has `"bad": true`.
fn paying(more: &str) -> Project {
    let project = Project::new(
        &format!(
            "{ECHO}model.script = 's.toml'\nhistory = 0\n{more}\n[[tools]]\nname = 'pay'\ncommand = ['cat']\napproval = true"
        ),
        "",
    );
    let rules = "[[rules]]\nwhen.pay = true\nreplies = [{call = 'pay'}, {text = 'paid', on_error = 'unpaid'}]\n[[rules]]\nwhen.bad = true\nreplies = []\n[[rules]]\nreplies = [{text = 'hi {{id}}'}]";
    project.write("s.toml", rules);
    project
}

fn approval(served: &Served) -> String {
    wait_until(|| served.get("/v1/status")["approvals"] != 0);
    text(&served.get("/v1/approvals")["items"][0]["id"]).into()
}

fn lines(ids: std::ops::Range<usize>) -> String {
    ids.map(|id| format!("{}\n", json!({ "key": id % 50, "id": id }))).collect()
}

#[test]
fn events_are_taken_refused_and_paged() {
    let project = paying("limits = { event = 100, queue = 1 }");
    let served = Served::start(&project, "");
    assert_eq!(
        served.ask(CALL, r#"{"key":"a","id":1}"#).is(200),
        json!({ "id": 1, "key": "a", "output": "hi 1" })
    );
    assert_eq!(served.ask(CALL, r#"{"id":1,"key":"a"}"#).is(200)["output"], "hi 1");
    let items =
        served.ask(SEND, "\u{feff}{\"key\":\"a\",\"id\":1}\r\n\r\n{\"key\":\"b\"}\r\n").is(202);
    assert_eq!(
        (&items["items"][0]["status"], &items["items"][1]["status"]),
        (&json!("duplicate"), &json!("accepted"))
    );

    let large = json!({ "key": "a", "pad": "x".repeat(100) }).to_string();
    let refusals = [
        ("", 400),
        ("{", 400),
        (r#"{"id":2}"#, 400),
        ("{\"key\":\"c\"}\n[", 400),
        (r#"{"key":"a","id":1,"x":0}"#, 409),
        (&large, 413),
    ];
    for (body, status) in refusals {
        served.ask(SEND, body).is(status);
    }
    served.ask(SEND, &" ".repeat(17 << 20)).is(413);
    served.ask(CALL, &lines(0..2)).is(400);
    served.ask("POST /v1/agents/other/events", "{}").is(404);
    assert!(served.ask(CALL, r#"{"key":"a","bad":true}"#).is(422)["activation"].is_string());
    served.ask(&format!("{CALL}&timeout=0"), r#"{"key":"p","pay":true}"#).is(202);
    // A client that sends all of this again must not double its first events.
    served.ask(SEND, r#"{"key":"z"}{"key":"p"}{"key":"p"}"#).is(429);
    assert_eq!(served.get("/v1/keys?key=z")["items"], json!([]));
    served.ask(SEND, &r#"{"key":"p"}"#.repeat(3)).is(413);
    for _ in 0..2 {
        served.ask(SEND, &r#"{"key":"p","id":1}"#.repeat(3)).is(202);
    }

    wait_until(|| served.get("/v1/status")["completed"] == 2);
    let first = served.get("/v1/agents/echo/outputs");
    assert_eq!(first["items"], json!(project.json("outputs")));
    served.ask(CALL, r#"{"key":"a","id":3}"#).is(200);
    assert_eq!(
        served.get(&format!("/v1/agents/echo/outputs?after={}", first["next"]))["items"],
        json!([{ "id": 3, "key": "a", "output": "hi 3" }])
    );
}

#[test]
fn every_route_needs_a_token_with_its_role() {
    let project = paying("");
    let served = Served::start(&project, "");
    assert_eq!(
        project.path(".semel/token").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(
        project.path(".semel/socket").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let [send, read, approve] = ["send", "read", "approve"].map(|role| {
        project.run(&format!("token add {role}er --role {role}")).exits(0).stdout.trim().to_owned()
    });
    assert!(!std::fs::read_to_string(project.path(".semel/tokens.json")).unwrap().contains(&send));

    let description = served.ask_as("", "GET /openapi.json", "").is(200);
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            for wrong in ["", &served.token[1..]] {
                served.ask_as(wrong, &line, "").is(401);
            }
            if method == "post" {
                served.ask_as(&read, &line, "").is(403);
            }
        }
    }
    served.ask_as(&send, SEND, r#"{"key":"a","pay":true}"#).is(202);
    served.ask_as(&send, "GET /v1/agents/echo/outputs", "").is(403);
    let decide = format!("POST /v1/approvals/{}", approval(&served));
    served.ask_as(&send, &decide, r#"{"approve":true}"#).is(403);
    for body in ["{}", "[true]", r#"{"approve":"false"}"#, r#"{"aprove":false,"approve":true}"#] {
        served.ask_as(&approve, &decide, body).is(400);
    }
    assert_eq!(
        served.ask_as(&approve, &decide, r#"{"approve":true,"value":null}"#).is(200)["decided"],
        "now"
    );
    assert_eq!(served.ask(&decide, r#"{"approve":true}"#).is(200)["decided"], "earlier");
    served.ask(&decide, r#"{"approve":false}"#).is(409);
    assert_eq!(project.run("show a").stdout.matches("decided by approveer").count(), 1);

    project.run("token revoke reader").exits(0);
    served.ask_as(&read, "GET /v1/status", "").is(401);
}

#[test]
fn commands_work_beside_a_server_and_through_its_url() {
    let project = paying("");
    project.write("other.toml", "name = 'other'\nmodel.provider = 'mock'");
    let served = Served::start(&project, "other.toml");
    let by_url = |line: &str| {
        Ran::of(
            project
                .command(&format!("{line} --url http://{} --data none", served.address))
                .env("SEMEL_TOKEN", &served.token)
                .spawn()
                .unwrap(),
        )
    };
    let beside = |line: &str| project.run(line);
    for (run, key) in [(&beside as &dyn Fn(&str) -> Ran, "a"), (&by_url, "b")] {
        project.write(
            key,
            format!(r#"{{"key":"{key}"}}{{"key":"{key}","bad":true}}{{"key":"{key}","pay":true}}"#),
        );
        for outputs in [1, 0] {
            assert_eq!(
                run(&format!("run agent.toml --events {key}")).exits(1).outputs().len(),
                outputs
            );
        }
        let id = text(&run("approvals --json").lines()[0]["id"]).to_owned();
        run(&format!("approve {id}")).exits(0);
        run(&format!("deny {id}")).exits(1).says("already been closed");
        wait_until(|| run("outputs").outputs().last().unwrap() == "paid");
        run("retry --all").exits(0);
        wait_until(|| run("status --json").lines()[0]["failed"] == 1);
        run(&format!("cancel {}", text(&run("failures --json").lines()[0]["id"]))).exits(0);
        assert!(run(&format!("show {key}")).exits(0).stdout.contains(if key == "a" {
            "by local"
        } else {
            "by admin"
        }));
        run("effects").exits(0);
        run("replay agent.toml").exits(0).says(", 0 different");
    }
    assert!(!project.path("none").exists());
    project.write("third.toml", "name = 'third'\nmodel.provider = 'mock'");
    project.run("run third.toml").exits(1).says("the running process has: echo, other");
    project
        .run("serve agent.toml --listen 127.0.0.1:0")
        .exits(1)
        .says("another `run` or `serve` holds");
}

#[test]
fn commands_work_beside_a_run() {
    let project = paying("");
    let mut run = project.command("run agent.toml --events -").spawn().unwrap();
    std::io::Write::write_all(run.stdin.as_mut().unwrap(), b"{\"key\":\"a\",\"pay\":true}\n")
        .unwrap();
    wait_until(|| {
        project.path(".semel/socket").exists() && !project.json("approvals --json").is_empty()
    });
    project.run(&format!("approve {}", text(&project.json("approvals --json")[0]["id"]))).exits(0);
    drop(run.stdin.take());
    assert_eq!(Ran::of(run).exits(0).outputs(), ["paid"]);
}

#[test]
fn two_runs_of_one_file_take_each_event_once() {
    let project = Project::new(ECHO, "{\"key\":\"a\"}\n".repeat(1500));
    project.write("agent.toml", format!("history = 0\n{ECHO}"));
    let _served = Served::start(&project, "");
    let runs =
        [(); 2].map(|()| project.command(RUN).stdout(std::process::Stdio::null()).spawn().unwrap());
    runs.into_iter().for_each(|run| drop(Ran::of(run)));
    project.run(RUN).exits(0);
    assert_eq!(project.status(), "completed 1500");
}

#[test]
fn listeners_get_every_step_late_resumed_or_beside_one_that_never_reads() {
    let project = Project::new(&format!("history = 0\n{ECHO}[publish]\nregistry = 'local'"), "");
    project.write("big.toml", "name = 'big'\nhistory = 0\nmodel.provider = 'mock'");
    let served = Served::start(&project, "big.toml");
    let _deaf = served.open("GET /v1/steps", &served.bearer(), "").unwrap();
    let early = served.listen("", "");
    // More than any socket buffers.
    for id in 0..20 {
        served
            .ask(
                "POST /v1/agents/big/events?wait=true",
                &json!({ "key": id, "pad": "x".repeat(500_000) }).to_string(),
            )
            .is(200);
    }
    let activation = served.ask(SEND, &lines(0..3)).is(202)["items"][1]["activation"].clone();
    wait_until(|| served.get("/v1/status")["completed"] == 23);

    let last = served.get("/v1/position")["position"].as_u64().unwrap();
    let ids = |events: &mut dyn Iterator<Item = (String, Option<u64>, Value)>, from| {
        assert!(events.filter_map(|(_, id, _)| id).take((last + 1 - from) as usize).eq(from..=last))
    };
    ids(&mut early.into_iter(), 1);
    ids(&mut served.listen("", ""), 1);
    ids(&mut served.listen("?after=3", "Last-Event-ID: 77\r\n"), 78);
    for filter in [format!("?activation={}", text(&activation)), "?agent=echo&key=1".into()] {
        let told = served
            .listen(&filter, "")
            .inspect(|(.., step)| assert_eq!(step["activation"], activation))
            .filter_map(|(.., step)| step["acdp"]["type"].as_str().map(String::from));
        assert!(told.take(5).eq([
            "run.started",
            "agent.started",
            "llm.thinking",
            "acdp.publish",
            "run.complete"
        ]));
    }
}

#[test]
fn a_listener_hears_of_steps_that_retention_took() {
    let project = Project::new(ECHO, "");
    let served = Served::start(&project, "--retention 1s");
    served.ask(CALL, r#"{"key":"a"}"#).is(200);
    wait_until(|| served.get("/v1/log")["items"] == json!([]));
    let mut events = served.listen("", "Last-Event-ID: 1\r\n").filter(|(name, ..)| name != "delta");
    served.ask(SEND, r#"{"key":"a"}"#).is(202);
    assert_eq!(events.next().unwrap(), ("gap".into(), None, json!({ "after": 1, "before": 5 })));
}

#[test]
fn what_was_acknowledged_survives_kill_9() {
    let (project, mut random, next) = (
        Project::new(&format!("history = 0\n{ECHO}"), ""),
        fastrand::Rng::with_seed(5),
        AtomicUsize::new(0),
    );
    let acknowledged = Mutex::new(BTreeSet::new());
    for _ in 0..5 {
        let (served, goal) =
            (Served::start(&project, ""), acknowledged.lock().len() + random.usize(20..200));
        let send = || loop {
            let id = next.fetch_add(1, SeqCst);
            let Some(reply) = served
                .open(if id % 2 == 0 { SEND } else { CALL }, &served.bearer(), &lines(id..id + 1))
                .ok()
                .and_then(Reply::of)
            else {
                return;
            };
            assert!(reply.status < 300 && acknowledged.lock().insert(id as u64));
        };
        std::thread::scope(|scope| {
            (0..8).for_each(|_| drop(scope.spawn(send)));
            wait_until(|| acknowledged.lock().len() >= goal);
            served.signal(Signal::KILL);
        });
    }
    project.run("run agent.toml").exits(0);
    let outputs: Vec<_> =
        project.json("outputs").iter().map(|line| line["id"].as_u64().unwrap()).collect();
    let distinct: BTreeSet<_> = outputs.iter().copied().collect();
    assert!(distinct.len() == outputs.len() && distinct.is_superset(&acknowledged.lock()));
}

#[test]
fn sigterm_lets_an_effect_finish_and_answers_those_who_wait() {
    let gate = Arc::new(std::sync::Barrier::new(2));
    let held = gate.clone();
    let server = Server::start(move |request| match &*request.path {
        "/pay" => (held.wait(), held.wait(), (200, json!("paid"))).2,
        _ => relay(&request, "pay"),
    });
    let project = Project::new(&server.agent("[[tools]]\nname = 'pay'\nurl = 'URL/pay'"), "");
    let served = Served::start(&project, "");
    let steps = served.listen("", "");
    let waiting = served
        .open("POST /v1/agents/agent/events?wait=true", &served.bearer(), r#"{"key":"a"}"#)
        .unwrap();
    gate.wait();
    served.signal(Signal::TERM);
    wait_until(|| served.ask("POST /v1/agents/agent/batches", r#"{"events":[]}"#).status == 503);
    gate.wait();

    assert!(Reply::of(waiting).unwrap().is(202)["items"][0]["activation"].is_string());
    assert_eq!(steps.last().unwrap().2["type"], "effect_done");
    served.ended().exits(0);
    assert_eq!(project.run("run agent.toml").exits(0).outputs(), ["paid"]);
}

#[test]
fn overload_gets_429_and_a_decision_still_gets_through() {
    let project = paying("");
    let served = Served::start(&project, "--max-queued 100 --max-connections 40");
    served.ask(SEND, r#"{"key":"p","pay":true}"#).is(202);
    let decide = format!("POST /v1/approvals/{}", approval(&served));
    let waiting: Vec<_> =
        (0..30).map(|_| served.open(CALL, &served.bearer(), r#"{"key":"p"}"#).unwrap()).collect();
    wait_until(|| served.get("/v1/status")["queued"] == 30);
    served.ask(CALL, r#"{"key":"q"}"#).is(429);

    // Eight clients each hold most of a large body, which is twice what the server has room for.
    let head =
        format!("{SEND} HTTP/1.0\r\n{}Content-Length: {}\r\n\r\n", served.bearer(), 16 << 20);
    let (before, body) = (served.peak_mb(), head + &" ".repeat((16 << 20) - 1));
    let send = |stream: &mut std::net::TcpStream, text: &str| {
        std::io::Write::write_all(stream, text.as_bytes()).unwrap()
    };
    let mut large: Vec<_> =
        (0..8).map(|_| std::net::TcpStream::connect(&served.address).unwrap()).collect();
    large.iter_mut().for_each(|stream| send(stream, &body));
    assert!(served.peak_mb() - before < 120, "{} MB", served.peak_mb() - before);
    let refused = large
        .into_iter()
        .map(|mut stream| (send(&mut stream, " "), Reply::of(stream).unwrap()).1)
        .filter(|reply| reply.status == 429);
    assert!(refused.inspect(|reply| assert!(reply.head.contains("retry-after"))).count() >= 4);

    wait_until(|| served.ask(SEND, &r#"{"key":"p"}"#.repeat(10)).status == 429);
    assert!(served.get("/v1/status")["queued"].as_u64().unwrap() <= 120);
    served.ask(&decide, r#"{"approve":true}"#).is(200);
    waiting.into_iter().for_each(|stream| drop(Reply::of(stream).unwrap().is(200)));
}

#[test]
fn logs_are_json_on_request_and_hold_no_token() {
    let project = paying("");
    let mut command = project.command("serve agent.toml --listen 127.0.0.1:0");
    command.envs([
        ("SEMEL_LOG", "trace"),
        ("SEMEL_LOG_FORMAT", "json"),
        ("SEMEL_TOKEN", "the-token"),
    ]);
    let served = Served::of(&project, command);
    served.ask_as("the-token", CALL, r#"{"key":"a","bad":true}"#).is(422);
    served.signal(Signal::TERM);
    let said = served.ended().exits(0).stderr;
    let failure = said
        .lines()
        .filter_map(|line| line.parse::<Value>().ok())
        .find(|line| line["message"] == "an activation failed")
        .expect(&said);
    assert!(
        failure["agent"] == "echo"
            && !said.contains("the-token")
            && !project.path(".semel/token").exists()
    );
}

fn by_url(project: &Project, served: &Served, line: &str) -> crate::project::Ran {
    let mut command =
        project.command(&format!("{line} --url http://{} --data elsewhere", served.address));
    crate::project::Ran::of(command.env("SEMEL_TOKEN", &served.token).spawn().unwrap())
}

#[test]
fn a_file_is_taken_once_however_its_server_is_reached() {
    use crate::project::{ECHO, RUN};
    let project = Project::new(ECHO, r#"{"key":"a"}"#);
    assert_eq!(project.run(RUN).exits(0).lines().len(), 1);
    let served = Served::start(&project, "");
    assert!(by_url(&project, &served, RUN).exits(0).lines().is_empty());
    project.write("events.jsonl", r#"{"key":"a"}{"key":"b"}"#);
    assert_eq!(by_url(&project, &served, RUN).exits(0).lines().len(), 1);
    assert!(project.run(RUN).exits(0).lines().is_empty());
}

#[test]
fn a_run_beside_a_busy_server_ends_with_its_own_events() {
    let project = Project::new(crate::project::ECHO, r#"{"key":"a"}"#);
    project.write("slow.toml", "name = 'slow'\nmodel = { provider = 'mock', script = 's.toml' }");
    project.write("s.toml", "delay = '1h'\n[[rules]]\nreplies = [{ text = 'late' }]");
    let served = Served::start(&project, "slow.toml");
    served.ask("POST /v1/agents/slow/events", r#"{"key":"a"}"#).is(202);
    assert_eq!(project.run(crate::project::RUN).exits(0).lines().len(), 1);
}

#[test]
fn contexts_are_read_and_retracted_through_a_server() {
    let project = Project::new(&format!("{}publish.registry = 'local'", crate::project::ECHO), "");
    let served = Served::start(&project, "");
    let output = served.ask(CALL, r#"{"key":"a"}"#).is(200);
    let id = crate::project::text(&output["context"]["ctx_id"]);
    let acdp = |line: &str| by_url(&project, &served, &format!("acdp {line}")).exits(0);
    assert_eq!(acdp(&format!("get {id}")).lines()[0]["body"]["ctx_id"], id);
    assert!(acdp(&format!("lineage {id}")).stdout.contains("echo: a"));
    acdp(&format!("retract {id}")).says("is now retracted");
    assert!(acdp("search --json").lines().is_empty());
    assert_eq!(acdp("search --json --status retracted").lines()[0]["ctx_id"], id);
}

#[tokio::test]
async fn http_2_needs_the_token_and_its_open_requests_are_bounded() {
    let project = paying("");
    let served = Served::start(&project, "--max-connections 8");
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let url = |path: &str| format!("http://{}{path}", served.address);
    let event = || client.post(url("/v1/agents/echo/events?wait=true")).body(r#"{"key":"a"}"#);
    assert_eq!(event().send().await.unwrap().status(), 401);
    let answer = event().bearer_auth(&served.token).send().await.unwrap();
    assert_eq!((answer.status().as_u16(), answer.version()), (200, reqwest::Version::HTTP_2));

    // Nine requests on one connection, none of whose bodies ever comes.
    let mut open = tokio::task::JoinSet::new();
    for _ in 0..9 {
        let never = futures_util::stream::pending::<std::io::Result<Vec<u8>>>();
        open.spawn(
            event().bearer_auth(&served.token).body(reqwest::Body::wrap_stream(never)).send(),
        );
    }
    assert_eq!(open.join_next().await.unwrap().unwrap().unwrap().status(), 429);
}
