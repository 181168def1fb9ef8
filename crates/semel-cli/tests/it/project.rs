use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

/// An agent that answers with the event's own text.
pub(crate) const ECHO: &str = "name = 'echo'\nmodel.provider = 'mock'\n";
pub(crate) const RUN: &str = "run agent.toml --events events.jsonl";

/// A folder with an `agent.toml`, in which commands run.
pub(crate) struct Project(tempfile::TempDir);

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Project {
    pub(crate) fn new(agent: &str, events: impl AsRef<[u8]>) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("agent.toml", agent);
        project.write("events.jsonl", events);
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_semel"));
        std::os::unix::process::CommandExt::arg0(&mut command, "semel");
        command
            .args(line.split(' '))
            .current_dir(&self.0)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        self.pipe(line, "")
    }

    pub(crate) fn pipe(&self, line: &str, input: &str) -> Ran {
        let mut child = self.command(line).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        Ran::of(child)
    }

    /// The lines of a command that must succeed.
    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Vec<Value> {
        self.run(line).exits(0).lines()
    }

    /// The counts that are not zero.
    pub(crate) fn status(&self) -> String {
        let status = self.json("status --json").remove(0);
        let counts = status.as_object().unwrap().iter().filter(|(_, count)| **count != 0);
        counts.map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
    }
}

impl Ran {
    pub(crate) fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is not in:\n{}", self.stderr);
        self
    }

    pub(crate) fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn outputs(&self) -> Vec<String> {
        self.lines().iter().map(|line| text(&line["output"]).into()).collect()
    }
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
pub(crate) fn wait_until(mut done: impl FnMut() -> bool) {
    let happened = (0..120_000).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        done()
    });
    assert!(happened, "it never happened");
}

/// Hides ids and times in snapshots, for as long as the guard lives.
pub(crate) fn steady() -> impl Drop {
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"\b([ai]\d+)-[0-9a-f]{20}", "$1-xxxxxxxxxxxxxxxxxxxx");
    settings.add_filter(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "YYYY-MM-DDThh:mm:ss.sssZ");
    settings.bind_to_scope()
}
