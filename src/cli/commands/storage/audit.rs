//! `continuum export`, `verify` and `compact`: writing out the log, checking it and archiving it.

use std::io::{self, IsTerminal};

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::{RunFilterArgs, VerifyArgs};
use crate::cli::commands::require_run;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::open_input;
use crate::cli::output::{Output, say};
use crate::cli::progress::StderrProgress;
use crate::model::chain::{Audit, Violation, ViolationKind};
use crate::model::ids::RunId;
use crate::model::text::counted;
use crate::ops::operator::{compact, export};
use crate::store::{Access, ProgressReporter};

pub fn export(home: &Home, args: &RunFilterArgs, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    require_run(&*database.snapshot()?, args.run.as_ref())?;
    // If the export goes to the terminal, a progress bar would be drawn over its lines.
    let progress: &dyn ProgressReporter =
        if io::stdout().is_terminal() { &() } else { &StderrProgress::on_terminal() };
    export::export::<CliError>(&database, args.run.as_ref(), out, progress)?;
    Ok(Exit::Success)
}

pub fn verify(home: &Home, args: &VerifyArgs, out: &mut Output) -> CliResult {
    let audit = match &args.file {
        Some(path) => {
            export::verify(open_input(path)?, &StderrProgress::on_terminal(), &mut |_, _| {})
                .map_err(|error| CliError::error(error).about(path.display()))
        }
        None => verify_store(home, args.filter.run.as_ref()),
    };
    let Audit { checked, violation } = match audit {
        // A ledger that is too damaged to read is a finding of this command, and not its failure.
        Err(CliError { exit: Exit::Integrity | Exit::Damaged, message }) => Audit {
            checked: 0,
            violation: Some(Violation::new(ViolationKind::UnreadableRecord, message)),
        },
        other => other?,
    };
    let text = match &violation {
        Some(violation) => format!("not intact: {violation}"),
        None if args.file.is_some() => format!("intact: {} checked", counted(checked, "event")),
        None => {
            format!("intact: {} checked, and the indexes match the log", counted(checked, "event"))
        }
    };
    out.json_or_line(
        &json!({"ok": violation.is_none(), "checked": checked, "violations": violation.as_slice()}),
        text,
    )?;
    if args.file.is_none()
        && violation.as_ref().is_some_and(|violation| violation.kind.can_free_a_key())
    {
        say(
            "next: nothing is sent from this ledger now; stop its gateways and run `continuum repair`",
        );
    }
    Ok(if violation.is_some() { Exit::Integrity } else { Exit::Success })
}

/// Verifies the ledger, or one run in it. Damage is marked on the ledger here, because `verify`
/// reports it as a finding, which `main` does not mark.
fn verify_store(home: &Home, run: Option<&RunId>) -> Result<Audit, CliError> {
    let database = home.database(Access::Read)?;
    let verified = database.contain_panic(|| {
        let snapshot = database.snapshot()?;
        require_run(&*snapshot, run)?;
        Ok::<_, CliError>(database.verify(&*snapshot, run, &StderrProgress::on_terminal())?)
    });
    if let Err(error) = &verified
        && let Some(damage) = error.unmarked_damage()
    {
        home.mark_damaged(damage);
    }
    verified
}

pub fn compact(home: &Home, run: &RunId, out: &mut Output) -> CliResult {
    let store = home.store(Access::Write)?;
    let archived = compact::compact(&store, run, &StderrProgress::on_terminal())?;
    let text = format!("moved {} of the run '{run}' to the archive", counted(archived, "event"));
    out.json_or_line(&json!({"run_id": run, "archived": archived}), text)?;
    Ok(Exit::Success)
}
