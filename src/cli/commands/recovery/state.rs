//! The commands that read a run's state: `status`, `inspect`, `health`, `history`, `diff` and `replay`.

use serde_json::{Value, json};

use crate::app::home::Home;
use crate::cli::args::recovery::{Diff, Inspect, Replay, Status};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{List, Out, say};
use crate::model::ids::RunId;
use crate::model::report::Component;
use crate::model::text::counted;
use crate::ops::recovery::family::{Member, gather};
use crate::ops::recovery::restore::{self, Restored, restore, state_at};
use crate::recovery::diff;
use crate::recovery::item::ItemStatus;
use crate::recovery::state::Counters;
use crate::recovery::state::State;
use crate::store::{Access, Snapshot};

fn snapshot(home: &Home) -> Result<Box<Snapshot>, Failure> {
    Ok(home.ledger(Access::Read)?.snapshot()?)
}

fn state_of_version(
    snapshot: &Snapshot,
    run: &RunId,
    version: u64,
) -> Result<(State, u64), Failure> {
    let sequence = restore::version(snapshot, run, version)?.source_sequence;
    Ok((state_at(snapshot, run, sequence)?, sequence))
}

/// Each part, with its id, its words and its standing.
fn parts(state: &State) -> impl Iterator<Item = (Component, String, String, &ItemStatus)> {
    let own = [
        (
            Component::Goal,
            format!("v{}", state.goal.version),
            state.goal.description.clone(),
            &state.goal.standing,
        ),
        (Component::Progress, String::new(), state.progress.to_string(), &state.progress.standing),
    ];
    own.into_iter().chain(
        state
            .entries()
            .map(|it| (it.component, it.what.id().to_string(), it.what.words(), it.standing)),
    )
}

fn trust(component: Component, standing: &ItemStatus) -> &'static str {
    match (standing.unreviewed, standing.provenance.origin.is_trusted()) {
        (Some(_), _) => "needs_review",
        (None, true) => "trusted",
        (None, false) if component == Component::File && !standing.retracted => "measured",
        (None, false) => "confirmed",
    }
}

fn list_parts(state: &State, out: &mut Out) -> Result<(), Failure> {
    let mut list = List::new("facts", ["PART", "ID", "EVENT", "ORIGIN", "TRUST", "WHAT"]);
    for (component, id, words, standing) in parts(state) {
        let (said, words) = (
            standing.provenance,
            if standing.retracted { format!("retracted: {words}") } else { words },
        );
        let cells = [
            component.to_string(),
            id,
            said.source_sequence.to_string(),
            said.origin.to_string(),
            trust(component, standing).into(),
            words,
        ];
        if list.push(out, &(), || cells)?.is_break() {
            break;
        }
    }
    Ok(list.finish(out)?)
}

pub fn status(home: &Home, args: &Status, out: &mut Out) -> Outcome {
    let Restored { run, head, state, .. } = restore(&*snapshot(home)?, &args.run)?;
    let mut counts = indexmap::IndexMap::<Component, u64>::new();
    state
        .entries()
        .filter(|it| !it.standing.retracted)
        .for_each(|it| *counts.entry(it.component).or_default() += 1);
    if out.is_json {
        let mut json = json!({
            "run_id": run.run_id,
            "status": run.status,
            "parent_run_id": run.parent_run_id,
            "goal": state.goal.description,
            "version": run.checkpoint_version,
            "source_sequence": head.sequence,
            "progress": Counters::from(&state.progress),
            "counts": Value::from_iter(counts.iter().map(|(component, count)| (component.to_string(), *count))),
            "unreviewed": state.unreviewed(),
        });
        if args.provenance {
            json["provenance"] = Value::from_iter(parts(&state).map(|(kind, id, _, standing)| {
                let state = if standing.retracted { "retracted" } else { "recorded" };
                json!({"kind": kind, "id": id, "who": standing.provenance.origin, "trust": trust(kind, standing), "state": state})
            }));
        }
        out.json(&json)?;
        return Ok(Exit::Fine);
    }
    let joined =
        |words: Vec<String>| if words.is_empty() { "none".into() } else { words.join(", ") };
    out.facts(&json!({
        "run": format!("{} ({}), {}", run.run_id, run.status, counted(head.sequence, "event")),
        "goal": state.goal.description,
        "progress": state.progress,
        "checkpoint": run.checkpoint_version.map_or("none".into(), |version| format!("v{version}")),
        "facts": joined(counts.iter().map(|(component, count)| format!("{count} {component}")).collect()),
        "to confirm": joined(state.unreviewed().iter().map(ToString::to_string).collect()),
    }))?;
    if args.provenance {
        out.line("")?;
        list_parts(&state, out)?;
    }
    Ok(Exit::Fine)
}

