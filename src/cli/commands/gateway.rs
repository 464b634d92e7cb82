//! `continuum gateway`: runs a gateway as a server, until a signal stops it.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;

use super::people::dashboard;
use crate::app::assembly::Assembly;
use crate::app::home::Home;
use crate::app::loading::{GatewayKind, GatewayMode, GatewayOptions, Loader};
use crate::app::logging::{self, LogFormat, Verbosity};
use crate::app::signals::{Hangups, StopSignals};
use crate::app::sockets::{self, BoundSockets, ListenOptions};
use crate::cli::args::{GatewayArgs, LogFormatFlag, ServingArgs};
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::say;
use crate::store::blocking;
use crate::surfaces::admin::AdminPort;
use crate::surfaces::dashboard::GatewayDashboard;

pub fn run(home: &Home, args: GatewayArgs, is_json: bool) -> CliResult {
    let ServingArgs { run_id, tenant, learn } = args.serving;
    let kind = GatewayKind::Shared {
        bind: args.bind,
        certs: args.certs.map(std::path::absolute).transpose()?,
        is_pinned: run_id.is_some(),
    };
    let mode = if learn { GatewayMode::Learning } else { GatewayMode::Enforcing };
    let mut loader = Loader::new(home, GatewayOptions { kind, tenant, mode });
    let loaded = loader.read()?;

    let BoundSockets { listeners, address, admin, socket_file } = sockets::bind(ListenOptions {
        proxy: SocketAddr::new(args.bind, args.port),
        admin: args.admin,
        unix_socket: args.socket,
    })?;
    loader.set_own_addresses([address].into_iter().chain(admin).collect());
    let mut assembly = Assembly::new(loader, loaded, Some(address))?;
    if let Some(run) = &run_id {
        assembly.pin(run)?;
    }

    let format = match (args.log_format, is_json) {
        (Some(LogFormatFlag::Json), _) | (None, true) => LogFormat::Json,
        (Some(LogFormatFlag::Text), _) | (None, false) => LogFormat::Text,
    };
    let verbosity = if args.no_access_log { Verbosity::Events } else { Verbosity::Requests };
    let _log = logging::start(format, verbosity);
    let stop_signals = StopSignals::new()?;
    let hangups = Hangups::new()?;
    if let Some(admin) = admin {
        say(format!("admin on {admin}"));
        assembly.admin = Some(Box::new(AdminPort::new(GatewayDashboard {
            dashboard: dashboard::create_and_print_link(home, admin)?,
            store: assembly.store.clone(),
            program: home.program.clone(),
        })));
    }
    if let Some(file) = &socket_file {
        say(format!("socket at {}", file.0.display()));
    }
    say(format!("listening on {address}"));
    if io::stderr().is_terminal() {
        say("in the agent's shell, run: eval \"$(continuum env)\"");
    }
    blocking::wait(assembly.serve(listeners, hangups, until_stopped(stop_signals)));
    Ok(Exit::Success)
}

/// Completes on the first stop signal, so that the gateway drains. A second one ends the process.
async fn until_stopped(mut signals: StopSignals) {
    signals.next().await;
    tracing::info!(
        "stopping once the requests in flight have ended; a second signal stops at once"
    );
    tokio::spawn(async move {
        signals.next().await;
        std::process::exit(Exit::Error.code().into());
    });
}
