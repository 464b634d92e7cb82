//! The command line, as typed values.

pub mod audit;
pub mod harness;
pub mod people;
pub mod recovery;

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::presets::Preset;
use crate::model::action::{Pinning, Status};
use crate::model::ids::{
    ActionId, ActionType, AgentName, AuthorityId, Capability, Key, Label, RunId, Tenant,
};
use crate::model::report::MAX_PROSE_BYTES;
use crate::model::text::Spelled;
use crate::policy::host::Endpoint;
use crate::sandbox::shells::Shell;

pub const DEFAULT_PORT: u16 = 8765;

/// An egress gateway under which an agent's side effects happen at most once.
#[derive(Parser)]
#[command(
    name = "continuum",
    version,
    after_help = "Start with `continuum demo`, then `continuum init`."
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// The directory with the config, ledger and CA [env: CONTINUUM_HOME] [default: the nearest .continuum]
    #[arg(long, global = true, value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// The config file [env: CONTINUUM_CONFIG] [default: gateway.toml or gateway.json in the home]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The ledger: a file, or a postgres:// URL [env: CONTINUUM_DB] [default: continuum.redb in the home]
    #[arg(long, global = true, value_name = "DB")]
    pub db: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the proxy
    Gateway(Gateway),
    /// Run a command behind a gateway of its own: continuum exec --isolate -- python agent.py
    Exec(Exec),
    /// Watch a crashing agent charge a card, without the gateway and with it
    Demo,
    /// Write a starter config and create the ledger
    Init(Init),
    /// Validate the config and print its rules, or explain what one request would get
    Check(Check),
    /// Print the shell variables that point clients at the gateway: eval "$(continuum env)"
    Env(Env),
    /// Check the config, ledger, CA, gateway and installed runtimes, and say how to mend each. Exit 1 on a failure
    Doctor,
    /// Exit 0 if a gateway answers: the one at CONTINUUM_URL, or one of this ledger's
    Ping,
    /// Turn the requests that met no rule into config to paste
    Suggest(OneRun),
    /// Show, export or rotate the CA that clients must trust
    Ca {
        #[command(subcommand)]
        command: Option<Ca>,
    },
    /// Ask whether an effect may be performed. Exit 0: proceed, 12: completed, 20: in flight, 21: needs a person
    Claim(Claim),
    /// List the ledger's actions. Exit 20 while one is unknown
    Actions(Actions),
    /// Say what became of an action, after looking at the upstream
    Resolve(Resolve),
    /// Ask the probes about every action in doubt. Exit 20 if any stays so
    Reconcile(Reconcile),
    /// Show how many attempts are used, or allow one key more
    Budget(Budget),
    /// Record or list single-use authorities that are used up
    #[command(subcommand)]
    Authority(Authority),
    #[command(flatten)]
    People(people::Command),
    /// Start a run
    Start(Start),
    /// List runs, newest first
    Runs(Runs),
    #[command(flatten)]
    Recovery(recovery::Command),
    #[command(flatten)]
    Harness(harness::Command),
    /// Print the log
    Events(Events),
    /// Write the log as JSON Lines that can be checked offline
    Export(OneRun),
    /// Check the hash chains and the indexes. Exit 3 names the first bad event
    Verify(Verify),
    #[command(flatten)]
    Audit(audit::Command),
    /// Copy the ledger to a file, while gateways run. Restoring a copy forgets every later key
    Backup(Backup),
    /// Move the ledger to PostgreSQL or to a file. Stop its gateways first
    Migrate(Migrate),
    /// The agent that `demo` runs
    #[command(hide = true)]
    DemoAgent { url: String, order: u32 },
}

#[derive(Args)]
pub struct Gateway {
    /// 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_PORT)]
    pub port: u16,
    /// Beyond loopback, the config must have [agents]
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
    pub serving: Serving,
    /// The format of the log on stderr [default: text, or json with --json]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
    /// Leave the line for each request out of the log
    #[arg(long)]
    pub no_access_log: bool,
}

#[derive(Args)]
pub struct Serving {
    /// Put every request in this run, starting it if need be
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
    /// Bind every request to this tenant, whose keys are apart from all others'
    #[arg(long)]
    pub tenant: Option<Tenant>,
    /// Let requests that meet no rule pass, unguarded, and record them for `suggest`
    #[arg(long)]
    pub learn: bool,
}

