//! `continuum start`, which starts a run, and `continuum runs`, which lists them.

use serde_json::json;

use crate::app::errors::AppError;
use crate::app::home::Home;
use crate::cli::args::{RunsArgs, StartArgs};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{ListPrinter, Output, say};
use crate::ledger::operator::halt;
use crate::ledger::runs::{StartOutcome, StartRun};
use crate::model::ids::{Capability, RunId};
use crate::model::run::RunOpening;
use crate::model::text::closest;
use crate::store::Access;

pub fn start(home: &Home, args: StartArgs, out: &mut Output) -> CliResult {
    let StartArgs { run, goal, tenant, agent, parent, a2a_task, capability } = args;
    let owner = match agent {
        Some(agent) => Some(home.config()?.owner_of_new_run(&run, &agent)?),
        None => None,
    };
    // A child needs its parent, so only a run with none may create the ledger.
    let store = home.store(if parent.is_some() { Access::Write } else { Access::Create })?;
    let opening = RunOpening {
        tenant,
        parent_run_id: parent.clone(),
        a2a_task_id: a2a_task,
        capabilities: capability.iter().cloned().collect(),
        ..RunOpening::of(&goal)
    };
    let parent = parent.unwrap_or_else(RunId::system);
    match store.run_blocking(StartRun { owner, ..StartRun::by_hand(run.clone(), opening) })? {
        StartOutcome::Started => {
            let json = json!({"run_id": run, "goal": goal, "capabilities": capability});
            out.json_or_line(&json, format!("started the run '{run}'"))?;
            note_unused_capabilities(home, &capability);
            Ok(Exit::Success)
        }
        StartOutcome::ParentLacksCapability(capability) => Err(CliError::usage(format!(
            "the run '{parent}' lacks {capability}, and a child never has more than its parent"
        ))),
        StartOutcome::ParentHalted(kind) => {
            Err(CliError::error(format!("the run '{parent}' is {kind}, and can have no new child")))
        }
        StartOutcome::AlreadyExists => Err(CliError::error(format!(
            "the run '{run}' already exists; go on using it, or choose another name"
        ))),
        StartOutcome::Reserved => Err(AppError::ReservedRun(run).into()),
        StartOutcome::NoParent => Err(CliError::no_such_run(&parent)),
        StartOutcome::ParentClosed(status) => Err(CliError::error(format!(
            "the run '{parent}' is {status}; `continuum fork` branches from it"
        ))),
        StartOutcome::OtherTenant => Err(CliError::usage(format!(
            "the run '{parent}' is another tenant's, and a child has its parent's"
        ))),
    }
}

/// Prints a note for each granted capability that no rule asks for, since it may be misspelt.
fn note_unused_capabilities(home: &Home, granted: &[Capability]) {
    if granted.is_empty() {
        return;
    }
    let Ok(config) = home.config() else { return };
    let needed: Vec<_> =
        config.policy.egress_options().flat_map(|(_, egress)| &egress.capabilities).collect();
    for capability in granted.iter().filter(|capability| !needed.contains(capability)) {
        let meant = closest(capability.as_str(), needed.iter().map(|needed| needed.as_str()));
        let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        say(format!("note: no rule asks for {capability}{hint}"));
    }
}

pub fn list(home: &Home, args: &RunsArgs, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    let mut list =
        ListPrinter::new("runs", ["RUN", "STATUS", "CREATED", "EVENTS", "AGENT", "GOAL"]);
    for run in snapshot.runs().take(args.limit) {
        let run = run?;
        let events = snapshot.head(&run.run_id)?.map_or(0, |head| head.sequence);
        let halted = halt::on_run(&run, &*snapshot)?.map(|halt| halt.kind);
        let item = json!({
            "capabilities": run.capabilities,
            "halted": halted,
            "run_id": run.run_id,
            "goal": run.goal,
            "tenant": run.tenant,
            "agent": run.agent,
            "status": run.status,
            "created_at": run.created_at,
            "position": run.position,
            "parent_run_id": run.parent_run_id,
            "events": events,
        });
        let status = match halted {
            Some(kind) if run.is_open() => kind.to_string(),
            _ => run.status.to_string(),
        };
        let cells = || {
            [
                run.run_id.to_string(),
                status,
                run.created_at.to_string(),
                events.to_string(),
                run.agent.map_or("-".into(), |agent| agent.to_string()),
                run.goal,
            ]
        };
        list.push(out, &item, cells)?;
    }
    list.finish(out)?;
    Ok(Exit::Success)
}
