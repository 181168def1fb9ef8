//! The runners, as the harness sees them: somewhere to start an agent, give orders, and kill it.

use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use semel::store::Backend;
use semel::{Json, Step, async_trait};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::host::{Brief, LOST_STEPS};
use crate::order::Order;
use crate::scenario::Setup;
use crate::world::API_KEY;

#[async_trait]
pub(crate) trait Site: Send {
    /// Kills the agent's process, if there is one, and starts another on the same storage.
    async fn restart(&mut self, setup: &Setup) -> Result<()>;

    /// The inner error is the runner's refusal.
    async fn order(&mut self, order: Order) -> Result<Result<Json, String>>;

    /// Waits for the death that [`Order::LoseNextCommit`] set up, and gives the steps that were lost.
    async fn lost_commit(&mut self) -> Result<Vec<Step>>;

    /// The adapter and the runner that were seen to run, as against those that were asked for.
    fn witnessed(&self) -> Option<(String, String)>;
}

/// A runner's seat in the matrix.
pub(crate) struct Runner {
    pub(crate) name: &'static str,
    /// Takes an adapter's name and the address of the cell's world.
    pub(crate) site: fn(&str, &str) -> Result<Box<dyn Site>>,
}

pub(crate) const RUNNERS: &[Runner] = &[
    Runner {
        name: "direct-fjall",
        site: |adapter, world| DirectSite::boxed(adapter, world, Backend::Fjall),
    },
    Runner {
        name: "direct-sled",
        site: |adapter, world| DirectSite::boxed(adapter, world, Backend::Sled),
    },
];

struct DirectSite {
    process: Option<Process>,
    brief: Brief,
    greeted_as: Option<String>,
    _folder: tempfile::TempDir,
}

struct Process {
    child: Child,
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl DirectSite {
    fn boxed(adapter: &str, world: &str, backend: Backend) -> Result<Box<dyn Site>> {
        let folder = tempfile::tempdir()?;
        let (adapter, backend, world) = (adapter.into(), backend.to_string(), world.into());
        let brief = Brief {
            adapter,
            backend,
            folder: folder.path().into(),
            world,
            setup: Setup::default(),
        };
        Ok(Box::new(Self { process: None, brief, greeted_as: None, _folder: folder }))
    }

    fn process(&mut self) -> Result<&mut Process> {
        self.process.as_mut().context("the agent's process is not running")
    }

    async fn answer(&mut self) -> Result<Result<Json, String>> {
        let line = self.process()?.answers.next_line().await?;
        Ok(serde_json::from_str(&line.context("the agent's process has died")?)?)
    }
}

#[async_trait]
impl Site for DirectSite {
    async fn restart(&mut self, setup: &Setup) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.child.kill().await?;
        }
        self.brief.setup = setup.clone();
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["--host", &serde_json::to_string(&self.brief)?])
            .env("OPENAI_API_KEY", API_KEY);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (orders, answers) =
            child.stdin.take().zip(child.stdout.take()).context("the pipes are missing")?;
        self.process = Some(Process { child, orders, answers: BufReader::new(answers).lines() });
        self.greeted_as = self.answer().await?.map_err(|error| anyhow!(error))?.as_string();
        Ok(())
    }

    async fn order(&mut self, order: Order) -> Result<Result<Json, String>> {
        self.process()?.orders.write_all(format!("{}\n", Json::of(&order)?).as_bytes()).await?;
        self.answer().await
    }

    async fn lost_commit(&mut self) -> Result<Vec<Step>> {
        let status = self.process()?.child.wait().await?;
        self.process = None;
        ensure!(status.code().is_none(), "the agent's process ended by itself, with {status}");
        Ok(serde_json::from_slice(&std::fs::read(self.brief.folder.join(LOST_STEPS))?)?)
    }

    fn witnessed(&self) -> Option<(String, String)> {
        let backend = Backend::ALL
            .into_iter()
            .find(|backend| self.brief.folder.join(backend.to_string()).exists())?;
        Some((self.greeted_as.clone()?, format!("direct-{backend}")))
    }
}
