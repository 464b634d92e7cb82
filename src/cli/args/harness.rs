//! The commands that an agent's harness runs.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::DEFAULT_PORT;
use super::recovery::Versions;
use crate::model::ids::RunId;
use crate::model::text::WireName;
use crate::surfaces::hooks::clients::Client;

#[derive(Subcommand)]
pub enum Command {
    /// Serve the ledger to an MCP client, over stdio
    Mcp {
        #[arg(long, default_value = "stdio", value_parser = only_stdio, hide = true)]
        transport: String,
    },
    /// Serve the ledger to any harness, over stdio or HTTP, and take OpenTelemetry spans
    Serve(Serve),
    /// Install or remove the hooks of Claude Code, Gemini CLI or Codex
    #[command(subcommand)]
    Hooks(Hooks),
    /// The hook before a tool: one claim lets one call through. Exit 2 denies it
    Gate(OfTool),
    /// The hook after a tool: log it with its files' digests, and settle it if it was gated
    Observe(OfTool),
    /// The hook at the start of a conversation: print the run's contract
    Briefing(InRun),
    /// The hook before a conversation is compacted: take a checkpoint
    Precompact(Precompact),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Transport {
    Stdio,
    Http,
}

#[derive(Args)]
pub struct Serve {
    /// [default: stdio, or http with --port or --bind]
    #[arg(long, ignore_case = true)]
    pub transport: Option<Transport>,
    #[arg(long, help = format!("0 picks a free one [default: {DEFAULT_PORT}]"))]
    pub port: Option<u16>,
    /// Beyond loopback, CONTINUUM_SERVE_TOKEN must be set [env: CONTINUUM_SERVE_BIND] [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    pub bind: Option<IpAddr>,
}

#[derive(Subcommand)]
pub enum Hooks {
    /// Add our hooks to a client's settings, or bring them up to date. The rest stays as it is
    Install(Install),
    /// Take out all that `install` put in
    Remove(Target),
}

#[derive(Args)]
pub struct Target {
    /// claude-code, gemini or codex
    #[arg(value_parser = Client::from_wire_name)]
    pub client: Client,
    /// The file to edit [default: the client's own, in the project]
    #[arg(long, value_name = "FILE")]
    pub settings: Option<PathBuf>,
}

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    pub target: Target,
    /// Make the tools of gate.json need a claim
    #[arg(long)]
    pub with_gate: bool,
    /// Set the proxy's variables too, so that shell commands go through the gateway
    #[arg(long)]
    pub with_gateway: bool,
    /// The gateway's port [default: the running gateway's, or 8765]
    #[arg(long, requires = "with_gateway")]
    pub port: Option<u16>,
    /// Take no checkpoint before a conversation is compacted
    #[arg(long)]
    pub no_precompact: bool,
}

#[derive(Args)]
pub struct InRun {
    /// [env: CONTINUUM_RUN] [default: the newest open run]
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
}

#[derive(Args)]
pub struct OfTool {
    #[command(flatten)]
    pub of: InRun,
    /// Where the client's JSON is; - is stdin
    #[arg(long, value_name = "FILE", default_value = "-")]
    pub payload_file: PathBuf,
}

#[derive(Args)]
pub struct Precompact {
    #[command(flatten)]
    pub of: InRun,
    /// Kept with the checkpoint
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub versions: Versions,
}

fn only_stdio(word: &str) -> Result<String, &'static str> {
    (word == "stdio")
        .then(|| word.into())
        .ok_or("MCP is served over stdio only; `continuum serve` has HTTP")
}
