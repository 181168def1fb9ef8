//! Ctrl-C and SIGTERM.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::project::{Project, RUN, Ran, wait_until};
use crate::server::{Server, relay};

const SLOW: &str = "[[tools]]\nname = 'slow'\ncommand = ['sh', '-c', 'echo x >> began; while [ ! -e go -a -e began ]; do sleep 0.01; done; echo done']";

/// Signals the whole group during an effect, as a terminal does, and lets the effect finish.
fn interrupt(project: &Project, signal: Signal, twice: bool) -> Ran {
    let mut child = project.command(RUN).process_group(0).spawn().unwrap();
    wait_until(|| project.path("began").exists());
    assert!(project.run("status --json").exits(0).stdout.contains(r#""waiting":1"#));

    kill_process_group(Pid::from_child(&child), signal).unwrap();
    let mut said = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().starts_with("Stopping")));
    if twice {
        kill_process_group(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();
    }
    project.write("go", "");
    Ran::of(child)
}

#[test]
fn a_signal_lets_a_started_effect_finish() {
    let server = Server::start(|request| relay(&request, "slow"));
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let project = Project::new(&server.agent(SLOW), r#"{"key":"a"}"#);
        interrupt(&project, signal, false).exits(code).says("1 effect done");
        assert_eq!(project.run(RUN).exits(0).outputs(), ["done"]);
        assert_eq!(std::fs::read_to_string(project.path("began")).unwrap(), "x\n");
    }
}

#[test]
fn a_second_signal_leaves_the_effect_in_doubt() {
    let server = Server::start(|request| relay(&request, "slow"));
    let project = Project::new(&server.agent(SLOW), r#"{"key":"a"}"#);
    interrupt(&project, Signal::INT, true).exits(130);
    assert_eq!(project.status(), "waiting 1, unknown_effects 1");
}
