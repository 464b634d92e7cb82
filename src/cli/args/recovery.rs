//! The arguments of the commands that record a run's state, and that decide whether it may resume.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::people::WebhooksArgs;
use super::{ProseError, pinning, prose};
use crate::model::action::Pinning;
use crate::model::event::Origin;
use crate::model::ids::{ActionId, Name, RunId};
use crate::model::report::ReviewScope;
use crate::model::text::WireName;
use crate::ops::operator::rewind::RewindTarget;
use crate::recovery::facts;

#[derive(Subcommand)]
pub enum RecoveryCommand {
    /// Add facts to a run's state: progress, evidence, decisions, dependencies, files and more
    #[command(after_help = format!("Facts:\n{}", facts::usage()))]
    Record(RecordArgs),
    /// Say whether a run can safely resume. Exit 0: yes, 10: repair, 11: replan, 20: wait, 21: a person, 30: roll back, 31: abort
    #[command(after_help = "Example:\n  continuum resume nightly --env invoices=v7 && ./agent")]
    Resume(ResumeArgs),
    /// Check each part of a run's state against how things are now. Exits as `resume` does
    Validate(AssessArgs),
    /// Print a run's recovery contract, which says what it may do next. Exits as `resume` does
    ShowContract(AssessArgs),
    /// Confirm, as a person, that what an agent has reported is true. Then exits as `resume` does
    Confirm(ConfirmArgs),
    /// Close a run, after which the gateway refuses new effects for it. Exit 21 while an action is in doubt
    Complete(CompleteArgs),
    /// Summarise a run's state
    Status(StatusArgs),
    /// Print all of a run's state
    Inspect(InspectArgs),
    /// Report how long a run has been silent, its risks and its open actions
    Health { run: RunId },
    /// Save a run's state as a new version
    Checkpoint(CheckpointArgs),
    /// List a run's checkpoints
    History { run: RunId },
    /// Show what changed between two versions of a run's state
    Diff(DiffArgs),
    /// Rebuild a run's state from its log, and compare that with its checkpoint. Nothing is sent. Exit 3 if they differ
    Replay(ReplayArgs),
    /// Show a run and its descendants, and whether each can resume
    Tree(TreeArgs),
    /// Start a child run with a run's goal and none of its state. Effects with global scope are not repeated
    Fork(ForkArgs),
    /// Take a run's state and observed files back to a checkpoint. The ledger stays as it is
    Rewind(RewindArgs),
}

#[derive(Args)]
pub struct RecordArgs {
    pub run: RunId,
    /// One of the facts below
    #[arg(required_unless_present = "file")]
    pub kind: Option<String>,
    /// The fact's id, and then its fields
    #[arg(value_name = "FIELD=VALUE")]
    pub fields: Vec<String>,
    /// Read facts from JSON Lines, like {"type": "evidence", "id": "e1"}; - is stdin
    #[arg(long, short, value_name = "FILE", conflicts_with = "kind")]
    pub file: Option<PathBuf>,
    /// Who reports the facts: agent or external_agent (a person must confirm it), deterministic (code that measured it), or human
    #[arg(long, default_value = "agent", value_parser = origin)]
    pub origin: Origin,
}

// The current versions of what a run depends on.
#[derive(Args)]
pub struct VersionArgs {
    /// A dependency's current version or checksum. Repeat the flag for each dependency
    #[arg(long, value_name = "NAME=VERSION", value_parser = dependency_version)]
    pub env: Vec<(Name, String)>,
}

// How things are now, for a run's recorded state to be checked against.
#[derive(Args)]
pub struct WorldArgs {
    #[command(flatten)]
    pub versions: VersionArgs,
    /// The model that will continue the work
    #[arg(long, value_name = "NAME")]
    pub model: Option<Name>,
    /// Accept the parts of the state that cannot be checked. An effect in doubt still stops the run, with exit 20
    #[arg(long)]
    pub tolerate_unknown: bool,
    /// Verify the whole ledger first, even if it has more than 20,000 events
    #[arg(long)]
    pub verify: bool,
}

// The arguments of every command that judges a named run.
#[derive(Args)]
pub struct AssessArgs {
    pub run: RunId,
    #[command(flatten)]
    pub world: WorldArgs,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// The run to ask about [env: CONTINUUM_RUN] [default: the newest open run]
    pub run: Option<RunId>,
    #[command(flatten)]
    pub world: WorldArgs,
    /// Versions to compare with those of the run's latest claim, as for `claim`
    #[arg(long, value_name = "JSON", value_parser = pinning)]
    pub pinning: Option<Pinning>,
    /// Log that the run's repairs are being attempted. Later contracts report the attempt
    #[arg(long)]
    pub repair: bool,
    #[command(flatten)]
    pub webhooks: WebhooksArgs,
}

