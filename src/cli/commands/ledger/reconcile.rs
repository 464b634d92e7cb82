//! `continuum reconcile`: runs probes, which ask an upstream whether an action in doubt happened.

use std::io::Write;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::ReconcileArgs;
use crate::cli::commands::require_run;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::model::action::{Action, Verdict};
use crate::model::ids::{AuthorityId, RunId};
use crate::ops::actions::{self, ActionFilter};
use crate::ops::operator::reconcile::{MAX_PROBES_AT_ONCE, Prober, ReconcileOutcome};
use crate::ops::throttle::Throttle;
use crate::store::{Access, blocking};

pub fn run(home: &Home, args: ReconcileArgs, out: &mut Output) -> CliResult {
    let mut config = home.config()?;
    config.show_warnings();
    let certificates = config.upstream_certificates()?;
    config.fill_readable_secrets();
    let policy = Arc::new(config.policy);
    let store = Arc::new(home.store_for(Access::Write, &policy)?);
    let upstreams = home.upstreams_for_command(&policy, certificates)?;
    let prober = Prober {
        policy,
        store,
        upstreams,
        directory: home.project(),
        is_attended: true,
        is_dry_run: args.dry_run,
        throttle: Throttle::default(),
    };
    if args.dry_run {
        say("dry run: the probes run, and nothing is recorded");
    }
    match args.authority {
        Some(id) => revalidate_authority(&prober, id, out),
        None => reconcile_actions(&prober, args.filter.run, out),
    }
}

fn actions_in_doubt(prober: &Prober, run: Option<RunId>) -> Result<Vec<Action>, CliError> {
    let snapshot = prober.store.database().snapshot()?;
    require_run(&*snapshot, run.as_ref())?;
    let filter = ActionFilter { run, ..ActionFilter::default() };
    let mut in_doubt = Vec::new();
    for action in actions::list(&*snapshot, &filter)? {
        let action = action?;
        if action.is_in_doubt() {
            in_doubt.push(action);
        }
    }
    Ok(in_doubt)
}

/// Probes several actions at once, and reports on them in the ledger's order.
fn reconcile_actions(prober: &Prober, run: Option<RunId>, out: &mut Output) -> CliResult {
    let in_doubt = actions_in_doubt(prober, run.clone())?;
    let mut results = stream::iter(&in_doubt)
        .map(|action| async move { (action, prober.reconcile(action).await) })
        .buffered(MAX_PROBES_AT_ONCE);
    let mut occurred = Vec::new();
    let mut not_occurred = Vec::new();
    let mut unresolved = Vec::new();
    let mut no_probe = Vec::new();
    while let Some((action, reconciled)) = blocking::wait(results.next()) {
        let action_type = &action.identity.action_type;
        let finding = match reconciled? {
            ReconcileOutcome::Settled(verdict) => {
                let label = format!("{action_type}:{}", action.id);
                if verdict == Verdict::Occurred {
                    occurred.push(label);
                } else {
                    not_occurred.push(label);
                }
                verdict.to_string()
            }
            ReconcileOutcome::Unresolved(detail) => {
                unresolved.push(
                    json!({"action_type": action_type, "detail": detail, "action_id": action.id}),
                );
                format!("left in doubt: {detail}")
            }
            ReconcileOutcome::NoProbe => {
                no_probe.push(action.id);
                "left in doubt: it has no probe; add one to its route or to reconcilers.json, or use `continuum resolve`".into()
            }
        };
        if !out.is_json {
            out.line(format!("{}  {}  {finding}", action.id, action.identity))?;
            out.flush()?;
        }
    }
    let settled = occurred.len() + not_occurred.len();
    let report = json!({
        "run_id": run,
        "dry_run": prober.is_dry_run,
        "settled_occurred": occurred,
        "settled_not_occurred": not_occurred,
        "unresolved": unresolved,
        "no_probe_registered": no_probe,
        "settled_total": settled,
    });
    let verb = if prober.is_dry_run { "would settle" } else { "settled" };
    out.json_or_line(&report, format!("{verb} {settled} of {} in doubt", in_doubt.len()))?;
    Ok(if settled == in_doubt.len() { Exit::Success } else { Exit::Wait })
}

/// Asks a consumed authority's probe whether the authority is still valid, and frees it if so.
fn revalidate_authority(prober: &Prober, id: AuthorityId, out: &mut Output) -> CliResult {
    let consumed = prober.store.database().snapshot()?.authority(&id)?;
    let consumed = consumed.ok_or_else(|| {
        CliError::usage(format!(
            "the authority '{id}' is not consumed; `continuum authority list` shows those that are"
        ))
    })?;
    let validity = blocking::wait(prober.revalidate(consumed))?;
    let state = match &validity {
        Ok(true) => "is valid, and may be used again".into(),
        Ok(false) => "is not valid, and stays consumed".into(),
        Err(why) => format!("stays consumed: {why}"),
    };
    let report = json!({
        "authority_id": id,
        "dry_run": prober.is_dry_run,
        "valid": validity.as_ref().ok(),
        "detail": validity.as_ref().err().map(ToString::to_string),
    });
    out.json_or_line(&report, format!("the authority '{id}' {state}"))?;
    Ok(if matches!(validity, Ok(true)) { Exit::Success } else { Exit::Wait })
}
