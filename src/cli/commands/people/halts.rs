//! `continuum freeze`, `thaw` and `revoke`, which stop an agent or a run, or let it go on.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::people::{HaltArgs, HaltTargetArgs};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say};
use crate::ledger::operator::halt;
use crate::model::halt::{HaltKind, HaltOrder, HaltTarget};
use crate::model::text::counted;
use crate::ops::operator::halt_target;
use crate::ops::operator::halts;
use crate::store::{Access, Snapshot};

/// Freezes or revokes the target, or thaws it if `kind` is `None`.
pub fn set(home: &Home, args: HaltArgs, kind: Option<HaltKind>, out: &mut Output) -> CliResult {
    let store = home.store(Access::Write)?;
    let target = find_target(home, args.target, &*store.database().snapshot()?)?;
    let order =
        HaltOrder { target: target.clone(), with: None, reason: args.reason, operator: None };
    let changed = halts::set_halt(&store, order, kind)?;

    let with_descendants = match changed.iter().filter(|halted| **halted != target).count() {
        0 => String::new(),
        count => format!(", with {}", counted(count as u64, "descendant")),
    };
    let text = match kind {
        None if changed.is_empty() => format!("{target} was not frozen"),
        None => format!("{target} is thawed{with_descendants}"),
        Some(kind) => format!("{target} is {kind}{with_descendants}; nothing new is sent for it"),
    };
    let mut json = json!(target);
    json["status"] = json!(kind.map_or("thawed".into(), |kind| kind.to_string()));
    json["changed"] = json!(changed);
    out.json_or_line(&json, text)?;

    let snapshot = store.database().snapshot()?;
    let HaltTarget::Run(run) = target else { return Ok(Exit::Success) };
    match (snapshot.run(&run)?, kind) {
        // A run that was thawed may still be stopped by a halt on its agent.
        (Some(run), None) => {
            if let Some(halt) = halt::on_run(&run, &*snapshot)? {
                say(format!("note: {} is still {}", halt.order.target, halt.kind));
            }
        }
        _ => say("note: its agent can go on in another run; --agent stops an agent in all of them"),
    }
    Ok(Exit::Success)
}

fn find_target(
    home: &Home,
    args: HaltTargetArgs,
    snapshot: &Snapshot,
) -> Result<HaltTarget, CliError> {
    // A broken config must not keep an operator from stopping an agent.
    let policy = home.config().map(|config| config.policy).unwrap_or_default();
    let target = match args {
        HaltTargetArgs { agent: Some(agent), .. } => halt_target::agent(agent, &policy, snapshot),
        HaltTargetArgs { run_id: Some(run), .. } => Some(HaltTarget::Run(run)),
        HaltTargetArgs { name, .. } => {
            name.map(|name| halt_target::agent_or_run(name, &policy, snapshot))
        }
    };
    target.ok_or_else(|| {
        CliError::usage(
            "neither the config nor any run has that agent; `continuum runs` shows whose each is",
        )
    })
}
