//! `continuum env`.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::json;

use crate::app::home::{Home, require_run};
use crate::cli::args::{DEFAULT_PORT, Env};
use crate::cli::commands::ping::reachable;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::{Out, say};
use crate::protocol::host::Endpoint;
use crate::sandbox::environment::{Environment, JAVA_OPTIONS};
use crate::sandbox::shells::Shell;
use crate::store::Access;
use crate::trust;

/// Python's urllib sends a user name only if there is a password too.
const NO_PASSWORD: &[u8] = b"-";

pub fn run(home: &Home, args: &Env, out: &mut Out) -> Outcome {
    let ledger = home.ledger(Access::Read)?;
    let config = home.config(false)?;
    let agent = args.agent.as_ref().map(|name| config.agent(name)).transpose()?;
    let (own_run, token) =
        (agent.map(|it| it.name.own_run()), agent.and_then(|it| it.token.as_ref()));
    token.map(|token| config.fill(token)).transpose()?;
    require_run(
        &*ledger.snapshot()?,
        args.run_id.as_ref().filter(|run| Some(*run) != own_run.as_ref()),
    )?;
    if agent.is_none()
        && args.gateway.is_none()
        && config.policy.authenticate(None, Some(Ipv4Addr::LOCALHOST.into())).is_err()
    {
        say("note: the gateway needs an agent's token; name the agent with --agent");
    }
    home.create()?;
    home.authority(config.users_ca().as_ref(), &trust::system_roots())?;

    // A container inherits nothing from this shell.
    let is_for_container = args.shell == Shell::Docker;
    if is_for_container && (args.gateway.is_none() || args.certs.is_none()) {
        say(
            "note: a container needs --gateway HOST:PORT, and --certs DIR so that it need not be given the home",
        );
    }
    let java_options = std::env::var(JAVA_OPTIONS).ok().filter(|_| !is_for_container);
    let environment = Environment {
        gateway: &args.gateway.clone().unwrap_or_else(|| local_gateway(home, args.port)),
        run: args.run_id.as_ref().or(own_run.as_ref()),
        password: token.and_then(|token| Some(token.value()?.as_bytes())).or(Some(NO_PASSWORD)),
        certs: &std::path::absolute(args.certs.as_ref().unwrap_or(&home.directory))?,
        java_options: &java_options.unwrap_or_default(),
    };
    let secrets = config.policy.secret_variables().into_iter().filter(|_| !is_for_container);
    let variables = secrets.map(|name| (name, None)).chain(environment.variables());
    if out.is_json {
        let variables: serde_json::Map<_, _> =
            variables.map(|(name, value)| (name.into(), json!(value))).collect();
        out.json(&json!({"env": variables}))?;
        return Ok(Exit::Fine);
    }
    let lines: Vec<_> = variables.map(|variable| args.shell.line(&variable)).collect();
    if is_for_container && lines.iter().any(|line| line.contains(['\n', '\r'])) {
        return Err(Failure::usage(
            "an env file cannot hold a line break; give --certs a plainer path",
        ));
    }
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    Ok(Exit::Fine)
}

pub fn local_gateway(home: &Home, named_port: Option<u16>) -> Endpoint {
    let (live, port) = (home.presence().addresses(), named_port.unwrap_or(DEFAULT_PORT));
    let running = live
        .iter()
        .find(|address| address.port() == port)
        .or(live.first().filter(|_| named_port.is_none()));
    if running.is_none() {
        say(format!(
            "note: no gateway of this ledger is on port {port} yet; start one with `continuum gateway`"
        ));
    }
    reachable(running.copied().unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, port))))
}
