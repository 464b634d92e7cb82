//! `continuum start` and `continuum runs`.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{List, Out, say};
use crate::ledger::operator::halt;
use crate::ledger::runs::{Start, StartRun};
use crate::model::ids::{Capability, RunId};
use crate::model::limits::Limits;
use crate::model::run::Opening;
use crate::model::text::closest;
use crate::store::Access;

pub async fn start(home: &Home, args: args::Start, out: &mut Out) -> Outcome {
    let args::Start { run, goal, tenant, agent, parent, a2a_task, capability } = args;
    let owner = agent.map(|name| {
        let config = home.config(false)?;
        if run != name.own_run() && config.policy.agent(run.as_str()).is_some() {
            return Err(Failure::usage(format!(
                "'{run}' is another agent's own run; choose another name"
            )));
        }
        Ok(config.policy.caller(config.agent(&name)?))
    });
    let owner = owner.transpose()?;
    let store = home
        .store(if parent.is_some() { Access::Write } else { Access::Create }, &Limits::default())?;
    let opening = Opening {
        tenant,
        parent_run_id: parent.clone(),
        a2a_task_id: a2a_task,
        capabilities: capability.iter().cloned().collect(),
        ..Opening::of(&goal)
    };
    let parent = parent.unwrap_or_else(RunId::system);
    match store.run(StartRun { owner, ..StartRun::by_hand(run.clone(), opening) }).await? {
        Start::Started => {
            let json = json!({"run_id": run, "goal": goal, "capabilities": capability});
            out.either(&json, format!("started the run '{run}'"))?;
            note_unused(home, &capability);
        }
        Start::Beyond(capability) => {
            return Err(Failure::usage(format!(
                "the run '{parent}' lacks {capability}, and a child never has more than its parent"
            )));
        }
        Start::ParentHalted(kind) => {
            return Err(Failure::error(format!(
                "the run '{parent}' is {kind}, and can have no new child"
            )));
        }
        Start::AlreadyExists => {
            return Err(Failure::error(format!(
                "the run '{run}' already exists; go on using it, or choose another name"
            )));
        }
        Start::Reserved => return Err(reserved(&run)),
        Start::NoParent => return Err(Failure::no_such_run(&parent)),
        Start::ParentClosed(status) => {
            return Err(Failure::error(format!(
                "the run '{parent}' is {status}; `continuum fork` branches from it"
            )));
        }
        Start::OtherTenant => {
            return Err(Failure::usage(format!(
                "the run '{parent}' is another tenant's, and a child has its parent's"
            )));
        }
    }
    Ok(Exit::Fine)
}

fn note_unused(home: &Home, granted: &[Capability]) {
    let Some(config) = granted.first().and_then(|_| home.config(false).ok()) else { return };
    let needed = Vec::from_iter(config.policy.passages().flat_map(|(_, it)| &it.capabilities));
    for capability in granted.iter().filter(|it| !needed.contains(it)) {
        let meant = closest(capability.as_str(), needed.iter().map(|it| it.as_str()));
        let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        say(format!("note: no rule asks for {capability}{hint}"));
    }
}

pub fn reserved(run: &RunId) -> Failure {
    Failure::usage(format!("'{run}' is the chain for events outside any run; choose another name"))
}

pub fn list(home: &Home, args: &args::Runs, out: &mut Out) -> Outcome {
    let ledger = home.ledger(Access::Read)?;
    let snapshot = ledger.snapshot()?;
    let mut list = List::new("runs", ["RUN", "STATUS", "CREATED", "EVENTS", "AGENT", "GOAL"]);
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
        let cells = || {
            [
                run.run_id.to_string(),
                halted
                    .filter(|_| run.is_open())
                    .map_or(run.status.to_string(), |kind| kind.to_string()),
                run.created_at.to_string(),
                events.to_string(),
                run.agent.map_or("-".into(), |agent| agent.to_string()),
                run.goal,
            ]
        };
        if list.push(out, &item, cells)?.is_break() {
            break;
        }
    }
    list.finish(out)?;
    Ok(Exit::Fine)
}
