//! Assessing whether a run may resume, together with its descendants.
//!
//! An assessment writes nothing, except that it marks a ledger which it finds damaged.

use serde::Serialize;

use super::family::{FamilyMember, RECENT_EVENTS, read_family};
use super::workspace::Workspace;
use super::{RunError, RunResult};
use crate::ledger::{StoreError, StoreResult};
use crate::model::ids::RunId;
use crate::model::report::Mode;
use crate::ops::plans::{PlanStatusInputs, ReadPlan};
use crate::policy::Policy;
use crate::recovery::assessment::{Assessment, AssessmentContext};
use crate::recovery::contract::Contract;
use crate::recovery::repair::{Repair, RepairKind};
use crate::recovery::validation::World;
use crate::store::{AccessError, ProgressReporter, Snapshot};

/// A ledger with up to this many events is verified in full without anyone asking. Verifying reads
/// every byte, which would make each assessment of a larger ledger slow.
pub const MAX_EVENTS_VERIFIED_BY_DEFAULT: u64 = 20_000;

/// Which run to assess, and what to assess it against.
pub struct AssessmentRequest<'a> {
    pub run: &'a RunId,
    /// The dependency versions and the model that the caller says it has now.
    pub world: &'a World,
    pub policy: &'a Policy,
    pub workspace: &'a Workspace,
    /// The start of each command that the assessment suggests, such as `continuum`.
    pub program: &'a str,
    pub depth: VerificationDepth,
}

/// How much of the log an assessment verifies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VerificationDepth {
    /// Verifies only the checkpoints, the state's facts and the newest events of the assessed runs.
    Recent,
    /// Verifies the whole ledger if it has at most [`MAX_EVENTS_VERIFIED_BY_DEFAULT`] events, and
    /// otherwise only what `Recent` does.
    WholeIfSmall,
    /// Verifies the whole ledger.
    Whole,
}

/// The assessment of a run, or the finding that its log is too damaged to assess.
pub type AssessmentOutcome = Result<FamilyAssessment, Box<DamagedLog>>;

/// How much of the log an assessment has verified.
#[derive(Clone, Copy, Serialize)]
pub struct VerifiedExtent {
    pub whole_ledger: bool,
    pub events: u64,
}

/// The assessment of one run in a family.
pub struct MemberAssessment {
    pub assessment: Assessment,
    /// How far the run is below the one that was asked about: 1 for a child, 2 for a grandchild.
    pub depth: usize,
}

/// The assessment of a run and of all its descendants.
pub struct FamilyAssessment {
    pub contract: Contract,
    /// The assessment of the run that was asked about.
    pub root: Assessment,
    /// The descendants, depth first: each child is followed by its own descendants.
    pub descendants: Vec<MemberAssessment>,
    pub integrity: VerifiedExtent,
}

/// The outcome when the log is damaged. Nothing is known of the run then, so the contract asks only
/// that a person repair the log.
pub struct DamagedLog {
    pub contract: Contract,
    pub repair: Repair,
}

/// Whether the ledger is verified in full by default. Pruned events count, since their keys are left.
pub fn is_small(snapshot: &Snapshot) -> StoreResult<bool> {
    Ok(snapshot.event_count()? + snapshot.prune_mark()?.removed <= MAX_EVENTS_VERIFIED_BY_DEFAULT)
}

/// Assesses a run and its descendants. A damaged log is an outcome, and not an error.
pub fn assess(
    snapshot: &Snapshot,
    request: &AssessmentRequest<'_>,
    progress: &dyn ProgressReporter,
) -> RunResult<AssessmentOutcome> {
    let damage = match assess_family(snapshot, request, progress) {
        Ok(assessment) => return Ok(Ok(assessment)),
        Err(RunError::Store(AccessError::Store(StoreError::Damaged(damage)))) => {
            snapshot.mark_damaged(&damage);
            damage
        }
        Err(RunError::Store(AccessError::Store(
            StoreError::Quarantined(damage) | StoreError::DamagedAttachment(damage),
        ))) => damage,
        Err(error) => return Err(error),
    };
    let reason = format!("the log is not intact: {damage}");
    let repair = Repair::new(RepairKind::RepairLog, request.run, Mode::RequestHuman, reason)
        .with_command(format!("{} verify", request.program));
    let contract =
        Contract::bare(request.run.clone(), std::slice::from_ref(&repair), snapshot.now());
    Ok(Err(Box::new(DamagedLog { contract, repair })))
}

