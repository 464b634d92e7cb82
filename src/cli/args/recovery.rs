//! The arguments of the recovery commands.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{pinning, prose};
use crate::model::action::Pinning;
use crate::model::event::Origin;
use crate::model::ids::{ActionId, Name, RunId};
use crate::model::report::Review;
use crate::model::run::Trigger;
use crate::model::text::WireName;
use crate::ops::operator::rewind::Target;
use crate::recovery::facts;

#[derive(Subcommand)]
pub enum Command {
    /// Add facts to a run's state: progress, evidence, decisions, dependencies, files and more
    #[command(after_help = format!("Facts:\n{}", facts::usage()))]
    Record(Record),
    /// Say whether a run may go on. Exit 0: yes, 10: repair, 11: replan, 20: wait, 21: a person, 30: roll back, 31: abort
    #[command(after_help = "Example:\n  continuum resume nightly --env invoices=v7 && ./agent")]
    Resume(Resume),
    /// Check each part of a run's state against today's world. Exits as `resume` does
    Validate(Ask),
    /// Print a run's sealed recovery contract. Exits as `resume` does
    ShowContract(Ask),
    /// Vouch, as a person, for what an agent has reported. Then exits as `resume` does
    Confirm(Confirm),
    /// Close a run, after which the gateway refuses new effects for it. Exit 21 while an action is in doubt
    Complete(Complete),
    /// Summarise a run's state
    Status(Status),
    /// Print all of a run's state
    Inspect(Inspect),
    /// Report on a run's silence, risks and open actions
    Health { run: RunId },
    /// Seal a run's state
    Checkpoint(Checkpoint),
    /// List a run's checkpoints
    History { run: RunId },
    /// Show what changed between two versions of a run's state
    Diff(Diff),
    /// Fold a run's chain from its first event, and compare with its checkpoint. Exit 3 if they differ
    Replay(Replay),
    /// Show a run and its descendants, each with its mode
    Tree(Tree),
    /// Start a child with a run's goal and none of its state. Global effects stay done
    Fork(Fork),
    /// Take a run's state and observed files back to a checkpoint. The ledger stays as it is
    Rewind(Rewind),
}

#[derive(Args)]
pub struct Record {
    pub run: RunId,
    /// One of the facts below
    #[arg(required_unless_present = "file")]
    pub kind: Option<String>,
    /// Its id, and then its fields
    #[arg(value_name = "FIELD=VALUE")]
    pub fields: Vec<String>,
    /// Read facts from JSON Lines, like {"type": "evidence", "id": "e1"}; - is stdin
    #[arg(long, short, value_name = "FILE", conflicts_with = "kind")]
    pub file: Option<PathBuf>,
    /// Who says so: agent or external_agent (a person must confirm it), deterministic (code that measured it), or human
    #[arg(long, default_value = "agent", value_parser = origin)]
    pub origin: Origin,
}

#[derive(Args)]
pub struct Versions {
    /// A dependency's version or checksum today. Repeat it for each
    #[arg(long, value_name = "NAME=VERSION", value_parser = version)]
    pub env: Vec<(Name, String)>,
}

#[derive(Args)]
pub struct Today {
    #[command(flatten)]
    pub versions: Versions,
    /// The model that is to go on with the work
    #[arg(long, value_name = "NAME")]
    pub model: Option<Name>,
    /// Let pass what cannot be checked. An effect in doubt still stops it, with exit 20
    #[arg(long)]
    pub tolerate_unknown: bool,
    /// Verify the whole ledger first, even if it has more than 20,000 events
    #[arg(long)]
    pub verify: bool,
}

#[derive(Args)]
pub struct Ask {
    pub run: RunId,
    #[command(flatten)]
    pub today: Today,
}

#[derive(Args)]
pub struct Resume {
    /// [env: CONTINUUM_RUN] [default: the newest open run]
    pub run: Option<RunId>,
    #[command(flatten)]
    pub today: Today,
    /// Versions to compare with those of the run's latest claim, as for `claim`
    #[arg(long, value_name = "JSON", value_parser = pinning)]
    pub pinning: Option<Pinning>,
    /// Log that its repairs are being attempted, which later contracts report
    #[arg(long)]
    pub repair: bool,
    #[command(flatten)]
    pub webhooks: super::people::Webhooks,
}

