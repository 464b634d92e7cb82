//! The commands that watch a run, and show what has been found.

mod advice;
mod catalog;
mod follow;

use crate::app::home::Home;
use crate::cli::args::watch::WatchCommand;
use crate::cli::exit::CliResult;
use crate::cli::output::Output;

pub fn run(home: &Home, command: WatchCommand, out: &mut Output) -> CliResult {
    match command {
        WatchCommand::Watch(args) => follow::run(home, &args, out),
        WatchCommand::Advice(args) => advice::run(home, &args, out),
        WatchCommand::Catalog(args) => catalog::run(home, &args, out),
    }
}
