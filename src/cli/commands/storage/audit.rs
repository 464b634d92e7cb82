//! `continuum export`, `verify` and `compact`: writing out the log, checking it and archiving it.

use std::io::{self, BufRead, IsTerminal};
use std::path::Path;

use serde_json::json;

use super::prune::archive_directory;
use crate::app::home::Home;
use crate::cli::args::{ExportArgs, VerifyArgs};
use crate::cli::commands::require_run;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::input::open_input;
use crate::cli::output::{Output, say};
use crate::cli::progress::StderrProgress;
use crate::model::chain::{Audit, Violation, ViolationKind};
use crate::model::ids::RunId;
use crate::model::text::counted;
use crate::ops::operator::export::Extent;
use crate::ops::operator::export::archive::{self, ArchiveError};
use crate::ops::operator::{compact, export};
use crate::store::{Access, ProgressReporter};

pub fn export(home: &Home, args: &ExportArgs, out: &mut Output) -> CliResult {
    let database = home.database(Access::Read)?;
    let run = args.filter.run.as_ref();
    require_run(&*database.snapshot()?, run)?;
    // A ledger that was never pruned can be exported even if the config does not load.
    let is_pruned = database.snapshot()?.prune_mark().is_ok_and(|mark| mark.through > 0);
    let archive = (is_pruned && !args.without_pruned)
        .then(|| archive_directory(home, args.archive.archive.as_deref()));
    let archive = archive.transpose()?;
    // If the export goes to the terminal, a progress bar would be drawn over its lines.
    let progress: &dyn ProgressReporter =
        if io::stdout().is_terminal() { &() } else { &StderrProgress::on_terminal() };
    export::export::<CliError>(&database, run, archive.as_deref(), out, progress)?;
    Ok(Exit::Success)
}

pub fn verify(home: &Home, args: &VerifyArgs, out: &mut Output) -> CliResult {
    let audit = match &args.file {
        Some(path) => verify_file(path, args.without_pruned),
        None => verify_store(home, args.filter.run.as_ref()),
    };
    let Audit { checked, mut violation } = match audit {
        // A ledger that is too damaged to read is a finding of this command, and not its failure.
        Err(CliError { exit: Exit::Integrity | Exit::Damaged, message }) => Audit {
            checked: 0,
            violation: Some(Violation::new(ViolationKind::UnreadableRecord, message)),
        },
        other => other?,
    };
    let mut archived = None;
    if let Some(named) = args.archive.as_ref().filter(|_| violation.is_none()) {
        (archived, violation) = verify_archive(home, named.as_deref())?;
    }
    let mut text = match &violation {
        Some(violation) => format!("not intact: {violation}"),
        None if args.file.is_some() => format!("intact: {} checked", counted(checked, "event")),
        None => {
            format!("intact: {} checked, and the indexes match the log", counted(checked, "event"))
        }
    };
    let mut report =
        json!({"ok": violation.is_none(), "checked": checked, "violations": violation.as_slice()});
    if let Some(count) = archived {
        report["archived"] = count.into();
        if violation.is_none() {
            text += &format!("; so are {} in archive files", counted(count, "event"));
        }
    }
    out.json_or_line(&report, text)?;
    if args.file.is_none()
        && archived.is_none()
        && violation.as_ref().is_some_and(|violation| violation.kind.can_free_a_key())
    {
        say(
            "next: nothing is sent from this ledger now; stop its gateways and run `continuum repair`",
        );
    }
    Ok(if violation.is_some() { Exit::Integrity } else { Exit::Success })
}

fn verify_file(path: &Path, is_part: bool) -> Result<Audit, CliError> {
    let failed = |error| CliError::error(error).about(path.display());
    let (lines, extent): (Box<dyn BufRead>, _) = if path.extension() == Some("zst".as_ref()) {
        (Box::new(archive::open(path).map_err(failed)?), Extent::Part)
    } else {
        (open_input(path)?, if is_part { Extent::Part } else { Extent::Whole })
    };
    export::verify(lines, extent, &StderrProgress::on_terminal(), &mut |_, _, _| {}).map_err(failed)
}

/// Checks the archive files against the ledger. Returns how many events passed, and the first flaw.
fn verify_archive(
    home: &Home,
    named: Option<&Path>,
) -> Result<(Option<u64>, Option<Violation>), CliError> {
    let mark = home.database(Access::Read)?.snapshot()?.prune_mark()?;
    let mut count = 0;
    let read = archive::read(&archive_directory(home, named)?, mark, &mut |events| {
        count += events.len() as u64;
        Ok::<_, ArchiveError>(())
    });
    let violation = read.err().map(|error| {
        let kind = match &error {
            ArchiveError::Io { .. } => ViolationKind::UnreadableRecord,
            ArchiveError::Missing { .. } => ViolationKind::SequenceGap,
            ArchiveError::Damaged { violation, .. } => violation.kind,
        };
        Violation::new(kind, error.to_string())
    });
    Ok((Some(count), violation))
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
