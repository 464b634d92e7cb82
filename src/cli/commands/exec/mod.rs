//! `continuum exec`: runs one command behind a private gateway, and exits as the command does.

mod launch;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use self::launch::{GatewayLink, Launch};
use crate::app::assembly::Assembly;
use crate::app::home::Home;
use crate::app::loading::{GatewayKind, GatewayOptions, Loader};
use crate::app::logging::{self, LogFormat, Verbosity};
use crate::app::signals::Hangups;
use crate::app::variables::run_or_inherited;
use crate::cli::args::ExecArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::say;
use crate::gateway::listen::listener::Listeners;
use crate::gateway::telemetry::tally::RequestTally;
use crate::policy::access::agents::{Guest, Token};
use crate::sandbox::process::{Process, forbid_inspection};
use crate::sandbox::signals::{INTERRUPT, Signals};
use crate::store::blocking;

/// A signal that arrives this soon after the command has ended may be the one that ended it, and
/// so is not taken as a request to stop waiting.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

pub fn run(home: &Home, args: &ExecArgs, is_json: bool) -> CliResult {
    forbid_inspection()?;
    let link = GatewayLink::choose(home, args.isolate)?;
    // The gateway's own copy of the config drops the agents' tokens. This copy keeps them, so that
    // they can be removed from the command's environment.
    let config = home.config()?;
    let agent = match &args.agent {
        Some(name) => Some(config.agent(name)?),
        None => config.tokenless_local_agent()?,
    };
    // Other users of the machine can connect to loopback too. So unless the command is isolated, an
    // agent that needs a token gets a password for this one command.
    let needs_password = !args.isolate && agent.is_some_and(|agent| agent.token.is_some());
    let password = needs_password.then(new_password).transpose()?;
    let token = password.as_ref().and_then(|password| Token::of(password.as_bytes()));
    let guest = agent.map(|agent| Guest { agent: agent.name.clone(), token });

    let options = GatewayOptions {
        kind: GatewayKind::Private { guest, is_isolated: args.isolate },
        tenant: args.serving.tenant.clone(),
        is_learning: args.serving.learn,
    };
    let mut loader = Loader::new(home, options);
    let loaded = loader.read()?;
    loader.set_own_addresses(link.address()?.into_iter().collect());
    let mut assembly = Assembly::new(loader, loaded, None)?;
    let run = assembly.pin_for_command(run_or_inherited(args.serving.run_id.clone())?, agent)?;
    let tally = Arc::new(RequestTally::default());
    assembly.tally = Some(tally.clone());
    let store = assembly.store.clone();
    // The lease is held until the summary has been printed. Without it the ledger would count the
    // requests in flight as unknown, and the summary would count them twice.
    let _lease = assembly.lease.clone();

    let format = if is_json { LogFormat::Json } else { LogFormat::Text };
    let verbosity = if args.verbose { Verbosity::Requests } else { Verbosity::Warnings };
    let log = logging::start(format, verbosity);
    let mut signals = Signals::catch()?;
    let launch = Launch { home, args, config: &config, assembly: &assembly, run: &run, password };
    let (mut process, listeners) = launch.start(link)?;

    let result = blocking::wait(serve_command(assembly, listeners, &mut process, &mut signals));
    drop(log);
    summary::print(&tally.counts(), &run, &store, is_json);
    result
}

fn new_password() -> Result<String, CliError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(CliError::error)?;
    Ok(hex::encode(bytes))
}

/// Serves until the command has ended and its requests have finished, or until the user gives up
/// waiting for those. Returns how the command ended.
async fn serve_command(
    assembly: Assembly,
    listeners: Listeners,
    process: &mut Process,
    signals: &mut Signals,
) -> CliResult {
    let command_ended = Notify::new();
    let mut result = Ok(Exit::Error);
    let supervise = async {
        result = forward_signals_until_exit(process, signals).await;
        command_ended.notify_one();
        until_user_gives_up(signals).await;
    };
    tokio::select! {
        () = assembly.serve(listeners, Hangups::default(), command_ended.notified()) => {}
        () = supervise => {}
    }
    result
}

async fn forward_signals_until_exit(process: &mut Process, signals: &mut Signals) -> CliResult {
    let mut was_interrupted = false;
    loop {
        tokio::select! {
            biased;
            caught = signals.next() => {
                was_interrupted |= caught.number == INTERRUPT;
                // The terminal has already sent its signal to the command.
                if !caught.is_from_terminal {
                    process.signal(caught.number);
                }
            }
            code = process.wait() => return Ok(match code? {
                code if was_interrupted && code == Exit::Interrupted.code() => Exit::Interrupted,
                code => Exit::Child(code),
            }),
        }
    }
}

/// Says that requests are still in flight, and completes when a signal asks to stop anyway.
async fn until_user_gives_up(signals: &mut Signals) {
    tokio::time::sleep(SIGNAL_LAG).await;
    signals.forget_earlier();
    say(
        "continuum: waiting for the requests in flight; Ctrl-C stops now, and leaves their outcome unknown",
    );
    while !signals.next().await.asks_to_stop() {}
}
