//! `continuum mcp` and `continuum serve`: servers through which a harness calls the ledger.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};

use crate::app::call_context::{ProcessKind, call_target, opener};
use crate::app::gateways::DEFAULT_PORT;
use crate::app::home::Home;
use crate::app::signals::StopSignals;
use crate::app::sockets::listen_tcp;
use crate::app::variables::{run_or_inherited, serve_bind, text_variable};
use crate::cli::args::harness::{ServeArgs, Transport};
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::output::{say, warn};
use crate::policy::access::binding::{self, ServerAccess};
use crate::policy::access::call_permissions::{
    McpPermissions, SidecarPermissions, SurfaceVariables,
};
use crate::store::{Access, blocking};
use crate::surfaces::api::sidecar::Sidecar;
use crate::surfaces::mcp;

pub fn mcp(home: &Home) -> CliResult {
    let settings = SurfaceVariables { prefix: McpPermissions::PREFIX, read: &text_variable };
    let read_allowlist = || home.mcp_allowlist().map_err(|error| error.to_string());
    let clearance = McpPermissions::new(&settings, read_allowlist).map_err(CliError::error)?;
    if !clearance.allows_anyone() {
        say(
            "note: clients may only read, until one is named in CONTINUUM_MCP_MUTATING_CLIENTS or .continuum/mcp-policy.json",
        );
    }
    let server =
        mcp::McpServer { target: call_target(home, None, ProcessKind::Server)?, clearance };
    blocking::wait(server.run()).map_err(CliError::error)?;
    Ok(Exit::Success)
}

pub fn serve(home: &Home, args: &ServeArgs) -> CliResult {
    let settings = SurfaceVariables { prefix: SidecarPermissions::PREFIX, read: &text_variable };
    let clearance = SidecarPermissions::new(&settings).map_err(CliError::error)?;
    if args.create {
        home.database(Access::Create)?;
    }
    let sidecar = Sidecar {
        opener: opener(home, ProcessKind::Server),
        clearance,
        run: run_or_inherited(None)?,
    };
    // A missing ledger or a broken config is only a warning, since it may be put right while the
    // server runs. Until then, each call is refused with the same message.
    if let Err(refusal) = (sidecar.opener)() {
        warn(refusal.message());
    }
    let names_a_socket = args.port.is_some() || args.bind.is_some();
    let default = if names_a_socket { Transport::Http } else { Transport::Stdio };
    match args.transport.unwrap_or(default) {
        Transport::Stdio => serve_stdio(&sidecar),
        Transport::Http => serve_http(sidecar, args),
    }
}

fn serve_stdio(sidecar: &Sidecar) -> CliResult {
    match blocking::wait(sidecar.serve_stdio()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(Exit::Success),
    }
}

fn serve_http(sidecar: Sidecar, args: &ServeArgs) -> CliResult {
    let bind = args.bind.or(serve_bind()?).unwrap_or(Ipv4Addr::LOCALHOST.into());
    binding::check(bind, ServerAccess::Sidecar { has_token: !sidecar.clearance.is_open() })?;
    let listener = listen_tcp(SocketAddr::new(bind, args.port.unwrap_or(DEFAULT_PORT)), "--port")?;
    let mut stop_signals = StopSignals::new()?;
    say(format!("listening on {}", listener.local_addr()?));
    blocking::wait(async {
        tokio::select! {
            () = sidecar.serve_http(listener) => {}
            () = stop_signals.next() => {}
        }
    });
    Ok(Exit::Success)
}
