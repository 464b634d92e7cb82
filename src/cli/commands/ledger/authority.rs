//! `continuum authority`: consumes and lists authorities. An authority is a permission that may be
//! used only once, such as an approval token.

use serde_json::json;

use crate::app::home::Home;
use crate::app::variables::run_or_inherited;
use crate::cli::args::AuthorityCommand;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{ListPrinter, Output};
use crate::ledger::operator::authority::ConsumeAuthority;
use crate::store::Access;

pub fn run(home: &Home, command: AuthorityCommand, out: &mut Output) -> CliResult {
    match command {
        AuthorityCommand::Consume { id, via, run_id } => {
            let run = run_or_inherited(run_id)?;
            consume(home, ConsumeAuthority { authority_id: id, run, via_action_id: via }, out)
        }
        AuthorityCommand::List => list(home, out),
    }
}

fn consume(home: &Home, command: ConsumeAuthority, out: &mut Output) -> CliResult {
    let id = command.authority_id.clone();
    let earlier = home
        .store(Access::Write)?
        .run_blocking(command)?
        .map_err(|missing| CliError::no_such_run(&missing.0))?;
    let state = match &earlier {
        Some(earlier) => format!("was already consumed in run '{}'", earlier.consumer_run_id),
        None => "is consumed: no claim or guarded request may carry it".into(),
    };
    out.json_or_line(
        &json!({"authority_id": id, "already_consumed": earlier.is_some()}),
        format!("the authority '{id}' {state}"),
    )?;
    Ok(if earlier.is_some() { Exit::AlreadyCompleted } else { Exit::Success })
}

fn list(home: &Home, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    let mut list = ListPrinter::new("authorities", ["AUTHORITY", "CONSUMED", "RUN", "VIA"]);
    for consumed in database.snapshot()?.authorities() {
        let consumed = consumed?;
        let cells = || {
            [
                consumed.authority_id.to_string(),
                consumed.consumed_at.to_string(),
                consumed.consumer_run_id.to_string(),
                consumed.via_action_id.map(String::from).unwrap_or_default(),
            ]
        };
        list.push(out, &consumed, cells)?;
    }
    list.finish(out)?;
    Ok(Exit::Success)
}
