//! The commands that read a run's state: `status`, `inspect`, `health`, `history`, `diff` and `replay`.

use std::io;

use serde_json::{Value, json};

use crate::app::home::Home;
use crate::cli::args::recovery::{DiffArgs, InspectArgs, ReplayArgs, StatusArgs};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{ListPrinter, Output, say};
use crate::ledger::rows::{LastRevalidation, RevalidationRow};
use crate::model::ids::RunId;
use crate::model::report::Component;
use crate::model::text::counted;
use crate::ops::actions;
use crate::ops::recovery::family::{FamilyMember, read_family};
use crate::ops::recovery::restore::{self, RestoredRun, restore, state_at};
use crate::recovery::diff;
use crate::recovery::item::ItemStatus;
use crate::recovery::state::{Counters, RunState};
use crate::recovery::trust_score::{TrustParts, TrustScore};
use crate::store::{Access, Snapshot};

fn open_snapshot(home: &Home) -> Result<Box<Snapshot>, CliError> {
    Ok(home.database(Access::Read)?.snapshot()?)
}

/// Returns a run's state at a checkpoint, and the sequence number of the last event in that state.
fn state_of_version(
    snapshot: &Snapshot,
    run: &RunId,
    version: u64,
) -> Result<(RunState, u64), CliError> {
    let sequence = restore::version(snapshot, run, version)?.source_sequence;
    Ok((state_at(snapshot, run, sequence)?, sequence))
}

/// One part of a run's state: its goal, its progress, or a recorded fact.
struct StatePart<'a> {
    component: Component,
    id: String,
    description: String,
    status: &'a ItemStatus,
}

impl StatePart<'_> {
    /// Returns how far the part can be believed. A part from an untrusted source needs review until
    /// a person confirms it, except for a file, whose content is measured instead.
    fn trust(&self) -> &'static str {
        if self.status.unreviewed.is_some() {
            return "needs_review";
        }
        if self.status.provenance.origin.is_trusted() {
            return "trusted";
        }
        if self.component == Component::File && !self.status.retracted {
            return "measured";
        }
        "confirmed"
    }

    fn provenance_json(&self) -> Value {
        json!({
            "kind": self.component,
            "id": self.id,
            "who": self.status.provenance.origin,
            "trust": self.trust(),
            "state": if self.status.retracted { "retracted" } else { "recorded" },
        })
    }

    fn cells(&self) -> [String; 6] {
        let retracted = if self.status.retracted { "retracted: " } else { "" };
        [
            self.component.to_string(),
            self.id.clone(),
            self.status.provenance.source_sequence.to_string(),
            self.status.provenance.origin.to_string(),
            self.trust().into(),
            format!("{retracted}{}", self.description),
        ]
    }
}

fn state_parts(state: &RunState) -> impl Iterator<Item = StatePart<'_>> {
    let goal = StatePart {
        component: Component::Goal,
        id: format!("v{}", state.goal.version),
        description: state.goal.description.clone(),
        status: &state.goal.status,
    };
    let progress = StatePart {
        component: Component::Progress,
        id: String::new(),
        description: state.progress.to_string(),
        status: &state.progress.status,
    };
    let facts = state.entries().map(|entry| StatePart {
        component: entry.component,
        id: entry.content.id().to_string(),
        description: entry.content.words(),
        status: entry.status,
    });
    [goal, progress].into_iter().chain(facts)
}

/// Prints every part of the state as a table. It is not used with `--json`.
fn print_parts(state: &RunState, out: &mut Output) -> io::Result<()> {
    let mut list = ListPrinter::new("facts", ["PART", "ID", "EVENT", "ORIGIN", "TRUST", "WHAT"]);
    for part in state_parts(state) {
        list.push(out, &(), || part.cells())?;
    }
    list.finish(out)
}

