//! Tells people what has been found in a run, and whether anyone is watching it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use strum::Display;

use super::reading::{LOOKBACK, events_between, last_routine_event, read_standing};
use crate::ledger::rows::{AdvisoryRow, RaisedAdvisory, Receipt, WatchNews, WatchNewsRow};
use crate::ledger::runs::watch;
use crate::ledger::{StoreResult, View};
use crate::model::advisory::{Advisory, is_current};
use crate::model::event::{Counted, Event, Fact, Traffic};
use crate::model::ids::{PlainName, RunId, Tenant};
use crate::model::time::Timestamp;
use crate::model::watch::WatchFault;
use crate::ops::actions::ActionJson;
use crate::ops::catalog;
use crate::ops::recovery::RunResult;
use crate::ops::recovery::restore::find;
use crate::policy::Policy;
use crate::store::Snapshot;
use crate::watch::judge::calls_for_question;
use crate::watch::signal::{AllowedWrite, is_write};
use crate::watch::wording::describe;

/// Unguarded writes are looked for among this many of a run's newest events.
const MAX_EVENTS_READ: u64 = 5000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WatchState {
    /// A process holds the run, and is alive.
    Watching,
    /// No process holds the run, and the rules have seen every event that could matter.
    Current,
    /// The run has events that nobody has looked at.
    Unwatched,
    /// The rules have seen every event that could matter, and the config's judge has not.
    Unjudged,
    Faulted,
}

#[derive(Serialize)]
pub struct WatchStatus {
    pub state: WatchState,
    /// The saved cursor of the rules, and the sequence of the run's newest event.
    pub watched_through: u64,
    pub events: u64,
    pub fault: Option<WatchFault>,
    /// The newest event that was pruned before it was watched, if any was.
    pub skipped_through: Option<u64>,
}

impl WatchStatus {
    pub fn of(snapshot: &Snapshot, run: &RunId, policy: &Policy) -> StoreResult<Self> {
        let progress = watch::find(run, snapshot)?;
        let events = snapshot.head(run)?.map_or(0, |head| head.sequence);
        let watched_through = progress.rules.through;
        let has_judge = policy.watch_settings().judge.is_some();
        let fault = progress.fault(has_judge);
        let awaits_judge = || -> StoreResult<bool> {
            let after = progress.judge.through.max(events.saturating_sub(LOOKBACK));
            let unjudged = events_between(snapshot, run, after, events)?;
            Ok(unjudged.iter().any(|event| calls_for_question(event, after, snapshot.now())))
        };
        let state = if fault.is_some() {
            WatchState::Faulted
        } else if watch::live_holder(&progress, snapshot, snapshot.now()).is_some() {
            WatchState::Watching
        } else if last_routine_event(snapshot, run, watched_through)? < events {
            WatchState::Unwatched
        } else if has_judge && awaits_judge()? {
            WatchState::Unjudged
        } else {
            WatchState::Current
        };
        Ok(Self {
            state,
            watched_through,
            events,
            fault,
            skipped_through: progress.skipped_through,
        })
    }

    pub fn sentence(&self) -> String {
        let Self { state, watched_through, events, fault, skipped_through } = self;
        let sentence = match (fault, state) {
            (Some(WatchFault { stage, why, .. }), _) => {
                return format!("the watcher's {stage} failed: {why}");
            }
            (None, WatchState::Unjudged) => {
                "the judge has not been asked about the newest events".into()
            }
            (None, WatchState::Watching) => {
                format!(
                    "the run is being watched; the cursor is at event {watched_through} of {events}"
                )
            }
            (None, WatchState::Current) => "the run has been watched up to now".into(),
            (None, _) => format!("nobody has watched events {} to {events}", watched_through + 1),
        };
        match skipped_through {
            Some(last) => {
                format!("{sentence}, but events up to {last} were pruned before they were watched")
            }
            None => sentence,
        }
    }
}

/// An advisory as JSON shows it to people. `docs/reference/watching.md` describes each field.
#[derive(Serialize)]
pub struct AdvisoryJson {
    pub id: u64,
    #[serde(flatten)]
    pub advisory: Advisory,
    subject: String,
    pub message: String,
    pub raised_at: Timestamp,
    pub receipt: Option<Receipt>,
}

impl AdvisoryJson {
    /// The judge's note is left out, because an agent may read whatever a command prints.
    pub fn new(RaisedAdvisory { id, raised_at, advisory, receipt }: RaisedAdvisory) -> Self {
        let advisory = Advisory { judge_note: None, ..advisory };
        Self {
            id,
            subject: advisory.subject(),
            message: describe(&advisory),
            advisory,
            raised_at,
            receipt,
        }
    }