#[derive(Args)]
pub struct Exec {
    /// Make the gateway the command's only way out, and hide the gateway's files from it (Linux)
    #[arg(long)]
    pub isolate: bool,
    /// With --isolate, let it write here as well as in the working directory
    #[arg(long, value_name = "PATH", requires = "isolate")]
    pub write: Vec<PathBuf>,
    /// With --isolate, hide this from it too
    #[arg(long, value_name = "PATH", requires = "isolate")]
    pub hide: Vec<PathBuf>,
    /// The agent that it is, if the config names any
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentName>,
    #[command(flatten)]
    pub serving: Serving,
    /// Print a line for each request
    #[arg(long, short)]
    pub verbose: bool,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Backup {
    /// A new file [default: one in the home, named after the time]
    pub file: Option<PathBuf>,
    /// Copy a store even if the ledger was moved away from it
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Migrate {
    /// A new file, or the postgres:// URL of an empty database
    #[arg(long, value_name = "DB")]
    pub to: PathBuf,
}

#[derive(Args)]
pub struct Check {
    #[arg(requires = "url")]
    pub method: Option<String>,
    pub url: Option<String>,
    /// The body, as for curl: text, @FILE or @- for stdin
    #[arg(long, short, requires = "url", allow_hyphen_values = true)]
    pub data: Option<String>,
    /// A header, as 'Name: value'
    #[arg(long, short = 'H', requires = "url")]
    pub header: Vec<String>,
    /// The agent that sends it
    #[arg(long, value_name = "NAME", requires = "url")]
    pub agent: Option<AgentName>,
    /// Accept a changed scope or key_template, although effects under old keys could then repeat
    #[arg(long, conflicts_with = "method")]
    pub accept_changes: bool,
}

#[derive(Args)]
pub struct Env {
    /// The gateway's port [default: the running gateway's, or 8765]
    #[arg(long)]
    pub port: Option<u16>,
    /// sh, fish, powershell, or docker for an --env-file
    #[arg(long, visible_alias = "format", default_value = "sh", value_parser = Shell::from_word)]
    pub shell: Shell,
    /// The gateway as clients reach it, if they are elsewhere
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "port", value_parser = endpoint)]
    pub gateway: Option<Endpoint>,
    /// Where clients find the files of `gateway --certs` [default: the home]
    #[arg(long, value_name = "DIR")]
    pub certs: Option<PathBuf>,
    /// Put the shell's requests and claims in this run
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
    /// Log in as this agent. Its token is printed
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentName>,
}

#[derive(Subcommand)]
pub enum Ca {
    /// Its name, expiry, fingerprint and files
    Show,
    /// Write its certificate, never its key, to stdout
    Export {
        /// With the system's roots, for clients whose CA setting replaces their own
        #[arg(long)]
        bundle: bool,
        /// In DER rather than PEM
        #[arg(long, conflicts_with_all = ["bundle", "json"])]
        der: bool,
    },
    /// Replace it. Running gateways take the new one; running clients must be restarted
    Rotate,
}

#[derive(Args)]
pub struct Claim {
    #[arg(value_name = "TYPE")]
    pub action_type: ActionType,
    pub key: Key,
    /// A body field that the request must carry, with this value
    #[arg(long, value_name = "FIELD=VALUE", value_parser = assignment)]
    pub expect: Vec<(String, String)>,
    /// [env: CONTINUUM_RUN] [default: the newest open run, or `default`]
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
    /// [default: the config's or the run's]
    #[arg(long)]
    pub tenant: Option<Tenant>,
    /// A single-use grant that this claim takes
    #[arg(long, value_name = "ID", requires = "grant_scope")]
    pub grant: Option<Label>,
    /// What the grant is for
    #[arg(long, value_name = "SCOPE", requires = "grant")]
    pub grant_scope: Option<Label>,
    /// Versions to record: any of prompt_sha256, tool_schema_sha256, model_id and policy_version
    #[arg(long, value_name = "JSON", value_parser = pinning)]
    pub pinning: Option<Pinning>,
}

#[derive(Args)]
pub struct Init {
    /// Add ready-made rules for these services to the config
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', ignore_case = true)]
    pub preset: Vec<Preset>,
}

#[derive(Args)]
pub struct Reconcile {
    #[command(flatten)]
    pub of: OneRun,
    /// Run the probes, but record nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Ask instead whether this consumed authority is still valid
    #[arg(long, value_name = "ID")]
    pub authority: Option<AuthorityId>,
}

#[derive(Args)]
pub struct Budget {
    #[command(flatten)]
    pub of: OneRun,
    /// Allow this action more attempts. This is logged
    #[arg(long, value_name = "ACTION_ID", conflicts_with = "run")]
    pub raise: Option<ActionId>,
    /// How many more
    #[arg(long, value_name = "N", default_value_t = 1, requires = "raise", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub by: u32,
}

