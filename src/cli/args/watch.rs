//! The arguments of the commands that watch a run.

use clap::{Args, Subcommand};

use crate::model::ids::RunId;

#[derive(Subcommand)]
pub enum WatchCommand {
    /// Follow a run, and raise advisories about loops, stalls and forgotten work. Exit 20 if it has a watcher, and 1 on a fault
    Watch(WatchArgs),
    /// List a run's advisories, and what it has left undone
    Advice(AdviceArgs),
    /// List the MCP tools and the skills that each client has been given. Exit 1 if a skill cannot be read
    Catalog(CatalogArgs),
}

#[derive(Args)]
pub struct WatchArgs {
    /// The run to watch
    pub run: RunId,
    /// Read to the end of the run's log, ask the judge if there is one, and exit
    #[arg(long)]
    pub once: bool,
}

#[derive(Args)]
pub struct AdviceArgs {
    /// The run whose advisories to list
    pub run: RunId,
    /// Show the judge's own words too. Do not give those to an agent
    #[arg(long)]
    pub judge_notes: bool,
}

#[derive(Args)]
pub struct CatalogArgs {
    /// Only this client, such as claude-code, gemini or codex
    #[arg(long, value_name = "NAME")]
    pub client: Option<String>,
}
