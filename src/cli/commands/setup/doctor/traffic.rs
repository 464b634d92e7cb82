//! Checks that a gateway is running, and that an agent's traffic would go through it.

use std::process::{Command, Stdio};

use super::DoctorReport;
use crate::app::gateways::{self, DEFAULT_PORT};
use crate::app::home::Home;
use crate::app::variables::text_variable;
use crate::app::variables::variable;
use crate::gateway::ca::CertificateAuthority;
use crate::model::mistake::Mistake;
use crate::sandbox::Confinement;
use crate::sandbox::environment::{CLEARED_VARIABLES, PROXY_VARIABLES};
use crate::sandbox::isolation::IsolatedProcess;
use crate::store::blocking;
use crate::surfaces::api::client::{self, GatewayUrl};

const SET_VARIABLES: &str =
    "run eval \"$(continuum env)\", or start the agent with `continuum exec`";

/// Checks that each gateway answers, is healthy and uses the home's CA. Returns the addresses of
/// those that answer with the right CA.
pub fn check_gateways(
    home: &Home,
    authority: Option<&CertificateAuthority>,
    report: &mut DoctorReport,
) -> Vec<String> {
    let addresses = match gateways::addresses(home) {
        Ok(addresses) => addresses,
        Err(error) => {
            report.fail("gateway", error, SET_VARIABLES);
            return Vec::new();
        }
    };
    if addresses.is_empty() {
        report.warn(
            "gateway",
            "none is running on this ledger",
            "run `continuum gateway`; `continuum exec` needs none",
        );
    }
    let mut answering = Vec::new();
    for address in addresses {
        match blocking::wait(client::get(&address, "/ca.pem")) {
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
                match gateways::lasting_problem(&address) {
                    Some(Mistake { cause, fix }) => report.fail("gateway", cause, fix),
                    None => report.ok("gateway", format!("it answers at {address}")),
                }
                answering.push(address);
            }
        }
    }
    answering
}

/// Checks that this shell's proxy variables name one of `gateways`. The report never shows a
/// variable's value, which may hold a token.
pub fn check_variables(gateways: &[String], report: &mut DoctorReport) {
    if gateways.is_empty() {
        return;
    }
    let names_a_gateway = |name: &&str| {
        let url =
            variable(name).and_then(|url| GatewayUrl::parse(&url.to_string_lossy(), text_variable));
        url.is_some_and(|url| {
            gateways.contains(&url.address.replace("localhost:", "127.0.0.1:"))
                || gateways.contains(&url.address)
        })
    };
    let misdirected: Vec<_> =
        PROXY_VARIABLES.into_iter().filter(|name| !names_a_gateway(name)).collect();
    let exempting = CLEARED_VARIABLES.into_iter().find(|name| variable(name).is_some());
    match (misdirected.as_slice(), exempting) {
        ([], None) => report.ok("variables", "this shell's traffic goes to the gateway"),
        ([], Some(name)) => report.warn(
            "variables",
            format!("{name} sends some traffic around the gateway"),
            SET_VARIABLES,
        ),
        _ => report.warn(
            "variables",
            format!("in this shell the gateway is not in {}", misdirected.join(", ")),
            SET_VARIABLES,
        ),
    }
}

/// Checks that isolation works on this machine, by running `continuum --version` under it.
pub fn check_isolation(report: &mut DoctorReport) {
    let confinement = Confinement { proxy_port: DEFAULT_PORT, ..Confinement::default() };
    let quiet = |command: &mut Command| {
        command.stdout(Stdio::null());
    };
    match IsolatedProcess::start(confinement, &["/proc/self/exe".into(), "--version".into()], quiet)
    {
        Err(Mistake { cause, fix }) => report.warn("isolation", cause, fix),
        Ok((mut cell, _)) => match blocking::wait(cell.wait()) {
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
