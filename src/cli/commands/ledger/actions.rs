//! `continuum actions` and `continuum resolve`.

use std::io::Write;

use crate::app::home::{Home, require_run};
use crate::cli::args;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{List, Out, say};
use crate::ledger::operator::resolve::Rejected;
use crate::ledger::refusals::{verdict_commands, why_in_doubt};
use crate::model::action::{Action, Status, Verdict};
use crate::model::limits::Limits;
use crate::model::text::printable;
use crate::model::time::Timestamp;
use crate::ops::actions::{self, Filter, Listed};
use crate::ops::operator::resolve::{self, Resolution};
use crate::store::Access;

const MAX_EXPLAINED: usize = 5;
const MAX_SEARCHED: usize = 1000;

pub fn list(home: &Home, args: args::Actions, out: &mut Out) -> Outcome {
    let ledger = home.ledger(Access::Read)?;
    let is_paging = args.after.is_some() || args.limit.is_some();
    let snapshot = if is_paging { ledger.ordered_snapshot() } else { ledger.snapshot() }?;
    require_run(&*snapshot, args.of.run.as_ref())?;
    let filter = Filter {
        run: args.of.run,
        status: args.status,
        key: args.action_type.zip(args.key),
        after: args.after.unwrap_or(0),
        ..Filter::default()
    };

    let mut list = List::new(
        "actions",
        ["ACTION", "TYPE", "KEY", "RUN", "STATUS", "ATTEMPTS", "REPLAYS", "RECEIPT"],
    );
    for action in actions::list(&*snapshot, &filter)?.take(args.limit.unwrap_or(usize::MAX)) {
        let action = action?;
        let flow = list.push(out, &Listed::from(action.clone()), || {
            [
                action.id.to_string(),
                action.identity.action_type.to_string(),
                action.identity.key.to_string(),
                action.run_id.to_string(),
                action.status.to_string(),
                action.attempts.to_string(),
                action.replays.to_string(),
                action.external_id.unwrap_or_default(),
            ]
        })?;
        if flow.is_break() {
            break;
        }
    }
    list.finish(out)?;
    out.flush()?;

    let lists_started = filter.status == Some(Status::Started);
    let with = |status| Filter { status: Some(status), after: 0, ..filter.clone() };
    let unknown = actions::page(&*snapshot, &with(Status::Unknown), MAX_EXPLAINED)?;
    let started = if lists_started {
        actions::page(&*snapshot, &with(Status::Started), MAX_SEARCHED)?
    } else {
        Vec::new()
    };
    let doubts = started.iter().chain(&unknown).filter(|it| it.is_in_doubt() && !out.is_json);
    doubts.take(MAX_EXPLAINED).for_each(|it| explain_doubt(&home.program, it, snapshot.now()));
    Ok(if unknown.is_empty() { Exit::Fine } else { Exit::Wait })
}

fn explain_doubt(program: &str, action: &Action, now: Timestamp) {
    let [occurred, not_occurred] = verdict_commands(program, action);
    let wait = action.quiet_at.map_or(0, |quiet_at| now.until(quiet_at).as_millis().div_ceil(1000));
    let when = if wait > 0 {
        format!("   # in {wait} s, once the upstream can no longer act")
    } else {
        String::new()
    };
    let (subject, why) = (action.identity.to_string(), why_in_doubt(action));
    let there = action
        .source_action_id
        .as_ref()
        .map(|id| format!(", where it is {id}"))
        .unwrap_or_default();
    say(format!(
        "\n{} is {}: {why}{there}. Look at the upstream, then run one of:\n  {occurred}\n  {not_occurred}{when}",
        printable(&subject),
        action.status
    ));
}

pub async fn resolve(home: &Home, args: args::Resolve, out: &mut Out) -> Outcome {
    let args::Resolve { action_id, verdict, attempt, external_id, note, force } = args;
    let verdict = match verdict {
        args::VerdictFlags { occurred: true, .. } => Verdict::Occurred,
        args::VerdictFlags { not_occurred: true, .. } => Verdict::NotOccurred,
        args::VerdictFlags { .. } => Verdict::Compensated,
    };
    let store = home.store(Access::Write, &Limits::default())?;
    let resolved = resolve::resolve(
        &store,
        Resolution { action_id, verdict, attempt, force, external_id, note, operator: None },
    )?;
    let action = resolved.map_err(|rejected| match rejected {
        Rejected::NoSuchAction => Failure::usage(rejected).about(action_id),
        Rejected::TooEarly(_) => {
            Failure::error(format!("{rejected}, or add --force if you are certain"))
                .about(action_id)
        }
        _ => Failure::error(rejected).about(action_id),
    })?;
    let words = format!("{} is now {}", action.identity, action.status);
    let has_no_response = action.routed && action.status == Status::Completed;
    out.either(&Listed::from(action), words)?;
    if has_no_response && !out.is_json {
        say(
            "note: no response is stored, so a repeat gets 403 already_completed, which means done",
        );
    }
    Ok(Exit::Fine)
}
