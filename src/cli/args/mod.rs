//! The command line, as typed values.

pub mod audit;
mod gateway;
pub mod harness;
mod ledger;
pub mod people;
pub mod recovery;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
pub use gateway::*;
pub use ledger::*;

use crate::model::action::Pinning;
use crate::model::report::MAX_PROSE_BYTES;

pub const DEFAULT_PORT: u16 = 8765;

/// An egress gateway under which an agent's side effects happen at most once.
#[derive(Parser)]
#[command(name = "continuum", version)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone)]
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
    /// The Python CONTINUUM's. No output here has colour
    #[arg(long, global = true, hide = true, aliases = ["colour", "no-color", "no-colour"])]
    color: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the proxy
    Gateway(Gateway),
    /// Run a command behind a gateway of its own
    Exec(Exec),
    /// Watch a crashing agent charge a card, without the gateway and with it
    Demo,
    /// Write a starter config and create the ledger
    Init(Init),
    /// Validate the config and print its rules, or explain what one request would get
    Check(Check),
    /// Print the shell variables that point clients at the gateway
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
    /// Rebuild a damaged ledger from its log, and let it send again. Stop its gateways first
    Repair(Repair),
    /// Print shell completions, the man page or the config's JSON Schema
    #[command(subcommand)]
    Generate(Generate),
    /// The agent that `demo` runs
    #[command(hide = true)]
    DemoAgent { url: String, order: u32 },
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
