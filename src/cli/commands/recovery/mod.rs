//! The commands that record a run's state, read it back, and judge whether the run may resume.

mod changes;
mod state;
mod verdict;
mod wording;

use std::collections::BTreeMap;

use crate::app::home::Home;
use crate::cli::args::recovery::{RecoveryCommand, VersionArgs};
use crate::cli::exit::{CliError, CliResult};
use crate::cli::output::Output;
use crate::model::ids::Name;

pub fn run(home: &Home, command: RecoveryCommand, out: &mut Output) -> CliResult {
    match command {
        RecoveryCommand::Resume(args) => verdict::resume(home, args, out),
        RecoveryCommand::Validate(args) => verdict::validate(home, args, out),
        RecoveryCommand::ShowContract(args) => verdict::show_contract(home, args, out),
        RecoveryCommand::Confirm(args) => verdict::confirm(home, args, out),
        RecoveryCommand::Tree(args) => verdict::tree(home, args, out),
        RecoveryCommand::Record(args) => changes::record(home, args, out),
        RecoveryCommand::Checkpoint(args) => changes::checkpoint(home, args, out),
        RecoveryCommand::Complete(args) => changes::complete(home, args, out),
        RecoveryCommand::Fork(args) => changes::fork(home, args, out),
        RecoveryCommand::Rewind(args) => changes::rewind(home, args, out),
        RecoveryCommand::Status(args) => state::status(home, &args, out),
        RecoveryCommand::Inspect(args) => state::inspect(home, &args, out),
        RecoveryCommand::Health { run } => state::health(home, &run, out),
        RecoveryCommand::History { run } => state::history(home, &run, out),
        RecoveryCommand::Diff(args) => state::diff(home, &args, out),
        RecoveryCommand::Replay(args) => state::replay(home, &args, out),
    }
}

/// Collects the `--env NAME=VERSION` flags. A name may be repeated only with the same version.
pub fn dependency_versions(versions: VersionArgs) -> Result<BTreeMap<Name, String>, CliError> {
    let mut env = BTreeMap::new();
    for (name, version) in versions.env {
        if env.insert(name.clone(), version.clone()).is_some_and(|other| other != version) {
            return Err(CliError::usage(format!("--env gives two versions of '{name}'; keep one")));
        }
    }
    Ok(env)
}
