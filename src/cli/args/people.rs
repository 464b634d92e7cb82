//! The arguments of the commands with which operators approve requests, stop agents and watch them.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::prose;
use crate::model::ids::{AgentName, ApprovalId, RunId};

#[derive(Subcommand)]
pub enum PeopleCommand {
    /// Serve the dashboard: what needs a person, live traffic, runs and the log
    Dashboard(DashboardArgs),
    /// List the requests that wait for approval, with their fields
    Approvals {
        /// Show only this request
        approval_id: Option<ApprovalId>,
    },
    /// Approve a request as the operator whose token is in CONTINUUM_OPERATOR_TOKEN
    Approve(DecisionArgs),
    /// Reject a request, or take back its approval before it is sent
    Reject(DecisionArgs),
    /// List the requests that are held because they may repeat an earlier effect. `resolve` answers them
    Repeats {
        /// Show only this run's
        run: Option<RunId>,
    },
    /// Block new requests from an agent, or from a run and its descendants, until `thaw`
    Freeze(HaltArgs),
    /// Lift a freeze
    Thaw(HaltArgs),
    /// Block new requests from an agent, or from a run and its descendants, for ever
    Revoke(HaltArgs),
    /// Send a test message to each endpoint in webhooks.json. Exit 1 if one fails
    NotifyTest(WebhooksArgs),
}

#[derive(Args)]
pub struct DashboardArgs {
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// The address to listen on. For any but loopback, the config must have [operators]
    #[arg(long, alias = "host", value_name = "IP", default_value = "127.0.0.1")]
    pub bind: IpAddr,
}

#[derive(Args)]
pub struct DecisionArgs {
    /// The request, as `continuum approvals` lists it
    pub approval_id: ApprovalId,
    /// A note to keep in the log. The agent is shown the note of a rejection
    #[arg(long, alias = "reason", value_name = "TEXT", value_parser = prose)]
    pub note: Option<String>,
    /// Read the operator's token from this file; - is stdin [env: CONTINUUM_OPERATOR_TOKEN]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct HaltArgs {
    #[command(flatten)]
    pub target: HaltTargetArgs,
    /// A note to keep in the log. The agent is not shown it
    #[arg(long = "note", alias = "reason", value_name = "TEXT", value_parser = prose)]
    pub reason: Option<String>,
}

// The agent or run to freeze, thaw or revoke. Exactly one of the three is given.
#[derive(Args)]
#[group(id = "whom", required = true, multiple = false)]
pub struct HaltTargetArgs {
    /// The name of an agent or, if no agent has that name, of a run
    pub name: Option<RunId>,
    /// An agent, in all of its runs, now and later
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentName>,
    /// A run, even if an agent has the same name
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
}

#[derive(Args)]
pub struct WebhooksArgs {
    /// Read the webhook endpoints from this file [default: webhooks.json in the home]
    #[arg(long, value_name = "FILE")]
    pub webhooks_config: Option<PathBuf>,
}
