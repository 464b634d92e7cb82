//! The checks of whether an agent's traffic would meet a gateway.

use std::process::{Command, Stdio};

use super::Report;
use crate::app::home::{Home, variable};
use crate::cli::args::DEFAULT_PORT;
use crate::cli::commands::ping;
use crate::gateway::ca::CertificateAuthority;
use crate::model::mistake::Mistake;
use crate::sandbox::Confinement;
use crate::sandbox::environment::{CLEARED_VARIABLES, PROXY_VARIABLES};
use crate::sandbox::isolation::Cell;
use crate::surfaces::api::client::{self, GatewayUrl};

const SET_VARIABLES: &str =
    "run eval \"$(continuum env)\", or start the agent with `continuum exec`";

/// Gives those that answer.
pub async fn gateways(
    home: &Home,
    authority: Option<&CertificateAuthority>,
    report: &mut Report,
) -> Vec<String> {
    let listed =
        ping::gateways(home).inspect_err(|it| report.fail("gateway", &it.message, SET_VARIABLES));
    if listed.as_ref().is_ok_and(Vec::is_empty) {
        report.warn(
            "gateway",
            "none is running on this ledger",
            "run `continuum gateway`; `continuum exec` needs none",
        );
    }
    let mut answering = Vec::new();
    for address in listed.unwrap_or_default() {
        match client::get(&address, "/ca.pem").await {
            Err(error) => report.fail(
                "gateway",
                error,
                "start it again, or unset CONTINUUM_URL if that names one that has gone",
            ),
            Ok(pem) if authority.is_some_and(|ours| ours.pem() != pem) => report.fail(
                "gateway",
                format!("the one at {address} has another CA than this home"),
                "use its home, or this home's gateway",
            ),
            Ok(_) => {
                match ping::lasting_fault(&address).await {
                    Some((fault, fix)) => report.fail("gateway", fault, fix),
                    None => report.ok("gateway", format!("it answers at {address}")),
                }
                answering.push(address);
            }
        }
    }
    answering
}

/// A value is never shown: it may hold a token.
pub fn variables(gateways: &[String], report: &mut Report) {
    if gateways.is_empty() {
        return;
    }
    let names_one = |name: &&str| {
        let url = variable(name).and_then(|url| GatewayUrl::parse(&url.to_string_lossy()));
        url.is_some_and(|url| {
            gateways.contains(&url.address.replace("localhost:", "127.0.0.1:"))
                || gateways.contains(&url.address)
        })
    };
    let astray: Vec<_> = PROXY_VARIABLES.into_iter().filter(|name| !names_one(name)).collect();
    let exempting = CLEARED_VARIABLES.into_iter().find(|name| variable(name).is_some());
    match (astray.as_slice(), exempting) {
        ([], None) => report.ok("variables", "this shell's traffic goes to the gateway"),
        ([], Some(name)) => report.warn(
            "variables",
            format!("{name} sends some traffic around the gateway"),
            SET_VARIABLES,
        ),
        _ => report.warn(
            "variables",
            format!("in this shell the gateway is not in {}", astray.join(", ")),
            SET_VARIABLES,
        ),
    }
}

/// Tries it.
pub async fn isolation(report: &mut Report) {
    let confinement = Confinement { proxy_port: DEFAULT_PORT, ..Confinement::default() };
    let quiet = |command: &mut Command| {
        command.stdout(Stdio::null());
    };
    match Cell::start(confinement, &["/proc/self/exe".into(), "--version".into()], quiet) {
        Err(Mistake { cause, fix }) => report.warn("isolation", cause, fix),
        Ok((mut cell, _)) => match cell.wait().await {
            Ok(status) if status.success() => {
                report.ok("isolation", "`continuum exec --isolate` works here")
            }
            _ => report.warn(
                "isolation",
                "a program failed under it",
                "run `continuum exec --isolate -- true` to see why",
            ),
        },
    }
}
