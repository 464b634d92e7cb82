//! The recovery contract: the answer to "may this run resume?" as JSON.
//!
//! The contract includes a digest of itself, so that a program which is handed one can tell whether
//! it was altered. Its field names are public, and follow those of the Python CONTINUUM.

use indexmap::IndexSet;
use serde::Serialize;

use super::assessment::{Assessment, LivenessReport, OpenRisk};
use super::repair::{Repair, most_severe_mode};
use super::state::Recoveries;
use super::validation::{FileOnDisk, Validity, ValidityCheck, World};
use crate::ledger::refusals::evidence;
use crate::model::action::{Action, Status};
use crate::model::digest::Digest;
use crate::model::ids::{ActionId, ActionType, Key, Name, RunId};
use crate::model::report::Mode;
use crate::model::text::counted;
use crate::model::time::Timestamp;
use crate::python::canonical_json;

const VERSION: u32 = 1;
const MAX_OBSERVATIONS: usize = 50;
const MAX_REASONS: usize = 3;

/// Whether a run may resume, and what must be done first.
#[derive(Serialize)]
pub struct Contract {
    pub run_id: RunId,
    pub checkpoint_version: Option<u64>,
    /// The mode, in the contract's own words, such as `safe_to_resume`.
    recovery_status: &'static str,
    /// The names of the checks that passed.
    pub verified: Vec<String>,
    /// The names of the checks that did not pass, each with its status.
    pub invalidated: Vec<String>,
    /// The repairs in order, each as `kind:target`.
    pub required_actions: Vec<String>,
    /// The first repair. `None` if there are none, or if the run must be rewound or aborted.
    pub next_allowed_action: Option<String>,
    /// The detail of each check that has one.
    evidence: Vec<String>,
    /// Why the mode is what it is.
    pub reason: String,
    /// The commands for a person to run, for this run and its descendants.
    pub human_steps: Vec<String>,
    /// The actions that are in doubt or in flight.
    pub uncertain_actions: Vec<ContractAction>,
    /// The routed claims that were never sent.
    pub unsent_claims: Vec<ContractAction>,
    /// What went wrong before, if anything did.
    pub informed_retry: Option<RetryAdvice>,
    /// The most recently observed files, and whether each is still as it was.
    post_checkpoint_observations: Vec<FileObservation>,
    liveness: Option<LivenessReport>,
    pub triggering_risks: Vec<OpenRisk>,
    contract_version: u32,
    created_at: Timestamp,
    /// The digest of the contract, as [`Self::sealed`] computes it.
    pub integrity_hash: Digest,
}

/// An action, as a contract lists it.
#[derive(Serialize)]
pub struct ContractAction {
    pub action_id: ActionId,
    pub action_type: ActionType,
    pub key: Key,
    pub status: Status,
    /// The number of the latest attempt.
    attempt: u32,
    /// How many attempts count against the action's budget.
    pub attempts: u32,
    pub external_id: Option<String>,
    /// How the latest attempt ended, in words.
    pub detail: Option<String>,
}

impl From<&Action> for ContractAction {
    fn from(action: &Action) -> Self {
        Self {
            action_id: action.id,
            action_type: action.identity.action_type.clone(),
            key: action.identity.key.clone(),
            status: action.status,
            attempt: action.attempt,
            attempts: action.attempts,
            external_id: action.external_id.clone(),
            detail: action.cause.map(|cause| evidence(Some(cause), action.http_status)),
        }
    }
}

/// What the next attempt at a run should know about the earlier attempts.
#[derive(Serialize)]
pub struct RetryAdvice {
    #[serde(flatten)]
    pub recoveries: Recoveries,
    /// The actions that were tried and not performed, or were performed and undone.
    pub failed_attempts: Vec<ContractAction>,
    /// The actions that went wrong at first, but were performed in the end.
    pub settled_effects: Vec<ContractAction>,
    /// How many actions were performed and undone.
    compensations: usize,
    /// The checks that block the run now.
    current_failures: Vec<ValidityCheck>,
    /// A sentence of advice for each of the failed and settled actions.
    pub avoid: Vec<String>,
}