fn join_or_none(items: impl Iterator<Item = String>) -> String {
    let items: Vec<_> = items.collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

pub fn status(home: &Home, args: &StatusArgs, out: &mut Output) -> CliResult {
    let snapshot = open_snapshot(home)?;
    let RestoredRun { run, head, state, .. } = restore(&*snapshot, &args.run)?;
    let effects = actions::count_by_status(&*snapshot, &args.run)?;
    let mut counts = indexmap::IndexMap::<Component, u64>::new();
    for entry in state.entries().filter(|entry| !entry.status.retracted) {
        *counts.entry(entry.component).or_default() += 1;
    }
    if out.is_json {
        let counts: Value =
            counts.iter().map(|(component, count)| (component.to_string(), *count)).collect();
        let mut json = json!({
            "run_id": run.run_id,
            "status": run.status,
            "parent_run_id": run.parent_run_id,
            "goal": state.goal.description,
            "version": run.checkpoint_version,
            "source_sequence": head.sequence,
            "progress": Counters::from(&state.progress),
            "effects": effects,
            "counts": counts,
            "unreviewed": state.unreviewed(),
        });
        if args.provenance {
            json["provenance"] = state_parts(&state).map(|part| part.provenance_json()).collect();
        }
        out.json(&json)?;
        return Ok(Exit::Success);
    }
    out.fields(&json!({
        "run": format!("{} ({}), {}", run.run_id, run.status, counted(head.sequence, "event")),
        "goal": state.goal.description,
        "effects": join_or_none(effects.iter().map(|(status, count)| format!("{count} {status}"))),
        "progress": if state.progress == Default::default() { "none recorded".into() } else { state.progress.to_string() },
        "checkpoint": run.checkpoint_version.map_or("none".into(), |version| format!("v{version}")),
        "facts": join_or_none(counts.iter().map(|(component, count)| format!("{count} {component}"))),
        "to confirm": join_or_none(state.unreviewed().iter().map(ToString::to_string)),
    }))?;
    if args.provenance {
        out.line("")?;
        print_parts(&state, out)?;
    }
    Ok(Exit::Success)
}

pub fn inspect(home: &Home, args: &InspectArgs, out: &mut Output) -> CliResult {
    let snapshot = open_snapshot(home)?;
    let (state, sequence, version) = match args.version {
        Some(version) => {
            let (state, sequence) = state_of_version(&*snapshot, &args.run, version)?;
            (state, sequence, Some(version))
        }
        None => {
            let RestoredRun { run, head, state, .. } = restore(&*snapshot, &args.run)?;
            (state, head.sequence, run.checkpoint_version)
        }
    };
    if !out.is_json {
        print_parts(&state, out)?;
        return Ok(Exit::Success);
    }
    let mut json = json!({"run_id": args.run, "version": version, "source_sequence": sequence});
    if let (Value::Object(all), Value::Object(fields)) = (&mut json, json!(state)) {
        all.extend(fields);
    }
    out.json(&json)?;
    Ok(Exit::Success)
}

pub fn health(home: &Home, run: &RunId, out: &mut Output) -> CliResult {
    let policy = home.config()?.policy;
    let snapshot = open_snapshot(home)?;
    let family = read_family(&*snapshot, run)?;
    let Some(FamilyMember { case, tail, .. }) = family.first() else {
        return Err(CliError::no_such_run(run));
    };
    let now = snapshot.now();
    let liveness = case.liveness(&policy, now);
    let risks = case.risks(&policy);
    let in_doubt = case.in_doubt().count();
    let in_flight = case.in_flight().count();
    let unsent = case.unsent().count();
    let revalidation =
        snapshot.get::<RevalidationRow>(run)?.filter(|_| policy.revalidate.is_some());
    let is_unsafe = revalidation.as_ref().is_some_and(|last| !last.found.problems.is_empty());
    let is_healthy = case.is_healthy(&policy, now) && !is_unsafe;
    let trust = TrustScore::of(&case.state);
    if out.is_json {
        out.json(&json!({
            "run_id": run,
            "status": case.run.status,
            "healthy": is_healthy,
            "liveness": liveness,
            "risks": risks,
            "actions": {"in_doubt": in_doubt, "in_flight": in_flight, "unsent": unsent},
            "unreviewed": case.state.unreviewed(),
            "events": case.sequence,
            "facts_since_checkpoint": tail.facts,
            "descendants": family.len() - 1,
            "trust_score": trust.trust_score,
            "breakdown": trust.breakdown,
            "revalidation": revalidation,
        }))?;
        return Ok(Exit::Success);
    }
    let TrustParts { role, goal, evidence } = trust.breakdown;
    let span = |seconds| humantime::format_duration(std::time::Duration::from_secs(seconds));
    let risks = join_or_none(risks.iter().map(|risk| {
        let mode = risk.mode.map_or("noted".into(), |mode| mode.to_string());
        format!("{} ({mode})", risk.trigger)
    }));
    out.fields(&json!({
        "run": format!("{run} ({}) {}", case.run.status, if is_healthy { "is healthy" } else { "needs attention" }),
        "silent for": format!("{}, of {} allowed", span(liveness.last_append_age), span(liveness.max_silence_seconds)),
        "risks": risks,
        "actions": format!("{in_doubt} in doubt, {in_flight} in flight, {unsent} claimed and not sent"),
        "log": format!("{}, with {} since the last checkpoint", counted(case.sequence, "event"), counted(tail.facts, "fact")),
        "trust": format!("{} (role {role}, goal {goal}, evidence {evidence})", trust.trust_score),
    }))?;
    if let Some(LastRevalidation { checked_at, found, .. }) = revalidation {
        out.fields(&json!({
            "revalidated": checked_at,
            "changed": join_or_none(found.problems.into_iter()),
            "unchecked": join_or_none(found.unchecked.iter().map(ToString::to_string)),
        }))?;
    }
    Ok(Exit::Success)
}

pub fn history(home: &Home, run: &RunId, out: &mut Output) -> CliResult {
    let snapshot = open_snapshot(home)?;
    restore::find(&*snapshot, run)?;
    let mut list = ListPrinter::new(
        "checkpoints",
        ["VERSION", "TIME", "EVENT", "COMPLETED", "TRIGGER", "ID", "REASON"],
    );
    for sealed in restore::history(&*snapshot, run)? {
        let checkpoint = &sealed.checkpoint;
        let cells = || {
            [
                format!("v{}", checkpoint.version),
                sealed.created_at.to_string(),
                checkpoint.source_sequence.to_string(),
                checkpoint.completed.to_string(),
                checkpoint.trigger.to_string(),
                sealed.checkpoint_id.clone(),
                checkpoint.reason.clone().unwrap_or_default(),
            ]
        };
        list.push(out, &sealed, cells)?;
    }
    list.finish(out)?;
    Ok(Exit::Success)
}

pub fn diff(home: &Home, DiffArgs { run, from, to }: &DiffArgs, out: &mut Output) -> CliResult {
    let snapshot = open_snapshot(home)?;
    let (earlier, _) = state_of_version(&*snapshot, run, *from)?;
    let later = match to {
        Some(version) => state_of_version(&*snapshot, run, *version)?.0,
        None => restore(&*snapshot, run)?.state,
    };
    let entries = diff::diff(&earlier, &later);
    if out.is_json {
        out.json(
            &json!({"run_id": run, "from_version": from, "to_version": to, "entries": entries}),
        )?;
    } else if entries.is_empty() {
        say("no differences");
    } else {
        for entry in &entries {
            out.line(format!(
                "{:13}{}:{}  {}",
                entry.kind, entry.component, entry.component_id, entry.detail
            ))?;
        }
    }
    Ok(Exit::Success)
}

pub fn replay(home: &Home, ReplayArgs { run, upto }: &ReplayArgs, out: &mut Output) -> CliResult {
    let restore::ReplayedState { state, events, compared } =
        restore::replay(&*open_snapshot(home)?, run, *upto)?;
    let verified = compared.as_ref().map(|(_, is_same)| *is_same);
    let verification = match compared {
        None => "there is no checkpoint to compare with".into(),
        Some((checkpoint, is_same)) => {
            let verb = if is_same { "matches" } else { "differs from" };
            format!(
                "{verb} stored version {} at sequence {}",
                checkpoint.version, checkpoint.source_sequence
            )
        }
    };
    let text = format!("{} fold to {}; {verification}", counted(events, "event"), state.progress);
    let json = json!({
        "run_id": run,
        "events_replayed": events,
        "source_sequence": events,
        "completed": state.progress.completed,
        "verified": verified,
        "verification": verification,
    });
    out.json_or_line(&json, text)?;
    Ok(if verified == Some(false) { Exit::Integrity } else { Exit::Success })
}
