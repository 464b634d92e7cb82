//! The command line. A command parses its arguments, calls the layers below, prints the result and
//! picks an exit code. The rules that it obeys live in those layers.
//!
//! `args/` declares the arguments, `commands/` has the commands, and `exit.rs` has the exit codes.
//!
//! Commands are plain blocking functions on the main thread. A command that needs something async,
//! such as a server or a probe, waits for it with [`blocking::wait`](crate::store::blocking::wait).

mod args;
mod commands;
mod config_file;
mod exit;
mod help;
mod input;
mod output;
mod presets;
mod progress;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::FromArgMatches;

use self::args::audit::AuditCommand;
use self::args::harness::HarnessCommand;
use self::args::{Cli, CliCommand, GlobalArgs};
use self::exit::{CliError, CliResult, Exit};
use self::output::{Output, printable_lines, say};
use crate::app::errors::HomeError;
use crate::app::home::{Home, HomeOptions};
use crate::app::signals::suspend_only_between_commits;
use crate::gateway::listen::shards;
use crate::ledger::StoreError;
use crate::sandbox::{isolation, signals};
use crate::store::{catch_panic, wait_for_closes};

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    // `exec --isolate` starts this same binary to set up its namespaces. That is not a command.
    if let Some(code) = isolation::run_if_stage() {
        return code.into();
    }
    let exit = match parse_arguments().and_then(|cli| run_contained(cli, run)) {
        Ok(exit) => exit,
        Err(error) => {
            say(format!("error: {}", printable_lines(&error.message)));
            error.exit
        }
    };
    if exit == Exit::Interrupted {
        signals::die_interrupted();
    }
    ExitCode::from(exit.code())
}

/// Parses the process's arguments. On a mistake, and for `--help`, clap prints and exits.
fn parse_arguments() -> Result<Cli, CliError> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let program = arguments.first().and_then(|program| Path::new(program).file_stem());
    if program.is_some_and(|name| name == "continuum-mcp") {
        arguments.insert(1, "mcp".into());
    }
    let matches = help::command().try_get_matches_from(arguments);
    match matches.and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches)) {
        Ok(cli) => Ok(cli),
        Err(error) if quotes_database_url(&error.to_string()) => {
            Err(CliError::usage("a database's URL goes after --db, or after `migrate --to`"))
        }
        Err(error) => error.exit(),
    }
}

/// Returns whether one of clap's messages repeats a PostgreSQL URL from the arguments. Such a
/// message must not be shown, since the URL may hold a password.
fn quotes_database_url(message: &str) -> bool {
    std::env::args_os().any(|argument| {
        let argument = argument.to_string_lossy();
        let Some(start) = argument.to_ascii_lowercase().find("postgres") else { return false };
        argument.contains("://") && message.contains(&argument[start..])
    })
}

fn find_home(global: &GlobalArgs) -> Result<Home, HomeError> {
    let GlobalArgs { home, config, db, .. } = global.clone();
    Home::find(&HomeOptions { home, config, db })
}

/// Runs the command through `run`, and deals with the ways in which it can fail. A panic becomes an
/// error that names its cause, and damage that the command met is marked on the ledger.
fn run_contained(cli: Cli, run: fn(Cli) -> CliResult) -> CliResult {
    let global = cli.global.clone();
    let is_gate = matches!(cli.command, CliCommand::Harness(HarnessCommand::Gate(_)));
    // These commands read a second store too, which may be the damaged one.
    let has_two_stores = matches!(
        cli.command,
        CliCommand::Migrate(_) | CliCommand::Repair(_) | CliCommand::Audit(AuditCommand::Import(_))
    );
    let error: CliError = match catch_panic(|| run(cli)) {
        Some(Ok(exit)) => return Ok(exit),
        Some(Err(error)) => error,
        None => find_home(&global).map_or(StoreError::Internal, |home| home.explain_panic()).into(),
    };
    if !has_two_stores
        && let Some(damage) = error.unmarked_damage()
        && let Ok(home) = find_home(&global)
    {
        home.mark_damaged(damage);
    }
    // A harness blocks the tool only if the gate exits with 2. Any other code lets the call through.
    if is_gate { Err(CliError::usage(error.message)) } else { Err(error) }
}

/// Runs the command with an async runtime at hand, and flushes what it printed.
fn run(cli: Cli) -> CliResult {
    suspend_only_between_commits()?;
    let runtime = shards::runtime()?;
    let mut out = Output::new(cli.global.json);
    let result = {
        let _entered = runtime.enter();
        commands::dispatch(cli.command, || find_home(&cli.global), &mut out)
    };
    runtime.shutdown_timeout(shards::SHUTDOWN_WAIT);
    wait_for_closes();
    out.flush()?;
    result
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::store::{Access, Database, Location};

    #[test]
    fn a_panic_on_a_sound_ledger_is_an_internal_error_and_still_closes_the_gate() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ledger");
        let open = || Database::open(&Location::File(path.clone()), Access::Create).map(drop);
        open().unwrap();
        for (command, code) in [("runs", 1), ("gate", 2)] {
            let cli = Cli::parse_from(["continuum", command, "--db", path.to_str().unwrap()]);
            let error = run_contained(cli, |_| panic!("a bug")).unwrap_err();
            assert_eq!(error.exit.code(), code);
            assert!(error.message.starts_with("an internal error"), "{}", error.message);
        }
        open().unwrap();
    }
}
