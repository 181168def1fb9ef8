use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::fs::Access;
use rustix::process::{Pid, Signal, kill_process_group};
use semel_core::{Call, Handler, Json, Secret, ToolError, async_trait, excerpt};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::SetupError;

/// What any program may need, and no credential.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];
const MAX_STDERR: u64 = 64 << 10;

/// A program to run, never through a shell, with only the environment that it is allowed.
#[derive(Clone)]
pub struct Program {
    path: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
    environment: Vec<(String, OsString)>,
    pub(crate) secrets: Vec<Secret>,
}

impl Program {
    /// A program and its arguments. It runs in `folder`, and a path with a `/` is relative to that.
    pub fn new(command: &[impl AsRef<str>], folder: &Path) -> Result<Self, SetupError> {
        let (name, arguments) = command.split_first().ok_or(SetupError::EmptyCommand)?;
        let name = name.as_ref();
        let missing = || SetupError::NoProgram(name.into());
        let folder = std::path::absolute(folder.join(".")).map_err(|_| missing())?;
        let places = match name.contains('/') {
            true => vec![PathBuf::new()],
            false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
        };
        let mut paths = places.into_iter().map(|place| folder.join(place).join(name));
        let path = paths
            .find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
            .ok_or_else(missing)?;
        let arguments = arguments.iter().map(|argument| argument.as_ref().into()).collect();
        let program =
            Self { path, arguments, folder, environment: Vec::new(), secrets: Vec::new() };
        Ok(INHERITED.into_iter().fold(program, Self::pass))
    }

    /// Passes on one more environment variable, if it is set.
    #[must_use]
    pub fn pass(mut self, variable: &str) -> Self {
        self.environment.extend(std::env::var_os(variable).map(|value| (variable.into(), value)));
        self
    }

    /// Passes on a variable that holds a credential, and hides its value in whatever comes back.
    pub fn pass_secret(mut self, variable: &str) -> Result<Self, SetupError> {
        self.secrets.push(crate::secret_from_env(variable)?);
        Ok(self.pass(variable))
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command
            .args(&self.arguments)
            .current_dir(&self.folder)
            .env_clear()
            .envs(self.environment.clone());
        // Its own group keeps a terminal's Ctrl-C from killing an effect that must be let finish.
        command.process_group(0).kill_on_drop(true);
        command
    }

    fn text(&self, bytes: &[u8]) -> String {
        Secret::scrub(&self.secrets, String::from_utf8_lossy(bytes).into())
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Runs a program with a tool's arguments, as JSON, on its standard input. An effect also gets
/// `SEMEL_INTENT_ID`.
///
/// | What happens | What it means for an effect |
/// |---|---|
/// | Exit 0 | Done. Standard output is the result. |
/// | Another exit code | Failed, with standard error as the cause. |
/// | It cannot be started | Unsent. |
/// | A signal or the timeout ends it | In doubt. |
#[derive(Debug)]
pub struct CommandTool(pub Program);

/// Kills a program and its children if its call is dropped, as it is at the timeout.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

#[async_trait]
impl Handler for CommandTool {
    async fn call(&self, arguments: Json, call: Call) -> Result<Json, ToolError> {
        let mut command = self.0.command();
        command.envs(call.intent.map(|intent| ("SEMEL_INTENT_ID", intent.to_string())));
        let spawned =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| {
            ToolError::Unsent(format!("cannot start {:?}: {error}", self.0.path))
        })?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));

        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        // A program need not read its input, so a closed pipe is no fault.
        let feed = async move { stdin?.write_all(format!("{arguments}\n").as_bytes()).await.ok() };
        let (_, stdout, stderr) =
            tokio::join!(feed, drain(stdout, call.max_result.as_u64()), drain(stderr, MAX_STDERR));
        let status = child.wait().await?;
        group.0 = None;

        let ((stdout, size), (stderr, _)) = (stdout?, stderr?);
        let said = || {
            excerpt(&self.0.text(if stderr.trim_ascii().is_empty() { &stdout } else { &stderr }))
        };
        match status.code() {
            Some(0) if size > stdout.len() as u64 => Err(ToolError::TooLarge(size)),
            Some(0) => Ok(crate::result(&self.0.text(&stdout))),
            Some(code) => {
                Err(ToolError::Failed(format!("the command exited with code {code}: {}", said())))
            }
            None => Err(ToolError::InDoubt(format!("the command was ended by {status}"))),
        }
    }
}

/// The first `limit` bytes, and the count of all. It reads to the end, since a closed pipe could
/// kill the program half-way through its work.
async fn drain(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> io::Result<(Vec<u8>, u64)> {
    let (Some(mut pipe), mut kept) = (pipe, Vec::new()) else { return Ok((Vec::new(), 0)) };
    let size = (&mut pipe).take(limit).read_to_end(&mut kept).await? as u64;
    Ok((kept, size + io::copy(&mut pipe, &mut io::sink()).await?))
}
