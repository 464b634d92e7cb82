//! The arguments of the commands that work on the ledger.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::python::PythonVerifyFlags;
use super::{pinning, prose};
use crate::model::action::{Pinning, Status};
use crate::model::ids::{
    ActionId, ActionType, AgentName, AuthorityId, Capability, Key, Label, Name, RunId, Tenant,
};
use crate::model::text::WireName;
use crate::ops::operator::undo::UndoTarget;

#[derive(Args)]
pub struct ClaimArgs {
    /// The kind of effect, as in a route's action_type
    #[arg(value_name = "TYPE")]
    pub action_type: ActionType,
    /// What identifies this one effect, as the route's key_template gives it
    pub key: Key,
    /// A body field that the request must carry, with this value
    #[arg(long, value_name = "FIELD=VALUE", value_parser = assignment)]
    pub expect: Vec<(String, String)>,
    /// The run to record this in [env: CONTINUUM_RUN] [default: the newest open run, or `default`]
    #[arg(long, value_name = "RUN")]
    pub run_id: Option<RunId>,
    /// The tenant to claim for. On a local ledger it acts as `gateway --tenant` does; through CONTINUUM_URL it is only stated to the gateway, which decides the tenant [default: the config's or the run's]
    #[arg(long)]
    pub tenant: Option<Tenant>,
    /// A single-use grant that this claim uses up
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
pub struct RunFilterArgs {
    /// Only this run [default: all runs]
    pub run: Option<RunId>,
}

#[derive(Args)]
pub struct ActionsArgs {
    #[command(flatten)]
    pub filter: RunFilterArgs,
    /// Only actions in this status
    #[arg(long, value_parser = Status::from_wire_name)]
    pub status: Option<Status>,
    /// Only the actions of this type
    #[arg(long = "type", value_name = "TYPE")]
    pub action_type: Option<ActionType>,
    /// With --type, only the actions that have this key
    #[arg(long, requires = "action_type")]
    pub key: Option<Key>,
    /// Only actions after this `position`, such as the last position of the previous page
    #[arg(long, value_name = "POSITION")]
    pub after: Option<u64>,
    /// List at most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct ResolveArgs {
    /// The action's id, as `continuum actions` or `continuum repeats` lists it, or its type and its key
    #[arg(value_name = "ACTION_ID | TYPE KEY", num_args = 1..=2, required_unless_present = "action_type")]
    pub action: Vec<String>,
    /// With --key, another way to give the type
    #[arg(long = "type", value_name = "TYPE", requires = "key", conflicts_with = "action")]
    pub action_type: Option<ActionType>,
    /// The key that goes with --type
    #[arg(long, requires = "action_type")]
    pub key: Option<Key>,
    #[command(flatten)]
    pub verdict: VerdictFlags,
    /// With --different, send the rest of the launch's possible repeats too
    #[arg(long, conflicts_with_all = ["occurred", "not_occurred", "compensated", "same_as"])]
    pub all: bool,
    /// The attempt that you looked at; the verdict is refused if there has been another [default: the latest]
    #[arg(long, value_name = "N")]
    pub attempt: Option<u32>,
    /// The upstream's id for the effect
    #[arg(long, value_name = "ID", value_parser = |text: &str| text.parse::<Name>().map(|name| name.to_string()), conflicts_with_all = ["not_occurred", "compensated"])]
    pub external_id: Option<String>,
    /// A note to keep in the log with the verdict
    #[arg(long, value_name = "TEXT", value_parser = prose)]
    pub note: Option<String>,
    /// Record the verdict now, even if the upstream could still act on the request. This is logged
    #[arg(long)]
    pub force: bool,
}

// The verdict of `resolve`. Exactly one is given.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct VerdictFlags {
    /// The effect happened, so the key stays used
    #[arg(long)]
    pub occurred: bool,
    /// The effect did not happen, so the key may be sent again
    #[arg(long)]
    pub not_occurred: bool,
    /// The effect happened and you undid it, so the key may be claimed again
    #[arg(long)]
    compensated: bool,
    /// The held request is this earlier action in other words, and gets its response
    #[arg(long, value_name = "EARLIER_ID", conflicts_with_all = ["attempt", "external_id", "force"])]
    pub same_as: Option<ActionId>,
    /// The held request is a new effect, and is sent
    #[arg(long, conflicts_with_all = ["attempt", "external_id", "force"])]
    pub different: bool,
}

#[derive(Args)]
pub struct ReportArgs {
    /// The run, whose descendants are included
    pub run: RunId,
}

