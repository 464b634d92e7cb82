//! The command line, as typed values.
//!
//! In this folder, the doc comment on a field or a variant is its text in `--help`. The top-level
//! help shows only the first sentence of each command's comment. The structs themselves have plain
//! comments or none, since clap would take a doc comment there for a command's description.

pub mod audit;
mod gateway;
pub mod harness;
mod ledger;
pub mod mcp;
pub mod people;
pub mod plan;
mod python;
pub mod recovery;
pub mod watch;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use self::audit::AuditCommand;
pub use self::audit::{ExportArgs, PruneArgs};
pub use self::gateway::*;
use self::harness::HarnessCommand;
pub use self::ledger::*;
use self::people::PeopleCommand;
use self::plan::PlanCommand;
use self::python::PythonGlobalFlags;
use self::recovery::RecoveryCommand;
use self::watch::WatchCommand;
use crate::model::action::Pinning;
use crate::model::report::MAX_PROSE_BYTES;

/// An egress gateway under which an agent's side effects happen at most once.
#[derive(Parser)]
#[command(name = "continuum", version)]
pub struct Cli {
    #[command(flatten)]
    pub global: GlobalArgs,
    #[command(subcommand)]
    pub command: CliCommand,
}

// The flags that every command takes.
#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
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
    #[command(flatten)]
    python: PythonGlobalFlags,
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// Run the gateway as a server, which any number of agents can use
    Gateway(GatewayArgs),
    /// Run a command, with its HTTP traffic going through a gateway of its own
    Exec(ExecArgs),
    /// Watch crashing agents charge a card and send emails, without the gateway and with it
    Demo,
    /// Kill an agent in six ways, and count what a plain restart and a durable one repeat
    Benchmark {
        /// How many invoices the agent pays
        #[arg(long, default_value_t = 200, value_name = "N", value_parser = clap::value_parser!(u16).range(5..=10_000))]
        total: u16,
    },
    /// Write a starter config and create the ledger
    Init(InitArgs),
    /// Validate the config and print its rules, or explain how one request would be handled
    Check(CheckArgs),
    /// Print the shell variables that point clients at the gateway
    Env(EnvArgs),
    /// Check the config, ledger, CA, gateway and runtimes, and say how to fix each problem. Exit 1 on a failure
    Doctor,
    /// Check that a gateway answers. It asks the gateway at CONTINUUM_URL, or else one that runs on this ledger
    Ping,
    /// Suggest rules for the requests that matched none, or for an MCP server's tools
    Suggest(mcp::SuggestArgs),
    /// Show, export or rotate the CA that clients must trust
    Ca {
        #[command(subcommand)]
        command: Option<CaCommand>,
    },
    /// Ask for permission to perform an effect. Exit 0: proceed, 12: completed, 20: in flight, 21: needs a person
    Claim(ClaimArgs),
    /// List the side effects in the ledger, each with its status. Exit 20 while the outcome of one is unknown
    Actions(ActionsArgs),
    /// Record whether an action happened, or whether a held request repeats an earlier one
    Resolve(ResolveArgs),
    /// Run probes to find out whether the actions in doubt happened. Exit 20 if any is still in doubt
    Reconcile(ReconcileArgs),
    /// Show how many attempts have been used, or allow an action more attempts
    Budget(BudgetArgs),
    /// Show how much of each cap is used
    Caps(RunFilterArgs),
    /// Tell what a run did, in order, with totals
    Report(ReportArgs),
    /// Show what would reverse a run's effects, and send it with --yes. Exit 20 if it stops at a doubt
    Undo(UndoArgs),
    /// Check, certify and follow a plan, under which a run's effects happen only in the agreed order
    #[command(subcommand)]
    Plan(PlanCommand),
    /// Mark a single-use permission as consumed, or list the consumed ones
    #[command(subcommand)]
    Authority(AuthorityCommand),
    #[command(flatten)]
    People(PeopleCommand),
    /// Start a run: a named piece of work that groups an agent's actions
    Start(StartArgs),
    /// List runs, newest first
    Runs(RunsArgs),
    /// List the replies that a durable run has recorded, or drop the newest
    Recordings(RecordingsArgs),
    #[command(flatten)]
    Recovery(RecoveryCommand),
    #[command(flatten)]
    Watching(WatchCommand),
    #[command(flatten)]
    Harness(HarnessCommand),
    /// Print the ledger's log of events
    Events(EventsArgs),
    /// Write the log as JSON Lines that can be checked offline
    Export(ExportArgs),
    /// Check the hash chains and the indexes. Exit 3, naming the first bad event, if they are damaged
    Verify(VerifyArgs),
    #[command(flatten)]
    Audit(AuditCommand),
    /// Copy the ledger to a file, even while gateways run. Restoring a copy forgets every later key
    Backup(BackupArgs),
    /// Move the ledger to PostgreSQL or to a file. Stop its gateways first
    Migrate(MigrateArgs),
    /// Rebuild a damaged ledger from its log, so that gateways can send again. Stop its gateways first
    Repair(RepairArgs),
    /// Print shell completions, the man page or the config's JSON Schema
    #[command(subcommand)]
    Generate(GenerateCommand),
    /// The agent that `demo` runs
    #[command(hide = true)]
    DemoAgent { url: String, order: u32 },
    /// The agent with a model that `demo` runs
    #[command(hide = true)]
    DemoMailer { model: String, email_api: String, crash_marker: PathBuf },
    /// The agent that `benchmark` runs
    #[command(hide = true)]
    BenchmarkAgent { services: String, invoices: PathBuf },
}

fn pinning(text: &str) -> serde_json::Result<Pinning> {
    serde_json::from_str(text)
}

/// Why free text, such as a note or a goal, is refused.
#[derive(Debug, thiserror::Error)]
enum ProseError {
    #[error("it cannot be empty")]
    Empty,
    #[error("it cannot be longer than {MAX_PROSE_BYTES} bytes")]
    TooLong,
}

/// Parses free text that will be kept in the log, and trims it.
fn prose(text: &str) -> Result<String, ProseError> {
    match text.trim() {
        "" => Err(ProseError::Empty),
        text if text.len() > MAX_PROSE_BYTES => Err(ProseError::TooLong),
        text => Ok(text.into()),
    }
}
