//! Starts the demo's agents and gateways as real processes, in a temporary home.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::mailing::MailServices;
use crate::cli::exit::CliError;

/// A temporary home, which is removed when this value is dropped.
pub struct ScratchHome {
    directory: TempDir,
    /// Where the agents send their charges.
    url: String,
}

/// A running gateway, which is killed when this value is dropped.
pub struct GatewayProcess {
    pub process: Child,
    pub address: String,
}

impl ScratchHome {
    pub fn new(url: String, config: &str) -> Result<Self, CliError> {
        let directory = tempfile::Builder::new().prefix("continuum-demo-").tempdir()?;
        std::fs::write(directory.path().join("gateway.toml"), config)?;
        Ok(Self { directory, url })
    }

    /// Prepares to run this binary with `args`, cut off from the user's own ledger and proxy.
    fn continuum(&self, args: &[&str]) -> Result<Command, CliError> {
        let mut command = Command::new(std::env::current_exe()?);
        for name in
            ["CONTINUUM_CONFIG", "CONTINUUM_DB", "CONTINUUM_URL", "CONTINUUM_RUN", "http_proxy"]
        {
            command.env_remove(name);
        }
        command.args(args).env("CONTINUUM_HOME", self.directory.path()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    /// Runs a `continuum` command, and returns what it printed.
    pub async fn run(&self, args: &[&str]) -> Result<String, CliError> {
        output_of(self.continuum(args)?.spawn()?).await
    }

    /// Starts an agent that charges `order`, through `gateway` if there is one.
    pub fn start_agent(
        &self,
        order: u32,
        gateway: Option<&GatewayProcess>,
    ) -> Result<Child, CliError> {
        let mut command = self.continuum(&["demo-agent", &self.url, &order.to_string()])?;
        if let Some(gateway) = gateway {
            command.env("http_proxy", format!("http://{}", gateway.address));
        }
        Ok(command.spawn()?)
    }

    /// Runs the agent that sends emails under `exec` with `flags`. Returns what the two said.
    pub async fn exec_mailer(
        &self,
        flags: &[&str],
        services: &MailServices,
    ) -> Result<String, CliError> {
        let crash_marker = tempfile::tempdir_in(self.directory.path())?;
        let mut command = self.continuum(&["exec"])?;
        command.args(flags).arg("--").arg(std::env::current_exe()?).arg("demo-mailer");
        command.args([services.model, services.email].map(|address| format!("http://{address}/")));
        let output = command.arg(crash_marker.path().join("crashed")).output().await?;
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() { Ok(said) } else { Err(step_failed(&said)) }
    }

    /// Starts a gateway, and waits until it says where it listens.
    pub async fn start_gateway(&self) -> Result<GatewayProcess, CliError> {
        let mut process =
            self.continuum(&["gateway", "--port", "0", "--no-access-log"])?.spawn()?;
        let stderr =
            process.stderr.take().ok_or_else(|| CliError::error("the gateway has no stderr"))?;
        let mut lines = BufReader::new(stderr).lines();
        let mut last = String::new();
        while let Some(line) = lines.next_line().await? {
            if let Some(address) = line.strip_prefix("listening on ") {
                return Ok(GatewayProcess { process, address: address.into() });
            }
            last = line;
        }
        Err(CliError::error(format!("the demo's gateway did not start: {last}")))
    }
}

/// Waits for a process and returns its stdout. A process that printed nothing has failed. Its exit
/// code is ignored, since some steps of the demo are meant to end with another code than 0.
pub async fn output_of(child: Child) -> Result<String, CliError> {
    let output = child.wait_with_output().await?;
    match String::from_utf8_lossy(&output.stdout).trim() {
        "" => Err(step_failed(&String::from_utf8_lossy(&output.stderr))),
        text => Ok(text.into()),
    }
}

fn step_failed(stderr: &str) -> CliError {
    CliError::error(format!("a step of the demo failed: {}", stderr.trim()))
}
