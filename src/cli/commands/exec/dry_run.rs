//! `exec --dry-run`: the copy of the ledger that it works on, the list that it prints, and the plan
//! that it can draft.

use std::path::Path;

use tempfile::TempDir;

use crate::app::home::{Home, LEDGER_NAME, create_new};
use crate::cli::exit::CliError;
use crate::cli::output::{say, warn};
use crate::gateway::telemetry::tally::{Rehearsed, RehearsedVerdict, RequestCounts};
use crate::model::ids::RunId;
use crate::model::text::counted;
use crate::ops::operator::report::in_one_line;
use crate::policy::Policy;
use crate::policy::suggest::plan;
use crate::store::{Access, Database, Location, transfer};

/// A home whose ledger is a copy, which is deleted when this is dropped.
pub struct ScratchLedger {
    pub home: Home,
    _directory: TempDir,
}

impl ScratchLedger {
    /// Makes the copy inside the home, where an isolated command cannot read it.
    pub fn copy_of(home: &Home) -> Result<Self, CliError> {
        home.create()?;
        let prefix = format!("{LEDGER_NAME}-dry-run-");
        let directory = tempfile::Builder::new().prefix(&prefix).tempdir_in(&home.directory)?;
        let path = directory.path().join(LEDGER_NAME);
        let db = Location::File(path.clone());
        match home.database_if_any(Access::Read)? {
            Some(ledger) => drop(transfer::backup(&ledger, &path, &()).map_err(CliError::error)?),
            None => drop(Database::open(&db, Access::Create).map_err(CliError::error)?),
        }
        Ok(Self { home: Home { db, ..home.clone() }, _directory: directory })
    }
}

/// Says what a real run would have done with each guarded request, and how many others passed.
pub fn describe(counts: &RequestCounts) -> Vec<String> {
    let line = |request: &Rehearsed| {
        let Rehearsed { verdict, action_type, key, shown, reason } = request;
        let words = match verdict {
            RehearsedVerdict::Send => "would send  ",
            RehearsedVerdict::Hold => "would hold  ",
            RehearsedVerdict::Replay => "would replay",
            RehearsedVerdict::Refuse => "would refuse",
        };
        let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!(
            "{}{reason}",
            format!("  {words} {action_type} '{key}' {}", in_one_line(shown)).trim_end()
        )
    };
    let mut lines = vec![format!(
        "continuum: this was a dry run, so no guarded request was sent; allowed traffic passes as usual ({})",
        counted(counts.allowed, "request")
    )];
    lines.extend(counts.rehearsed.iter().map(line));
    if counts.unlisted > 0 {
        lines.push(format!("  and {}", counted(counts.unlisted, "more request")));
    }
    lines
}

/// Writes a plan for the requests that were not refused.
pub fn write_draft(
    path: &Path,
    counts: &RequestCounts,
    run: &RunId,
    policy: &Policy,
) -> Result<(), CliError> {
    let admitted = counts
        .rehearsed
        .iter()
        .filter(|request| !matches!(request.verdict, RehearsedVerdict::Refuse));
    let effects: Vec<_> = admitted.map(|request| (&request.action_type, &request.key)).collect();
    let Some(text) = plan::draft(&format!("The work of '{run}'"), &effects, policy) else {
        warn("no plan was drafted, since no guarded request would have been sent");
        return Ok(());
    };
    if !create_new(path, &text).map_err(|error| CliError::error(error).about(path.display()))? {
        return Err(
            CliError::error("it exists already, so no plan was drafted").about(path.display())
        );
    }
    if counts.unlisted > 0 {
        warn(format!("the draft lacks the last {}", counted(counts.unlisted, "request")));
    }
    say(format!(
        "continuum: drafted {}; edit it, and then run `continuum plan check`",
        path.display()
    ));
    Ok(())
}