#[derive(Args)]
pub struct Confirm {
    #[command(flatten)]
    pub ask: Ask,
    /// Any of goal, progress, facts and risks [default: all but risks]
    #[arg(long, value_name = "WHAT", num_args = 1.., value_delimiter = ',', value_parser = Review::from_wire_name)]
    pub scope: Vec<Review>,
    /// The last event that you looked at [default: the newest]
    #[arg(long = "upto", value_name = "SEQUENCE")]
    pub through: Option<u64>,
}

#[derive(Args)]
pub struct Complete {
    pub run: RunId,
    /// Kept in the log
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub summary: Option<String>,
    /// Close it unfinished, even with an action in doubt, which stays so
    #[arg(long)]
    pub abort: bool,
}

#[derive(Args)]
pub struct Status {
    pub run: RunId,
    /// List each fact, with who reported it
    #[arg(long)]
    pub provenance: bool,
}

#[derive(Args)]
pub struct Inspect {
    pub run: RunId,
    /// As this checkpoint had it [default: as it is now]
    #[arg(long, value_name = "N", value_parser = numbered)]
    pub version: Option<u64>,
}

#[derive(Args)]
pub struct Checkpoint {
    pub run: RunId,
    #[command(flatten)]
    pub versions: Versions,
    #[arg(long, default_value = "manual", value_parser = Trigger::from_wire_name)]
    pub trigger: Trigger,
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct Diff {
    pub run: RunId,
    #[arg(value_parser = numbered)]
    pub from: u64,
    /// [default: the state now]
    #[arg(value_parser = numbered)]
    pub to: Option<u64>,
}

#[derive(Args)]
pub struct Replay {
    pub run: RunId,
    /// Stop at this event
    #[arg(long, value_name = "SEQUENCE")]
    pub upto: Option<u64>,
}

#[derive(Args)]
pub struct Tree {
    #[command(flatten)]
    pub ask: Ask,
    /// Show at most this many descendants
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct Fork {
    pub run: RunId,
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub reason: String,
    /// [default: RUN_fork1, RUN_fork2...]
    #[arg(long, value_name = "RUN")]
    pub child: Option<RunId>,
    /// Fork although this action is in doubt. It holds up the child too
    #[arg(long, value_name = "ACTION_ID")]
    pub carry_forward: Vec<ActionId>,
}

#[derive(Args)]
pub struct Rewind {
    pub run: RunId,
    /// A version (v3), a checkpoint's id, or an event (event:17)
    #[arg(long, value_name = "POINT")]
    pub to: Target,
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub reason: Option<String>,
    /// Overwrite edits that the run never saw, keeping a copy, and leave files that cannot be put back
    #[arg(long)]
    pub force: bool,
    /// Say what it would do
    #[arg(long)]
    pub dry_run: bool,
    /// Rewind although this action is in doubt. It stays so
    #[arg(long, value_name = "ACTION_ID")]
    pub carry_forward: Vec<ActionId>,
}

fn origin(text: &str) -> Result<Origin, &'static str> {
    match Origin::from_wire_name(text) {
        _ if text.trim().eq_ignore_ascii_case("agent") => Ok(Origin::ExternalAgent),
        Ok(Origin::Imported) | Err(_) => Err("use one of: agent, deterministic, human"),
        Ok(origin) => Ok(origin),
    }
}

/// An empty version is most likely a variable that was not set.
fn version(text: &str) -> Result<(Name, String), String> {
    let (name, version) = text.split_once('=').ok_or("write it like invoices=v7")?;
    let version = prose(version).map_err(|why| format!("the version: {why}"))?;
    Ok((name.parse().map_err(|error| format!("{error}"))?, version))
}

fn numbered(text: &str) -> Result<u64, &'static str> {
    text.trim().trim_start_matches(['v', 'V']).parse().map_err(|_| "give a version, like 3")
}