pub fn inspect(home: &Home, args: &Inspect, out: &mut Out) -> Outcome {
    let snapshot = snapshot(home)?;
    let (state, sequence, version) = match args.version {
        Some(version) => state_of_version(&*snapshot, &args.run, version)
            .map(|(state, at)| (state, at, Some(version)))?,
        None => restore(&*snapshot, &args.run)
            .map(|it| (it.state, it.head.sequence, it.run.checkpoint_version))?,
    };
    if !out.is_json {
        return list_parts(&state, out).map(|()| Exit::Fine);
    }
    let mut json = json!({"run_id": args.run, "version": version, "source_sequence": sequence});
    if let (Value::Object(all), Value::Object(fields)) = (&mut json, json!(state)) {
        all.extend(fields);
    }
    out.json(&json)?;
    Ok(Exit::Fine)
}

pub fn health(home: &Home, run: &RunId, out: &mut Out) -> Outcome {
    let (policy, snapshot) = (home.config(false)?.policy, snapshot(home)?);
    let family = gather(&*snapshot, run)?;
    let Some(Member { case, tail, .. }) = family.first() else {
        return Err(Failure::no_such_run(run));
    };
    let (liveness, risks, unreviewed) =
        (case.liveness(&policy, snapshot.now()), case.risks(&policy), case.state.unreviewed());
    let [in_doubt, in_flight, unsent] =
        [case.in_doubt().count(), case.in_flight().count(), case.unsent().count()];
    let is_healthy =
        !liveness.breached && in_doubt == 0 && risks.iter().all(|risk| risk.mode.is_none());
    if out.is_json {
        out.json(&json!({
            "run_id": run,
            "status": case.run.status,
            "healthy": is_healthy,
            "liveness": liveness,
            "risks": risks,
            "actions": {"in_doubt": in_doubt, "in_flight": in_flight, "unsent": unsent},
            "unreviewed": unreviewed,
            "events": case.sequence,
            "facts_since_checkpoint": tail.facts,
            "descendants": family.len() - 1,
        }))?;
        return Ok(Exit::Fine);
    }
    let span = |seconds| humantime::format_duration(std::time::Duration::from_secs(seconds));
    let risks: Vec<_> = risks
        .iter()
        .map(|it| {
            format!("{} ({})", it.trigger, it.mode.map_or("noted".into(), |mode| mode.to_string()))
        })
        .collect();
    out.facts(&json!({
        "run": format!("{run} ({}) {}", case.run.status, if is_healthy { "is healthy" } else { "needs attention" }),
        "silent for": format!("{}, of {} allowed", span(liveness.last_append_age), span(liveness.max_silence_seconds)),
        "risks": if risks.is_empty() { "none".into() } else { risks.join(", ") },
        "actions": format!("{in_doubt} in doubt, {in_flight} in flight, {unsent} claimed and not sent"),
        "log": format!("{}, with {} since the last checkpoint", counted(case.sequence, "event"), counted(tail.facts, "fact")),
    }))?;
    Ok(Exit::Fine)
}

pub fn history(home: &Home, run: &RunId, out: &mut Out) -> Outcome {
    let snapshot = snapshot(home)?;
    restore::find(&*snapshot, run)?;
    let mut list = List::new(
        "checkpoints",
        ["VERSION", "TIME", "EVENT", "COMPLETED", "TRIGGER", "ID", "REASON"],
    );
    for sealing in restore::history(&*snapshot, run)? {
        let it = &sealing.checkpoint;
        let cells = || {
            let reason = it.reason.clone().unwrap_or_default();
            [
                format!("v{}", it.version),
                sealing.created_at.to_string(),
                it.source_sequence.to_string(),
                it.completed.to_string(),
                it.trigger.to_string(),
                sealing.checkpoint_id.clone(),
                reason,
            ]
        };
        if list.push(out, &sealing, cells)?.is_break() {
            break;
        }
    }
    list.finish(out)?;
    Ok(Exit::Fine)
}

pub fn diff(home: &Home, Diff { run, from, to }: &Diff, out: &mut Out) -> Outcome {
    let snapshot = snapshot(home)?;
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
        entries.iter().try_for_each(|it| {
            out.line(format!("{:13}{}:{}  {}", it.kind, it.component, it.component_id, it.detail))
        })?;
    }
    Ok(Exit::Fine)
}

pub fn replay(home: &Home, Replay { run, upto }: &Replay, out: &mut Out) -> Outcome {
    let restore::Replay { state, events, compared } =
        restore::replay(&*snapshot(home)?, run, *upto)?;
    let verified = compared.as_ref().map(|(_, is_same)| *is_same);
    let verification = compared.map_or(
        "there is no checkpoint to compare with".into(),
        |(checkpoint, is_same)| {
            let verb = if is_same { "matches" } else { "differs from" };
            format!(
                "{verb} stored version {} at sequence {}",
                checkpoint.version, checkpoint.source_sequence
            )
        },
    );
    let words = format!("{} fold to {}; {verification}", counted(events, "event"), state.progress);
    let json = json!({
        "run_id": run,
        "events_replayed": events,
        "source_sequence": events,
        "completed": state.progress.completed,
        "verified": verified,
        "verification": verification,
    });
    out.either(&json, words)?;
    Ok(if verified == Some(false) { Exit::Integrity } else { Exit::Fine })
}
