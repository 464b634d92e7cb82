//! `continuum mcp` and `continuum serve`.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::{Lifetime, desk, opener};
use crate::app::home::{Home, run_or_inherited, variable};
use crate::app::signals::Stops;
use crate::app::sockets::on_tcp;
use crate::cli::args::DEFAULT_PORT;
use crate::cli::args::harness::{Serve, Transport};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::say;
use crate::policy::access::call_permissions::{McpClearance, Settings, SidecarClearance};
use crate::surfaces::api::sidecar::Sidecar;
use crate::surfaces::mcp;

fn text_variable(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().into())
}

pub async fn mcp(home: &Home) -> Outcome {
    let settings = Settings { prefix: McpClearance::PREFIX, read: &text_variable };
    let of_file = || home.mcp_allowlist().map_err(|failure| failure.message);
    let clearance = McpClearance::new(&settings, of_file).map_err(Failure::error)?;
    if !clearance.allows_anyone() {
        say(
            "note: clients may only read, until one is named in CONTINUUM_MCP_MUTATING_CLIENTS or .continuum/mcp-policy.json",
        );
    }
    mcp::Server { desk: desk(home, None, Lifetime::Server)?, clearance }
        .run()
        .await
        .map_err(Failure::error)?;
    Ok(Exit::Fine)
}

pub async fn serve(home: &Home, args: &Serve) -> Outcome {
    let settings = Settings { prefix: SidecarClearance::PREFIX, read: &text_variable };
    let clearance = SidecarClearance::new(&settings).map_err(Failure::error)?;
    let sidecar = Sidecar {
        opener: opener(home, false, Lifetime::Server),
        clearance,
        run: run_or_inherited(None)?,
    };
    // It may yet be made or mended, and each call says so until then.
    if let Err(refusal) = (sidecar.opener)() {
        say(format!("warning: {}", refusal.message()));
    }
    let names_a_socket = args.port.is_some() || args.bind.is_some();
    if args.transport.map_or(!names_a_socket, |it| it == Transport::Stdio) {
        return match sidecar.on_stdio().await {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(Exit::Fine),
        };
    }

    let inherited =
        text_variable("CONTINUUM_SERVE_BIND").map(|it| it.trim().parse::<IpAddr>()).transpose();
    let inherited =
        inherited.map_err(|_| Failure::usage("CONTINUUM_SERVE_BIND must be an IP address"))?;
    let bind = args.bind.or(inherited).unwrap_or(Ipv4Addr::LOCALHOST.into());
    if !bind.is_loopback() && sidecar.clearance.is_open() {
        return Err(Failure::usage(format!(
            "--bind {bind}: beyond loopback anyone could write to the ledger; set CONTINUUM_SERVE_TOKEN"
        )));
    }
    let listener = on_tcp(SocketAddr::new(bind, args.port.unwrap_or(DEFAULT_PORT)), "--port")?;
    let mut stops = Stops::new()?;
    say(format!("listening on {}", listener.local_addr()?));
    tokio::select! {
        () = sidecar.on_http(listener) => {}
        () = stops.next() => {}
    }
    Ok(Exit::Fine)
}