    pub fn with_judge_note(raised: RaisedAdvisory) -> Self {
        let judge_note = raised.advisory.judge_note.clone();
        let mut json = Self::new(raised);
        json.advisory.judge_note = judge_note;
        json
    }

    /// Returns a line such as `loop (warning): An effect ... [events 7, 9]`.
    pub fn line(&self) -> String {
        let Advisory { category, severity, evidence, .. } = &self.advisory;
        let evidence: Vec<_> = evidence.iter().map(u64::to_string).collect();
        let events = if evidence.len() == 1 { "event" } else { "events" };
        format!("{category} ({severity}): {} [{events} {}]", self.message, evidence.join(", "))
    }
}

/// Returns the run's advisories that were raised after the sequence `after`, oldest first.
pub fn advisories(view: &dyn View, run: &RunId, after: u64) -> StoreResult<Vec<RaisedAdvisory>> {
    let mut all = view.list_group::<AdvisoryRow, _, _>(run)?;
    all.retain(|raised| raised.id > after);
    Ok(all)
}

/// Returns the advisories and faults of all runs that are not out of date, oldest first.
pub fn news(snapshot: &Snapshot, tenant: Option<&Tenant>) -> StoreResult<Vec<WatchNews>> {
    let mut news = snapshot.get::<WatchNewsRow>(&())?.unwrap_or_default();
    news.retain(|news| {
        is_current(news.about_time(), snapshot.now())
            && tenant.zip(news.tenant.as_ref()).is_none_or(|(wanted, own)| wanted == own)
    });
    Ok(news)
}

/// What a run has left undone so far. Unlike an advisory, this is read afresh and says that nothing is wrong.
#[derive(Serialize)]
pub struct Forgotten {
    pub unsent_claims: Vec<ActionJson>,
    pub steps_not_begun: Vec<String>,
    pub unguarded_writes: Vec<UnguardedWrite>,
    pub unused_tools: Vec<PlainName>,
}

#[derive(Serialize)]
pub struct UnguardedWrite {
    /// The method, the host and the rule's path.
    pub request: String,
    pub count: u64,
}

impl Forgotten {
    pub fn of(
        snapshot: &Snapshot,
        run: &RunId,
        policy: &Policy,
        project: &Path,
    ) -> RunResult<Self> {
        let (row, head) = find(snapshot, run)?;
        let standing = read_standing(snapshot, &row, policy)?;
        let events = events_between(
            snapshot,
            run,
            head.sequence.saturating_sub(MAX_EVENTS_READ),
            head.sequence,
        )?;
        let mut writes = BTreeMap::<_, u64>::new();
        for Counted { what, count } in
            events.iter().filter_map(|event| unguarded_write(event, policy))
        {
            *writes.entry(format!("{} {}{}", what.method, what.host, what.path)).or_default() +=
                count;
        }
        let tools = catalog::of_run(snapshot, run, &events, project)?.into_iter();
        Ok(Self {
            steps_not_begun: standing.steps_not_begun().into_iter().map(Into::into).collect(),
            unsent_claims: standing.unsent.into_iter().map(|claim| claim.action.into()).collect(),
            unguarded_writes: writes
                .into_iter()
                .map(|(request, count)| UnguardedWrite { request, count })
                .collect(),
            unused_tools: tools.filter(|tool| !tool.used).map(|tool| tool.name).collect(),
        })
    }

    /// Returns each list that is not empty, with its title.
    pub fn in_words(&self) -> Vec<(&'static str, Vec<String>)> {
        let write = |write: &UnguardedWrite| format!("{} ({})", write.request, write.count);
        let mut lists = vec![
            (
                "claimed and never sent",
                self.unsent_claims.iter().map(ActionJson::label).collect::<Vec<_>>(),
            ),
            ("steps not begun", self.steps_not_begun.clone()),
            ("writes that passed unguarded", self.unguarded_writes.iter().map(write).collect()),
            ("tools not used", self.unused_tools.iter().map(ToString::to_string).collect()),
        ];
        lists.retain(|(_, items)| !items.is_empty());
        lists
    }
}

fn unguarded_write<'e>(event: &'e Event, policy: &Policy) -> Option<&'e Counted<Traffic>> {
    let (Fact::WriteAllowed(passed) | Fact::RequestLearned(passed)) = &event.fact else {
        return None;
    };
    let kind = AllowedWrite::of(&passed.what, policy);
    (is_write(&passed.what) && matches!(kind, AllowedWrite::BesideRoutes | AllowedWrite::Other))
        .then_some(passed)
}