/// A file that the run observed, and whether the file is still as it was.
#[derive(Serialize)]
struct FileObservation {
    sequence: u64,
    tool: Option<String>,
    path: Name,
    status: &'static str,
}

fn recovery_status(mode: Mode) -> &'static str {
    match mode {
        Mode::Resume => "safe_to_resume",
        Mode::RepairAndResume => "requires_repair",
        Mode::Replan | Mode::Wait => "requires_revalidation",
        Mode::RequestHuman => "requires_human",
        Mode::Rollback => "blocked",
        Mode::Abort => "unsafe",
    }
}

/// Returns the reasons for the mode: those of the first few repairs that call for the most severe
/// one.
pub fn rationale(repairs: &[Repair]) -> Vec<String> {
    if repairs.is_empty() {
        return vec!["nothing is stale, and no effect is in doubt".into()];
    }
    let mode = most_severe_mode(repairs);
    let mut decisive = repairs.iter().filter(|repair| repair.mode == mode);
    let mut reasons: Vec<_> =
        decisive.by_ref().take(MAX_REASONS).map(|repair| repair.reason.clone()).collect();
    let more = decisive.count() as u64;
    if more > 0 {
        reasons.push(format!("and {}", counted(more, "more reason")));
    }
    reasons
}

impl Contract {
    /// Makes a contract from repairs alone, for when the run's state cannot be read.
    pub fn bare(run_id: RunId, repairs: &[Repair], now: Timestamp) -> Self {
        let mode = most_severe_mode(repairs);
        Self {
            run_id,
            checkpoint_version: None,
            recovery_status: recovery_status(mode),
            verified: Vec::new(),
            invalidated: Vec::new(),
            required_actions: repairs.iter().map(Repair::action).collect(),
            next_allowed_action: repairs
                .first()
                .filter(|_| mode < Mode::Rollback)
                .map(Repair::action),
            evidence: Vec::new(),
            reason: rationale(repairs).join("; "),
            human_steps: distinct_commands(repairs.iter()),
            uncertain_actions: Vec::new(),
            unsent_claims: Vec::new(),
            informed_retry: None,
            post_checkpoint_observations: Vec::new(),
            liveness: None,
            triggering_risks: Vec::new(),
            contract_version: VERSION,
            created_at: now,
            integrity_hash: Digest([0; 32]),
        }
        .sealed()
    }

    /// Makes the contract for the run `root`. `troubled` are its actions that at some time failed,
    /// were in doubt or needed a verdict.
    pub fn of<'a>(
        root: &'a Assessment,
        descendants: impl Iterator<Item = &'a Assessment>,
        troubled: &[Action],
        world: &World,
        now: Timestamp,
    ) -> Self {
        let Assessment { case, checks, repairs, liveness, risks } = root;
        let (valid, others): (Vec<_>, Vec<_>) =
            checks.iter().partition(|check| check.status == Validity::Valid);
        let family = [root].into_iter().chain(descendants);
        Self {
            checkpoint_version: case.run.checkpoint_version,
            verified: valid.iter().map(|check| check.name()).collect(),
            invalidated: others
                .iter()
                .map(|check| format!("{} ({})", check.name(), check.status))
                .collect(),
            evidence: checks
                .iter()
                .filter(|check| !check.detail.is_empty())
                .map(|check| format!("{}: {}", check.name(), check.detail))
                .collect(),
            human_steps: distinct_commands(family.flat_map(|member| &member.repairs)),
            uncertain_actions: case
                .in_doubt()
                .chain(case.in_flight())
                .map(ContractAction::from)
                .collect(),
            unsent_claims: case.unsent().map(ContractAction::from).collect(),
            informed_retry: retry_advice(root, troubled, world),
            post_checkpoint_observations: observations(root),
            liveness: Some(liveness.clone()),
            triggering_risks: risks.clone(),
            ..Self::bare(case.run.run_id.clone(), repairs, now)
        }
        .sealed()
    }

    /// Sets `integrity_hash` to the SHA-256 of the contract's canonical JSON. The hash itself, the
    /// version, and the fields that change with time alone are left out, so an unchanged run always
    /// has the same hash.
    fn sealed(self) -> Self {
        let mut json = serde_json::json!(self);
        if let Some(fields) = json.as_object_mut() {
            for name in ["created_at", "integrity_hash", "contract_version"] {
                fields.remove(name);
            }
        }
        if let Some(liveness) = json["liveness"].as_object_mut() {
            liveness.remove("last_append_age");
        }
        let canonical = canonical_json::of(&json).unwrap_or_default();
        Self { integrity_hash: Digest::of(canonical.as_bytes()), ..self }
    }
}

