//! Approvals, capabilities, halts, webhooks and the dashboard.

mod approvals;
mod capabilities;
mod dashboard;
mod halts;
mod webhooks;

use serde_json::{Value, json};

use crate::harness::*;

/// Each one's token is their name with `-token-0123456789`.
pub const OPERATORS: &str = "
[operators]
ada = { token = 'ada-token-0123456789', roles = ['project_lead', 'security_reviewer'] }
bob = { token = 'bob-token-0123456789', roles = 'project_lead' }
cy = { token = 'cy-token-0123456789', roles = 'release_manager' }
dee = { token = 'dee-token-0123456789', roles = 'project_lead' }
";

fn token(name: &str) -> String {
    format!("{name}-token-0123456789")
}

/// A config with [`OPERATORS`] and [`charge_route`], claimed automatically.
fn config(upstream: &Upstream, route: &str, approvals: &str) -> String {
    format!(
        "{}{OPERATORS}[approvals]\n{approvals}\n",
        charge_route(upstream, &format!("{AUTO}\n{route}"))
    )
}

fn pay(upstream: &Upstream, body: impl ToString) -> Call {
    Call::post(&upstream.url("/v1/charges")).json(body.to_string())
}

fn approvals(world: &World) -> Vec<Value> {
    world.run("approvals --json").exits(0).json()["approvals"].as_array().unwrap().clone()
}

/// The id of the one approval, once there is one.
fn pending(world: &World) -> String {
    wait_until("a request is held", || !approvals(world).is_empty());
    approvals(world)[0]["approval_id"].as_str().unwrap().into()
}

pub fn decide(world: &World, name: &str, command: &str) -> Ran {
    Ran::of(world.command(command).env("CONTINUUM_OPERATOR_TOKEN", token(name)))
}
