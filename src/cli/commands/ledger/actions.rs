//! `continuum actions`, which lists the ledger's actions, and `continuum resolve`, which records a
//! person's verdict on one.

use std::io::Write;

use serde::Serialize;

use crate::app::home::Home;
use crate::cli::args::{ActionsArgs, ResolveArgs, VerdictFlags};
use crate::cli::commands::require_run;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{ListPrinter, Output, say};
use crate::ledger::operator::resolve::VerdictError;
use crate::ledger::refusals::{verdict_commands, why_in_doubt};
use crate::model::action::{Action, Status, Verdict};
use crate::model::ids::{ActionId, ActionType, BadId, Key};
use crate::model::text::printable;
use crate::model::time::Timestamp;
use crate::ops::actions::{self, ActionFilter, ActionJson, MAX_PAGE};
use crate::ops::operator::repeats;
use crate::ops::operator::report::{self, Shown};
use crate::ops::operator::resolve::{self, Resolution};
use crate::store::Access;

/// After the list, at most this many actions in doubt get advice on how to resolve them.
const MAX_EXPLAINED: usize = 5;
/// At most this many started actions are searched for those that are in doubt.
const MAX_SEARCHED: usize = 1000;

pub fn list(home: &Home, args: ActionsArgs, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    // A reader who pages by position needs a snapshot with no gaps that a later commit could fill.
    let is_paging = args.after.is_some() || args.limit.is_some();
    require_run(&*database.snapshot()?, args.filter.run.as_ref())?;
    let mut filter = ActionFilter {
        run: args.filter.run,
        status: args.status,
        key: args.action_type.clone().zip(args.key),
        action_type: args.action_type,
        after: args.after.unwrap_or(0),
        ..ActionFilter::default()
    };

    let mut list = ListPrinter::new(
        "actions",
        [
            "ACTION", "TYPE", "KEY", "RUN", "STATUS", "ATTEMPTS", "REPLAYS", "RECEIPT", "TIME",
            "DETAILS",
        ],
    );
    let mut remaining = args.limit.unwrap_or(usize::MAX);
    while remaining > 0 && out.flow().is_continue() {
        let snapshot =
            if is_paging { database.ordered_snapshot()? } else { database.snapshot()? };
        let page = actions::page(&*snapshot, &filter, remaining.min(MAX_PAGE))?;
        remaining = if page.len() < MAX_PAGE { 0 } else { remaining - MAX_PAGE };
        for action in page {
            filter.after = action.position;
            let shown = report::shown(&*snapshot, action.shown)?;
            let item = ListedAction { action: action.clone().into(), shown: &shown };
            list.push(out, &item, || cells(action, &shown))?;
        }
        drop(snapshot);
        out.flush()?;
    }
    list.finish(out)?;
    out.flush()?;

    // Unknown actions set the exit code even if --status or the page left them out of the list.
    let snapshot = database.snapshot()?;
    let with_status = |status| ActionFilter { status: Some(status), after: 0, ..filter.clone() };
    let unknown = actions::page(&*snapshot, &with_status(Status::Unknown), MAX_EXPLAINED)?;
    let started = if filter.status == Some(Status::Started) {
        actions::page(&*snapshot, &with_status(Status::Started), MAX_SEARCHED)?
    } else {
        Vec::new()
    };
    let now = snapshot.now();
    let mark = snapshot.prune_mark()?;
    drop(snapshot);
    if !out.is_json {
        if mark.through > 0 {
            say(format!("note: {}", report::pruning_note(mark.until)));
        }
        let in_doubt = started.iter().chain(&unknown).filter(|action| action.is_in_doubt());
        for action in in_doubt.take(MAX_EXPLAINED) {
            explain_doubt(&home.program, action, now);
        }
    }
    Ok(if unknown.is_empty() { Exit::Success } else { Exit::Wait })
}

#[derive(Serialize)]
struct ListedAction<'a> {
    #[serde(flatten)]
    action: ActionJson,
    shown: &'a Shown,
}

fn cells(action: Action, shown: &Shown) -> [String; 10] {
    [
        action.id.to_string(),
        action.identity.action_type.to_string(),
        action.identity.key.to_string(),
        action.run_id.to_string(),
        action.status.to_string(),
        action.attempts.to_string(),
        action.replays.to_string(),
        action.external_id.unwrap_or_default(),
        action.created_at.to_string(),
        report::in_one_line(shown),
    ]
}

