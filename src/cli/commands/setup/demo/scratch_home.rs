//! Starts the agents and gateways of `demo` and `benchmark` as real processes, in a temporary home.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::app::home::HOME_NAME;
use crate::cli::exit::CliError;

/// A temporary home, which is removed when this value is dropped.
pub struct ScratchHome {
    project: TempDir,
}

/// A running gateway, which is killed when this value is dropped.
pub struct GatewayProcess {
    pub process: Child,
    pub address: String,
}

impl ScratchHome {
    pub fn new(config: &str) -> Result<Self, CliError> {
        let home = Self { project: tempfile::Builder::new().prefix("continuum-demo-").tempdir()? };
        std::fs::create_dir(home.project.path().join(HOME_NAME))?;
        home.write(&format!("{HOME_NAME}/gateway.toml"), config)?;
        Ok(home)
    }

    /// Writes a file in the project, which is every process's working directory.
    pub fn write(&self, name: &str, content: &str) -> std::io::Result<()> {
        std::fs::write(self.project.path().join(name), content)
    }

    /// Prepares to run this binary with `args`, cut off from the user's own ledger and proxy.
    pub fn continuum(&self, args: &[&str]) -> Result<Command, CliError> {
        let mut command = Command::new(std::env::current_exe()?);
        for name in
            ["CONTINUUM_CONFIG", "CONTINUUM_DB", "CONTINUUM_URL", "CONTINUUM_RUN", "http_proxy"]
        {
            command.env_remove(name);
        }
        command.args(args).env("CONTINUUM_HOME", self.project.path().join(HOME_NAME));
        command.current_dir(self.project.path()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    /// Runs a `continuum` command, and returns what it printed.
    pub async fn run(&self, args: &[&str]) -> Result<String, CliError> {
        output_of(self.continuum(args)?.spawn()?).await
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

pub fn step_failed(stderr: &str) -> CliError {
    CliError::error(format!("a step failed: {}", stderr.trim()))
}
