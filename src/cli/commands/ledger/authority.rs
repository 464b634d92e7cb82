//! `continuum authority`.

use serde_json::json;

use crate::app::home::{Home, run_or_inherited};
use crate::cli::args::Authority;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{List, Out};
use crate::ledger::operator::authority::Consume;
use crate::model::limits::Limits;
use crate::store::Access;

pub async fn run(home: &Home, command: Authority, out: &mut Out) -> Outcome {
    let Authority::Consume { id, via, run_id } = command else { return list(home, out) };
    let consume =
        Consume { authority_id: id.clone(), run: run_or_inherited(run_id)?, via_action_id: via };
    let earlier = home
        .store(Access::Write, &Limits::default())?
        .run(consume)
        .await?
        .map_err(|missing| Failure::no_such_run(&missing.0))?;
    let words = match &earlier {
        Some(earlier) => format!("was already consumed in run '{}'", earlier.consumer_run_id),
        None => "is consumed: no claim or guarded request may carry it".into(),
    };
    out.either(
        &json!({"authority_id": id, "already_consumed": earlier.is_some()}),
        format!("the authority '{id}' {words}"),
    )?;
    Ok(if earlier.is_some() { Exit::AlreadyCompleted } else { Exit::Fine })
}

fn list(home: &Home, out: &mut Out) -> Outcome {
    let ledger = home.ledger(Access::Read)?;
    let mut list = List::new("authorities", ["AUTHORITY", "CONSUMED", "RUN", "VIA"]);
    for it in ledger.snapshot()?.authorities() {
        let it = it?;
        let via = it.via_action_id.map(String::from).unwrap_or_default();
        let cells = || {
            [
                it.authority_id.to_string(),
                it.consumed_at.to_string(),
                it.consumer_run_id.to_string(),
                via,
            ]
        };
        if list.push(out, &it, cells)?.is_break() {
            break;
        }
    }
    list.finish(out)?;
    Ok(Exit::Fine)
}