/// Returns the repairs' commands in order. One command may serve several repairs, and is listed
/// once.
fn distinct_commands<'a>(repairs: impl Iterator<Item = &'a Repair>) -> Vec<String> {
    repairs
        .filter_map(|repair| repair.command.clone())
        .collect::<IndexSet<_>>()
        .into_iter()
        .collect()
}

/// Returns `None` if the run has never been repaired, and has no failed or settled actions.
fn retry_advice(root: &Assessment, troubled: &[Action], world: &World) -> Option<RetryAdvice> {
    let recoveries = root.case.state.recoveries.clone();
    let effects_where = |test: fn(&Action) -> bool| -> Vec<ContractAction> {
        troubled.iter().filter(|action| test(action)).map(ContractAction::from).collect()
    };
    let failed_attempts =
        effects_where(|action| action.status.is_dormant() && !action.is_in_doubt());
    let settled_effects = effects_where(|action| action.status == Status::Completed);
    if recoveries.attempts == 0 && failed_attempts.is_empty() && settled_effects.is_empty() {
        return None;
    }
    let advice = failed_attempts.iter().chain(&settled_effects).map(|effect| {
        let ContractAction { action_type, key, status, detail, attempts, .. } = effect;
        match (status, detail) {
            (Status::Completed, _) => {
                format!("{action_type} '{key}' was performed after all; treat it as done if it gets already_completed")
            }
            (Status::Compensated, _) => format!("{action_type} '{key}' was performed and undone"),
            (_, detail) => format!(
                "{action_type} '{key}' was not performed, and has used {}{}",
                counted((*attempts).into(), "attempt"),
                detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
            ),
        }
    });
    Some(RetryAdvice {
        recoveries,
        avoid: advice.collect(),
        compensations: troubled
            .iter()
            .filter(|action| action.status == Status::Compensated)
            .count(),
        current_failures: root.checks.iter().filter(|check| check.blocks(world)).cloned().collect(),
        failed_attempts,
        settled_effects,
    })
}

/// Returns the last [`MAX_OBSERVATIONS`] files that were observed, oldest first.
fn observations(root: &Assessment) -> Vec<FileObservation> {
    let files = root.case.state.files.current().map(|file| FileObservation {
        sequence: file.status.provenance.source_sequence,
        tool: file.content.tool.clone(),
        path: file.content.path.clone(),
        status: match root.case.files.get(&file.content.path) {
            Some(sight) if sight.shows(file.content.sha256) => "verified",
            Some(FileOnDisk::Has(_)) => "changed",
            Some(FileOnDisk::Gone) => "missing",
            Some(FileOnDisk::Unreadable(_)) | None => "unresolvable",
        },
    });
    let mut files: Vec<_> = files.collect();
    files.sort_by_key(|file| file.sequence);
    files.split_off(files.len().saturating_sub(MAX_OBSERVATIONS))
}
