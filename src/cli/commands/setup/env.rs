//! `continuum env`: prints the shell commands that point clients at the gateway, and that unset the
//! gateway's secrets.

use std::io::Write;

use serde_json::json;

use crate::app::errors::AppError;
use crate::app::gateways;
use crate::app::home::Home;
use crate::cli::args::EnvArgs;
use crate::cli::commands::require_run;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{Output, say, warn};
use crate::ledger::runs::{StartOutcome, StartRun};
use crate::model::run::{Caller, RunOpening};
use crate::model::text::counted;
use crate::ops::agent::launches::{self, LaunchError, LaunchReply};
use crate::policy::Policy;
use crate::sandbox::environment::{Environment, JAVA_OPTIONS, aws_stand_ins};
use crate::sandbox::shells::Shell;
use crate::store::{Access, Store, blocking};
use crate::trust;

/// Stands in for the password of an agent that has none. The proxy URL's user name carries the run,
/// and Python's urllib sends a user name only if there is a password too.
const NO_PASSWORD: &[u8] = b"-";

pub fn run(home: &Home, args: &EnvArgs, out: &mut Output) -> CliResult {
    let is_durable = args.durability.kind().is_durable();
    let store = home.store(if is_durable { Access::Write } else { Access::Read })?;
    let config = home.config()?;
    let agent = args.agent.as_ref().map(|name| config.agent(name)).transpose()?;
    let own_run = agent.map(|agent| agent.name.own_run());
    let token = agent.and_then(|agent| agent.token.as_ref());
    if let Some(token) = token {
        config.fill_secret(token)?;
    }
    // An agent's own run need not exist yet, since its first request starts it.
    let other_run = args.run_id.as_ref().filter(|run| Some(*run) != own_run.as_ref());
    let launch = if is_durable {
        let owner = agent.map(|agent| config.policy.caller(agent));
        Some(begin_launch(&store, &config.policy, args, owner)?)
    } else {
        require_run(&*store.database().snapshot()?, other_run)?;
        None
    };
    if agent.is_none() && args.gateway.is_none() && config.tokenless_local_agent().is_err() {
        say("note: the gateway needs an agent's token; name the agent with --agent");
    }
    home.create()?;
    home.certificate_authority(config.users_ca().as_ref(), &trust::system_roots())?;

    // A container inherits nothing from this shell, so it has no options to keep and no secrets to
    // unset.
    let is_for_container = args.shell == Shell::Docker;
    if is_for_container && (args.gateway.is_none() || args.certs.is_none()) {
        say(
            "note: a container needs --gateway HOST:PORT, and --certs DIR so that it need not be given the home",
        );
    }
    let java_options = std::env::var(JAVA_OPTIONS).ok().filter(|_| !is_for_container);
    let environment = Environment {
        gateway: &args.gateway.clone().unwrap_or_else(|| gateways::local_endpoint(home, args.port)),
        run: args.run_id.as_ref().or(own_run.as_ref()),
        launch,
        password: token.and_then(|token| Some(token.value()?.as_bytes())).or(Some(NO_PASSWORD)),
        certs: &std::path::absolute(args.certs.as_ref().unwrap_or(&home.directory))?,
        java_options: &java_options.unwrap_or_default(),
    };
    let secrets = config.policy.secret_variables().into_iter().filter(|_| !is_for_container);
    let variables = secrets.map(|name| (name, None)).chain(environment.variables());
    let variables = variables.chain(aws_stand_ins(&config.policy));
    if out.is_json {
        let variables: serde_json::Map<_, _> =
            variables.map(|(name, value)| (name.into(), json!(value))).collect();
        out.json(&json!({"env": variables}))?;
        return Ok(Exit::Success);
    }
    let lines: Vec<_> = variables.map(|variable| args.shell.line(&variable)).collect();
    if is_for_container && lines.iter().any(|line| line.contains(['\n', '\r'])) {
        return Err(CliError::usage(
            "an env file cannot hold a line break; give --certs a plainer path",
        ));
    }
    for line in lines {
        writeln!(out, "{line}")?;
    }
    Ok(Exit::Success)
}

/// Begins a durable launch of the named run, which is started if need be. Returns its number.
fn begin_launch(
    store: &Store,
    policy: &Policy,
    args: &EnvArgs,
    owner: Option<Caller>,
) -> Result<u64, CliError> {
    let run = args.run_id.clone().ok_or_else(|| CliError::usage(LaunchError::RunNotNamed))?;
    launches::check_records(policy).map_err(CliError::usage)?;
    let tenant = policy.bound_tenant.clone();
    let opening = RunOpening { tenant, ..RunOpening::of(launches::GOAL) };
    match store.run_blocking(StartRun { owner, ..StartRun::by_hand(run.clone(), opening) })? {
        StartOutcome::Started => say(format!("started the run '{run}'")),
        StartOutcome::Reserved => return Err(AppError::ReservedRun(run).into()),
        _ => {}
    }
    let begin = launches::begin_standing(store, run, args.durability.checkpointed);
    let LaunchReply { run_id, launch, recordings, dropped, .. } =
        blocking::wait(begin)?.map_err(CliError::error)?;
    say(format!(
        "began launch {launch} of the run '{run_id}', with {}",
        counted(recordings, "recording")
    ));
    if dropped > 0 {
        warn(launches::describe_dropped(dropped));
    }
    Ok(launch)
}
