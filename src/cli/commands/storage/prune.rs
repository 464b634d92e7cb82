//! `continuum prune`: moves old events to archive files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::PruneArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::Output;
use crate::cli::progress::StderrProgress;
use crate::model::text::counted;
use crate::ops::operator::export::archive::ArchiveError;
use crate::ops::operator::prune::{PruneError, Pruned, Pruner};
use crate::store::{Access, ProgressReporter};

pub fn run(home: &Home, args: &PruneArgs, out: &mut Output) -> CliResult {
    let config = home.config()?;
    let age = args.older_than.or(config.policy.prune.older_than).ok_or_else(|| {
        CliError::usage(
            "say what is old: add --older-than 90d, or set prune.older_than in the config",
        )
    })?;
    let archive = archive_directory(home, args.archive.archive.as_deref())?;
    let store = Arc::new(home.store_for(Access::Write, &config.policy)?);
    let mut pruner = Pruner::new(store, home.workspace()?, archive.clone(), age)?;
    let progress = StderrProgress::on_terminal();
    progress.begin("pruning events", None);
    let mut shown = 0;
    while pruner.step()? {
        progress.advance(pruner.pruned.events - shown);
        shown = pruner.pruned.events;
    }
    drop(progress);

    let Pruned { events, actions, archive_files, archive_bytes, file_snapshots } = pruner.pruned;
    let text = if pruner.pruned == Pruned::default() {
        "nothing is old enough to prune".into()
    } else {
        format!(
            "moved {} to {} ({}) in {}; reduced {} to their keys; deleted {}",
            counted(events, "event"),
            counted(archive_files, "file"),
            ByteSize(archive_bytes),
            archive.display(),
            counted(actions, "action"),
            counted(file_snapshots, "file snapshot"),
        )
    };
    let mut report = json!(pruner.pruned);
    report["archive"] = archive.to_string_lossy().into();
    out.json_or_line(&report, text)?;
    Ok(Exit::Success)
}

/// Returns the folder that --archive `named`, or else the config's.
pub fn archive_directory(home: &Home, named: Option<&Path>) -> Result<PathBuf, CliError> {
    match named {
        Some(directory) => Ok(directory.into()),
        None => Ok(home.config()?.archive_directory(&home.directory)),
    }
}

impl From<ArchiveError> for CliError {
    fn from(error: ArchiveError) -> Self {
        Self::error(error)
    }
}

impl From<PruneError> for CliError {
    fn from(error: PruneError) -> Self {
        match error {
            PruneError::Access(error) => error.into(),
            other => Self::error(other),
        }
    }
}