#[derive(Subcommand)]
pub enum Authority {
    /// Refuse every later claim and guarded request that carries this id. Exit 12 if it was consumed before
    Consume {
        id: AuthorityId,
        /// The action that it is for, which may still be sent on its open claim, or resent
        #[arg(long, value_name = "ACTION_ID")]
        via: Option<ActionId>,
        /// [env: CONTINUUM_RUN] [default: the newest open run, or `default`]
        #[arg(long, value_name = "RUN")]
        run_id: Option<RunId>,
    },
    /// List the consumed authorities
    List,
}

#[derive(Args)]
pub struct OneRun {
    /// [default: all runs]
    pub run: Option<RunId>,
}

#[derive(Args)]
pub struct Actions {
    #[command(flatten)]
    pub of: OneRun,
    /// Only actions in this status
    #[arg(long, value_parser = Status::from_word)]
    pub status: Option<Status>,
    /// Only the actions with this type and key
    #[arg(long = "type", value_name = "TYPE", requires = "key")]
    pub action_type: Option<ActionType>,
    #[arg(long, requires = "action_type")]
    pub key: Option<Key>,
    /// Only actions past this `position`, such as the last of the page before
    #[arg(long, value_name = "POSITION")]
    pub after: Option<u64>,
    /// At most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct Resolve {
    pub action_id: ActionId,
    #[command(flatten)]
    pub verdict: VerdictFlags,
    /// The attempt that you looked at; the verdict is refused if there has been another [default: the latest]
    #[arg(long, value_name = "N")]
    pub attempt: Option<u32>,
    /// The upstream's id for the effect
    #[arg(long, value_name = "ID", value_parser = prose, conflicts_with_all = ["not_occurred", "compensated"])]
    pub external_id: Option<String>,
    /// Kept in the log with the verdict
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub note: Option<String>,
    /// Do not wait until the upstream can no longer act. This is logged
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct VerdictFlags {
    /// It happened: the key stays used
    #[arg(long)]
    pub occurred: bool,
    /// It did not happen: the key may be sent again
    #[arg(long)]
    pub not_occurred: bool,
    /// It happened and you undid it: the key may be claimed again
    #[arg(long)]
    pub compensated: bool,
}

#[derive(Args)]
pub struct Start {
    pub run: RunId,
    /// What the run is for
    #[arg(long, value_parser = prose)]
    pub goal: String,
    /// Bind the run to this tenant, whose keys are apart from all others'
    #[arg(long)]
    pub tenant: Option<Tenant>,
    /// Keep the run for this agent [default: the first agent that names it]
    #[arg(long, value_name = "NAME", conflicts_with = "tenant")]
    pub agent: Option<AgentName>,
    /// Make it a child of this run, which may go on only while the child may
    #[arg(long, value_name = "RUN")]
    pub parent: Option<RunId>,
    /// Something that it may do, if a rule asks: network_access, install_deps, read_repo, write_repo, read_secrets, publish_release, or your own
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = Capability::read)]
    pub capability: Vec<Capability>,
    /// The A2A task that it serves, for the log
    #[arg(long, value_name = "ID", value_parser = prose)]
    pub a2a_task: Option<String>,
}

#[derive(Args)]
pub struct Runs {
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub limit: usize,
}

#[derive(Args)]
pub struct Events {
    #[command(flatten)]
    pub of: OneRun,
    /// Keep printing new events; with --json, one object a line
    #[arg(long, short, conflicts_with = "upto")]
    pub follow: bool,
    /// Only events after this sequence number of the run or, with no run, this `position`
    #[arg(long, value_name = "N")]
    pub after: Option<u64>,
    /// Only events up to this one
    #[arg(long, value_name = "N")]
    pub upto: Option<u64>,
    /// At most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub of: OneRun,
    /// Check an export instead of the store; - is stdin
    #[arg(long, value_name = "EXPORT", conflicts_with = "run")]
    pub file: Option<PathBuf>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(field, value)| (field.into(), value.into()))
        .ok_or("write it like amount=10")
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.trim().parse().map_err(|_| "write an address and a port, like 127.0.0.1:9090")
}

fn endpoint(text: &str) -> Result<Endpoint, &'static str> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    Endpoint::parse(text).ok_or("write a host and a port, like gateway:8765")
}

fn pinning(text: &str) -> serde_json::Result<Pinning> {
    serde_json::from_str(text)
}

fn prose(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("it cannot be empty".into()),
        text if text.len() > MAX_PROSE_BYTES => {
            Err(format!("it cannot be longer than {MAX_PROSE_BYTES} bytes"))
        }
        text => Ok(text.into()),
    }
}
