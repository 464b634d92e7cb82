//! The arguments of the commands that set up and run a gateway.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use crate::app::gateways::DEFAULT_PORT;
use crate::cli::presets::Preset;
use crate::model::ids::{AgentName, RunId, Tenant};
use crate::model::launch::LaunchKind;
use crate::model::text::WireName;
use crate::policy::suggest::openapi::BaseUrl;
use crate::protocol::host::Endpoint;
use crate::sandbox::shells::Shell;

#[derive(Args)]
pub struct GatewayArgs {
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_PORT)]
    pub port: u16,
    /// The address to listen on. For any but loopback, the config must have [agents]
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub bind: IpAddr,
    /// Listen on a Unix socket as well
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// Serve the dashboard, /metrics, /healthz and /readyz here
    #[arg(long, value_name = "IP:PORT", value_parser = socket_address)]
    pub admin: Option<SocketAddr>,
    /// Keep the CA's public files in this directory too, for sharing with agents
    #[arg(long, value_name = "DIR")]
    pub certs: Option<PathBuf>,
    #[command(flatten)]
    pub serving: ServingArgs,
    /// The format of the log on stderr [default: text, or json with --json]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormatFlag>,
    /// Leave the line for each request out of the log
    #[arg(long)]
    pub no_access_log: bool,
}

// The flags that `gateway` and `exec` share.
#[derive(Args)]
pub struct ServingArgs {
    /// Put every request in this run, starting it if need be
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
    /// Bind every request to this tenant. Each tenant has its own keys
    #[arg(long)]
    pub tenant: Option<Tenant>,
    /// Let requests that match no rule pass, unguarded, and record them for `suggest`
    #[arg(long)]
    pub learn: bool,
}

// The flags that `exec` and `env` share.
#[derive(Args)]
pub struct DurabilityArgs {
    /// Record the model's replies, and replay those of the run's earlier launches. Needs --run-id
    #[arg(long)]
    pub durable: bool,
    /// Be durable for an agent that resumes from its own checkpoint: replay only model calls
    #[arg(long)]
    pub checkpointed: bool,
}

impl DurabilityArgs {
    pub fn kind(&self) -> LaunchKind {
        LaunchKind::of(self.durable, self.checkpointed)
    }
}

#[derive(Args)]
pub struct ExecArgs {
    /// Make the gateway the command's only way out, and hide the gateway's files from it (Linux)
    #[arg(long)]
    pub isolate: bool,
    /// With --isolate, let the command write to this path as well as to the working directory
    #[arg(long, value_name = "PATH", requires = "isolate")]
    pub write: Vec<PathBuf>,
    /// With --isolate, hide this path from the command too
    #[arg(long, value_name = "PATH", requires = "isolate")]
    pub hide: Vec<PathBuf>,
    /// Run the command as this agent, from the config's [agents]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentName>,
    #[command(flatten)]
    pub serving: ServingArgs,
    #[command(flatten)]
    pub durability: DurabilityArgs,
    /// Send no guarded request and change nothing in the ledger, and list what would have been sent. Allowed traffic passes
    #[arg(long, conflicts_with = "learn")]
    pub dry_run: bool,
    /// With --dry-run, write a plan that admits what would have been sent, in that order, to this new file
    #[arg(long, value_name = "FILE", requires = "dry_run", conflicts_with = "restarts")]
    pub draft_plan: Option<PathBuf>,
    /// Start the command again after a failure, up to N times, unless the run needs a person
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub restarts: u32,
    /// Print a line for each request
    #[arg(long, short)]
    pub verbose: bool,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormatFlag {
    Text,
    Json,
}

#[derive(Args)]
pub struct InitArgs {
    /// Add ready-made rules for these services to the config
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', ignore_case = true)]
    pub preset: Vec<Preset>,
    /// Draft rules from an OpenAPI 3.0 or 3.1 document in JSON or YAML, or from stdin with -
    #[arg(long, value_name = "FILE")]
    pub openapi: Option<PathBuf>,
    /// Draft only the operations with this tag; may be repeated
    #[arg(long, value_name = "TAG", requires = "openapi")]
    pub tag: Vec<String>,
    /// Draft only the operations at or below this path; may be repeated
    #[arg(long, value_name = "PATH", requires = "openapi")]
    pub path: Vec<String>,
    /// The API's base URL, in place of the document's, such as https://api.example.com/v1
    #[arg(long, value_name = "URL", requires = "openapi")]
    pub server: Option<BaseUrl>,
}

#[derive(Args)]
pub struct CheckArgs {
    /// The method of a request to explain, such as POST. Nothing is sent
    #[arg(requires = "url")]
    pub method: Option<String>,
    /// The URL of that request
    pub url: Option<String>,
    /// The body, as for curl: text, @FILE or @- for stdin
    #[arg(long, short, requires = "url", allow_hyphen_values = true)]
    pub data: Option<String>,
    /// A header, as 'Name: value'
    #[arg(long, short = 'H', requires = "url")]
    pub header: Vec<String>,
    /// The agent that sends the request
    #[arg(long, value_name = "NAME", requires = "url")]
    pub agent: Option<AgentName>,
    /// Accept a changed scope or key_template, although effects under old keys could then repeat
    #[arg(long, conflicts_with = "method")]
    pub accept_changes: bool,
}

#[derive(Args)]
pub struct EnvArgs {
    /// The gateway's port [default: the running gateway's, or 8765]
    #[arg(long)]
    pub port: Option<u16>,
    /// sh, fish, powershell, or docker for an --env-file
    #[arg(long, alias = "format", default_value = "sh", value_parser = Shell::from_wire_name)]
    pub shell: Shell,
    /// The gateway's address as clients see it, if they are in a container or on another machine
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "port", value_parser = endpoint)]
    pub gateway: Option<Endpoint>,
    /// Where clients find the files of `gateway --certs` [default: the home]
    #[arg(long, value_name = "DIR")]
    pub certs: Option<PathBuf>,
    /// Put the shell's requests and claims in this run
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
    #[command(flatten)]
    pub durability: DurabilityArgs,
    /// Log in as this agent. Its token is printed
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentName>,
}

#[derive(Subcommand)]
pub enum CaCommand {
    /// Print the CA's name, expiry, fingerprint and files
    Show,
    /// Write the CA's certificate, never its key, to stdout
    Export {
        /// Include the system's roots, for clients whose CA setting replaces their own
        #[arg(long)]
        bundle: bool,
        /// Write DER rather than PEM
        #[arg(long, conflicts_with_all = ["bundle", "json"])]
        der: bool,
    },
    /// Replace the CA with a new one. Running gateways switch to it; running clients must be restarted
    Rotate,
}

#[derive(Subcommand)]
pub enum GenerateCommand {
    /// Print a completion script for a shell to load
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Write the man page to this directory, with a page for each command
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Print the config's JSON Schema, for editors
    Schema,
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.trim().parse().map_err(|_| "write an address and a port, like 127.0.0.1:9090")
}

fn endpoint(text: &str) -> Result<Endpoint, &'static str> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    Endpoint::parse(text).ok_or("write a host and a port, like gateway:8765")
}
