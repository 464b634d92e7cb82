//! Running a shell command from the config, such as a probe or the watcher's judge.
//!
//! The command's input is on its stdin, and never on its command line, so nothing that an agent chose
//! is read by the shell.

use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::time::timeout;

use crate::policy::ShellCommand;
use crate::policy::access::address::OwnPorts;
use crate::protocol::host::Endpoint;

const MAX_OUTPUT_BYTES: u64 = 1024 * 1024;

/// Why a command gave no output to read.
#[derive(Debug, thiserror::Error)]
pub enum ShellError {
    #[error("the command could not be run: {0}")]
    Io(#[from] io::Error),
    #[error("the command printed more than 1 MiB")]
    TooMuchOutput,
    #[error("the command failed ({0})")]
    Failed(ExitStatus),
    #[error("the command did not finish within {0:?}")]
    TimedOut(Duration),
}

/// A running command. If it is dropped before the command has ended, the command's whole process
/// group is killed, so that nothing which it started lives on.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // A child has an id only until it has been waited for, so the id cannot have been reused.
        #[cfg(unix)]
        if let Some(group) =
            self.0.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?))
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}

/// Runs a command with `input` on its stdin, after `prepare` has set its directory and variables.
/// Returns its stdout, if it exits with 0 in time. Its stderr may hold secrets, and is discarded.
pub async fn run(
    configured: &ShellCommand,
    input: &serde_json::Value,
    prepare: impl FnOnce(&mut Command),
) -> Result<Vec<u8>, ShellError> {
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut command = tokio::process::Command::new(shell);
    command.args([flag, &configured.command]).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    prepare(command.as_std_mut());
    #[cfg(unix)]
    command.process_group(0);
    let mut group = ProcessGroup(command.spawn()?);

    let stdin = group.0.stdin.take();
    let stdout = group.0.stdout.take();
    let write_input = async {
        if let Some(mut stdin) = stdin {
            // A failed write is ignored, because a command need not read its input.
            let _ = stdin.write_all(format!("{input}\n").as_bytes()).await;
        }
    };
    let read_output = async {
        let mut output = Vec::new();
        if let Some(stdout) = stdout {
            stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await?;
        }
        if output.len() as u64 > MAX_OUTPUT_BYTES {
            return Err(ShellError::TooMuchOutput);
        }
        let status = group.0.wait().await?;
        if !status.success() {
            return Err(ShellError::Failed(status));
        }
        Ok(output)
    };
    match timeout(configured.timeout, async { tokio::join!(write_input, read_output) }).await {
        Ok(((), output)) => output,
        Err(_) => Err(ShellError::TimedOut(configured.timeout)),
    }
}

/// Keeps a command's traffic out of the gateway that runs it. A gateway that was started in an agent's
/// shell inherits variables such as `HTTPS_PROXY` that name the gateway itself.
pub fn remove_own_proxy_variables(command: &mut Command, gateway: &OwnPorts) {
    for (name, value) in std::env::vars_os() {
        if name.to_string_lossy().to_lowercase().ends_with("_proxy")
            && let Some(proxy) = proxy_endpoint(&value.to_string_lossy())
            && gateway.has_endpoint(&proxy)
        {
            command.env_remove(name);
        }
    }
}

/// Returns the host and port of a proxy URL such as `http://user:token@localhost:8080/`.
fn proxy_endpoint(url: &str) -> Option<Endpoint> {
    Endpoint::parse(url.trim_end_matches('/').rsplit(['/', '@']).next()?)
}
