//! `continuum reconcile`.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::app::home::{Home, require_run};
use crate::cli::args::Reconcile;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::model::action::{Action, Verdict};
use crate::model::ids::AuthorityId;
use crate::ops::actions::{self, Filter};
use crate::ops::operator::reconcile::{MAX_PROBES_AT_ONCE, Prober, Reconciled};
use crate::store::Access;
use crate::trust;
use crate::upstream::gauge::Gauge;

pub async fn run(home: &Home, args: Reconcile, out: &mut Out) -> Outcome {
    let config = home.config(true)?;
    let roots = config.upstream_roots()?;
    config.fill_what_can_be_read();
    let policy = Arc::new(config.policy);
    let store = Arc::new(home.store(Access::Write, &policy.limits)?);
    let gateways = home.presence().addresses();
    let upstreams =
        home.upstreams(&policy, roots, trust::system_roots(), gateways, Gauge::default())?;
    let prober = Prober {
        policy,
        store,
        upstreams,
        directory: home.project(),
        is_attended: true,
        is_dry_run: args.dry_run,
    };
    if args.dry_run {
        say("dry run: the probes run, and nothing is recorded");
    }
    match args.authority {
        Some(id) => authority(&prober, id, out).await,
        None => actions(&prober, Filter { run: args.of.run, ..Filter::default() }, out).await,
    }
}

fn in_doubt(prober: &Prober, filter: &Filter) -> Result<Vec<Action>, Failure> {
    let snapshot = prober.store.ledger().snapshot()?;
    require_run(&*snapshot, filter.run.as_ref())?;
    let listed = actions::list(&*snapshot, filter)?;
    Ok(listed
        .filter(|it| it.as_ref().map_or(true, Action::is_in_doubt))
        .collect::<Result<_, _>>()?)
}

async fn actions(prober: &Prober, filter: Filter, out: &mut Out) -> Outcome {
    let doubtful = in_doubt(prober, &filter)?;
    let mut results = stream::iter(&doubtful)
        .map(|action| async move { (action, prober.reconcile(action).await) })
        .buffered(MAX_PROBES_AT_ONCE);
    let (mut occurred, mut not_occurred, mut unresolved, mut no_probe) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    while let Some((action, reconciled)) = results.next().await {
        let action_type = &action.identity.action_type;
        let words = match reconciled? {
            Reconciled::Settled(verdict) => {
                if verdict == Verdict::Occurred { &mut occurred } else { &mut not_occurred }
                    .push(format!("{action_type}:{}", action.id));
                verdict.to_string()
            }
            Reconciled::Unresolved(detail) => {
                unresolved.push(
                    json!({"action_type": action_type, "detail": detail, "action_id": action.id}),
                );
                format!("left in doubt: {detail}")
            }
            Reconciled::NoProbe => {
                no_probe.push(action.id);
                "left in doubt: it has no probe; add one to its route or to reconcilers.json, or use `continuum resolve`".into()
            }
        };
        if !out.is_json {
            out.line(format!("{}  {}  {words}", action.id, action.identity))?;
        }
    }
    let settled = occurred.len() + not_occurred.len();
    let report = json!({
        "run_id": filter.run,
        "dry_run": prober.is_dry_run,
        "settled_occurred": occurred,
        "settled_not_occurred": not_occurred,
        "unresolved": unresolved,
        "no_probe_registered": no_probe,
        "settled_total": settled,
    });
    let verb = if prober.is_dry_run { "would settle" } else { "settled" };
    out.either(&report, format!("{verb} {settled} of {} in doubt", doubtful.len()))?;
    Ok(if settled == doubtful.len() { Exit::Fine } else { Exit::Wait })
}

async fn authority(prober: &Prober, id: AuthorityId, out: &mut Out) -> Outcome {
    let seen = prober.store.ledger().snapshot()?.authority(&id)?;
    let seen = seen.ok_or_else(|| {
        Failure::usage(format!(
            "the authority '{id}' is not consumed; `continuum authority list` shows those that are"
        ))
    })?;
    let found = prober.revalidate(seen).await?;
    let words = match &found {
        Ok(true) => "is valid, and may be used again".into(),
        Ok(false) => "is not valid, and stays consumed".into(),
        Err(why) => format!("stays consumed: {why}"),
    };
    let report = json!({"authority_id": id, "dry_run": prober.is_dry_run, "valid": found.as_ref().ok(), "detail": found.as_ref().err()});
    out.either(&report, format!("the authority '{id}' {words}"))?;
    Ok(if found == Ok(true) { Exit::Fine } else { Exit::Wait })
}
