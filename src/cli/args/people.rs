//! The commands by which people approve, stop and watch.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::prose;
use crate::model::ids::{AgentName, ApprovalId, RunId};

#[derive(Subcommand)]
pub enum Command {
    /// Serve the dashboard: what needs a person, live traffic, runs and the log
    Dashboard(Dashboard),
    /// List the requests that wait for approval, with their fields
    Approvals {
        /// Only this one
        approval_id: Option<ApprovalId>,
    },
    /// Approve a request as the operator whose token is in CONTINUUM_OPERATOR_TOKEN
    Approve(Decision),
    /// Reject a request, or take back its approval before it is sent
    Reject(Decision),
    /// Send nothing new for a run and its descendants, or for an agent, until it is thawed
    Freeze(Order),
    /// Lift a freeze
    Thaw(Order),
    /// Send nothing new for a run and its descendants, or for an agent, ever again
    Revoke(Order),
    /// Send a test to each endpoint of webhooks.json. Exit 1 if one fails
    NotifyTest(Webhooks),
}

#[derive(Args)]
pub struct Dashboard {
    /// 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// Beyond loopback, the config must have [operators]
    #[arg(long, alias = "host", value_name = "IP", default_value = "127.0.0.1")]
    pub bind: IpAddr,
}

#[derive(Args)]
pub struct Decision {
    pub approval_id: ApprovalId,
    /// Kept in the log. The agent is shown a rejection's
    #[arg(long, alias = "reason", value_name = "TEXT", value_parser = prose)]
    pub note: Option<String>,
    /// Read the operator's token from here; - is stdin [env: CONTINUUM_OPERATOR_TOKEN]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Order {
    #[command(flatten)]
    pub target: Target,
    /// Kept in the log, and not shown to the agent
    #[arg(long = "note", alias = "reason", value_name = "TEXT", value_parser = prose)]
    pub reason: Option<String>,
}

#[derive(Args)]
#[group(id = "whom", required = true, multiple = false)]
pub struct Target {
    /// An agent if there is one of this name, and else a run
    pub name: Option<RunId>,
    /// An agent, in all of its runs, now and later
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentName>,
    /// A run, even if an agent has the same name
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
}

#[derive(Args)]
pub struct Webhooks {
    /// [default: webhooks.json in the home]
    #[arg(long, value_name = "FILE")]
    pub webhooks_config: Option<PathBuf>,
}
