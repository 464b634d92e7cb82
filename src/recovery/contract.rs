//! The answer to "may it go on?", sealed, so that whoever is handed it can tell that it is whole.

use indexmap::IndexSet;
use serde::Serialize;

use super::assessment::{Assessment, LiveRisk, Liveness};
use super::repair::Repair;
use super::state::Recoveries;
use super::validation::{Check, Sight, Validity, World};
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

#[derive(Serialize)]
pub struct Contract {
    pub run_id: RunId,
    pub checkpoint_version: Option<u64>,
    recovery_status: &'static str,
    pub verified: Vec<String>,
    pub invalidated: Vec<String>,
    pub required_actions: Vec<String>,
    pub next_allowed_action: Option<String>,
    evidence: Vec<String>,
    pub reason: String,
    pub human_steps: Vec<String>,
    pub uncertain_actions: Vec<Effect>,
    pub unsent_claims: Vec<Effect>,
    pub informed_retry: Option<Retry>,
    post_checkpoint_observations: Vec<Observation>,
    liveness: Option<Liveness>,
    pub triggering_risks: Vec<LiveRisk>,
    contract_version: u32,
    created_at: Timestamp,
    pub integrity_hash: Digest,
}

#[derive(Serialize)]
pub struct Effect {
    pub action_id: ActionId,
    pub action_type: ActionType,
    pub key: Key,
    pub status: Status,
    attempt: u32,
    pub attempts: u32,
    pub external_id: Option<String>,
    /// What came of its last attempt.
    pub detail: Option<String>,
}

impl From<&Action> for Effect {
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

/// What the next attempt should know of those before it.
#[derive(Serialize)]
pub struct Retry {
    #[serde(flatten)]
    pub recoveries: Recoveries,
    /// Tried, and not performed.
    pub failed_attempts: Vec<Effect>,
    /// They went wrong, and turned out to be performed.
    pub settled_effects: Vec<Effect>,
    compensations: usize,
    current_failures: Vec<Check>,
    pub avoid: Vec<String>,
}

#[derive(Serialize)]
struct Observation {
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

/// The reasons for the mode that `repairs` come to.
pub fn rationale(repairs: &[Repair]) -> Vec<String> {
    let Some(mode) = repairs.iter().map(|repair| repair.mode).max() else {
        return vec!["nothing is stale, and no effect is in doubt".into()];
    };
    let mut decisive = repairs.iter().filter(|repair| repair.mode == mode);
    let mut reasons: Vec<_> =
        decisive.by_ref().take(MAX_REASONS).map(|it| it.reason.clone()).collect();
    let more = decisive.count() as u64;
    reasons.extend((more > 0).then(|| format!("and {}", counted(more, "more reason"))));
    reasons
}

impl Contract {
    /// For a run of which nothing is known but what must be repaired.
    pub fn bare(run_id: RunId, repairs: &[Repair], now: Timestamp) -> Self {
        let mode = repairs.iter().map(|repair| repair.mode).max().unwrap_or(Mode::Resume);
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
            human_steps: steps(repairs.iter()),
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

    /// `troubled` are the run's actions that had a setback.
    pub fn of<'a>(
        root: &'a Assessment,
        descendants: impl Iterator<Item = &'a Assessment>,
        troubled: &[Action],
        world: &World,
        now: Timestamp,
    ) -> Self {
        let Assessment { case, checks, repairs, liveness, risks } = root;
        let (valid, others): (Vec<_>, Vec<_>) =
            checks.iter().partition(|it| it.status == Validity::Valid);
        let family = [root].into_iter().chain(descendants);
        Self {
            checkpoint_version: case.run.checkpoint_version,
            verified: valid.iter().map(|check| check.name()).collect(),
            invalidated: others.iter().map(|it| format!("{} ({})", it.name(), it.status)).collect(),
            evidence: (checks.iter().filter(|check| !check.detail.is_empty()))
                .map(|check| format!("{}: {}", check.name(), check.detail))
                .collect(),
            human_steps: steps(family.flat_map(|member| &member.repairs)),
            uncertain_actions: case.in_doubt().chain(case.in_flight()).map(Effect::from).collect(),
            unsent_claims: case.unsent().map(Effect::from).collect(),
            informed_retry: retry(root, troubled, world),
            post_checkpoint_observations: observations(root),
            liveness: Some(liveness.clone()),
            triggering_risks: risks.clone(),
            ..Self::bare(case.run.run_id.clone(), repairs, now)
        }
        .sealed()
    }

    /// The seal leaves out what changes with the time alone.
    fn sealed(self) -> Self {
        let mut json = serde_json::json!(self);
        for name in ["created_at", "integrity_hash", "contract_version"] {
            json.as_object_mut().and_then(|fields| fields.remove(name));
        }
        json["liveness"].as_object_mut().and_then(|fields| fields.remove("last_append_age"));
        Self {
            integrity_hash: Digest::of(canonical_json::of(&json).unwrap_or_default().as_bytes()),
            ..self
        }
    }
}

fn steps<'a>(repairs: impl Iterator<Item = &'a Repair>) -> Vec<String> {
    repairs
        .filter_map(|repair| repair.command.clone())
        .collect::<IndexSet<_>>()
        .into_iter()
        .collect()
}

fn retry(root: &Assessment, troubled: &[Action], world: &World) -> Option<Retry> {
    let recoveries = root.case.state.recoveries.clone();
    let with = |is_so: fn(&Action) -> bool| {
        Vec::from_iter(troubled.iter().filter(|it| is_so(it)).map(Effect::from))
    };
    let failed_attempts = with(|action| action.status.is_dormant() && !action.is_in_doubt());
    let settled_effects = with(|action| action.status == Status::Completed);
    if recoveries.attempts == 0 && failed_attempts.is_empty() && settled_effects.is_empty() {
        return None;
    }
    let advice = failed_attempts.iter().chain(&settled_effects).map(|effect| {
        let Effect { action_type, key, status, detail, attempts, .. } = effect;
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
    Some(Retry {
        recoveries,
        avoid: advice.collect(),
        compensations: troubled.iter().filter(|it| it.status == Status::Compensated).count(),
        current_failures: root.checks.iter().filter(|check| check.blocks(world)).cloned().collect(),
        failed_attempts,
        settled_effects,
    })
}

fn observations(root: &Assessment) -> Vec<Observation> {
    let files = root.case.state.files.current().map(|file| Observation {
        sequence: file.standing.provenance.source_sequence,
        tool: file.what.tool.clone(),
        path: file.what.path.clone(),
        status: match root.case.files.get(&file.what.path) {
            Some(sight) if sight.shows(file.what.sha256) => "verified",
            Some(Sight::Has(_)) => "changed",
            Some(Sight::Gone) => "missing",
            Some(Sight::Unreadable(_)) | None => "unresolvable",
        },
    });
    let mut files: Vec<_> = files.collect();
    files.sort_by_key(|file| file.sequence);
    files.split_off(files.len().saturating_sub(MAX_OBSERVATIONS))
}