/// Says why an action is in doubt, and gives the two commands that would resolve it.
fn explain_doubt(program: &str, action: &Action, now: Timestamp) {
    let [occurred, not_occurred] = verdict_commands(program, action);
    let seconds_left =
        action.quiet_at.map_or(0, |quiet_at| now.until(quiet_at).as_millis().div_ceil(1000));
    let when = if seconds_left > 0 {
        format!("   # in {seconds_left} s, once the upstream can no longer act")
    } else {
        String::new()
    };
    let imported_as = match &action.source_action_id {
        Some(id) => format!(", where it is {id}"),
        None => String::new(),
    };
    say(format!(
        "\n{} is {}: {}{imported_as}. Look at the upstream, then run one of:\n  {occurred}\n  {not_occurred}{when}",
        printable(&action.identity.to_string()),
        action.status,
        why_in_doubt(action)
    ));
}

/// Finds the one action, or the one held request, that `resolve`'s arguments name.
pub fn named_in(home: &Home, args: &ResolveArgs) -> Result<ActionId, CliError> {
    let usage = |error: BadId| CliError::usage(error);
    let (action_type, key): (ActionType, Key) =
        match (&args.action[..], &args.action_type, &args.key) {
            ([action_type, key], ..) => {
                (action_type.parse().map_err(usage)?, key.parse().map_err(usage)?)
            }
            ([], Some(action_type), Some(key)) => (action_type.clone(), key.clone()),
            (words, ..) => return words.concat().parse().map_err(usage),
        };
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    let subject = format!("{action_type} '{key}'");
    let mut ids: Vec<_> = if args.verdict.different || args.verdict.same_as.is_some() {
        let held = repeats::open(&*snapshot, None)?.into_iter().map(|held| held.repeat);
        let held = held.filter(|held| {
            (&held.identity.action_type, &held.identity.key) == (&action_type, &key)
        });
        held.map(|held| held.action_id).collect()
    } else {
        let filter = ActionFilter { key: Some((action_type, key)), ..ActionFilter::default() };
        actions::page(&*snapshot, &filter, MAX_EXPLAINED)?.iter().map(|action| action.id).collect()
    };
    ids.dedup();
    match ids[..] {
        [id] => Ok(id),
        [] => Err(CliError::usage(VerdictError::NoSuchAction).about(subject)),
        _ => {
            let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
            let why = format!(
                "several runs or tenants have this key; give one of the ids {}",
                ids.join(", ")
            );
            Err(CliError::usage(why).about(subject))
        }
    }
}

pub fn resolve(home: &Home, action_id: ActionId, args: ResolveArgs, out: &mut Output) -> CliResult {
    let ResolveArgs { verdict, attempt, external_id, note, force, .. } = args;
    let verdict = match verdict {
        VerdictFlags { occurred: true, .. } => Verdict::Occurred,
        VerdictFlags { not_occurred: true, .. } => Verdict::NotOccurred,
        VerdictFlags { .. } => Verdict::Compensated,
    };
    let store = home.store(Access::Write)?;
    let resolution =
        Resolution { action_id, verdict, attempt, force, external_id, note, operator: None };
    let action = resolve::resolve(&store, resolution)?
        .map_err(|rejected| rejection_error(rejected).about(action_id))?;
    let text = format!("{} is now {}", action.identity, action.status);
    let has_no_response = action.routed && action.status == Status::Completed;
    out.json_or_line(&ActionJson::from(action), text)?;
    if has_no_response && !out.is_json {
        say(
            "note: no response is stored, so a repeat gets 403 already_completed, which means done",
        );
    }
    Ok(Exit::Success)
}

fn rejection_error(rejected: VerdictError) -> CliError {
    match rejected {
        VerdictError::NoSuchAction => {
            CliError::usage(format!("{rejected}. A held request takes --same-as or --different"))
        }
        VerdictError::TooEarly(_) => {
            CliError::error(format!("{rejected}, or add --force if you are certain"))
        }
        _ => CliError::error(rejected),
    }
}
