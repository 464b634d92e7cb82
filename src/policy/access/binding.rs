//! Which addresses a server may listen on.
//!
//! Any server may listen on loopback, where only this machine can connect. On any other address,
//! including `0.0.0.0`, a server must be able to tell who is calling.
//!
//! The gateway's admin port is not checked here. Its metrics and health checks are meant to be
//! open, and beyond loopback its dashboard admits only operators.

use std::net::IpAddr;

/// A server, and whether it has been given a way to identify its callers.
#[derive(Clone, Copy, Debug)]
pub enum ServerAccess {
    /// `continuum gateway`, which knows its clients by the config's `[agents]`.
    Gateway { has_agents: bool },
    /// `continuum dashboard`, where the config's `[operators]` log in.
    Dashboard { has_operators: bool },
    /// `continuum serve`, which asks for the token in `CONTINUUM_SERVE_TOKEN`.
    Sidecar { has_token: bool },
}

/// A server was asked to listen beyond loopback with no way to identify its callers.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExposedServer {
    #[error(
        "--bind {0}: beyond loopback anyone could use the gateway; add an [agents.NAME] table with a token or networks to the config"
    )]
    Gateway(IpAddr),
    #[error(
        "--bind {0}: beyond loopback only operators can log in; add an [operators.NAME] table with a token to the config"
    )]
    Dashboard(IpAddr),
    #[error(
        "--bind {0}: beyond loopback anyone could write to the ledger; set CONTINUUM_SERVE_TOKEN"
    )]
    Sidecar(IpAddr),
}

/// Checks that `server` may listen on `address`. A gateway checks again on each reload, so that
/// removing its last agent cannot open it to everyone.
pub fn check(address: IpAddr, server: ServerAccess) -> Result<(), ExposedServer> {
    let (identifies_callers, error) = match server {
        ServerAccess::Gateway { has_agents } => (has_agents, ExposedServer::Gateway(address)),
        ServerAccess::Dashboard { has_operators } => {
            (has_operators, ExposedServer::Dashboard(address))
        }
        ServerAccess::Sidecar { has_token } => (has_token, ExposedServer::Sidecar(address)),
    };
    if address.is_loopback() || identifies_callers { Ok(()) } else { Err(error) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEYOND_LOOPBACK: [&str; 5] =
        ["0.0.0.0", "::", "192.0.2.1", "2001:db8::1", "::ffff:127.0.0.1"];

    fn check_every_server(address: IpAddr, identifies: bool) -> [Result<(), ExposedServer>; 3] {
        [
            ServerAccess::Gateway { has_agents: identifies },
            ServerAccess::Dashboard { has_operators: identifies },
            ServerAccess::Sidecar { has_token: identifies },
        ]
        .map(|server| check(address, server))
    }

    #[test]
    fn every_server_may_listen_on_loopback() {
        for address in ["127.0.0.1", "127.8.9.10", "::1"] {
            let results = check_every_server(address.parse().unwrap(), false);
            assert_eq!(results, [Ok(()), Ok(()), Ok(())], "{address}");
        }
    }

    #[test]
    fn a_server_that_cannot_identify_callers_may_listen_nowhere_else() {
        for address in BEYOND_LOOPBACK {
            let address = address.parse().unwrap();
            let expected =
                [ExposedServer::Gateway, ExposedServer::Dashboard, ExposedServer::Sidecar]
                    .map(|error| Err(error(address)));
            assert_eq!(check_every_server(address, false), expected);
        }
    }

    #[test]
    fn a_server_that_identifies_callers_may_listen_anywhere() {
        for address in BEYOND_LOOPBACK {
            let results = check_every_server(address.parse().unwrap(), true);
            assert_eq!(results, [Ok(()), Ok(()), Ok(())], "{address}");
        }
    }
}
