//! The recovery commands.

mod changes;
mod state;
mod verdict;
mod wording;

use std::collections::BTreeMap;

use crate::app::home::Home;
use crate::cli::args::recovery::{Command, Versions};
use crate::cli::exit::{Failure, Outcome};
use crate::cli::output::Out;
use crate::model::ids::Name;

pub async fn run(home: &Home, command: Command, out: &mut Out) -> Outcome {
    match command {
        Command::Resume(args) => verdict::resume(home, args, out).await,
        Command::Validate(args) => verdict::validate(home, args, out),
        Command::ShowContract(args) => verdict::show_contract(home, args, out),
        Command::Confirm(args) => verdict::confirm(home, args, out).await,
        Command::Tree(args) => verdict::tree(home, args, out),
        Command::Record(args) => changes::record(home, args, out).await,
        Command::Checkpoint(args) => changes::checkpoint(home, args, out).await,
        Command::Complete(args) => changes::complete(home, args, out).await,
        Command::Fork(args) => changes::fork(home, args, out).await,
        Command::Rewind(args) => changes::rewind(home, args, out).await,
        Command::Status(args) => state::status(home, &args, out),
        Command::Inspect(args) => state::inspect(home, &args, out),
        Command::Health { run } => state::health(home, &run, out),
        Command::History { run } => state::history(home, &run, out),
        Command::Diff(args) => state::diff(home, &args, out),
        Command::Replay(args) => state::replay(home, &args, out),
    }
}

pub fn environment(versions: Versions) -> Result<BTreeMap<Name, String>, Failure> {
    let mut env = BTreeMap::new();
    for (name, version) in versions.env {
        if env.insert(name.clone(), version.clone()).is_some_and(|other| other != version) {
            return Err(Failure::usage(format!("--env gives two versions of '{name}'; keep one")));
        }
    }
    Ok(env)
}
