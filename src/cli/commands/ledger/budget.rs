//! `continuum budget`.

use serde_json::json;

use crate::app::home::{Home, require_run};
use crate::cli::args::Budget;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{List, Out};
use crate::ledger::operator::resolve::Rejected;
use crate::ops::operator::budget;
use crate::store::Access;

pub async fn run(home: &Home, args: &Budget, out: &mut Out) -> Outcome {
    let policy = home.config(true)?.policy;
    if let Some(action_id) = args.raise {
        let raised = budget::raise(
            &home.store(Access::Write, &policy.limits)?,
            &policy,
            action_id,
            args.by,
        )?;
        let max_attempts =
            raised.ok_or_else(|| Failure::usage(Rejected::NoSuchAction).about(action_id))?;
        out.either(
            &json!({"action_id": action_id, "max_attempts": max_attempts}),
            format!("{action_id} may now have {max_attempts} attempts in all"),
        )?;
        return Ok(Exit::Fine);
    }
    let ledger = home.ledger(Access::Read)?;
    let snapshot = ledger.snapshot()?;
    require_run(&*snapshot, args.of.run.as_ref())?;
    let budgets = budget::usage(&*snapshot, &policy, args.of.run.as_ref())?;
    if out.is_json {
        out.json(&json!({"run_id": args.of.run, "budgets": budgets}))?;
        return Ok(Exit::Fine);
    }
    let mut list = List::new("actions", ["TYPE", "ATTEMPTS", "NEAREST ITS LIMIT", "ACTION"]);
    for usage in &budgets {
        let used = format!(
            "{} of {}{}",
            usage.attempts,
            usage.max_attempts,
            if usage.exhausted { ", exhausted" } else { "" }
        );
        if list
            .push(out, usage, || {
                [
                    usage.action_type.to_string(),
                    used,
                    usage.key.to_string(),
                    usage.action_id.to_string(),
                ]
            })?
            .is_break()
        {
            break;
        }
    }
    list.finish(out)?;
    Ok(Exit::Fine)
}
