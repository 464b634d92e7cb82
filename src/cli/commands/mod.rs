//! What each command does once its arguments are parsed.

mod exec;
mod gateway;
mod harness;
mod ledger;
mod people;
mod ping;
mod plan;
mod recovery;
mod setup;
mod storage;
mod watch;

use self::ledger::{
    actions, authority, budget, caps, claim, events, reconcile, recordings, report, runs, undo,
};
use self::setup::{benchmark, ca, check, demo, doctor, env, generate, init, suggest};
use self::storage::{attest, audit, import, prune, repair, transfer};
use super::args::audit::AuditCommand;
use super::args::{CaCommand, CliCommand};
use super::exit::{CliError, CliResult};
use super::output::Output;
use crate::app::errors::HomeError;
use crate::app::home::Home;
use crate::model::ids::RunId;
use crate::store::Snapshot;

/// Runs a command. `home` is called only by the commands that need a home, so that the others work
/// even where none can be found.
pub fn dispatch(
    command: CliCommand,
    home: impl FnOnce() -> Result<Home, HomeError>,
    out: &mut Output,
) -> CliResult {
    match command {
        CliCommand::Gateway(args) => gateway::run(&home()?, args, out.is_json),
        CliCommand::Exec(args) => exec::run(&home()?, &args, out.is_json),
        CliCommand::Ping => ping::run(&home()?, out),

        CliCommand::Init(args) => init::run(&home()?, &args, out),
        CliCommand::Check(args) => check::run(&home()?, &args, out),
        CliCommand::Suggest(args) => suggest::run(&home()?, &args, out),
        CliCommand::Env(args) => env::run(&home()?, &args, out),
        CliCommand::Ca { command } => ca::run(&home()?, command.unwrap_or(CaCommand::Show), out),
        CliCommand::Doctor => doctor::run(&home()?, out),
        CliCommand::Generate(command) => generate::run(command, out),
        CliCommand::Demo => demo::run(out),
        CliCommand::Benchmark { total } => benchmark::run(total, out),
        CliCommand::BenchmarkAgent { services, invoices } => {
            benchmark::agent::pay_invoices(&services, &invoices)
        }
        CliCommand::DemoAgent { url, order } => demo::agent::charge(&url, order, out),
        CliCommand::DemoMailer { model, email_api, crash_marker } => {
            demo::agent::mail(&model, &email_api, &crash_marker)
        }

        CliCommand::Claim(args) => claim::run(&home()?, args, out),
        CliCommand::Actions(args) => actions::list(&home()?, args, out),
        CliCommand::Resolve(args) => {
            let home = home()?;
            let action_id = actions::named_in(&home, &args)?;
            match people::repeats::resolution_in(action_id, &args) {
                Some(resolution) => people::repeats::resolve(&home, resolution, out),
                None => actions::resolve(&home, action_id, args, out),
            }
        }
        CliCommand::Caps(args) => caps::run(&home()?, &args, out),
        CliCommand::Report(args) => report::run(&home()?, &args, out),
        CliCommand::Undo(args) => undo::run(&home()?, &args, out),
        CliCommand::Plan(command) => plan::run(&home()?, command, out),
        CliCommand::Reconcile(args) => reconcile::run(&home()?, args, out),
        CliCommand::Budget(args) => budget::run(&home()?, &args, out),
        CliCommand::Authority(command) => authority::run(&home()?, command, out),
        CliCommand::Start(args) => runs::start(&home()?, args, out),
        CliCommand::Runs(args) => runs::list(&home()?, &args, out),
        CliCommand::Recordings(args) => recordings::run(&home()?, &args, out),
        CliCommand::Events(args) => events::run(&home()?, &args, out),

        CliCommand::Export(args) => audit::export(&home()?, &args, out),
        CliCommand::Verify(args) => audit::verify(&home()?, &args, out),
        CliCommand::Backup(args) => transfer::backup(&home()?, args, out),
        CliCommand::Migrate(args) => transfer::migrate(&home()?, args, out),
        CliCommand::Repair(args) => repair::run(&home()?, &args, out),
        CliCommand::Audit(command) => match command {
            AuditCommand::Compact { run, .. } => audit::compact(&home()?, &run, out),
            AuditCommand::Prune(args) => prune::run(&home()?, &args, out),
            AuditCommand::AttestKeygen(args) => attest::keygen(args, out),
            AuditCommand::Attest(args) => attest::sign(&home()?, args, out),
            AuditCommand::AttestVerify(args) => attest::verify(&home()?, &args, out),
            AuditCommand::Import(args) => {
                import::run(&Home { is_importing: true, ..home()? }, &args, out)
            }
        },

        CliCommand::Recovery(command) => recovery::run(&home()?, command, out),
        CliCommand::Watching(command) => watch::run(&home()?, command, out),
        CliCommand::People(command) => people::run(&home()?, command, out),
        CliCommand::Harness(command) => harness::run(home(), command, out),
    }
}

/// Fails if `run` is given and does not exist. The `_system` chain counts as existing, although it
/// is not a run.
fn require_run(snapshot: &Snapshot, run: Option<&RunId>) -> Result<(), CliError> {
    let Some(run) = run else { return Ok(()) };
    if *run == RunId::system() || snapshot.run(run)?.is_some() || snapshot.head(run)?.is_some() {
        return Ok(());
    }
    Err(CliError::no_such_run(run))
}