#[derive(Args)]
pub struct ConfirmArgs {
    #[command(flatten)]
    pub assess: AssessArgs,
    /// What to confirm: any of goal, progress, facts and risks [default: all but risks]
    #[arg(long, value_name = "WHAT", num_args = 1.., value_delimiter = ',', value_parser = ReviewScope::from_wire_name)]
    pub scope: Vec<ReviewScope>,
    /// The last event that you looked at [default: the newest]
    #[arg(long = "upto", value_name = "SEQUENCE")]
    pub through: Option<u64>,
}

#[derive(Args)]
pub struct CompleteArgs {
    pub run: RunId,
    /// A summary to keep in the log
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub summary: Option<String>,
    /// Close the run as unfinished, even if an action is in doubt. That action stays in doubt
    #[arg(long)]
    pub abort: bool,
}

#[derive(Args)]
pub struct StatusArgs {
    pub run: RunId,
    /// List each fact, with who reported it
    #[arg(long)]
    pub provenance: bool,
}

#[derive(Args)]
pub struct InspectArgs {
    pub run: RunId,
    /// Print the state as it was at this checkpoint [default: the state now]
    #[arg(long, value_name = "N", value_parser = checkpoint_version)]
    pub version: Option<u64>,
}

#[derive(Args)]
pub struct CheckpointArgs {
    pub run: RunId,
    #[command(flatten)]
    pub versions: VersionArgs,
    /// What prompted the checkpoint, such as milestone. A name of your own is kept in the reason
    #[arg(long, default_value = "manual", value_parser = prose)]
    pub trigger: String,
    /// Why the checkpoint is taken, for the log
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct DiffArgs {
    pub run: RunId,
    /// The earlier version
    #[arg(value_parser = checkpoint_version)]
    pub from: u64,
    /// The later version [default: the state now]
    #[arg(value_parser = checkpoint_version)]
    pub to: Option<u64>,
}

#[derive(Args)]
pub struct ReplayArgs {
    pub run: RunId,
    /// Stop at this event
    #[arg(long, value_name = "SEQUENCE")]
    pub upto: Option<u64>,
}

#[derive(Args)]
pub struct TreeArgs {
    #[command(flatten)]
    pub assess: AssessArgs,
    /// Show at most this many descendants
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct ForkArgs {
    pub run: RunId,
    /// Why the run is forked, for the log
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub reason: String,
    /// A name for the child [default: RUN_fork1, RUN_fork2...]
    #[arg(long, value_name = "RUN")]
    pub child: Option<RunId>,
    /// Fork although this action is in doubt. The action then blocks the child too
    #[arg(long, value_name = "ACTION_ID")]
    pub carry_forward: Vec<ActionId>,
}

#[derive(Args)]
pub struct RewindArgs {
    pub run: RunId,
    /// Where to go back to: a version (v3), a checkpoint's id, or an event (event:17)
    #[arg(long, value_name = "POINT")]
    pub to: RewindTarget,
    /// Why the run is rewound, for the log
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub reason: Option<String>,
    /// Overwrite edits that the run never saw, keeping a copy, and leave files that cannot be put back
    #[arg(long)]
    pub force: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Rewind although this action is in doubt. The action stays in doubt
    #[arg(long, value_name = "ACTION_ID")]
    pub carry_forward: Vec<ActionId>,
}

/// Parses `--origin`. `agent` is short for `external_agent`, and only `import` may use `imported`.
fn origin(text: &str) -> Result<Origin, &'static str> {
    if text.trim().eq_ignore_ascii_case("agent") {
        return Ok(Origin::ExternalAgent);
    }
    match Origin::from_wire_name(text) {
        Ok(Origin::Imported) | Err(_) => Err("use one of: agent, deterministic, human"),
        Ok(origin) => Ok(origin),
    }
}

/// Why a value of `--env` is refused.
#[derive(Debug, thiserror::Error)]
enum DependencyError {
    #[error("write it like invoices=v7")]
    NoEqualsSign,
    #[error("the version: {0}")]
    Version(#[from] ProseError),
    #[error(transparent)]
    Name(<Name as std::str::FromStr>::Err),
}

/// Parses `NAME=VERSION`. An empty version is refused, since it most likely comes from a shell
/// variable that was not set.
fn dependency_version(text: &str) -> Result<(Name, String), DependencyError> {
    let (name, version) = text.split_once('=').ok_or(DependencyError::NoEqualsSign)?;
    let version = prose(version)?;
    Ok((name.parse().map_err(DependencyError::Name)?, version))
}

/// Parses a checkpoint's version, written as `3` or `v3`.
fn checkpoint_version(text: &str) -> Result<u64, &'static str> {
    text.trim().trim_start_matches(['v', 'V']).parse().map_err(|_| "give a version, like 3")
}
