//! Runs a command probe. What it is asked about goes on stdin, never into the command line.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::policy::access::address::OwnPorts;
use crate::policy::outcomes::probe::CommandProbe;
use crate::protocol::host::Endpoint;

const MAX_OUTPUT_BYTES: u64 = 1024 * 1024;

/// A command and, until it has ended by itself, whatever it started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is an id only while the child has not been waited for, so it cannot be another's.
        #[cfg(unix)]
        if let Some(group) =
            self.0.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?))
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}

/// Its stdout, if it exits with 0 in time. Its stderr may hold secrets, so only a person sees it.
pub async fn run(
    probe: &CommandProbe,
    directory: &Path,
    input: &serde_json::Value,
    shows_stderr: bool,
    gateway: &OwnPorts,
) -> Result<Vec<u8>, String> {
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut command = Command::new(shell);
    command.args([flag, &probe.command]).current_dir(directory).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(if shows_stderr {
        Stdio::inherit()
    } else {
        Stdio::null()
    });
    for (name, value) in std::env::vars_os() {
        let is_proxy = name.to_string_lossy().to_lowercase().ends_with("_proxy");
        if is_proxy
            && proxy_endpoint(&value.to_string_lossy()).is_some_and(|it| gateway.has_named(&it))
        {
            command.env_remove(name);
        }
    }
    #[cfg(unix)]
    command.process_group(0);
    let failed = |error: std::io::Error| format!("the command could not be run: {error}");
    let mut running = Running(command.spawn().map_err(failed)?);

    let (stdin, stdout) = (running.0.stdin.take(), running.0.stdout.take());
    let write = async {
        if let Some(mut stdin) = stdin {
            // A command need not read its input.
            let _ = stdin.write_all(format!("{input}\n").as_bytes()).await;
        }
    };
    let read = async {
        let mut output = Vec::new();
        if let Some(stdout) = stdout {
            stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await.map_err(failed)?;
        }
        if output.len() as u64 > MAX_OUTPUT_BYTES {
            return Err("the command printed more than 1 MiB".into());
        }
        match running.0.wait().await.map_err(failed)? {
            status if status.success() => Ok(output),
            status => Err(format!("the command failed ({status})")),
        }
    };
    let finished = tokio::time::timeout(probe.timeout, async { tokio::join!(write, read).1 }).await;
    finished
        .unwrap_or_else(|_| Err(format!("the command did not finish within {:?}", probe.timeout)))
}

/// A gateway that was started in an agent's shell has proxy variables that name the gateway itself.
fn proxy_endpoint(url: &str) -> Option<Endpoint> {
    Endpoint::parse(url.trim_end_matches('/').rsplit(['/', '@']).next()?)
}
