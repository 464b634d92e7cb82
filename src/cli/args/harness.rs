//! The arguments of the commands for a harness: the program, such as Claude Code, that runs an
//! agent and calls its tools.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::mcp::WrapArgs;
use super::recovery::VersionArgs;
use crate::app::gateways::DEFAULT_PORT;
use crate::model::ids::RunId;
use crate::model::text::WireName;
use crate::surfaces::hooks::clients::HookClient;

#[derive(Subcommand)]
pub enum HarnessCommand {
    /// Serve the ledger to an MCP client, over stdio
    Mcp {
        #[arg(long, default_value = "stdio", value_parser = only_stdio, hide = true)]
        transport: String,
    },
    /// Run a stdio MCP server with its tools under the rules
    WrapMcp(WrapArgs),
    /// Serve the ledger to any harness, over stdio or HTTP, and take OpenTelemetry spans
    Serve(ServeArgs),
    /// Install or remove the hooks of Claude Code, Gemini CLI or Codex
    #[command(subcommand)]
    Hooks(HooksCommand),
    /// Hook before a tool call: let a gated tool run once for each claim. Exit 2 denies the call
    Gate(ToolHookArgs),
    /// Hook after a tool call: log the call and its files, and settle it if it was gated
    Observe(ToolHookArgs),
    /// Hook at the start of a conversation: tell the agent where its run stands
    Briefing(BriefingArgs),
    /// Hook before a conversation is compacted: take a checkpoint
    Precompact(PrecompactArgs),
    /// Hook at the end of a turn: give the agent an advisory, if one waits
    Mailbox(ToolHookArgs),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Transport {
    Stdio,
    Http,
}

#[derive(Args)]
pub struct ServeArgs {
    /// How calls arrive [default: stdio, or http with --port or --bind]
    #[arg(long, ignore_case = true)]
    pub transport: Option<Transport>,
    #[arg(long, help = format!("The port to listen on; 0 picks a free one [default: {DEFAULT_PORT}]"))]
    pub port: Option<u16>,
    /// The address to listen on. For any but loopback, CONTINUUM_SERVE_TOKEN must be set [env: CONTINUUM_SERVE_BIND] [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    pub bind: Option<IpAddr>,
    /// Create the ledger if there is none
    #[arg(long)]
    pub create: bool,
}

#[derive(Subcommand)]
pub enum HooksCommand {
    /// Add the hooks to a client's settings, or bring them up to date. Other settings stay as they are
    Install(InstallArgs),
    /// Remove everything that `install` added
    Remove(HookTargetArgs),
}

#[derive(Args)]
pub struct HookTargetArgs {
    /// claude-code, gemini or codex
    #[arg(value_parser = HookClient::from_wire_name)]
    pub client: HookClient,
    /// The file to edit [default: the client's own, in the project]
    #[arg(long, value_name = "FILE")]
    pub settings: Option<PathBuf>,
}

#[derive(Args)]
pub struct InstallArgs {
    #[command(flatten)]
    pub target: HookTargetArgs,
    /// Require a claim for each call of the tools that gate.json lists
    #[arg(long)]
    pub with_gate: bool,
    /// Give the agent the watcher's advice when it ends a turn
    #[arg(long)]
    pub with_advice: bool,
    /// Set the proxy's variables too, so that shell commands go through the gateway
    #[arg(long)]
    pub with_gateway: bool,
    /// Start the client's stdio MCP servers through `continuum wrap-mcp`, so that the rules apply to their tools
    #[arg(long)]
    pub with_mcp: bool,
    /// The gateway's port [default: the running gateway's, or 8765]
    #[arg(long, requires = "with_gateway")]
    pub port: Option<u16>,
    /// Take no checkpoint before a conversation is compacted
    #[arg(long)]
    pub no_precompact: bool,
}

#[derive(Args)]
pub struct HookRunArgs {
    /// The run that the hook is about [env: CONTINUUM_RUN] [default: the newest open run]
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
}

#[derive(Args)]
pub struct ToolHookArgs {
    #[command(flatten)]
    pub in_run: HookRunArgs,
    /// The file with the client's JSON description of the event; - is stdin
    #[arg(long, value_name = "FILE", default_value = "-")]
    pub payload_file: PathBuf,
}

#[derive(Args)]
pub struct BriefingArgs {
    #[command(flatten)]
    pub in_run: HookRunArgs,
    /// The client's name for the hook's event, which the JSON repeats
    #[arg(long, value_name = "NAME", default_value = "SessionStart")]
    pub hook_event_name: String,
}

#[derive(Args)]
pub struct PrecompactArgs {
    #[command(flatten)]
    pub in_run: HookRunArgs,
    /// Why the checkpoint is taken, for the log
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub versions: VersionArgs,
}

fn only_stdio(word: &str) -> Result<String, &'static str> {
    match word {
        "stdio" => Ok(word.into()),
        _ => Err("MCP is served over stdio only; `continuum serve` has HTTP"),
    }
}