fn assess_family(
    snapshot: &Snapshot,
    request: &AssessmentRequest<'_>,
    progress: &dyn ProgressReporter,
) -> RunResult<FamilyAssessment> {
    let AssessmentRequest { run, world, policy, workspace, program, depth } = *request;
    let event_count = snapshot.event_count()?;
    let whole_ledger = match depth {
        VerificationDepth::Recent => false,
        VerificationDepth::WholeIfSmall => is_small(snapshot)?,
        VerificationDepth::Whole => true,
    };
    if whole_ledger && let Some(violation) = snapshot.verify(None, progress)?.violation {
        return Err(violation.into());
    }
    snapshot.meta()?.check_undamaged()?;

    let mut family = read_family(snapshot, run)?;
    if let Some(root) = family.first_mut() {
        let inputs = PlanStatusInputs { policy, workspace, program };
        root.case.plan = ReadPlan::governing(run, snapshot)?.map(|plan| plan.status(inputs));
    }
    let events = if whole_ledger { event_count } else { count_recent_events(&family) };
    let setbacks = family
        .iter()
        .take(1)
        .flat_map(|root| &root.setbacks)
        .filter_map(|id| snapshot.action(*id).transpose())
        .collect::<StoreResult<Vec<_>>>()?;

    let now = snapshot.now();
    let setting = AssessmentContext { world, policy, now, program, project: &workspace.project };
    let mut assessed = assess_members(family, &setting, workspace).into_iter();
    let root = assessed.next().ok_or_else(|| RunError::NoSuchRun(run.clone()))?.assessment;
    let descendants: Vec<_> = assessed.collect();
    let assessments = descendants.iter().map(|descendant| &descendant.assessment);
    let contract = Contract::of(&root, assessments, &setbacks, world, now);
    Ok(FamilyAssessment {
        contract,
        root,
        descendants,
        integrity: VerifiedExtent { whole_ledger, events },
    })
}

/// Counts the events of the family's open runs whose links were checked while the family was read.
fn count_recent_events(family: &[FamilyMember]) -> u64 {
    let open = family.iter().filter(|member| member.case.run.is_open());
    open.map(|member| member.head.sequence.min(RECENT_EVENTS)).sum()
}

/// Assesses each run of a family, and then lets each child's assessment count towards its parent's.
fn assess_members(
    family: Vec<FamilyMember>,
    setting: &AssessmentContext<'_>,
    workspace: &Workspace,
) -> Vec<MemberAssessment> {
    let mut assessed = Vec::new();
    let mut parents = Vec::new();
    for FamilyMember { mut case, parent, depth, .. } in family {
        if case.run.is_open() {
            let paths = case.state.paths();
            case.files = paths.map(|path| (path.clone(), workspace.inspect(path))).collect();
        }
        let is_root = parent.is_none();
        assessed
            .push(MemberAssessment { assessment: Assessment::of(case, setting, is_root), depth });
        parents.push(parent);
    }
    // A parent comes before its children, so going backwards finishes each child before its parent.
    for (index, parent) in parents.into_iter().enumerate().rev() {
        let (earlier, rest) = assessed.split_at_mut(index);
        let child = &mut rest[0].assessment;
        child.put_in_order();
        if let Some(parent) = parent {
            earlier[parent].assessment.add_child_repair(child);
        }
    }
    assessed
}
