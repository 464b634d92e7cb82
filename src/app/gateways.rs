//! Finds the gateways that are already running, and asks them how they are.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::Value;

use super::errors::VariableError;
use super::home::Home;
use super::notices::say;
use super::variables::named_gateway;
use crate::model::mistake::Mistake;
use crate::protocol::host::{Endpoint, Host};
use crate::store::blocking;
use crate::surfaces::api::client;

pub const DEFAULT_PORT: u16 = 8765;

/// Returns the gateway at `CONTINUUM_URL`, or else this ledger's gateways, each as `host:port`.
pub fn addresses(home: &Home) -> Result<Vec<String>, VariableError> {
    if let Some(gateway) = named_gateway()? {
        return Ok(vec![gateway.address]);
    }
    let listening = home.presence().addresses();
    Ok(listening.into_iter().map(|address| reachable_at(address).to_string()).collect())
}

/// Returns the gateway that clients on this machine should use. With no `named_port`, it prefers a
/// gateway on the default port, and then any other. It prints a note if none is running yet.
pub fn local_endpoint(home: &Home, named_port: Option<u16>) -> Endpoint {
    let listening = home.presence().addresses();
    let port = named_port.unwrap_or(DEFAULT_PORT);
    let on_port = listening.iter().find(|address| address.port() == port);
    let any_other = listening.first().filter(|_| named_port.is_none());
    if let Some(address) = on_port.or(any_other) {
        return reachable_at(*address);
    }
    say(format!(
        "note: no gateway of this ledger is on port {port} yet; start one with `continuum gateway`"
    ));
    reachable_at((Ipv4Addr::LOCALHOST, port).into())
}

/// Returns where this machine can reach a gateway that listens on `address`. For example, a
/// gateway on `0.0.0.0:8765` is reached at `127.0.0.1:8765`.
pub fn reachable_at(address: SocketAddr) -> Endpoint {
    let ip = match address.ip() {
        ip if !ip.is_unspecified() => ip,
        ip if ip.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
        _ => Ipv6Addr::LOCALHOST.into(),
    };
    Endpoint { host: Host::Ip(ip), port: address.port() }
}

/// Returns a problem that the gateway reports and that will last until a person fixes it.
pub fn lasting_problem(address: &str) -> Option<Mistake> {
    let (state, fix) = match health(address)?["store"].as_str() {
        Some("replaced") => (
            "was removed or replaced under it",
            "put the ledger back, or restart the gateway to use what is there now",
        ),
        Some("damaged") => ("is damaged", "stop it, and run `continuum repair`"),
        Some("full") => ("is full", "free some space"),
        _ => return refused_config(address),
    };
    let cause =
        format!("the gateway at {address} sends no guarded request, since its ledger {state}");
    Some(Mistake::new(cause, fix))
}

/// Returns a problem if the gateway has refused to reload its config.
pub fn refused_config(address: &str) -> Option<Mistake> {
    if health(address)?["config_refused"] != true {
        return None;
    }
    Some(Mistake::new(
        format!(
            "the gateway at {address} refused the changed config, and its old rules stay in force"
        ),
        "its log says why; if the config needs new variables, restart it with them",
    ))
}

fn health(address: &str) -> Option<Value> {
    let body = blocking::wait(client::get(address, "/healthz")).ok()?;
    serde_json::from_slice(&body).ok()
}
