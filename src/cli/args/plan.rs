//! The arguments of `continuum plan`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::prose;
use crate::model::ids::{RunId, StepId};

#[derive(Subcommand)]
pub enum PlanCommand {
    /// Report every fault in a plan. Exit 1 if it has any
    Check {
        /// The plan, in TOML or JSON; - is stdin
        file: PathBuf,
        /// Also check that this run has the capabilities that the plan needs
        #[arg(long, value_name = "RUN")]
        run_id: Option<RunId>,
    },
    /// Put a plan in force for a run. Exit 21 while it still needs another role
    Certify(CertifyArgs),
    /// Show each step of a run's plan, and what it waits for
    Show(ShowArgs),
    /// Run a step's acceptance command or its checks, or accept it as a reviewer. Exit 10 if it fails, 21 if it then needs a person
    Accept(AcceptArgs),
    /// Fail a step's acceptance, which uses one of its repairs
    Reject {
        run: RunId,
        #[arg(value_parser = StepId::read)]
        step: StepId,
        /// Dispute the evidence that the step rests on, and not its work
        #[arg(long)]
        observation: bool,
        #[command(flatten)]
        operator: OperatorArgs,
    },
    /// Print a run as linked contracts, in JSON: intent, tasks, acceptances, publish gates and evidence
    Export { run: RunId },
    /// Print the JSON Schema of a plan, for editors
    Schema,
}

#[derive(Args)]
pub struct OperatorArgs {
    /// A note to keep in the log
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub note: Option<String>,
    /// Read the operator's token from this file; - is stdin [env: CONTINUUM_OPERATOR_TOKEN]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct CertifyArgs {
    pub run: RunId,
    /// The plan, in TOML or JSON; - is stdin
    #[arg(required_unless_present = "proposal")]
    pub file: Option<PathBuf>,
    /// Certify the run's proposal, which must have this hash
    #[arg(long, value_name = "HASH", conflicts_with = "file")]
    pub proposal: Option<String>,
    /// Sign the plan with this key, from `continuum attest-keygen`, if it comes into force now
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    #[command(flatten)]
    pub operator: OperatorArgs,
}

#[derive(Args)]
pub struct ShowArgs {
    pub run: RunId,
    /// Print the graph as a Mermaid flowchart
    #[arg(long)]
    pub mermaid: bool,
    /// Print the plan that waits to be certified
    #[arg(long, conflicts_with_all = ["mermaid", "trusted_key"])]
    pub proposal: bool,
    /// Exit 3 unless the plan is signed by a public key in this file
    #[arg(long, value_name = "FILE")]
    pub trusted_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct AcceptArgs {
    pub run: RunId,
    #[arg(value_parser = StepId::read, required_unless_present = "follow")]
    pub step: Option<StepId>,
    /// Keep running the commands of the steps that are due, until the plan has passed or needs a decision
    #[arg(long, conflicts_with_all = ["step", "decision"])]
    pub follow: bool,
    /// Give a step that has no repair left one more attempt
    #[arg(long, group = "decision")]
    pub retry: bool,
    /// Accept a step that has no repair left, as it is
    #[arg(long = "override", group = "decision")]
    pub overrides: bool,
    /// Confirm the evidence that the step rests on, after reviewing it
    #[arg(long, group = "decision")]
    pub observation: bool,
    /// Run commands unconfined, with the network. They run what the agent wrote
    #[arg(long)]
    pub no_isolate: bool,
    #[command(flatten)]
    pub operator: OperatorArgs,
}
