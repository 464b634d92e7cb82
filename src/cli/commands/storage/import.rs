//! `continuum import`: brings the Python CONTINUUM's SQLite ledger into this one.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::audit::ImportArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say, warn};
use crate::cli::progress::StderrProgress;
use crate::model::text::{counted, printable};
use crate::ops::operator::python::import::{self as python_import, SourceError};
use crate::store::Access;

const MAX_WARNINGS: usize = 20;

pub fn run(home: &Home, args: &ImportArgs, out: &mut Output) -> CliResult {
    let read = python_import::read(
        &args.file,
        &args.prefix,
        &home.workspace()?,
        &StderrProgress::on_terminal(),
    );
    let source = read.map_err(|error| {
        let exit =
            if matches!(error, SourceError::Damaged(_)) { Exit::Integrity } else { Exit::Usage };
        CliError::new(exit, error).about(args.file.display())
    })?;
    let store = home.store(Access::Create)?;
    let report = python_import::import(&store, &source, &StderrProgress::on_terminal())?;
    for why in source.left_out.iter().take(MAX_WARNINGS) {
        warn(format!("left out {}", printable(why)));
    }
    if source.left_out.len() > MAX_WARNINGS {
        warn(format!("and {} more, which --json lists", source.left_out.len() - MAX_WARNINGS));
    }
    let mut json = json!(report);
    json["left_out"] = json!(source.left_out);
    json["keyless"] = json!(source.keyless());
    let text = match report.runs.len() as u64 {
        0 => "nothing to import: all of it is here".into(),
        runs => format!(
            "imported {} from {}: {} and {}",
            counted(runs, "run"),
            counted(report.events, "intact event"),
            counted(report.actions, "action"),
            counted(report.facts, "fact")
        ),
    };
    out.json_or_line(&json, text)?;
    if let Some(run) =
        source.runs.iter().find(|imported| imported.run.as_str() != imported.source_id)
    {
        say(format!(
            "note: runs have new names here, as '{}' is '{}'",
            printable(&run.source_id),
            run.run
        ));
    }
    if source.keyless() > 0 {
        warn(format!(
            "{} had no key there, so only a claim with the same arguments and no key is recognised as its repeat",
            counted(source.keyless(), "action")
        ));
    }
    if home.has_run_scoped_routes() {
        say(
            "note: a route has scope = \"run\", so what it completed is refused only in its own run; name that run with --run-id",
        );
    }
    if report.unknown > 0 {
        say(format!(
            "note: {} may have been performed there; `{} actions --status unknown` says how to settle each",
            counted(report.unknown, "action"),
            home.program
        ));
    }
    Ok(Exit::Success)
}
