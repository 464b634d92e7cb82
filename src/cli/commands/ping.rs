//! `continuum ping`: a health check for an image that has no other program.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Value, json};

use crate::app::home::{Home, named_gateway};
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::output::Out;
use crate::protocol::host::{Endpoint, Host};
use crate::surfaces::api::client;

pub async fn run(home: &Home, out: &mut Out) -> Outcome {
    let address = gateways(home)?.into_iter().next().ok_or_else(|| {
        Failure::error("no gateway of this ledger is running; start one with `continuum gateway`")
    })?;
    client::get(&address, "/healthz").await.map_err(Failure::error)?;
    out.either(
        &json!({"ok": true, "gateway": address}),
        format!("a gateway answers at {address}"),
    )?;
    Ok(Exit::Fine)
}

/// What is wrong with a gateway that answers, and how to mend it.
pub async fn lasting_fault(address: &str) -> Option<(String, &'static str)> {
    let health = health(address).await?;
    let (state, fix) = match health["store"].as_str() {
        Some("replaced") => (
            "was removed or replaced under it",
            "put the ledger back, or restart the gateway to use what is there now",
        ),
        Some("damaged") => ("is damaged", "stop it, and run `continuum repair`"),
        Some("full") => ("is full", "free some space"),
        _ => return refused_config(address).await,
    };
    Some((
        format!("the gateway at {address} sends no guarded request, since its ledger {state}"),
        fix,
    ))
}

async fn health(address: &str) -> Option<Value> {
    serde_json::from_slice(&client::get(address, "/healthz").await.ok()?).ok()
}

/// What to say, if the gateway has refused to reload its config.
pub async fn refused_config(address: &str) -> Option<(String, &'static str)> {
    let health = health(address).await?;
    (health["config_refused"] == true).then(|| {
        (
            format!("the gateway at {address} refused the changed config, and its old rules stay in force"),
            "its log says why; if the config needs new variables, restart it with them",
        )
    })
}

/// The one at `CONTINUUM_URL`, or else the ledger's, each as `host:port`.
pub fn gateways(home: &Home) -> Result<Vec<String>, Failure> {
    Ok(match named_gateway()? {
        Some(gateway) => vec![gateway.address],
        None => {
            home.presence().addresses().into_iter().map(|it| reachable(it).to_string()).collect()
        }
    })
}

/// Where this machine reaches a gateway that listens at `address`.
pub fn reachable(address: SocketAddr) -> Endpoint {
    let ip = match address.ip() {
        ip if !ip.is_unspecified() => ip,
        ip if ip.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
        _ => Ipv6Addr::LOCALHOST.into(),
    };
    Endpoint { host: Host::Ip(ip), port: address.port() }
}
