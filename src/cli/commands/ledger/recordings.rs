//! `continuum recordings`: lists a durable run's recordings, or drops the newest of them.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::RecordingsArgs;
use crate::cli::commands::require_run;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::{ListPrinter, Output};
use crate::ledger::launches::dropping::DropRecordings;
use crate::model::ids::RunId;
use crate::model::text::counted;
use crate::ops::operator::recordings;
use crate::store::Access;

pub fn run(home: &Home, args: &RecordingsArgs, out: &mut Output) -> CliResult {
    match args.drop_after {
        Some(after) => drop_after(home, &args.run, after, out),
        None => list(home, &args.run, out),
    }
}

fn list(home: &Home, run: &RunId, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    let snapshot = database.snapshot()?;
    require_run(&*snapshot, Some(run))?;
    let headings = ["NUMBER", "LAUNCH", "KIND", "EFFECTS BEFORE", "BYTES", "TOKENS", "RULE"];
    let mut list = ListPrinter::new("recordings", headings);
    for recording in &recordings::list(&*snapshot, run)? {
        let cells = || {
            [
                recording.number.to_string(),
                recording.launch.to_string(),
                recording.kind.to_string(),
                recording.effects_before.to_string(),
                recording.bytes.to_string(),
                recording.tokens.map_or("-".into(), |tokens| tokens.to_string()),
                recording.rule.clone(),
            ]
        };
        list.push(out, recording, cells)?;
    }
    list.finish(out)?;
    Ok(Exit::Success)
}

fn drop_after(home: &Home, run: &RunId, after: u64, out: &mut Output) -> CliResult {
    let store = home.store(Access::Write)?;
    require_run(&*store.database().snapshot()?, Some(run))?;
    let dropped = store.run_blocking(DropRecordings { run: run.clone(), after })?;
    out.json_or_line(
        &json!({"run_id": run, "dropped": dropped}),
        format!("dropped {} of the run '{run}'", counted(dropped, "recording")),
    )?;
    Ok(Exit::Success)
}
