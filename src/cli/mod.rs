//! The commands, and the wiring between the layers.

pub mod args;
pub mod commands;
pub mod exit;
mod help;
mod input;
pub mod output;
mod progress;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use crate::app::home::Home;
use crate::store::blocking;
use args::audit::Command as Audit;
use args::{Cli, Command};
use clap::FromArgMatches;
use commands::exec;
use commands::gateway;
use commands::harness;
use commands::ledger::actions;
use commands::ledger::authority;
use commands::ledger::budget;
use commands::ledger::claim;
use commands::ledger::events;
use commands::ledger::reconcile;
use commands::ledger::runs;
use commands::people;
use commands::ping;
use commands::recovery;
use commands::setup::ca;
use commands::setup::check;
use commands::setup::demo;
use commands::setup::doctor;
use commands::setup::env;
use commands::setup::generate;
use commands::setup::init;
use commands::setup::suggest;
use commands::storage::attest;
use commands::storage::audit;
use commands::storage::import;
use commands::storage::repair;
use commands::storage::transfer;
use exit::{Exit, Failure, Outcome};
use output::{Out, say};

use crate::gateway::listen::shards;
use crate::ledger::StoreError;
use crate::model::text::printable;
use crate::sandbox::{isolation, signals};
use crate::store::catch_panic;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    if let Some(code) = isolation::run_if_stage() {
        return code.into();
    }
    let exit =
        parse_arguments().and_then(|cli| run_contained(cli, run)).unwrap_or_else(|failure| {
            let lines: Vec<_> = failure.message.lines().map(printable).collect();
            say(format!("error: {}", lines.join("\n")));
            failure.exit
        });
    if exit == Exit::Interrupted {
        signals::die_interrupted();
    }
    ExitCode::from(exit.code())
}

/// An argument that is out of place is repeated in the error, unless it may hold a database's password.
fn parse_arguments() -> Result<Cli, Failure> {
    let mut words = Vec::from_iter(std::env::args_os());
    if words
        .first()
        .and_then(|it| Path::new(it).file_stem())
        .is_some_and(|it| it == "continuum-mcp")
    {
        words.insert(1, "mcp".into());
    }
    let matches = help::command().try_get_matches_from(words);
    matches.and_then(|mut it| Cli::from_arg_matches_mut(&mut it)).map_err(|error| {
        let message = error.to_string();
        let is_repeated_url = |word: String| {
            let start = word.to_ascii_lowercase().find("postgres").filter(|_| word.contains("://"));
            start.is_some_and(|start| message.contains(&word[start..]))
        };
        if !std::env::args_os().map(|word| word.to_string_lossy().into()).any(is_repeated_url) {
            error.exit();
        }
        Failure::usage("a database's URL goes after --db, or after `migrate --to`")
    })
}

/// Runs the command, gives a panic its cause, and marks the ledger if the command met damage in it.
fn run_contained(cli: Cli, run: fn(Cli) -> Outcome) -> Outcome {
    let global = cli.global.clone();
    let is_gate = matches!(cli.command, Command::Harness(args::harness::Command::Gate(_)));
    // These commands read a second store too, which may be the damaged one.
    let has_two_stores = matches!(
        cli.command,
        Command::Migrate(_) | Command::Repair(_) | Command::Audit(Audit::Import(_))
    );
    let outcome = catch_panic(|| run(cli)).unwrap_or_else(|| {
        Err(Home::find(&global).map_or(StoreError::Internal, |home| home.explain_panic()).into())
    });
    outcome.map_err(|failure| {
        if !has_two_stores && let Ok(home) = Home::find(&global) {
            home.note_damage(&failure);
        }
        // A harness takes any other exit code from the gate as leave to call the tool.
        if is_gate { Failure::usage(failure.message) } else { failure }
    })
}

fn run(cli: Cli) -> Outcome {
    let runtime = shards::runtime()?;
    let mut out = Out::new(cli.global.json);
    let outcome = {
        let _entered = runtime.enter();
        blocking::wait(dispatch(cli, &mut out))
    };
    runtime.shutdown_timeout(shards::SHUTDOWN_WAIT);
    out.flush()?;
    outcome
}

async fn dispatch(cli: Cli, out: &mut Out) -> Outcome {
    let home = || Home::find(&cli.global);
    match cli.command {
        Command::Gateway(args) => gateway::run(&home()?, args, out.is_json).await,
        Command::Generate(what) => generate::run(what, out),
        Command::Demo => demo::run(out).await,
        Command::DemoAgent { url, order } => demo::agent::run(&url, order, out).await,
        Command::Init(args) => init::run(&home()?, &args, out),
        Command::Reconcile(args) => reconcile::run(&home()?, args, out).await,
        Command::Budget(args) => budget::run(&home()?, &args, out).await,
        Command::Authority(command) => authority::run(&home()?, command, out).await,
        Command::Env(args) => env::run(&home()?, &args, out),
        Command::Exec(args) => exec::run(&home()?, &args, out.is_json).await,
        Command::Doctor => doctor::run(&home()?, out).await,
        Command::Ping => ping::run(&home()?, out).await,
        Command::Ca { command } => ca::run(&home()?, command.unwrap_or(args::Ca::Show), out),
        Command::Suggest(args) => suggest::run(&home()?, &args, out),
        Command::Check(args) => check::run(&home()?, &args, out).await,
        Command::Claim(args) => claim::run(&home()?, args, out).await,
        Command::Actions(args) => actions::list(&home()?, args, out),
        Command::Resolve(args) => actions::resolve(&home()?, args, out).await,
        Command::Start(args) => runs::start(&home()?, args, out).await,
        Command::Runs(args) => runs::list(&home()?, &args, out),
        Command::Events(args) => events::run(&home()?, &args, out),
        Command::Export(args) => audit::export(&home()?, &args, out),
        Command::Backup(args) => transfer::backup(&home()?, args, out),
        Command::Migrate(args) => transfer::migrate(&home()?, args, out),
        Command::Repair(args) => repair::run(&home()?, &args, out).await,
        Command::Verify(args) => audit::verify(&home()?, &args, out),
        Command::Recovery(command) => recovery::run(&home()?, command, out).await,
        Command::People(command) => people::run(&home()?, command, out).await,
        Command::Harness(command) => harness::run(home(), command, out).await,
        Command::Audit(Audit::Compact { run, .. }) => audit::compact(&home()?, &run, out).await,
        Command::Audit(Audit::AttestKeygen(args)) => attest::keygen(args, out),
        Command::Audit(Audit::Attest(args)) => attest::sign(&home()?, args, out),
        Command::Audit(Audit::AttestVerify(args)) => attest::verify(&home()?, &args, out),
        Command::Audit(Audit::Import(args)) => {
            import::run(&Home { is_importing: true, ..home()? }, &args, out).await
        }
    }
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
            let failure = run_contained(cli, |_| panic!("a bug")).unwrap_err();
            assert_eq!(failure.exit.code(), code);
            assert!(failure.message.starts_with("an internal error"), "{}", failure.message);
        }
        open().unwrap();
    }
}
