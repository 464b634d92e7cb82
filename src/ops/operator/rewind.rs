//! Takes a run's state and its observed files back. The ledger is never rewound: what was sent stays sent.

use std::str::FromStr;

use serde::Serialize;

use crate::ledger::runs::recording::Append;
use crate::model::digest::Digest;
use crate::model::event::{Fact, Origin};
use crate::model::ids::{ActionId, Name, RunId};
use crate::model::run::Trigger;
use crate::ops::recovery::course::check_settled;
use crate::ops::recovery::family::gather;
use crate::ops::recovery::restore::{history, state_at};
use crate::ops::recovery::workspace::Workspace;
use crate::ops::recovery::{Error, Result, append, checkpoint, closed};
use crate::recovery::rewind::{FileStep, file_steps};
use crate::recovery::validation::Sight;
use crate::store::{Snapshot, Store};

#[derive(Clone)]
pub enum Target {
    Checkpoint(String),
    Version(u64),
    /// A version or, if there is none such, a checkpoint's source sequence.
    Number(u64),
    Event(u64),
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let after = |prefix| text.strip_prefix(prefix)?.parse().ok();
        (after("")
            .map(Self::Number)
            .or(after("v").map(Self::Version))
            .or(after("event:").map(Self::Event)))
        .or(text.starts_with("checkpoint_").then(|| Self::Checkpoint(text.clone())))
        .ok_or("give a version like v3, a checkpoint's id, or an event like event:17")
    }
}

pub struct Rewind {
    pub run: RunId,
    pub target: Target,
    pub reason: Option<String>,
    pub carried: Vec<ActionId>,
    /// Overwrite edits, and leave what cannot be put back.
    pub force: bool,
    pub is_dry_run: bool,
}

#[derive(Default, Serialize)]
pub struct Rewound {
    /// Where it was, and where it went.
    pub from_sequence: u64,
    pub source_sequence: u64,
    pub restored: Vec<Name>,
    pub deleted: Vec<Name>,
    pub left: Vec<Left>,
    pub edits_kept: Vec<Edit>,
}

/// What was overwritten though the run never saw it. Its digest names its copy.
#[derive(Serialize)]
pub struct Edit {
    pub path: Name,
    pub sha256: Digest,
}

#[derive(Serialize)]
pub struct Left {
    pub path: Name,
    pub reason: String,
}

fn sequence_of(snapshot: &Snapshot, run: &RunId, target: &Target, newest: u64) -> Result<u64> {
    let history = history(snapshot, run)?;
    let mut checkpoints = history.iter().map(|it| &it.checkpoint);
    let version =
        |wanted| checkpoints.clone().find(|it| it.version == wanted).map(|it| it.source_sequence);
    let found = match target {
        Target::Checkpoint(id) => history
            .iter()
            .find(|it| it.checkpoint_id == *id)
            .map(|it| it.checkpoint.source_sequence),
        Target::Version(wanted) => version(*wanted),
        Target::Number(number) => version(*number)
            .or_else(|| checkpoints.any(|it| it.source_sequence == *number).then_some(*number)),
        Target::Event(sequence) => Some(*sequence).filter(|it| (1..=newest).contains(it)),
    };
    found.ok_or_else(|| {
        Error::Mistaken(format!(
            "the run '{run}' has no such point; `continuum history` lists its checkpoints"
        ))
    })
}

/// Why the step cannot be taken. What it would overwrite must be small enough to keep.
fn obstacle(
    step: &FileStep,
    workspace: &Workspace,
    is_dry_run: bool,
) -> std::result::Result<(), String> {
    workspace.check_writable(&step.path)?;
    step.wanted.map(|digest| workspace.copy(digest)).transpose()?;
    match &step.found {
        Sight::Unreadable(why) => Err(why.clone()),
        Sight::Has(digest) if !is_dry_run => {
            workspace.keep(&step.path, None)?;
            workspace
                .copy(*digest)
                .map(drop)
                .map_err(|_| "it is too large to keep a copy of".into())
        }
        _ => Ok(()),
    }
}

/// The files go first, so one that is stopped can be run again.
pub fn rewind(store: &Store, workspace: &Workspace, rewind: Rewind) -> Result<Rewound> {
    let Rewind { run, target, reason, carried, force, is_dry_run } = rewind;
    let (steps, from_sequence, source_sequence) = {
        let snapshot = store.ledger().snapshot()?;
        let member = gather(&*snapshot, &run)?.into_iter().next();
        let case = member.ok_or_else(|| Error::NoSuchRun(run.clone()))?.case;
        if !case.run.is_open() {
            return Err(closed(&run, case.run.status));
        }
        let sequence = sequence_of(&*snapshot, &run, &target, case.sequence)?;
        check_settled(case.open_actions.iter(), &carried, ", or leave it so with --carry-forward")?;
        (
            file_steps(&state_at(&*snapshot, &run, sequence)?, &case.state, |path| {
                workspace.look(path)
            }),
            case.sequence,
            sequence,
        )
    };
    let (mut rewound, mut possible) =
        (Rewound { from_sequence, source_sequence, ..Rewound::default() }, Vec::new());
    for step in steps {
        let edited = (step.is_edited && !force)
            .then(|| "it has changed since the run last saw it".to_owned());
        match obstacle(&step, workspace, is_dry_run).err().or(edited) {
            Some(reason) => rewound.left.push(Left { path: step.path, reason }),
            None => possible.push(step),
        }
    }
    if !force && !rewound.left.is_empty() {
        let lines: String =
            rewound.left.iter().map(|it| format!("\n  {}: {}", it.path, it.reason)).collect();
        return Err(Error::Refused(format!(
            "nothing was rewound. --force overwrites edits, keeping a copy, and leaves what cannot be put back:{lines}"
        )));
    }
    for FileStep { path, wanted, found, is_edited } in possible {
        if !is_dry_run {
            let failed = |why| {
                Error::Refused(format!(
                    "{path}: {why}. The state was not rewound; mend that and run it again"
                ))
            };
            workspace.put_back(&path, wanted).map_err(failed)?;
        }
        if let (Sight::Has(digest), true) = (found, is_edited) {
            rewound.edits_kept.push(Edit { path: path.clone(), sha256: digest });
        }
        if wanted.is_some() { &mut rewound.restored } else { &mut rewound.deleted }.push(path);
    }
    if !is_dry_run {
        let facts = vec![Fact::RunRestored { source_sequence, reason }];
        append(store, Append { run: run.clone(), origin: Origin::Human, facts, seen: None })?;
        checkpoint::take(store, &run, Trigger::Recovery, Some("rewound".into()))?;
    }
    Ok(rewound)
}
