//! May a run go on? It writes nothing, except to mark a ledger that it finds damaged.

use serde::Serialize;

use super::family::{Member, RECENT_EVENTS, gather};
use super::workspace::Workspace;
use super::{Error, Result};
use crate::ledger::StoreError;
use crate::model::ids::RunId;
use crate::model::report::Mode;
use crate::policy::Policy;
use crate::recovery::assessment::{Assessment, Setting};
use crate::recovery::contract::Contract;
use crate::recovery::repair::{Kind, Repair};
use crate::recovery::validation::World;
use crate::store::{AccessError, Progress, Snapshot};

/// A ledger up to this size is verified whole for every verdict. Finding a changed byte means reading
/// it, so a larger one cannot be both quick and whole.
pub const MAX_EVENTS_VERIFIED_UNASKED: u64 = 20_000;

pub struct Question<'a> {
    pub run: &'a RunId,
    pub world: &'a World,
    pub policy: &'a Policy,
    pub workspace: &'a Workspace,
    /// How printed commands begin.
    pub program: &'a str,
    pub depth: Depth,
}

/// Whether all of the ledger is verified, or only the runs' checkpoints, facts and newest events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Recent,
    WholeIfSmall,
    Whole,
}

pub type Answer = std::result::Result<Verdict, Box<Unbelievable>>;

/// How much of the log was checked.
#[derive(Clone, Copy, Serialize)]
pub struct Integrity {
    pub whole_ledger: bool,
    pub events: u64,
}

pub struct Relative {
    pub assessment: Assessment,
    pub depth: usize,
}

pub struct Verdict {
    pub contract: Contract,
    pub root: Assessment,
    /// Each child, followed by its own.
    pub descendants: Vec<Relative>,
    pub integrity: Integrity,
}

/// The log cannot be believed, so nothing is known of the run.
pub struct Unbelievable {
    pub contract: Contract,
    pub repair: Repair,
}

pub fn assess(
    snapshot: &Snapshot,
    question: &Question<'_>,
    progress: &dyn Progress,
) -> Result<Answer> {
    let verdict = weigh(snapshot, question, progress);
    if let Err(Error::Store(AccessError::Store(StoreError::Damaged(why)))) = &verdict {
        snapshot.mark_damaged(why);
    }
    match verdict {
        Err(Error::Store(AccessError::Store(
            StoreError::Damaged(why)
            | StoreError::Quarantined(why)
            | StoreError::DamagedAttachment(why),
        ))) => {
            let reason = format!("the log is not intact: {why}");
            let repair = Repair::new(Kind::RepairLog, question.run, Mode::RequestHuman, reason)
                .by(format!("{} verify", question.program));
            let contract =
                Contract::bare(question.run.clone(), std::slice::from_ref(&repair), snapshot.now());
            Ok(Err(Box::new(Unbelievable { contract, repair })))
        }
        verdict => verdict.map(Ok),
    }
}

fn weigh(snapshot: &Snapshot, question: &Question<'_>, progress: &dyn Progress) -> Result<Verdict> {
    let Question { run, world, policy, workspace, program, depth } = *question;
    let events = snapshot.event_count()?;
    let whole_ledger = depth == Depth::Whole
        || depth == Depth::WholeIfSmall && events <= MAX_EVENTS_VERIFIED_UNASKED;
    if let Some(violation) = whole_ledger
        .then(|| snapshot.verify(None, progress))
        .transpose()?
        .and_then(|it| it.violation)
    {
        return Err(violation.into());
    }
    snapshot.meta()?.check_undamaged()?;
    let family = gather(snapshot, run)?;
    let recent = family
        .iter()
        .filter(|it| it.case.run.is_open())
        .map(|it| it.head.sequence.min(RECENT_EVENTS));
    let integrity =
        Integrity { whole_ledger, events: if whole_ledger { events } else { recent.sum() } };
    let troubled = family.iter().take(1).flat_map(|root| &root.troubled);
    let troubled = troubled
        .filter_map(|id| snapshot.action(*id).transpose())
        .collect::<std::result::Result<Vec<_>, _>>()?;

    let now = snapshot.now();
    let setting = Setting { world, policy, now, program, project: &workspace.project };
    let (mut relatives, mut parents) = (Vec::new(), Vec::new());
    for Member { mut case, parent, depth, .. } in family {
        let paths = case.state.paths().filter(|_| case.run.is_open());
        case.files = paths.map(|path| (path.clone(), workspace.look(path))).collect();
        relatives
            .push(Relative { assessment: Assessment::of(case, &setting, parent.is_none()), depth });
        parents.push(parent);
    }
    for (place, parent) in parents.into_iter().enumerate().rev() {
        let (elders, rest) = relatives.split_at_mut(place);
        rest[0].assessment.put_in_order();
        parent
            .into_iter()
            .for_each(|parent| elders[parent].assessment.heed_child(&rest[0].assessment));
    }
    let mut relatives = relatives.into_iter();
    let root = relatives.next().ok_or_else(|| Error::NoSuchRun(run.clone()))?.assessment;
    let descendants: Vec<_> = relatives.collect();
    let contract =
        Contract::of(&root, descendants.iter().map(|it| &it.assessment), &troubled, world, now);
    Ok(Verdict { contract, root, descendants, integrity })
}
