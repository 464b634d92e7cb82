//! `continuum wrap-mcp`: runs a stdio MCP server behind the gateway that its client runs behind, or
//! else behind a gateway in this process.

use std::ffi::OsString;

use tokio::sync::{Notify, mpsc};

use crate::app::assembly::Assembly;
use crate::app::errors::HomeError;
use crate::app::home::Home;
use crate::app::loading::{GatewayKind, GatewayMode, GatewayOptions, Loader};
use crate::app::logging::{self, LogFormat, Verbosity};
use crate::app::signals::{Hangups, StopSignals};
use crate::app::variables::{inherited_gateway, run_or_inherited};
use crate::cli::args::mcp::WrapArgs;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::warn;
use crate::gateway::listen::listener::{Listener, Listeners};
use crate::model::ids::RunId;
use crate::policy::access::agents::Guest;
use crate::protocol::host::Host;
use crate::protocol::mcp;
use crate::sandbox::process::describe_spawn_failure;
use crate::store::blocking;
use crate::surfaces::mcp::wrapper::{self, GatewayLink, GatewayRoute, Wrapper};
use crate::upstream::mcp::process::ServerProcess;

/// Runs the wrapper. An isolated client has no home, and needs none.
pub fn run(home: Result<Home, HomeError>, args: &WrapArgs) -> CliResult {
    let server = server_host(&args.name)?;
    let run = run_or_inherited(args.run_id.clone())?;
    if let Some(url) = inherited_gateway()? {
        let link = GatewayLink { route: GatewayRoute::Running(url), server, run };
        return blocking::wait(wrap(link, start_server(&args.command)?));
    }

    let assembly = own_gateway(&home?, args, run)?;
    let _log = logging::start(LogFormat::Text, Verbosity::Warnings);
    let (connections, accepted) = mpsc::channel(1);
    let listeners =
        Listeners { agents: vec![Listener::InProcess(accepted.into())], ..Listeners::default() };
    let link = GatewayLink { route: GatewayRoute::Own(connections), server, run: None };
    let process = start_server(&args.command)?;
    let has_ended = Notify::new();
    let wrapping = async {
        let exit = wrap(link, process).await;
        has_ended.notify_one();
        exit
    };
    blocking::wait(async {
        tokio::join!(wrapping, assembly.serve(listeners, Hangups::default(), has_ended.notified()))
            .0
    })
}

pub fn server_host(name: &str) -> Result<Host, CliError> {
    mcp::stdio_host(name).ok_or_else(|| {
        CliError::usage(
            "a server's name needs a letter from a to z or a digit, and has 63 characters at most",
        )
    })
}

pub fn start_server(command: &[OsString]) -> Result<ServerProcess, CliError> {
    let (program, arguments) =
        command.split_first().ok_or_else(|| CliError::usage("name a command"))?;
    ServerProcess::start(std::process::Command::new(program).args(arguments)).map_err(|error| {
        let (code, message) = describe_spawn_failure(program, &error);
        CliError::new(Exit::Child(code), message)
    })
}

fn own_gateway(home: &Home, args: &WrapArgs, run: Option<RunId>) -> Result<Assembly, CliError> {
    let config = home.config()?;
    // A client may start its servers in any directory, and a new ledger there would guard nothing.
    if !config.policy.is_configured {
        return Err(CliError::usage("there is no config here; give the project's with --home")
            .about(config.path.display()));
    }
    if !config.policy.has_rules_for_server(&args.name) {
        warn(format!("no rule has mcp_server = {:?}, so every tool is refused", args.name));
    }
    let agent = match &args.agent {
        Some(name) => Some(config.agent(name)?),
        None => config.tokenless_local_agent()?,
    };
    let guest = agent.map(|agent| Guest { agent: agent.name.clone(), token: None });
    let options = GatewayOptions {
        kind: GatewayKind::Wrapper { guest },
        tenant: None,
        mode: GatewayMode::Enforcing,
    };
    let mut loader = Loader::new(home, options);
    let loaded = loader.read()?;
    let mut assembly = Assembly::new(loader, loaded, None)?;
    if run.is_some() {
        assembly.pin_for_command(run, agent)?;
    }
    Ok(assembly)
}

/// Relays until one side ends or a signal comes, and then exits as the server does.
async fn wrap(link: GatewayLink, mut process: ServerProcess) -> CliResult {
    let mut signals = StopSignals::new()?;
    tokio::select! {
        () = Wrapper::new(link).run(&mut process) => {}
        () = signals.next() => {}
    }
    Ok(match process.stop(|line| wrapper::to_client(&line)).await? {
        Some(status) => {
            status.code().and_then(|code| code.try_into().ok()).map_or(Exit::Error, Exit::Child)
        }
        None => Exit::Success,
    })
}
