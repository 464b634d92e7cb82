//! The arguments of the commands that start or ask an MCP server.

use std::ffi::OsString;

use clap::Args;

use super::RunFilterArgs;
use crate::model::ids::{AgentName, RunId};

#[derive(Args)]
pub struct WrapArgs {
    /// The name by which rules refer to the server, in `mcp_server`
    #[arg(allow_hyphen_values = true)]
    pub name: String,
    /// The run that the calls belong to [env: CONTINUUM_RUN] [default: the client's, or the newest open run]
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
    /// The agent to act as, if the client runs behind no gateway
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentName>,
    /// The server's command and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct SuggestArgs {
    #[command(flatten)]
    pub filter: RunFilterArgs,
    /// Draft rules for the tools of the MCP server at this URL instead
    #[arg(long, value_name = "URL", conflicts_with_all = ["run", "mcp_server"])]
    pub mcp: Option<String>,
    /// A header to send to that server, as 'Name: value'
    #[arg(long, short = 'H', value_name = "HEADER", requires = "mcp")]
    pub header: Vec<String>,
    /// Draft rules for the tools of a stdio MCP server instead, under this name
    #[arg(
        long,
        value_name = "NAME",
        requires = "command",
        conflicts_with = "run",
        allow_hyphen_values = true
    )]
    pub mcp_server: Option<String>,
    /// That server's command and its arguments
    #[arg(last = true, requires = "mcp_server")]
    pub command: Vec<OsString>,
}
