//! `continuum exec`: one command, behind a gateway of its own.

mod launch;
mod summary;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use launch::{Launch, Way};
use tokio::sync::Notify;

use crate::app::assembly::Assembly;
use crate::app::home::{Home, run_or_inherited};
use crate::app::loading::{Loader, Role};
use crate::app::logging::{self, Detail};
use crate::app::settings::Config;
use crate::app::signals::Hangups;
use crate::cli::args::{Exec, LogFormat};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::say;
use crate::gateway::telemetry::tally::Tally;
use crate::model::ids::RunId;
use crate::ops::agent::runs;
use crate::ops::agent::runs::Runs;
use crate::policy::access::agents::{Agent, Guest, Token};
use crate::sandbox::process::{Process, keep_private};
use crate::sandbox::signals::{INTERRUPT, Signals};

/// A signal this soon after the command's end may be the one that ended it.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

pub async fn run(home: &Home, args: &Exec, is_json: bool) -> Outcome {
    keep_private()?;
    let way = Way::choose(home, args)?;
    // As it is written, with every agent's token.
    let config = home.config(false)?;
    let agent = choose_agent(&config, args)?;
    // On loopback other users can connect too.
    let password = agent
        .filter(|it| it.token.is_some() && !args.isolate)
        .map(|_| new_password())
        .transpose()?;
    let token = password.as_ref().and_then(|password| Token::of(password.as_bytes()));
    let guest = agent.map(|agent| Guest { agent: agent.name.clone(), token });

    let mut loader =
        Loader::new(home, &args.serving, Role::Private { guest, is_isolated: args.isolate });
    let read = loader.read()?;
    loader.listens_at(way.address()?.into_iter().collect());
    let mut assembly = Assembly::new(loader, read, None).await?;
    let run = choose_run(&mut assembly, args, agent).await?;
    let (tally, store) = (Arc::new(Tally::default()), assembly.store.clone());
    assembly.tally = Some(tally.clone());
    // Until the summary is made, the ledger must not yet count what is in flight as unknown.
    let _lease = assembly.lease.clone();

    let format = if is_json { LogFormat::Json } else { LogFormat::Text };
    let log =
        logging::start(format, if args.verbose { Detail::Requests } else { Detail::Warnings });
    let mut signals = Signals::catch()?;
    let launch = Launch { home, args, config: &config, assembly: &assembly, run: &run, password };
    let (mut process, listeners) = launch.start(way)?;

    let (ended, mut outcome) = (Notify::new(), Ok(Exit::Error));
    let attend = async {
        outcome = attend(&mut process, &mut signals).await;
        ended.notify_one();
        lose_patience(&mut signals).await;
    };
    tokio::select! {
        () = assembly.serve(listeners, Hangups::default(), ended.notified()) => {}
        () = attend => {}
    }
    drop(log);
    summary::print(&tally.counts(), &run, &store, is_json).await;
    outcome
}

/// With no `--agent` it is whoever a client on loopback with no token would be.
fn choose_agent<'c>(config: &'c Config, args: &Exec) -> Result<Option<&'c Agent>, Failure> {
    let policy = &config.policy;
    match (&args.agent, policy.authenticate(None, Some(Ipv4Addr::LOCALHOST.into()))) {
        (Some(name), _) => config.agent(name).map(Some),
        (None, Ok(caller)) => Ok(caller.and_then(|it| policy.agent(it.agent.as_str()))),
        (None, Err(_)) => {
            let names: Vec<_> = policy.agents.iter().map(|agent| agent.name.as_str()).collect();
            Err(Failure::usage(format!(
                "the config has agents, so say which this is with --agent: {}",
                names.join(", ")
            )))
        }
    }
}

fn new_password() -> Result<String, Failure> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Failure::error)?;
    Ok(hex::encode(bytes))
}

/// Never a new run unless one is named: under `scope = "run"` a restart would repeat its effects.
async fn choose_run(
    assembly: &mut Assembly<'_>,
    args: &Exec,
    agent: Option<&Agent>,
) -> Result<RunId, Failure> {
    let policy = assembly.setup().policy.clone();
    let run = match (run_or_inherited(args.serving.run_id.clone())?, agent) {
        (Some(run), _) => run,
        (None, Some(agent)) => agent.name.own_run(),
        (None, None) => {
            let is_scoped = policy.has_run_scoped_routes();
            if is_scoped && assembly.store.read(|it| it.runs().nth(1).transpose()).await?.is_some()
            {
                return Err(Failure::usage(
                    "a route has scope = \"run\", and in another run than before the command would repeat its effects; name the run with --run-id",
                ));
            }
            runs::choose(&assembly.store, policy.bound_tenant.clone()).await?
        }
    };
    // An agent's own run is made when it is first taken.
    if policy.agent(run.as_str()).is_none() {
        assembly.pin(&run).await?;
    }
    let caller = agent.map(|agent| policy.caller(agent));
    let runs = Runs::new(assembly.store.clone(), None, None);
    let checked = runs.check(run.as_str(), caller.as_ref(), &policy).await;
    assembly.pinned = Some(checked.map_err(|refusal| Failure::usage(refusal.message()))?);
    Ok(run)
}

/// Passes signals on until the command ends.
async fn attend(process: &mut Process, signals: &mut Signals) -> Outcome {
    let mut was_interrupted = false;
    loop {
        tokio::select! {
            biased;
            caught = signals.next() => {
                was_interrupted |= caught.number == INTERRUPT;
                if !caught.is_from_terminal {
                    process.signal(caught.number);
                }
            }
            code = process.wait() => return Ok(match code? {
                code if was_interrupted && code == Exit::Interrupted.code() => Exit::Interrupted,
                code => Exit::OfCommand(code),
            }),
        }
    }
}

async fn lose_patience(signals: &mut Signals) {
    tokio::time::sleep(SIGNAL_LAG).await;
    signals.forget_earlier();
    say(
        "continuum: waiting for the requests in flight; Ctrl-C stops now, and leaves their outcome unknown",
    );
    while !signals.next().await.asks_to_stop() {}
}
