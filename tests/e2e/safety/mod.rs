//! The three ways to be silently wrong: an effect that is meant is swallowed, a rule lets through
//! what it was meant to stop, or a request is sent from a ledger that cannot be trusted.

mod conditions;
mod damage;
mod drafts;
mod github;
mod github_releases;
mod logins;
mod providers;
mod repeats;

use crate::harness::*;

/// A gateway with one preset, which finds `host` at an upstream that answers as `script` says.
fn with_preset(
    preset: &str,
    host: &str,
    script: impl Fn(&Message, usize) -> Vec<u8> + Send + Sync + 'static,
) -> (World, Gateway, Upstream) {
    let (world, ca) = (World::empty(), TestCa::new());
    let upstream = Upstream::scripted_tls(&ca, &[host], script);
    let gateway = world.with_presets(preset, &ca, &[(host, &upstream.address.to_string())], "");
    (world, gateway, upstream)
}

/// Begins a durable launch of the run `r`, and returns its proxy login.
fn durable_launch(gateway: &Gateway) -> String {
    let begin = Call::post("http://continuum.internal/v1/launch").json(r#"{"run_id": "r"}"#);
    format!("{}:-", gateway.send(&begin).json()["proxy_user"].as_str().unwrap())
}

/// Sends each call in turn, and checks what the gateway did with it.
#[track_caller]
fn expect(gateway: &Gateway, steps: &[(&Call, &str)]) {
    let outcomes = Vec::from_iter(steps.iter().map(|(call, _)| gateway.send(call).outcome()));
    assert_eq!(outcomes, Vec::from_iter(steps.iter().map(|(_, outcome)| *outcome)));
}

/// Config for [`approve`], under which a request that needs an approval is refused at once.
const APPROVER: &str = "[approvals]\nhold = '0s'\n[operators]
lead = { token = 'token-of-the-lead', roles = ['project_lead'] }
reviewer = { token = 'token-of-the-reviewer', roles = ['security_reviewer'] }";

/// Gives the newest held request the two approvals that a high risk needs.
fn approve(world: &World) {
    let held = world.events("REQUEST_HELD").pop().unwrap();
    let approval = held["payload"]["approval_id"].as_str().unwrap();
    for token in ["token-of-the-lead", "token-of-the-reviewer"] {
        let mut command = world.command(&format!("approve {approval}"));
        Ran::of(command.env("CONTINUUM_OPERATOR_TOKEN", token)).exits(0);
    }
}

const SENT: &str = "200 completed";
const REPLAYED: &str = "200 replayed";
const DENIED: &str = "403 request_denied";
const MISMATCH: &str = "422 payload_mismatch";