#[derive(Args)]
pub struct UndoArgs {
    /// A run, whose descendants are included, or one action's id
    #[arg(value_name = "RUN | ACTION_ID")]
    pub target: UndoTarget,
    /// Freeze the run, and send the undos
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct RecordingsArgs {
    /// The durable run
    pub run: RunId,
    /// Delete the recordings after number N, so that the next launch asks the model again
    #[arg(long, value_name = "N")]
    pub drop_after: Option<u64>,
}

#[derive(Args)]
pub struct ReconcileArgs {
    #[command(flatten)]
    pub filter: RunFilterArgs,
    /// Run the probes, but record nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Ask instead whether this consumed authority is still valid
    #[arg(long, value_name = "ID")]
    pub authority: Option<AuthorityId>,
}

#[derive(Args)]
pub struct BudgetArgs {
    #[command(flatten)]
    pub filter: RunFilterArgs,
    /// Allow this action more attempts. This is logged
    #[arg(long, value_name = "ACTION_ID", conflicts_with = "run")]
    pub raise: Option<ActionId>,
    /// How many more attempts to allow
    #[arg(long, value_name = "N", default_value_t = 1, requires = "raise", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub by: u32,
}

#[derive(Subcommand)]
pub enum AuthorityCommand {
    /// Refuse every later claim and guarded request that carries this id. Exit 12 if it was consumed before
    Consume {
        id: AuthorityId,
        /// The action that uses the authority, which may still be sent on its open claim, or resent
        #[arg(long, value_name = "ACTION_ID")]
        via: Option<ActionId>,
        /// The run to record this in [env: CONTINUUM_RUN] [default: the newest open run, or `default`]
        #[arg(long, value_name = "RUN")]
        run_id: Option<RunId>,
    },
    /// List the consumed authorities
    List,
}

#[derive(Args)]
pub struct StartArgs {
    /// A name for the new run
    pub run: RunId,
    /// What the run is for
    #[arg(long, value_parser = prose)]
    pub goal: String,
    /// Bind the run to this tenant. Each tenant has its own keys
    #[arg(long)]
    pub tenant: Option<Tenant>,
    /// Keep the run for this agent [default: the first agent that names it]
    #[arg(long, value_name = "NAME", conflicts_with = "tenant")]
    pub agent: Option<AgentName>,
    /// Make the new run a child of this one. The parent can then resume only if the child can
    #[arg(long, value_name = "RUN")]
    pub parent: Option<RunId>,
    /// Grant the run a capability that rules can require: network_access, install_deps, read_repo, write_repo, read_secrets, publish_release, or your own
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = Capability::read)]
    pub capability: Vec<Capability>,
    /// The A2A task that the run serves, for the log
    #[arg(long, value_name = "ID", value_parser = prose)]
    pub a2a_task: Option<String>,
}

#[derive(Args)]
pub struct RunsArgs {
    /// List at most this many
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub limit: usize,
}

#[derive(Args)]
pub struct EventsArgs {
    #[command(flatten)]
    pub filter: RunFilterArgs,
    /// Keep printing new events; with --json, one object a line
    #[arg(long, short, conflicts_with = "upto")]
    pub follow: bool,
    /// Only events after this sequence number of the run or, with no run, this `position`
    #[arg(long, value_name = "N")]
    pub after: Option<u64>,
    /// Only events up to this number
    #[arg(long, value_name = "N")]
    pub upto: Option<u64>,
    /// List at most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    pub filter: RunFilterArgs,
    /// Check an export, or an archive file, instead of the store; - is stdin
    #[arg(long, value_name = "EXPORT", conflicts_with = "run")]
    pub file: Option<PathBuf>,
    /// Accept an export that lacks the pruned events
    #[arg(long, requires = "file")]
    pub without_pruned: bool,
    /// Also check the archive files, in this folder or the usual one
    #[arg(long, value_name = "DIR", conflicts_with = "file")]
    pub archive: Option<Option<PathBuf>>,
    #[command(flatten)]
    python: PythonVerifyFlags,
}

#[derive(Args)]
pub struct BackupArgs {
    /// The new file to write [default: one in the home, named after the time]
    pub file: Option<PathBuf>,
    /// Copy a store even if the ledger was moved away from it
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct MigrateArgs {
    /// A new file, or the postgres:// URL of an empty database
    #[arg(long, value_name = "DB")]
    pub to: PathBuf,
}

#[derive(Args)]
pub struct RepairArgs {
    /// Go on even if the newest events are lost. Their keys can then be sent again
    #[arg(long)]
    pub force: bool,
}

/// Parses `FIELD=VALUE`.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (field, value) = text.split_once('=').ok_or("write it like amount=10")?;
    Ok((field.into(), value.into()))
}
