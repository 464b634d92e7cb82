//! The summary that `exec` prints after each launch. It goes to stderr, since stdout is the
//! command's.

use serde::Serialize;

use crate::cli::output::{say, warn};
use crate::gateway::telemetry::tally::{RefusalCount, Rehearsed, RequestCounts, RequestTally};
use crate::ledger::launches::lifecycle::{Begun, EndedLaunch};
use crate::model::ids::RunId;
use crate::model::launch::WentLive;
use crate::model::text::{counted, printable, shell_word};
use crate::ops::actions::count_unknown;
use crate::ops::summary::went_live;
use crate::ops::watch::report::{self, AdvisoryJson, WatchStatus};
use crate::ops::watch::{AgentState, Watcher};
use crate::store::{Snapshot, Store};

/// What one launch did. With `--json`, this is what is printed.
#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    counts: RequestCounts,
    /// `None` if the store did not answer.
    unknown: Option<u64>,
    run_id: RunId,
    launch: Option<u64>,
    /// The launch's possible repeats that were held, and never sent or replayed.
    held: u64,
    /// Those that were sent or replayed with nobody asked, as their route says.
    unheld_repeats: u64,
    durable: Option<DurableSummary>,
    /// In a dry run, what would have become of each guarded request.
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<Vec<Rehearsed>>,
    /// Under `[watch]`, how the watcher ended, and the advisories that were raised during the launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    watcher: Option<WatchStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advisories: Option<Vec<AdvisoryJson>>,
}

/// The most cycles of the watcher that the summary waits for.
const MAX_LAST_CYCLES: usize = 50;

/// What a durable launch saved, and where that ended.
#[derive(Serialize)]
struct DurableSummary {
    recordings_replayed: u64,
    tokens_saved: u64,
    /// The replies of a model that this launch added.
    recorded: u64,
    not_recorded: u64,
    #[serde(skip)]
    why_not_recorded: Option<&'static str>,
    went_live: Option<WentLive>,
    /// Whether the launch went live and never came back to some of the recordings.
    diverged: bool,
    #[serde(skip)]
    unused: u64,
}

impl Summary {
    pub fn gather(
        tally: &RequestTally,
        store: &Store,
        run: &RunId,
        begun: Option<Begun>,
        ended: Option<EndedLaunch>,
        is_dry_run: bool,
    ) -> Self {
        let counts = tally.counts();
        let only_run = Some(run.clone());
        let unknown = store.read_blocking(move |snapshot| count_unknown(snapshot, only_run)).ok();
        Self {
            // A request that is still in flight becomes unknown as soon as this process has gone.
            unknown: unknown.map(|count| count + counts.in_flight),
            dry_run: is_dry_run.then(|| counts.rehearsed.clone()),
            counts,
            watcher: None,
            advisories: None,
            run_id: run.clone(),
            launch: begun.map(|begun| begun.number),
            held: ended.as_ref().map_or(0, |ended| ended.held),
            unheld_repeats: ended.as_ref().map_or(0, |ended| ended.launch.unheld_repeats),
            durable: ended.filter(|ended| ended.launch.start.kind.is_durable()).map(Into::into),
        }
    }

    /// Has the watcher read the launch's last events, and adds what it has raised after the sequence `after`.
    pub fn add_advice(&mut self, watcher: &Watcher, after: u64) {
        let run = self.run_id.clone();
        // A failure is logged as a fault, and so is in the status.
        drop(watcher.catch_up(&run, AgentState::Working, MAX_LAST_CYCLES));
        let policy = watcher.policy.clone();
        let read = move |snapshot: &Snapshot| {
            Ok((
                WatchStatus::of(snapshot, &run, &policy)?,
                report::advisories(snapshot, &run, after)?,
            ))
        };
        match watcher.store.read_blocking(read) {
            Ok((status, raised)) => {
                self.watcher = Some(status);
                self.advisories = Some(raised.into_iter().map(AdvisoryJson::new).collect());
            }
            Err(error) => warn(format!("the watcher's findings could not be read: {error}")),
        }
    }

    pub fn print(&self, is_json: bool) {
        if is_json {
            return say(serde_json::json!(self));
        }
        for line in self.lines() {
            say(printable(&line));
        }
    }

    fn lines(&self) -> Vec<String> {
        let RequestCounts { sent, replayed, refused, allowed, refusals, .. } = &self.counts;
        let refusal_line = |RefusalCount { code, reason, count }: &RefusalCount| {
            format!("  refused {}: {reason} ({code})", counted(*count, "time"))
        };
        if let Some(listed) = &self.dry_run {
            let is_listed = |refusal: &RefusalCount| {
                listed.iter().any(|request| request.reason.as_ref() == Some(&refusal.reason))
            };
            let others = refusals.iter().filter(|refusal| !is_listed(refusal)).map(refusal_line);
            return super::dry_run::describe(&self.counts).into_iter().chain(others).collect();
        }
        let run = &self.run_id;
        let run_word = shell_word(run.as_str());
        let in_doubt = self.unknown.map_or("?".into(), |count| count.to_string());
        let mut lines = vec![format!(
            "continuum: {sent} sent, {replayed} replayed, {refused} refused, {in_doubt} unknown, {allowed} allowed (run '{run}')"
        )];
        if let Some((durable, launch)) = self.durable.as_ref().zip(self.launch) {
            lines.extend(durable.lines(launch));
        }
        lines.extend(refusals.iter().map(refusal_line));
        if self.held > 0 {
            let held = counted(self.held, "possible repeat");
            lines.push(format!("  {held} not sent; to answer, run: continuum repeats {run_word}"));
        }
        if self.unheld_repeats > 0 {
            let unheld = counted(self.unheld_repeats, "possible repeat");
            lines.push(format!(
                "  {unheld} not held; to see which, run: continuum events {run_word}"
            ));
        }
        if self.unknown != Some(0) {
            lines.push(format!("  for what is unknown, run: continuum actions {run_word}"));
        }
        lines.extend(
            self.advisories.iter().flatten().map(|advisory| format!("  {}", advisory.line())),
        );
        let failed = self.watcher.iter().filter(|status| status.fault.is_some());
        lines.extend(failed.map(|status| format!("  {}", status.sentence())));
        lines
    }
}

impl From<EndedLaunch> for DurableSummary {
    fn from(EndedLaunch { launch, unused, .. }: EndedLaunch) -> Self {
        Self {
            recordings_replayed: launch.replays,
            tokens_saved: launch.tokens_saved,
            recorded: launch.model_replies,
            not_recorded: launch.unrecorded.map_or(0, |(count, _)| count),
            why_not_recorded: launch.unrecorded.map(|(_, why)| why.explanation()),
            diverged: launch.went_live.is_some() && unused > 0,
            went_live: launch.went_live,
            unused,
        }
    }
}

impl DurableSummary {
    fn lines(&self, launch: u64) -> Vec<String> {
        let mut lines = vec![format!(
            "  launch {launch}: {} replayed, {} not spent again, {} recorded",
            counted(self.recordings_replayed, "call"),
            counted(self.tokens_saved, "token"),
            counted(self.recorded, "model call"),
        )];
        lines.extend(
            self.went_live.iter().map(|live| format!("  {}", went_live(live, self.unused))),
        );
        if let Some(why) = self.why_not_recorded {
            lines.push(format!(
                "  {} not recorded, because {why}",
                counted(self.not_recorded, "call")
            ));
        }
        lines
    }
}
