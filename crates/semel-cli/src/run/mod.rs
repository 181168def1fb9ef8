//! `semel run`.

mod ask;
mod feed;
mod input;
mod summary;
mod tally;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use input::Input;
use semel_core::Definition;
use semel_direct::{Direct, Options};
use semel_engine::{Listing, Output, Runner};
use tally::Tally;

use crate::args::{Args, Run};
use crate::signals::Signals;
use crate::terminal::{inert, json_line, say};
use crate::{BadInput, Exit, agent_file};

/// How often new steps are read. Each read costs a scan, so following every sync would slow the run.
const REFRESH: Duration = Duration::from_millis(10);
const ASK_EVERY: Duration = Duration::from_secs(1);

struct Session<'a> {
    args: &'a Args,
    run: &'a Run,
    runner: &'a dyn Runner,
    /// The agent that the events are for.
    agent: Definition,
    tally: RefCell<Tally>,
    exit: Cell<Exit>,
    bar: ProgressBar,
    /// While a person is being asked, nothing else is printed.
    asking: Cell<bool>,
}

pub(crate) async fn run(args: &Args, run: &Run, mut agents: Vec<Definition>) -> Result<Exit> {
    let agent = choose(args, run, &mut agents).await.map_err(BadInput)?;
    let input = run
        .events
        .as_ref()
        .map(|path| Input::open(path, &agent.settings))
        .transpose()
        .map_err(BadInput)?;
    let interactive = io::stdin().is_terminal()
        && io::stderr().is_terminal()
        && !matches!(input, Some(Input::Stream(..)));

    // From before any effect can start, a signal must not end the process.
    let mut signals = Signals::catch()?;
    let mut options = Options::default();
    options.retention = run.retention;
    let runner = Direct::start(semel_store::open(&args.data, args.store)?, agents, options).await?;
    let session = Session {
        args,
        run,
        runner: &runner,
        agent,
        tally: Tally::after(runner.opened_at()).into(),
        exit: Exit::Fine.into(),
        bar: ProgressBar::new(0).with_style(ProgressStyle::with_template(
            "{bar:30} {human_pos}/{human_len} events  {wide_msg}",
        )?),
        asking: false.into(),
    };

    let worked = tokio::select! {
        worked = session.work(input, interactive) => worked,
        stopped = session.follow() => stopped,
        number = signals.next() => {
            session.exit.set(Exit::Signal(number));
            session.bar.suspend(|| say("\nStopping, once the effects and model calls in flight have finished. Interrupt again to leave them in doubt."));
            Ok(())
        }
    };
    session.bar.finish_and_clear();
    tokio::select! {
        stopped = runner.shutdown() => stopped?,
        number = signals.next() => return Ok(Exit::Signal(number)),
    }
    let printed = session.catch_up().await;
    worked.and(printed)?;

    let status = runner.status().await?;
    summary::summarize(&session, &status).await?;
    let trouble = status.failed + status.stalled > 0 || !status.paused.is_empty();
    Ok(session.exit.get().max(if trouble { Exit::Trouble } else { Exit::Fine }))
}

/// The agent that the command line names. One from a file is added to `agents`.
async fn choose(args: &Args, run: &Run, agents: &mut Vec<Definition>) -> Result<Definition> {
    let names = agents.iter().map(Definition::name).collect::<Vec<_>>().join(", ");
    let Some(path) = &run.agent else {
        return match &agents[..] {
            [only] => Ok(only.clone()),
            [] => bail!("say which agent to run, as in `run agent.toml --events events.jsonl`"),
            _ => bail!("say which agent to run: {names}"),
        };
    };
    if let Some(agent) = agents.iter().find(|agent| path.as_os_str() == agent.name()) {
        return Ok(agent.clone());
    }
    if !agents.is_empty() && !path.exists() {
        bail!("{path:?} is neither a file nor one of this program's agents: {names}");
    }
    let agent = agent_file::load(path, &args.data).await?;
    agents.push(agent.clone());
    Ok(agent)
}

impl Session<'_> {
    async fn work(&self, input: Option<Input>, interactive: bool) -> Result<()> {
        let mut feeding = input.map(|input| Box::pin(feed::feed(self, input)));
        let mut asked = ask::Asked::default();
        loop {
            let settling = async {
                if let Some(feed) = &mut feeding {
                    feed.await?;
                    feeding = None;
                }
                anyhow::Ok(self.runner.settle(self.run.linger).await?)
            };
            if !interactive {
                return settling.await;
            }
            // In a long run an approval could time out before everything else is done.
            let settled =
                tokio::time::timeout(ASK_EVERY, settling).await.ok().transpose()?.is_some();
            if !ask::ask(self, &mut asked).await? && settled {
                return Ok(());
            }
        }
    }

    /// Prints outputs as they come. It ends only if the provider is out for too long.
    async fn follow(&self) -> Result<()> {
        loop {
            tokio::time::sleep(REFRESH).await;
            if self.asking.get() {
                continue;
            }
            self.catch_up().await?;
            if !self.bar.is_hidden() {
                self.draw().await?;
            }
            if let Some((_, cause)) =
                self.tally.borrow().outage().filter(|(time, _)| *time >= self.run.patience)
            {
                let patience = humantime::format_duration(self.run.patience);
                self.complain(Exit::Trouble, format_args!("giving up after {patience} with no reply (--patience); the events stay queued. Last fault: {cause}"));
                return Ok(());
            }
        }
    }

    async fn catch_up(&self) -> Result<()> {
        let mut steps = Listing::steps(self.runner, self.tally.borrow().position);
        while let Some(page) = steps.next_page().await? {
            let (mut tally, mut lines) = (self.tally.borrow_mut(), Vec::new());
            let counted = tally.position;
            for step in page.iter().filter(|step| step.position > counted) {
                tally.count(step);
                Output::of(step).map_or(Ok(()), |output| json_line(&mut lines, &output))?;
            }
            if !lines.is_empty() {
                let printed = self.bar.suspend(|| io::stdout().write_all(&lines));
                printed.map_err(|error| anyhow!("stopped, because outputs cannot be printed ({error}); `outputs` has them all"))?;
            }
        }
        Ok(())
    }

    async fn draw(&self) -> Result<()> {
        let status = self.runner.status().await?;
        if self.asking.get() {
            return Ok(());
        }
        let tally = self.tally.borrow();
        let ended = tally.completed + tally.ended_badly;
        self.bar.set_length(ended + status.queued + status.running + status.waiting + tally.unread);
        self.bar.set_position(ended);
        self.bar.set_message(match tally.outage() {
            Some((_, cause)) => format!("retrying: {}", inert(cause)),
            None => format!("{} running, {} waiting", status.running, status.waiting),
        });
        Ok(())
    }

    /// Reports something that does not stop the run, but does set its exit code.
    fn complain(&self, exit: Exit, message: impl Display) {
        self.exit.set(self.exit.get().max(exit));
        self.bar.suspend(|| say(format_args!("error: {}", inert(message))));
    }
}
