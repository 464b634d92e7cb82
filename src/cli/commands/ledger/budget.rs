//! `continuum budget`: shows how many attempts actions have used, or allows one action more.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::BudgetArgs;
use crate::cli::commands::require_run;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{ListPrinter, Output};
use crate::ledger::operator::resolve::VerdictError;
use crate::model::ids::{ActionId, RunId};
use crate::ops::operator::budget;
use crate::policy::Policy;
use crate::store::Access;

pub fn run(home: &Home, args: &BudgetArgs, out: &mut Output) -> CliResult {
    let mut config = home.config()?;
    config.show_warnings();
    match args.raise {
        Some(action_id) => raise(home, &config.policy, action_id, args.by, out),
        None => list(home, &config.policy, args.filter.run.as_ref(), out),
    }
}

fn raise(
    home: &Home,
    policy: &Policy,
    action_id: ActionId,
    by: u32,
    out: &mut Output,
) -> CliResult {
    let store = home.store_for(Access::Write, policy)?;
    let max_attempts = budget::raise(&store, policy, action_id, by)?
        .ok_or_else(|| CliError::usage(VerdictError::NoSuchAction).about(action_id))?;
    out.json_or_line(
        &json!({"action_id": action_id, "max_attempts": max_attempts}),
        format!("{action_id} may now have {max_attempts} attempts in all"),
    )?;
    Ok(Exit::Success)
}

fn list(home: &Home, policy: &Policy, run: Option<&RunId>, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    require_run(&*snapshot, run)?;
    let budgets = budget::usage(&*snapshot, policy, run)?;
    if out.is_json {
        out.json(&json!({"run_id": run, "budgets": budgets}))?;
        return Ok(Exit::Success);
    }
    let mut list = ListPrinter::new("actions", ["TYPE", "ATTEMPTS", "NEAREST ITS LIMIT", "ACTION"]);
    for usage in &budgets {
        let exhausted = if usage.exhausted { ", exhausted" } else { "" };
        let cells = [
            usage.action_type.to_string(),
            format!("{} of {}{exhausted}", usage.attempts, usage.max_attempts),
            usage.key.to_string(),
            usage.action_id.to_string(),
        ];
        list.push(out, usage, || cells)?;
    }
    list.finish(out)?;
    Ok(Exit::Success)
}
