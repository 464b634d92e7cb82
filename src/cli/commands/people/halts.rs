//! `continuum freeze`, `thaw` and `revoke`.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::people::{self as args, Target};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::ledger::operator::halt;
use crate::model::halt::{HaltKind, Halted, Order};
use crate::model::ids::AgentName;
use crate::model::limits::Limits;
use crate::model::text::counted;
use crate::ops::operator::halts;
use crate::store::{Access, Snapshot};

pub async fn rule(
    home: &Home,
    args: args::Order,
    kind: Option<HaltKind>,
    out: &mut Out,
) -> Outcome {
    let store = home.store(Access::Write, &Limits::default())?;
    let target = find(home, args.target, &*store.ledger().snapshot()?)?;
    let order = Order { target: target.clone(), with: None, reason: args.reason, operator: None };
    let changed = halts::rule(&store, order, kind)?;

    let state = kind.map_or("thawed".into(), |kind| kind.to_string());
    let others = changed.iter().filter(|it| **it != target).count() as u64;
    let with = if others > 0 {
        format!(", with {}", counted(others, "descendant"))
    } else {
        String::new()
    };
    let words = match (kind, changed.is_empty()) {
        (None, true) => format!("{target} was not frozen"),
        (None, false) => format!("{target} is thawed{with}"),
        (Some(kind), _) => format!("{target} is {kind}{with}; nothing new is sent for it"),
    };
    let mut json = json!(target);
    (json["status"], json["changed"]) = (json!(state), json!(changed));
    out.either(&json, words)?;

    let snapshot = store.ledger().snapshot()?;
    let Halted::Run(run) = target else { return Ok(Exit::Fine) };
    match (snapshot.run(&run)?, kind) {
        (Some(run), None) => halt::on_run(&run, &*snapshot)?
            .iter()
            .for_each(|it| say(format!("note: {} is still {}", it.order.target, it.kind))),
        _ => say("note: its agent can go on in another run; --agent stops an agent in all of them"),
    }
    Ok(Exit::Fine)
}

/// A misspelt agent must not pass for one that is stopped. A broken config stops nobody from stopping one.
fn find(home: &Home, target: Target, snapshot: &Snapshot) -> Result<Halted, Failure> {
    let policy = home.config(false).map(|config| config.policy).unwrap_or_default();
    let is_known = |name: &AgentName| {
        let has_run =
            || snapshot.runs().any(|run| run.is_ok_and(|it| it.agent.as_ref() == Some(name)));
        let is_halted =
            || halt::find(&Halted::Agent(name.clone()), snapshot).is_ok_and(|it| it.is_some());
        policy.agent(name.as_str()).is_some() || is_halted() || has_run()
    };
    match target {
        Target { agent: Some(agent), .. } if is_known(&agent) => Ok(Halted::Agent(agent)),
        Target { run_id: Some(run), .. } => Ok(Halted::Run(run)),
        Target { name: Some(name), .. } => {
            Ok(name.as_str().parse().ok().filter(is_known).map_or(Halted::Run(name), Halted::Agent))
        }
        _ => Err(Failure::usage(
            "neither the config nor any run has that agent; `continuum runs` shows whose each is",
        )),
    }
}
