//! `continuum events`.

use std::io::Write;
use std::time::Duration;

use serde::Serialize;

use super::args::Events;
use super::exit::{Exit, Failure, Outcome};
use super::home::{Home, require_run};
use super::output::{List, Out};
use crate::ledger::answers::evidence;
use crate::ledger::{Fault, Read, View};
use crate::model::digest::Digest;
use crate::model::event::{Event, Fact, Traffic};
use crate::model::text::counted;
use crate::store::{Access, Snapshot};

/// A snapshot keeps the store from reusing space, so none is held while a reader takes its time.
const EVENTS_PER_SNAPSHOT: usize = 1000;
const FOLLOW_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    event: Event,
    hash: Digest,
    /// Only in a listing of all runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    #[serde(skip)]
    summary: String,
}

pub fn run(home: &Home, args: &Events, out: &mut Out) -> Outcome {
    let (ledger, run) = (home.ledger(Access::Read)?, args.of.run.as_ref());
    require_run(&*ledger.snapshot()?, run)?;
    let mut list = List::new("events", ["TIME", "RUN", "SEQ", "EVENT", "WHAT"]);
    let (mut after, mut left) = (args.after.unwrap_or(0), args.limit.unwrap_or(usize::MAX));
    while out.flow().is_continue() {
        let page = page(&*ledger.ordered_snapshot()?, args, (&mut after, left), !out.is_json)?;
        left -= page.len();
        for shown in &page {
            if args.follow && out.is_json {
                serde_json::to_writer(&mut *out, shown).map_err(Failure::error)?;
                writeln!(out)?;
            } else if list.push(out, shown, || cells(shown))?.is_break() {
                break;
            }
        }
        match (page.len() == EVENTS_PER_SNAPSHOT, args.follow) {
            (_, true) if left == 0 && out.is_json => break,
            (true, _) if left > 0 => {}
            _ if left == 0 || !args.follow => {
                list.finish(out)?;
                break;
            }
            _ => {
                if out.is_json {
                    out.flush()?
                } else {
                    list.write_rows(out)?
                }
                std::thread::sleep(FOLLOW_PAUSE);
            }
        }
    }
    Ok(Exit::Fine)
}

fn page(
    snapshot: &Snapshot,
    args: &Events,
    (after, limit): (&mut u64, usize),
    summarise: bool,
) -> Read<Vec<Shown>> {
    let mut page = Vec::new();
    for event in snapshot.events(args.of.run.as_ref(), *after).take(limit.min(EVENTS_PER_SNAPSHOT))
    {
        let (number, sealed) = event?;
        if args.upto.is_some_and(|upto| number > upto) {
            break;
        }
        let event = sealed.open().map_err(|violation| Fault::Damaged(violation.to_string()))?;
        let summary = if summarise { summary(&event.fact, snapshot)? } else { String::new() };
        page.push(Shown {
            event,
            hash: sealed.hash,
            position: args.of.run.is_none().then_some(number),
            summary,
        });
        *after = number;
    }
    Ok(page)
}

fn cells(Shown { event, summary, .. }: &Shown) -> [String; 5] {
    let kind = serde_json::json!(event.fact)["type"].as_str().unwrap_or_default().to_owned();
    [
        event.timestamp.to_string(),
        event.run_id.to_string(),
        event.sequence.to_string(),
        kind,
        summary.clone(),
    ]
}

fn summary(fact: &Fact, view: &dyn View) -> Read<String> {
    let times = |count: u64| if count > 1 { format!(" ({count} times)") } else { String::new() };
    let request = |Traffic { method, host, path, .. }: &Traffic| format!("{method} {host}{path}");
    let (action_id, what) = match fact {
        Fact::RunStarted { goal, .. } => return Ok(goal.clone()),
        Fact::TypeDeclared { action_type, keying } => {
            return Ok(format!("{action_type}: {keying}"));
        }
        Fact::RunAssigned(owner) => {
            return Ok(format!("to '{}', of the tenant '{}'", owner.agent, owner.tenant));
        }
        Fact::WriteAllowed(passed) | Fact::RequestLearned(passed) => {
            return Ok(request(&passed.what) + &times(passed.count));
        }
        Fact::RequestRefused(refused) => {
            let key = refused.what.key.as_ref().map(|key| format!(" '{key}'")).unwrap_or_default();
            return Ok(format!(
                "{}: {}{key}{}",
                refused.what.code,
                request(&refused.what.traffic),
                times(refused.count)
            ));
        }
        Fact::ResponsesExpired { action_ids } => {
            return Ok(counted(action_ids.len() as u64, "response"));
        }
        Fact::GrantDenied(denied) => {
            return Ok(format!(
                "'{}' for {} '{}'",
                denied.grant_id, denied.attempted_action_type, denied.attempted_key
            ));
        }
        Fact::AuthorityConsumed { authority_id, .. } => return Ok(format!("'{authority_id}'")),
        Fact::AuthorityReconciled { authority_id, valid } => {
            return Ok(format!("'{authority_id}' is {}valid", if *valid { "" } else { "not " }));
        }
        Fact::BudgetRaised(step) => {
            (step.action_id, format!(" may have {} attempts", step.change.max_attempts))
        }
        Fact::ActionClaimed(step) => (step.action_id, String::new()),
        Fact::ActionReplayed(step) => (step.action_id, times(step.change.count)),
        Fact::ActionDispatched(step) => {
            (step.action_id, format!(", attempt {}: {}", step.change.attempt, step.change.rule))
        }
        Fact::ActionDoubted(step) => {
            (step.action_id, format!(" is unknown: {}", evidence(Some(step.change.cause), None)))
        }
        Fact::ActionSettled(step) => (
            step.action_id,
            format!(
                " {}: {}",
                step.change.outcome,
                evidence(Some(step.change.cause), step.change.http_status)
            ),
        ),
        Fact::ActionResolved(step) => {
            let note =
                step.change.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            (
                step.action_id,
                format!(
                    " {}{}{note}",
                    step.change.verdict,
                    if step.change.forced { " (forced)" } else { "" }
                ),
            )
        }
    };
    Ok(view.action(action_id)?.map_or(action_id.to_string(), |action| action.identity.to_string())
        + &what)
}
