//! The demo's processes: real agents and real gateways, in a scratch home.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::cli::exit::Failure;

pub struct Stage {
    home: TempDir,
    url: String,
}

pub struct Gateway {
    pub process: Child,
    pub address: String,
}

impl Stage {
    pub fn new(url: String, config: &str) -> Result<Self, Failure> {
        let home = tempfile::Builder::new().prefix("continuum-demo-").tempdir()?;
        std::fs::write(home.path().join("gateway.toml"), config)?;
        Ok(Self { home, url })
    }

    /// This program again, cut off from the user's own ledger and proxy.
    fn continuum(&self, args: &[&str]) -> Result<Command, Failure> {
        let mut command = Command::new(std::env::current_exe()?);
        for name in
            ["CONTINUUM_CONFIG", "CONTINUUM_DB", "CONTINUUM_URL", "CONTINUUM_RUN", "http_proxy"]
        {
            command.env_remove(name);
        }
        command.args(args).env("CONTINUUM_HOME", self.home.path()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    /// Runs a command and gives what it printed.
    pub async fn run(&self, args: &[&str]) -> Result<String, Failure> {
        printed(self.continuum(args)?.spawn()?).await
    }

    pub fn agent(&self, order: u32, gateway: Option<&Gateway>) -> Result<Child, Failure> {
        let mut command = self.continuum(&["demo-agent", &self.url, &order.to_string()])?;
        Ok(command
            .envs(gateway.map(|gateway| ("http_proxy", format!("http://{}", gateway.address))))
            .spawn()?)
    }

    pub async fn gateway(&self) -> Result<Gateway, Failure> {
        let mut process =
            self.continuum(&["gateway", "--port", "0", "--no-access-log"])?.spawn()?;
        let mut lines = BufReader::new(
            process.stderr.take().ok_or_else(|| Failure::error("the gateway has no stderr"))?,
        )
        .lines();
        let mut last = String::new();
        while let Some(line) = lines.next_line().await? {
            if let Some(address) = line.strip_prefix("listening on ") {
                return Ok(Gateway { process, address: address.into() });
            }
            last = line;
        }
        Err(Failure::error(format!("the demo's gateway did not start: {last}")))
    }
}

pub async fn printed(child: Child) -> Result<String, Failure> {
    let output = child.wait_with_output().await?;
    match String::from_utf8_lossy(&output.stdout).trim() {
        "" => Err(Failure::error(format!(
            "a step of the demo failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))),
        text => Ok(text.into()),
    }
}
