//! `continuum import`.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::audit::Import;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::cli::progress::Bar;
use crate::model::limits::Limits;
use crate::model::text::{counted, printable};
use crate::ops::operator::python_import::{self, SourceError};
use crate::store::Access;

const MAX_WARNINGS: usize = 20;

pub async fn run(home: &Home, args: &Import, out: &mut Out) -> Outcome {
    let read =
        python_import::read(&args.file, &args.prefix, &home.workspace()?, &Bar::on_terminal());
    let old = read.map_err(|error| {
        let exit =
            if matches!(error, SourceError::Damaged(_)) { Exit::Integrity } else { Exit::Usage };
        Failure { exit, message: error.to_string() }.about(args.file.display())
    })?;
    let store = home.store(Access::Create, &Limits::default())?;
    let report = python_import::import(&store, &old, &Bar::on_terminal())?;
    for why in old.left_out.iter().take(MAX_WARNINGS) {
        say(format!("warning: left out {}", printable(why)));
    }
    if old.left_out.len() > MAX_WARNINGS {
        say(format!("warning: and {} more, which --json lists", old.left_out.len() - MAX_WARNINGS));
    }
    let mut json = json!(report);
    (json["left_out"], json["keyless"]) = (json!(old.left_out), json!(old.keyless()));
    let words = match report.runs.len() as u64 {
        0 => "nothing to import: all of it is here".into(),
        runs => format!(
            "imported {} from {}: {} and {}",
            counted(runs, "run"),
            counted(report.events, "intact event"),
            counted(report.actions, "action"),
            counted(report.facts, "fact")
        ),
    };
    out.either(&json, words)?;
    if let Some(run) = old.runs.iter().find(|it| it.run.as_str() != it.source_id) {
        say(format!(
            "note: runs have new names here, as '{}' is '{}'",
            printable(&run.source_id),
            run.run
        ));
    }
    if old.keyless() > 0 {
        say(format!(
            "warning: {} had no key there, so only a claim with the same arguments and no key is recognised as its repeat",
            counted(old.keyless(), "action")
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
    Ok(Exit::Fine)
}
